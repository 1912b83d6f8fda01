// How lattice.hip cuts a batch into blocks and launches. This runs on the host, which knows the
// padded sizes but no row's true lengths. The thresholds were measured on an H100.
#pragma once

#include <cmath>

#include "ctc/sweep.h"

namespace miops::ctc {

// A short row's pairs, at the least and the most that a launch makes room for. With 64, its two
// directions give each of a multiprocessor's four schedulers at most one wave.
constexpr int kLeastShortPairs = 64;
constexpr int kMostShortPairs = 256;
// The most pairs of a medium row. It takes labels padded to 512, and leaves a thread 96 registers.
constexpr int kMediumPairs = 640;
// The pairs of a long row's tile. With fewer, seams would outgrow exported programs' scratch.
constexpr int kTilePairs = 256;
// The pairs that a large GPU has registers for at one time, in both directions.
constexpr int kResidentPairs = 1 << 15;

// A row with at most this many pairs counts as short. It is 0 if none does.
inline int ShortPairs(const Batch& batch) {
  // Past kLeastShortPairs, one block for both directions is slower than a block for each. It is
  // still better if the two launches that it saves are much of the time, or if the chip is full.
  constexpr int kFewFrames = 160;
  constexpr int kRowsToFillChip = 67;
  const Logits& logits = batch.logits;
  const int pairs = WholeWaves(batch.MostLabels() + 1);
  const bool is_worth_it =
      pairs <= kLeastShortPairs || logits.frames <= kFewFrames || logits.rows >= kRowsToFillChip;
  if (!is_worth_it) return 0;
  // Idle lanes take registers too, so blocks that are as wide as the padding would run in turns.
  const int resident = static_cast<int>(kResidentPairs / logits.rows / kWidestWave * kWidestWave);
  return Clamp(resident, kLeastShortPairs, Min(pairs, kMostShortPairs));
}

// One half of each medium or long row's lattice, as a grid: `tiles` along the labels by `spans`
// along the frames. A medium row is one tile and one span.
struct Tiling {
  int tile_pairs, tiles;
  int span_chunks, spans;

  template <class Real>
  static Tiling Of(const Batch& batch) {
    const int pairs = batch.MostLabels() + 1;
    const int tile_pairs = pairs <= kMediumPairs ? WholeWaves(pairs) : kTilePairs;
    const int tiles = static_cast<int>(CeilDiv(pairs, tile_pairs));
    // Alpha's half is the longer one.
    const int row_chunks = ChunkCount<Real>(batch.logits.frames);
    const int chunks = Max(1, ChunksToMiddle(row_chunks, /*backward=*/false));
    const int spans = SpanCount(batch.logits.rows, chunks, tiles);
    return {.tile_pairs = tile_pairs,
            .tiles = tiles,
            .span_chunks = static_cast<int>(CeilDiv(chunks, spans)),
            .spans = spans};
  }

  int Diagonals() const { return spans + tiles - 1; }

 private:
  static int SpanCount(int64_t rows, int chunks, int tiles) {
    // The time to launch a span and fill its pipeline of waves, in chunks.
    constexpr int kSpanOverhead = 18;
    // Spans let a row's tiles run at once, which gains nothing if one tile of each row fills the
    // chip.
    if (rows * kTilePairs >= kResidentPairs) return 1;
    // This minimises the launches times the length of each:
    // (spans + tiles - 1) * (chunks / spans + overhead).
    return Max(1, static_cast<int>(std::sqrt(1.0 * chunks * (tiles - 1) / kSpanOverhead)));
  }
};

}  // namespace miops::ctc
