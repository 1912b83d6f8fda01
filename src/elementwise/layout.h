// Maps the row-major index of an element to an offset in a strided or broadcast operand.
//
// An elementwise op covers one array, such as x. Its first `batch_rank` axes count the examples of
// a vmap. Every other operand has the same rank, and on each axis is either whole or broadcast.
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
  static Layout Of(const Shape& shape, const Shape& strides);

  MIOPS_INLINE Place Locate(int64_t index) const {
    Place place{.offset = 0, .run = 0, .step = strides_[0]};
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

  // The length of a run, from its start.
  MIOPS_INLINE int64_t WholeRun() const { return sizes_[0].value; }

  // Whether all runs start the same distance apart, as they do in a matrix.
  MIOPS_INLINE bool IsMatrix() const { return rank_ <= 2; }
  // In a matrix, the distance from a run's last element to the next run's first.
  MIOPS_INLINE int64_t StepBetweenRuns() const {
    return strides_[1] - (WholeRun() - 1) * strides_[0];
  }

  bool operator==(const Layout&) const = default;

 private:
  int rank_;
  Divisor sizes_[kMaxAxes];  // Innermost first.
  int64_t strides_[kMaxAxes];
};

// The row-major strides of a dense array.
Shape Strides(const Shape& shape);

// The attribute `batch_rank`. The covered array's last axis is never an example's number.
int ReadBatchRank(const Call& call, const Array& covered);

// The layout of an operand that is whole on the axes that an attribute lists. On the others it is
// read at 0, though it may be longer than 1: see shard.h.
Layout BroadcastLayout(const Call& call, const Array& covered, const Array& operand,
                       const char* whole_axes_attribute);

// The shape of an array that holds a vector for each example, and a copy of it for each shard.
// Check the array against it, and then pass the array to ExampleLayout.
Shape ExampleShape(const Array& covered, int batch_rank, int64_t length);
Layout ExampleLayout(const Array& covered, const Array& operand, int batch_rank);

}  // namespace miops
