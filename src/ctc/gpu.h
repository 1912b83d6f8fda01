// What the GPU kernels that work on single frames share.
#pragma once

#include "ctc/row.h"
#include "platform/pack.h"
#include "platform/wave.h"

namespace miops::ctc {

// A team of threads takes a frame, and each thread loads this many logits at once. Packs follow the
// alignment of memory, so a frame's first and last may be partial.
constexpr int kLogitsPack = 4;
constexpr int kLogitsPacks = 4;
constexpr int kLogitsPerThread = kLogitsPack * kLogitsPacks;

// The most logits that the packs of one frame cover.
inline int PackedClasses(const Batch& batch, const void* base, int element_bytes) {
  const bool aligned =
      batch.classes % kLogitsPack == 0 && IsAligned(base, kLogitsPack * element_bytes);
  return batch.classes + (aligned ? 0 : kLogitsPack - 1);
}

// A team has 2^bits threads, up to a block. Fewer than 4 would waste memory sectors.
constexpr int kLeastTeamBits = 2;

inline int TeamBits(int64_t threads) {
  int bits = kLeastTeamBits;
  while (1 << bits < Min<int64_t>(threads, kBlockThreads)) ++bits;
  return bits;
}

}  // namespace miops::ctc
