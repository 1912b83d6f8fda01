#include "elementwise/shard.h"

namespace miops {
namespace {

Shape ReadWholeShape(const Call& call, const Array& covered) {
  const Shape whole = call.Integers("whole_shape");
  bool holds_shard = whole.size() == covered.shape.size() && IsCountable(whole);
  for (int axis = 0; holds_shard && axis < covered.rank(); ++axis) {
    holds_shard = whole[axis] >= covered.shape[axis];
  }
  if (holds_shard) return whole;
  throw std::invalid_argument(
      "attribute whole_shape must be that of an array of at most 2^60 elements that holds the "
      "shard " +
      ToString(covered.shape) + ", but is " + ToString(whole));
}

}  // namespace

Placement ReadPlacement(Call& call, const Array& covered, int batch_rank) {
  if (!call.HasAnotherOperand()) return {.whole_shape = covered.shape, .shard = {}};
  const Shape any_cells(covered.rank(), kAnySize);
  const Array grid = call.Operand("grid", DType::kUint32, Append(any_cells, {covered.rank()}));
  const Shape whole_shape = ReadWholeShape(call, covered);
  if (covered.size() == 0) return {.whole_shape = whole_shape, .shard = {}};
  grid.Must(0 < grid.size() && grid.size() <= UINT32_MAX, "have from 1 to 2^32 - 1 elements");
  return {.whole_shape = whole_shape,
          .shard = Shard::Of(grid, covered.shape, whole_shape, batch_rank)};
}

Shard Shard::Of(const Array& grid, const Shape& local_shape, const Shape& whole_shape,
                int batch_rank) {
  Shard shard{};
  shard.first_cell_ = grid.as<uint32_t>();
  const Shape strides = Strides(whole_shape);
  for (int axis = static_cast<int>(whole_shape.size()) - 1; axis >= batch_rank; --axis) {
    if (whole_shape[axis] == 1) continue;
    Require(shard.rank_ < kMaxAxes, "a sharded array has more than 16 axes longer than 1");
    shard.axes_[shard.rank_] = {.local_size = local_shape[axis],
                                .size = whole_shape[axis],
                                .stride = strides[axis],
                                .local_cells = static_cast<uint32_t>(grid.shape[axis]),
                                .position = axis};
    ++shard.rank_;
  }
  return shard;
}

}  // namespace miops
