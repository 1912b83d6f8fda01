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
  // Pushing needs no index into the pack, which in a loop would take it out of registers.
  MIOPS_NO_UNROLL
  for (int i = 1; i < kSize; ++i) {
    place.offset += place.step;
    if (i < count) {
      --place.run;
      if (place.run == 0) place = layout.Locate(index + i);
      value = operand[place.offset];
    }
    pack.Push(value);
  }
  return pack;
}

// The same for a whole pack in a matrix. No load waits for another, however short the runs are.
template <int kSize, class T>
MIOPS_DEVICE Pack<T, kSize> GatherInMatrix(const T* operand, const Layout& layout, int64_t index) {
  const Place place = layout.Locate(index);
  const int whole_run = static_cast<int>(Min<int64_t>(layout.WholeRun(), kSize));
  int left_in_run = static_cast<int>(Min<int64_t>(place.run, kSize));
  int64_t offset = place.offset;
  return Pack<T, kSize>::Of([&](int) {
    const T value = operand[offset];
    const bool ends_run = left_in_run == 1;
    offset += ends_run ? layout.StepBetweenRuns() : place.step;
    left_in_run = ends_run ? whole_run : left_in_run - 1;
    return value;
  });
}

// Loads a broadcast operand's values for this thread's packs, in the whole tile of T at `first`.
template <class T, class Value>
MIOPS_DEVICE void GatherTile(const Value* operand, const Layout& layout, int64_t first,
                             Pack<Value, kPackSize<T>> (&packs)[kPacksPerThread]) {
  constexpr int kSize = kPackSize<T>;
  using Values = Pack<Value, kSize>;
  const Place place = layout.Locate(first);
  const bool is_one_run = place.run >= kTileSize<T>;
  const bool packs_stay_in_runs = place.run % kSize == 0 && layout.WholeRun() % kSize == 0;
  const bool is_dense = place.step == 1 && IsAligned(operand + place.offset, alignof(Values));
  const auto offset_of = [&](int pack) {
    return layout.Locate(first + PackOffset<T>(pack)).offset;
  };
  if (is_dense && is_one_run) {
    MIOPS_UNROLL
    for (int i = 0; i < kPacksPerThread; ++i) {
      packs[i] = LoadAligned<kSize>(operand + place.offset + PackOffset<T>(i));
    }
  } else if (is_dense && packs_stay_in_runs) {
    MIOPS_UNROLL
    for (int i = 0; i < kPacksPerThread; ++i) packs[i] = LoadAligned<kSize>(operand + offset_of(i));
  } else if (place.step == 0 && (is_one_run || packs_stay_in_runs)) {
    Value values[kPacksPerThread];
    MIOPS_UNROLL
    for (int i = 0; i < kPacksPerThread; ++i) values[i] = operand[offset_of(i)];
    MIOPS_UNROLL
    for (int i = 0; i < kPacksPerThread; ++i) packs[i] = Values::Of([&](int) { return values[i]; });
  } else if (layout.IsMatrix()) {
    MIOPS_UNROLL
    for (int i = 0; i < kPacksPerThread; ++i) {
      packs[i] = GatherInMatrix<kSize>(operand, layout, first + PackOffset<T>(i));
    }
  } else {
    MIOPS_UNROLL
    for (int i = 0; i < kPacksPerThread; ++i) {
      packs[i] = Gather<kSize>(operand, layout, first + PackOffset<T>(i), kSize);
    }
  }
}

}  // namespace miops
