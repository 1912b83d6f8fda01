// Where a kernel's piece of a sharded array lies in the whole.
//
// XLA does not tell a custom call which shard it has. So a multi-device program adds an operand, a
// small grid with the array's axes whose cells hold their own coordinates, and XLA splits it as it
// splits the array. Broadcast operands are stretched to the grid, so each shard gets a copy.
// Uneven shards end in padding, and a shard that is all padding may get any coordinates.
#pragma once

#include "elementwise/layout.h"

namespace miops {

class Shard {
 public:
  // The grid follows the op's own `operand_count` operands, if it is there at all.
  static Shard Of(const Call& call, size_t operand_count, const Shape& local_shape,
                  int batch_rank) {
    Shard shard{};
    if (call.operands.size() == operand_count) return shard;
    const Array& grid = call.operands.at(operand_count);
    const int rank = static_cast<int>(local_shape.size());
    const Shape shape = WholeShape(call, operand_count, local_shape);
    Require(grid.dtype == DType::kUint32 && grid.rank() == rank + 1 && grid.shape[rank] == rank &&
                grid.size() > 0,
            "the shard grid does not match the input");
    shard.coordinates_ = static_cast<const uint32_t*>(grid.data);
    const Shape strides = Strides(shape, rank);
    for (int axis = rank; axis-- > batch_rank;) {
      if (shape[axis] == 1) continue;
      Require(shard.rank_ < kMaxAxes, "a sharded array has more than 16 axes longer than 1");
      shard.axes_[shard.rank_++] = {local_shape[axis], shape[axis], strides[axis],
                                    static_cast<uint32_t>(grid.shape[axis]), axis};
    }
    return shard;
  }

  static Shape WholeShape(const Call& call, size_t operand_count, const Shape& local_shape) {
    if (call.operands.size() == operand_count) return local_shape;
    Shape shape = call.Integers("whole_shape");
    Require(shape.size() == local_shape.size(), "whole_shape does not match the input");
    return shape;
  }

  // The index of the shard's first element, within one example of the whole array.
  MIOPS_INLINE uint64_t FirstIndex() const {
    uint64_t index = 0;
    MIOPS_NO_UNROLL
    for (int i = 0; i < rank_; ++i) index += Start(axes_[i]) * axes_[i].stride;
    return index;
  }

  // The element of one example that lies `distance` past FirstIndex(), or -1 if another shard has
  // it.
  MIOPS_INLINE int64_t LocalElement(int64_t distance) const {
    int64_t element = 0;
    MIOPS_NO_UNROLL
    for (int i = rank_; i-- > 0;) {
      const int64_t coordinate = distance / axes_[i].stride;
      if (coordinate >= axes_[i].local_size) return -1;
      element = element * axes_[i].local_size + coordinate;
      distance -= coordinate * axes_[i].stride;
    }
    return element;
  }

  MIOPS_INLINE bool HasPadding() const {
    bool padded = false;
    MIOPS_NO_UNROLL
    for (int i = 0; i < rank_; ++i) padded |= IsPast(axes_[i], axes_[i].local_size - 1);
    return padded;
  }

  MIOPS_INLINE bool IsPadding(int64_t local_index) const {
    bool padding = false;
    MIOPS_NO_UNROLL
    for (int i = 0; i < rank_; ++i) {
      padding |= IsPast(axes_[i], local_index % axes_[i].local_size);
      local_index /= axes_[i].local_size;
    }
    return padding;
  }

 private:
  struct Axis {
    int64_t local_size, size, stride;
    uint32_t local_cells;
    int position;
  };

  MIOPS_INLINE uint64_t Start(const Axis& axis) const {
    return uint64_t{coordinates_[axis.position] / axis.local_cells} * axis.local_size;
  }
  MIOPS_INLINE bool IsPast(const Axis& axis, int64_t coordinate) const {
    return Start(axis) + coordinate >= static_cast<uint64_t>(axis.size);
  }

  const uint32_t* coordinates_;
  int rank_;
  Axis axes_[kMaxAxes];  // Innermost first.
};

}  // namespace miops
