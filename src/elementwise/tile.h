// How a GPU block streams through an array: a tile at a time, in 16-byte packs.
#pragma once

#include "elementwise/layout.h"
#include "platform/pack.h"

namespace miops {

// A thread issues all of these loads before it uses one, which hides the memory's latency.
constexpr int kPacksPerThread = 4;

template <class T>
constexpr int kTileSize = kBlockThreads * kPacksPerThread * kPackSize<T>;

// The offset in its tile of this thread's pack number `pack`.
template <class T>
MIOPS_DEVICE int PackOffset(int pack) {
  return (pack * kBlockThreads + static_cast<int>(threadIdx.x)) * kPackSize<T>;
}

// Loads the values that a broadcast operand has for `count` elements, from element `index` on.
template <int kSize, class T>
MIOPS_DEVICE Pack<T, kSize> Gather(const T* operand, const Layout& layout, int64_t index,
                                   int count) {
  Place place = layout.Locate(index);
  if (place.run >= count && place.step == 1) return Load<kSize>(operand + place.offset, 0, count);
  T value = operand[place.offset];
  auto pack = Pack<T, kSize>::Of([=](int) { return value; });
  if (place.run >= count && place.step == 0) return pack;
  MIOPS_NO_UNROLL
  for (int i = 1; i < kSize; ++i) {
    place.offset += place.step;
    if (i < count && --place.run == 0) place = layout.Locate(index + i);
    if (i < count) value = operand[place.offset];
    pack.Push(value);
  }
  return pack;
}

}  // namespace miops
