// A team of blocks, each with some of a layer's units, which exchange every step's results through
// ring.h. A team has one direction of a few rows. It takes them in tiles, so that one tile's
// message travels during the next one's turn. A thread has the cell of one row and unit of a tile.
//
// Blocks that wait for each other must all be running:
//
// - A launch has no more blocks than the chip says that it can hold.
// - Blocks join teams in the order in which they start, by a ticket. So while other work fills
//   part of the chip, those that have started form whole teams, which finish and make room.
// - On a chip too small for one team, each step is a launch of its own, and no block ever waits.
#pragma once

#include "recurrent/elements.h"
#include "recurrent/ring.h"
#include "recurrent/variants.h"

namespace miops::recurrent {

constexpr int kMostTiles = 4;
// A load from memory takes longer than a step, and on NVIDIA's chips every poll would wait for it.
constexpr int kPrefetchSteps = 4;

struct Schedule {
  int team_size, rows_per_team;
  int first_turn, end_turn;  // Of steps + 1 in all.
  bool has_tickets;
};

template <class Problem>
struct Arguments {
  Problem problem;
  Schedule schedule;
};

// What a block keeps in shared memory about its rows.
template <class V>
struct TeamMemory {
  int ticket;
  int lengths[kMostTiles * V::kRows];  // -1 where there is no row.
  Carry carries[kMostTiles][V::kRows * V::kUnits];
};

// A thread's place in its team, and the carries of its cells.
template <class V>
class Member {
 public:
  int rank, direction;         // Its block's.
  int first_row, rows, tiles;  // Its team's.
  bool has_cell;
  int row_in_tile, unit_in_block, unit;  // Its cell's. The unit may lie beyond the layer's width.

  // All of the block must call this.
  MIOPS_DEVICE Member(const Layer& layer, Pass pass, const Schedule& schedule,
                      TeamMemory<V>& memory)
      : memory_(memory) {
    unsigned place = blockIdx.x;
    if (schedule.has_tickets) {
      if (threadIdx.x == 0) memory.ticket = atomicAdd(layer.packed, 1u);
      __syncthreads();
      place = memory.ticket;
    }
    const unsigned team = place / schedule.team_size;
    rank = place % schedule.team_size;
    direction = team % layer.directions;
    first_row = team / layer.directions * schedule.rows_per_team;
    rows = Min(schedule.rows_per_team, layer.rows - first_row);
    tiles = (rows + V::kRows - 1) / V::kRows;

    backwards_ = layer.RunsBackwards(pass, direction);
    const int64_t first_ring = direction * layer.rows + first_row;
    rings_ = layer.rings + first_ring * kRingSlots * V::MessageWords(pass);
    KeepInRegister(rings_);

    constexpr int kCells = V::kRows * V::kUnits;
    has_cell = kCells == kProductThreads || threadIdx.x < kCells;
    row_in_tile = threadIdx.x / V::kUnits;
    unit_in_block = threadIdx.x % V::kUnits;
    unit = rank * V::kUnits + unit_in_block;

    if (const int row = threadIdx.x; row < kMostTiles * V::kRows) {
      memory.lengths[row] = row < rows ? layer.LengthOf(first_row + row) : -1;
    }
    const float* carries = schedule.first_turn == 0 ? layer.carry_in : layer.carry_out;
    MIOPS_NO_UNROLL
    for (int tile = 0; has_cell && tile < tiles; ++tile) {
      CarryIn(tile) =
          Exists(layer, tile) ? layer.LoadCarry(carries, Row(tile), direction, unit) : Carry{};
    }
    __syncthreads();
  }

  MIOPS_DEVICE void StoreCarries(const Layer& layer) {
    MIOPS_NO_UNROLL
    for (int tile = 0; tile < tiles; ++tile) {
      if (Exists(layer, tile)) layer.StoreCarry(CarryIn(tile), Row(tile), direction, unit);
    }
  }

  // These are about its cell in a tile.
  MIOPS_DEVICE int Row(int tile) const { return first_row + tile * V::kRows + row_in_tile; }
  MIOPS_DEVICE bool Exists(const Layer& layer, int tile) const {
    return has_cell && unit < layer.width && tile * V::kRows + row_in_tile < rows;
  }
  MIOPS_DEVICE Visit At(const Layer& layer, int tile, int step) const {
    const int length = has_cell ? Length(tile, row_in_tile) : -1;
    const bool exists = length >= 0 && unit < layer.width && 0 <= step && step < layer.steps;
    const unsigned position = layer.Position(Row(tile), direction, step, length, backwards_);
    return {position, length, exists, exists && step < length};
  }
  MIOPS_DEVICE Carry& CarryIn(int tile) { return memory_.carries[tile][threadIdx.x]; }

  // Every tile takes a step before any takes the next.
  MIOPS_DEVICE void Advance(int& tile, int& step) const {
    if (++tile == tiles) tile = 0, ++step;
  }

  MIOPS_DEVICE int RowsIn(int tile) const { return Min(rows - tile * V::kRows, int{V::kRows}); }
  MIOPS_DEVICE int Length(int tile, int row) const {
    return memory_.lengths[tile * V::kRows + row];
  }

  // Where a message about a row of a tile goes.
  MIOPS_DEVICE uint32_t* Slot(Pass pass, int tile, int row, int message, unsigned word) const {
    const unsigned slot = (tile * V::kRows + row) * kRingSlots + SlotOf(message);
    return rings_ + (slot * V::MessageWords(pass) + word);
  }

  // Starts the loads for a tile's step, and prefetches those of a later step.
  template <class Problem, class Inputs>
  MIOPS_DEVICE Visit Start(const Problem& problem, int tile, int step, Inputs& inputs) const {
    const Visit visit = At(problem.layer, tile, step);
    inputs.Load(problem, visit, unit);
    Inputs::Prefetch(problem, At(problem.layer, tile, step + kPrefetchSteps), unit);
    return visit;
  }

 private:
  TeamMemory<V>& memory_;
  uint32_t* rings_;  // Its team's.
  bool backwards_;
};

// Runs a pass over all rows and steps.
template <class V, auto kKernel, class Problem>
void LaunchTeams(Device device, const Problem& problem, int shared_bytes) {
  const Layer& layer = problem.layer;
  const int team_size = CeilDiv(layer.width, V::kUnits), turns = layer.steps + 1;
  const auto launch = [&](int64_t teams, Schedule schedule) {
    Launch<kKernel>(device, teams * team_size, kProductThreads,
                    Arguments<Problem>{problem, schedule}, shared_bytes);
  };

  constexpr int kMostRows = kMostTiles * V::kRows;
  const int64_t room = ResidentBlocks<kKernel>(kProductThreads, shared_bytes) / team_size;
  if (room == 0) {
    const int64_t teams = CeilDiv(layer.rows, kMostRows) * layer.directions;
    for (int turn = 0; turn < turns; ++turn) {
      launch(teams, {team_size, kMostRows, turn, turn + 1, false});
    }
    return;
  }

  // A step is quickest with few rows to a team, and a multiprocessor to each block.
  const auto rows_each = [&](int64_t teams) {
    return CeilDiv(layer.rows, Max<int64_t>(1, teams / layer.directions));
  };
  int64_t rows = rows_each(Min<int64_t>(room, CurrentChip().multiprocessors / team_size));
  if (rows > V::kRows) rows = rows_each(room);
  const int rows_per_team = CeilDiv(rows, CeilDiv(rows, kMostRows));
  // The tickets run on from one launch to the next.
  for (int64_t left = CeilDiv(layer.rows, rows_per_team) * layer.directions; left > 0;
       left -= room) {
    launch(Min(left, room), {team_size, rows_per_team, 0, turns, true});
  }
}

}  // namespace miops::recurrent
