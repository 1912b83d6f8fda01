#include "elementwise/layout.h"

#include <algorithm>

namespace miops {
namespace {

Layout LayoutOnAxes(const Array& covered, const Array& operand, const std::vector<bool>& is_whole) {
  if (operand.rank() != covered.rank()) {
    operand.Refuse(std::string("have the rank of ") + covered.name);
  }
  Shape strides = Strides(operand.shape);
  for (int axis = 0; axis < covered.rank(); ++axis) {
    if (is_whole[axis]) {
      if (operand.shape[axis] == covered.shape[axis]) continue;
      operand.Refuse("have size " + std::to_string(covered.shape[axis]) + " on axis " +
                     std::to_string(axis) + ", as " + covered.name + " has");
    }
    operand.Must(operand.shape[axis] > 0, "have an element on each axis that it broadcasts along");
    strides[axis] = 0;
  }
  return Layout::Of(covered.shape, strides);
}

}  // namespace

Layout Layout::Of(const Shape& shape, const Shape& strides) {
  Layout layout{};
  const bool is_empty = std::find(shape.begin(), shape.end(), 0) != shape.end();
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0 && !is_empty; --axis) {
    if (shape[axis] == 1) continue;
    const int inner = layout.rank_ - 1;
    if (inner >= 0 && strides[axis] == layout.strides_[inner] * layout.sizes_[inner].value) {
      // This axis carries on where the one inside it ends, so the two are one.
      layout.sizes_[inner] = Divisor::Of(layout.sizes_[inner].value * shape[axis]);
      continue;
    }
    Require(layout.rank_ < kMaxAxes, "broadcast and whole axes alternate more than 16 times");
    layout.sizes_[layout.rank_] = Divisor::Of(shape[axis]);
    layout.strides_[layout.rank_] = strides[axis];
    ++layout.rank_;
  }
  if (layout.rank_ == 0) {
    layout.sizes_[0] = Divisor::Of(1);
    layout.rank_ = 1;
  }
  return layout;
}

Shape Strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (int axis = static_cast<int>(shape.size()) - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * shape[axis];
  }
  return strides;
}

int ReadBatchRank(const Call& call, const Array& covered) {
  covered.Must(covered.rank() > 0, "have an axis");
  return static_cast<int>(call.Integer("batch_rank", 0, covered.rank() - 1));
}

Layout BroadcastLayout(const Call& call, const Array& covered, const Array& operand,
                       const char* whole_axes_attribute) {
  std::vector<bool> is_whole(covered.rank(), false);
  for (const int64_t axis : call.Integers(whole_axes_attribute)) {
    if (axis < 0 || axis >= covered.rank()) {
      throw std::invalid_argument(std::string("attribute ") + whole_axes_attribute +
                                  " must list axes of " + covered.name + ", but holds " +
                                  std::to_string(axis));
    }
    is_whole[axis] = true;
  }
  return LayoutOnAxes(covered, operand, is_whole);
}

Shape ExampleShape(const Array& covered, int batch_rank, int64_t length) {
  Shape shape = covered.shape;
  std::fill(shape.begin() + batch_rank, shape.end(), kAnySize);
  shape.back() = length;
  return shape;
}

Layout ExampleLayout(const Array& covered, const Array& operand, int batch_rank) {
  std::vector<bool> is_whole(covered.rank(), false);
  std::fill_n(is_whole.begin(), batch_rank, true);
  return LayoutOnAxes(covered, operand, is_whole);
}

}  // namespace miops
