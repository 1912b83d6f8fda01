// The GPU's kernel variants. One launch takes all the steps, with W held in registers.
//
// A block holds the weights of a narrow layer (one_block.hip), and a wider one takes a team of
// blocks (team.h). A variant serves every width up to its own, with zeros for the missing weights.
#pragma once

#include "recurrent/product.h"
#include "recurrent/recurrent.h"

namespace miops::recurrent {

// A block has `kUnits` units, and works on a tile of `kRows` rows at a time. Its weights take at
// most 160 registers of each thread.
template <template <int, int, int, int> class Product, int kWidest, int kUnitCount, int kRowCount,
          int kForwardParts, int kBackwardParts = 1>
struct Variant {
  static constexpr int kWidth = kWidest, kUnits = kUnitCount, kRows = kRowCount;
  static constexpr int kLargestTeam = kWidth / kUnits;

  // The block's gates are numbered 4 unit + gate. A GRU's fourth has weights of zero.
  using Forward = Product<kMostGates * kUnits, kWidth, kForwardParts, kRows>;
  using Backward = Product<kWidth, kMostGates * kUnits, kBackwardParts, kRows>;

  // Where the weights leave room, two blocks share a multiprocessor, which helps a large batch.
  static constexpr int kBlocksWanted = Forward::Dealt().Loads() <= 20 ? 2 : 1;

  static constexpr Partition PartitionOf(Pass pass) {
    return pass == Pass::kForward ? Forward::Dealt() : Backward::Dealt();
  }

  // The words of one row's message. In the backward pass every block sends a whole row.
  static MIOPS_INLINE constexpr int MessageWords(Pass pass) {
    return kLargestTeam == 1 ? 0 : pass == Pass::kForward ? kWidth : kLargestTeam * kWidth;
  }
};

constexpr int kMostUnitsInOneBlock = 64;

// The shared memory of the variant that keeps some of its weights there. An A100 or an H100 has it.
constexpr int kRoomForWeights = 144 << 10;

// The others stay within AMD's 64 KiB.
template <class V>
constexpr int kMostSharedBytes = V::kWidth * V::kUnits > 640 * 32 ? kRoomForWeights : 64 << 10;

// Each of these calls `body` with the variant for a layer. `shared_bytes` is the chip's.
template <class Body>
auto WithOneBlockVariant(int width, Body body) {
  if (width <= 32) return body(Variant<PlainProduct, 32, 32, 1, 2, 8>{});
  return body(Variant<PlainProduct, kMostUnitsInOneBlock, kMostUnitsInOneBlock, 1, 2, 8>{});
}

template <class Body>
auto WithTeamVariant(int width, bool exact, int shared_bytes, Body body) {
  if constexpr (kHasMatrixCores) {
    if (!exact) {
      if (width <= 256) return body(Variant<MatrixProduct, 256, 32, 8, 2>{});
      if (width <= 512) return body(Variant<MatrixProduct, 512, 32, 8, 2>{});
      if (width <= 640) return body(Variant<MatrixProduct, 640, 32, 8, 2>{});
      // Half as many blocks have half as much to tell each other, which is most of a step's time.
      if (shared_bytes >= kRoomForWeights) {
        return body(Variant<MatrixProduct, kMostUnits, 32, 8, 2>{});
      }
      return body(Variant<MatrixProduct, kMostUnits, 16, 16, 4>{});
    }
  }
  if (width <= 256) return body(Variant<PlainProduct, 256, 32, 8, 8>{});
  if (width <= 512) return body(Variant<PlainProduct, 512, 16, 8, 16>{});
  return body(Variant<PlainProduct, kMostUnits, 8, 4, 32>{});
}

template <class Body>
auto WithVariant(int width, bool exact, int shared_bytes, Body body) {
  if (width <= kMostUnitsInOneBlock) return WithOneBlockVariant(width, body);
  return WithTeamVariant(width, exact, shared_bytes, body);
}

// `Layer::packed` has a counter of tickets, padded for alignment, and then each block's weights.
constexpr int kTicketWords = 4;

// `block` counts the blocks of direction 0, and then those of direction 1.
MIOPS_DEVICE uint4* PackedWeights(const Layer& layer, Partition partition, int block) {
  uint4* all = reinterpret_cast<uint4*>(layer.packed + kTicketWords);
  return all + block * partition.Loads() * kProductThreads;
}

void PackWeights(Device device, const Layer& layer, Pass pass, Partition partition, int units);
void ClearTicketsAndRings(Device device, const Layer& layer, int64_t ring_words);

void RunInOneBlock(Device device, const ForwardProblem& problem);
void RunInOneBlock(Device device, const BackwardProblem& problem);
void RunInTeams(Device device, const ForwardProblem& problem);
void RunInTeams(Device device, const BackwardProblem& problem);

}  // namespace miops::recurrent
