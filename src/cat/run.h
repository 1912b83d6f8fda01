// A GPU block's copy of one contiguous run, in aligned packs on both sides whatever the addresses.
#pragma once

#include "elementwise/tile.h"

namespace miops::cat {

using Words = Pack<uint32_t, 4>;

// The 16 bytes that start `shift` bytes into a pair of packs.
MIOPS_DEVICE Words Realign(const Words& low, const Words& high, int shift) {
  uint32_t words[] = {low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]};
  // Move down by two words, by one word, and by what is left. An index that is not constant would
  // take the words out of registers.
  MIOPS_UNROLL
  for (int i = 0; i < 6; ++i) words[i] = Select(shift & 8, words[i + 2], words[i]);
  MIOPS_UNROLL
  for (int i = 0; i < 5; ++i) words[i] = Select(shift & 4, words[i + 1], words[i]);
  const int bits = (shift & 3) * 8;
  return Words::Of([&](int i) {
    // This is a shift by 32 - bits, in two steps because a shift by 32 is undefined.
    const uint32_t from_above = (words[i + 1] << 1) << (31 - bits);
    return (words[i] >> bits) | from_above;
  });
}

// The run is not empty, and at most a tile long. Its ends go unit by unit, so nothing outside it is
// read.
template <class Unit>
MIOPS_DEVICE void CopyRun(Unit* to, const Unit* from, int size) {
  constexpr int kSize = kPackSize<Unit>;
  // The run is `head` units, then `packs` packs that are aligned in `to`, and then a tail.
  int head = (kSize - Lead<kSize>(to)) % kSize;
  // In `from`, each of those packs starts `lag` units into an aligned one. So the loads begin that
  // much earlier, and take one pack more. The head and the tail leave room for both.
  const int lag = kSize == 1 ? 0 : (Lead<kSize>(from) + head) % kSize;
  if (head < lag) head += kSize;
  const int packs = Max(size - head - (lag > 0 ? kSize : 0), 0) / kSize;
  // The first threads each take one unit of the head or the tail.
  const int thread = threadIdx.x;
  const int edge = thread < head ? thread : thread + packs * kSize;
  const Unit edge_unit = from[Min(edge, size - 1)];
  if (packs > 0) {
    const auto* source = reinterpret_cast<const uint32_t*>(from + head - lag);
    // Threads past the end load the last pack again, which is cheaper than a branch.
    Words low[kPacksPerThread];
    MIOPS_UNROLL
    for (int i = 0; i < kPacksPerThread; ++i) {
      low[i] = LoadAligned<4>(source + Min(PackOffset<uint32_t>(i), 4 * (packs - 1)));
    }
    if (lag > 0) {
      MIOPS_UNROLL
      for (int i = 0; i < kPacksPerThread; ++i) {
        const Words high = LoadAligned<4>(source + Min(PackOffset<uint32_t>(i) + 4, 4 * packs));
        low[i] = Realign(low[i], high, lag * sizeof(Unit));
      }
    }
    MIOPS_UNROLL
    for (int i = 0; i < kPacksPerThread; ++i) {
      const int word = PackOffset<uint32_t>(i);
      if (word < 4 * packs) StoreAligned(reinterpret_cast<uint32_t*>(to + head) + word, low[i]);
    }
  }
  if (kSize > 1 && edge < size) to[edge] = edge_unit;
}

}  // namespace miops::cat
