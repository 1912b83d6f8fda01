// Where a kernel's piece of a sharded array lies in the whole.
//
// XLA does not tell a custom call which shard it has. So a multi-device program adds an operand, a
// small grid with the array's axes whose cells hold their own coordinates, and XLA splits it as it
// splits the array. Broadcast operands are stretched to the grid, so each shard gets a copy.
// Uneven shards end in padding, and a shard that is all padding may get any coordinates. So they
// are never trusted: they choose what is drawn and what is summed, but never an address.
#pragma once

#include "elementwise/layout.h"

namespace miops {

class Shard {
 public:
  // A Shard{} is the whole array.
  static Shard Of(const Array& grid, const Shape& local_shape, const Shape& whole_shape,
                  int batch_rank);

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
    for (int i = rank_ - 1; i >= 0; --i) {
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
    int64_t local_size;
    int64_t size, stride;  // In the whole array.
    uint32_t local_cells;
    int position;  // Among the array's axes.
  };

  // The shard's first coordinate on an axis of the whole array.
  MIOPS_INLINE uint64_t Start(const Axis& axis) const {
    const uint64_t shards_before = first_cell_[axis.position] / axis.local_cells;
    return shards_before * axis.local_size;
  }
  MIOPS_INLINE bool IsPast(const Axis& axis, int64_t coordinate) const {
    return Start(axis) + coordinate >= static_cast<uint64_t>(axis.size);
  }

  const uint32_t* first_cell_;  // Its coordinates in the whole grid.
  int rank_;
  Axis axes_[kMaxAxes];  // Innermost first.
};

struct Placement {
  Shape whole_shape;
  Shard shard;
};

// Takes the optional last operand, `grid`, and with it the attribute `whole_shape`.
Placement ReadPlacement(Call& call, const Array& covered, int batch_rank);

}  // namespace miops
