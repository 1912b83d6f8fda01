// How a GPU block streams through an array: a tile at a time, in 16-byte packs.
#pragma once

#include "elementwise/layout.h"
#include "platform/dtype.h"
#include "platform/gpu.h"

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

template <int kSize, class T>
MIOPS_DEVICE Pack<T, kSize> LoadAligned(const T* from) {
  return *reinterpret_cast<const Pack<T, kSize>*>(from);
}

template <int kSize, class T>
MIOPS_DEVICE void StoreAligned(T* to, const Pack<T, kSize>& pack) {
  *reinterpret_cast<Pack<T, kSize>*>(to) = pack;
}

// Loads `count` elements from any address. The rest of the pack is zero.
template <int kSize, class T>
MIOPS_DEVICE Pack<T, kSize> Load(const T* from, int count) {
  if (count == kSize && IsAligned(from, alignof(Pack<T, kSize>))) return LoadAligned<kSize>(from);
  Pack<T, kSize> pack;
  MIOPS_UNROLL
  for (int i = 0; i < kSize; ++i) pack.at[i] = i < count ? from[i] : T{};
  return pack;
}

template <int kSize, class T>
MIOPS_DEVICE void Store(T* to, int count, const Pack<T, kSize>& pack) {
  if (count == kSize && IsAligned(to, alignof(Pack<T, kSize>))) return StoreAligned(to, pack);
  MIOPS_UNROLL
  for (int i = 0; i < kSize; ++i) {
    if (i < count) to[i] = pack.at[i];
  }
}

// Loads the values that a broadcast operand has for `count` elements, from element `index` on.
template <int kSize, class T>
MIOPS_DEVICE Pack<T, kSize> Gather(const T* operand, const Layout& layout, int64_t index,
                                   int count) {
  Place place = layout.Locate(index);
  if (place.run >= count && place.step == 1) return Load<kSize>(operand + place.offset, count);
  Pack<T, kSize> pack{};
  if (place.run >= count && place.step == 0) {
    const T value = operand[place.offset];
    MIOPS_UNROLL
    for (T& element : pack.at) element = value;
    return pack;
  }
  MIOPS_UNROLL
  for (int i = 0; i < kSize; ++i) {
    if (i < count) {
      if (place.run == 0) place = layout.Locate(index + i);
      pack.at[i] = operand[place.offset];
      place.offset += place.step;
      --place.run;
    }
  }
  return pack;
}

}  // namespace miops
