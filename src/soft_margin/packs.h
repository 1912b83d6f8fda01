// How a GPU block reads its tile of x, y and the mask. Where the tile is whole and aligned, all its
// loads are issued at once. Other tiles go a pack at a time.
#pragma once

#include "elementwise/tile.h"
#include "soft_margin/arithmetic.h"
#include "soft_margin/soft_margin.h"

namespace miops::soft_margin {

// Stands for a Mask in the kernels that have none, which then have less to copy at each launch.
struct NoMask {};

template <class Arguments, class Where>
struct WithMask {
  Arguments arguments;
  Where where;
};

// Calls `body` with a value of x's type, one of y's, and the Mask or NoMask.
template <class Body>
void DispatchInputs(const Problem& problem, const std::optional<Mask>& where, Body body) {
  DispatchTypes(problem, [&](auto x, auto y) {
    if (where) {
      body(x, y, *where);
    } else {
      body(x, y, NoMask{});
    }
  });
}

// What a thread has read for `count` elements, from `index` on.
template <class T, class Y, class Where>
struct Elements {
  static constexpr int kSize = kPackSize<T>;
  static constexpr bool kIsMasked = std::is_same_v<Where, Mask>;

  int64_t index;
  int count;
  Pack<T, kSize> xs;
  Pack<Y, kSize> ys;
  Pack<uint8_t, kSize> flags;  // Only with a mask.
  float zero_label;

  MIOPS_DEVICE RealOf<T> x(int i) const { return Widen(xs[i]); }
  MIOPS_DEVICE RealOf<T> y(int i) const {
    // Half types are bound by the number of instructions, and this saves one for each element.
    if constexpr (kComparesPairs<Y>) {
      return Widen(ReplaceZeros(ys, Narrow<Y>(zero_label))[i]);
    } else {
      return LabelOf(Widen(ys[i]), zero_label);
    }
  }
  MIOPS_DEVICE RealOf<T> UnlessMasked(int i, RealOf<T> value) const {
    return !kIsMasked || flags[i] != 0 ? value : 0;
  }

  // Writes value(i) for each of them that is not masked, and 0 for the others.
  template <class Value>
  MIOPS_DEVICE void Write(void* result, Value value) const {
    RealOf<T> values[kSize];
    MIOPS_UNROLL
    for (int i = 0; i < kSize; ++i) values[i] = UnlessMasked(i, value(i));
    Store(static_cast<T*>(result) + index, 0, count, NarrowPack<T>(values));
  }
};

struct FetchNothing {
  MIOPS_DEVICE int operator()(int64_t, int) const { return 0; }
};

// Calls visit(elements, fetched) on this thread's packs of the tile at `first`, as far as element
// `end`. `fetched` is fetch(index, count): a kernel's own further load, in flight with the others.
template <class T, class Y, class Where, class Fetch, class Visit>
MIOPS_DEVICE void ForEachPack(const Problem& p, const Where& where, int64_t first, int64_t end,
                              bool allow_at_once, Fetch fetch, Visit visit) {
  using Read = Elements<T, Y, Where>;
  constexpr int kSize = kPackSize<T>;
  const T* x = static_cast<const T*>(p.x);
  const Y* y = static_cast<const Y*>(p.y);
  if (allow_at_once && end - first >= kTileSize<T> && IsAligned(x + first, 16)) {
    Pack<T, kSize> xs[kPacksPerThread];
    Pack<Y, kSize> ys[kPacksPerThread];
    Pack<uint8_t, kSize> flags[kPacksPerThread] = {};
    decltype(fetch(first, kSize)) fetched[kPacksPerThread];
    MIOPS_UNROLL
    for (int i = 0; i < kPacksPerThread; ++i) {
      xs[i] = LoadAligned<kSize>(x + first + PackOffset<T>(i));
      fetched[i] = fetch(first + PackOffset<T>(i), kSize);
    }
    GatherTile<T>(y, p.y_layout, first, ys);
    if constexpr (Read::kIsMasked) GatherTile<T>(where.flags, where.layout, first, flags);
    MIOPS_UNROLL
    for (int i = 0; i < kPacksPerThread; ++i) {
      visit(Read{first + PackOffset<T>(i), kSize, xs[i], ys[i], flags[i], p.zero_label},
            fetched[i]);
    }
    return;
  }
  MIOPS_NO_UNROLL
  for (int i = 0; i < kPacksPerThread && first + PackOffset<T>(i) < end; ++i) {
    const int64_t index = first + PackOffset<T>(i);
    const int count = static_cast<int>(Min<int64_t>(kSize, end - index));
    const auto xs = Load<kSize>(x + index, 0, count);
    const auto fetched = fetch(index, count);
    const auto ys = Gather<kSize>(y, p.y_layout, index, count);
    Pack<uint8_t, kSize> flags{};
    if constexpr (Read::kIsMasked) flags = Gather<kSize>(where.flags, where.layout, index, count);
    visit(Read{index, count, xs, ys, flags, p.zero_label}, fetched);
  }
}

}  // namespace miops::soft_margin
