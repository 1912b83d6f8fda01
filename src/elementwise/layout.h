// Maps the row-major index of an element to an offset in a strided or broadcast operand.
#pragma once

#include "platform/call.h"
#include "platform/math.h"

namespace miops {

// Counted after dropping unit axes, and in a Layout after merging neighbours.
constexpr int kMaxAxes = 16;

struct Place {
  int64_t offset;
  int64_t run;   // This many elements, from this one on, lie `step` apart.
  int64_t step;  // 0 along a broadcast axis.
};

class Layout {
 public:
  // The shape must not be empty.
  static Layout Of(const Shape& shape, const Shape& strides) {
    Layout layout{};
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (shape[axis] == 1) continue;
      const int last = layout.rank_ - 1;
      if (last >= 0 && strides[axis] == layout.strides_[last] * layout.sizes_[last].value) {
        layout.sizes_[last] = Divisor::Of(layout.sizes_[last].value * shape[axis]);
      } else {
        Require(layout.rank_ < kMaxAxes, "broadcast and whole axes alternate more than 16 times");
        layout.sizes_[layout.rank_] = Divisor::Of(shape[axis]);
        layout.strides_[layout.rank_++] = strides[axis];
      }
    }
    if (layout.rank_ == 0) layout.sizes_[layout.rank_++] = Divisor::Of(1);
    return layout;
  }

  MIOPS_INLINE Place Locate(int64_t index) const {
    Place place{0, 0, strides_[0]};
    MIOPS_NO_UNROLL
    for (int axis = 0; axis < rank_; ++axis) {
      const int64_t outer = axis + 1 < rank_ ? sizes_[axis].Divide(index) : 0;
      const int64_t coordinate = index - outer * sizes_[axis].value;
      if (axis == 0) place.run = sizes_[0].value - coordinate;
      place.offset += coordinate * strides_[axis];
      index = outer;
    }
    return place;
  }

  MIOPS_INLINE int64_t WholeRun() const { return sizes_[0].value; }

 private:
  int rank_;
  Divisor sizes_[kMaxAxes];  // Innermost first.
  int64_t strides_[kMaxAxes];
};

// The row-major strides of the first `rank` axes of a dense array.
inline Shape Strides(const Shape& shape, int rank) {
  Require(static_cast<int>(shape.size()) >= rank, "an operand has too few axes");
  Shape strides(rank);
  int64_t stride = 1;
  for (int axis = rank; axis-- > 0; stride *= shape[axis]) strides[axis] = stride;
  return strides;
}

// The layout of an operand that is read as if it had `shape`. Axes where `is_broadcast(axis)` holds
// are read at 0, and may be longer than 1: see shard.h.
template <class IsBroadcast>
Layout BroadcastLayout(const Shape& shape, const Array& operand, IsBroadcast is_broadcast) {
  const int rank = static_cast<int>(shape.size());
  Shape strides = Strides(operand.shape, rank);
  for (int axis = 0; axis < rank; ++axis) {
    if (is_broadcast(axis)) strides[axis] = 0;
    Require(is_broadcast(axis) ? operand.shape[axis] > 0 : operand.shape[axis] == shape[axis],
            "an operand does not broadcast to the input");
  }
  return Layout::Of(shape, strides);
}

// The layout of an operand that has one value for each example of a vmap.
inline Layout ExampleLayout(const Shape& shape, const Array& operand, int batch_rank) {
  return BroadcastLayout(shape, operand, [=](int axis) { return axis >= batch_rank; });
}

}  // namespace miops
