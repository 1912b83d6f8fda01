// The recurrence of an LSTM or a GRU of H units with G gates. For each row and direction:
//
//   forward    carry_t, factors_t = cell(carry_t-1, projected_t, h_t-1 W + bias)
//   backward   dcarry_t-1, dz_t   = cell'(dcarry_t, dy_t + dz_t+1 W^T, factors_t)
//
// W is [H, G H], and dz is the gradient of the product h W. cells.h has both cells. All that does
// not recur is one large product, and is left to XLA: projected = x W_x, and the gradients of x
// and of the weights.
//
// variants.h is the way into the GPU's kernels.
#pragma once

#include "platform/device.h"
#include "platform/dtype.h"
#include "recurrent/cells.h"

namespace miops::recurrent {

constexpr int kMostUnits = 1024;
// Of rows, times steps, times directions. With 32-bit positions a step has far fewer instructions.
constexpr int kMostPositions = 1 << 30;

enum class Pass { kForward, kBackward };

// What both passes have. Arrays with no type here are of `dtype`.
struct Layer {
  Cell cell;
  DType dtype;
  bool reverse;  // Of direction 0. Direction 1 runs the other way.
  bool exact;    // Whether products need float32's precision. If not, TF32's will do.
  int rows, steps, directions, width;
  const int32_t* lengths;  // [row]
  const void* weights;     // [direction, H, G H]
  const float* carry_in;   // [row, direction, part, H]. In the backward pass these are gradients,
  float* carry_out;        // so that of the last carry comes in.
  uint32_t* packed;        // Scratch: ScratchSizes::packed words.
  uint32_t* rings;         // Scratch: ScratchSizes::rings words for each row.

  MIOPS_INLINE int LengthOf(int row) const { return Clamp(lengths[row], 0, steps); }

  MIOPS_INLINE bool RunsBackwards(Pass pass, int direction) const {
    return (reverse != (direction == 1)) == (pass == Pass::kForward);
  }

  // The index of [row, time, direction] for a row's `step`th turn. Its padding comes last.
  MIOPS_INLINE unsigned Position(int row, int direction, int step, int length,
                                 bool backwards) const {
    const int time = backwards && step < length ? length - 1 - step : step;
    return (static_cast<unsigned>(row) * steps + time) * directions + direction;
  }

  // The index of h in a carry. An LSTM's c comes `width` before it.
  MIOPS_INLINE int64_t IndexOfH(int64_t row, int direction, int unit) const {
    return ((row * directions + direction + 1) * CarryParts(cell) - 1) * width + unit;
  }

  MIOPS_INLINE Carry LoadCarry(const float* from, int64_t row, int direction, int unit) const {
    const float* h = from + IndexOfH(row, direction, unit);
    return {.c = cell == Cell::kLstm ? h[-width] : 0.0f, .h = *h};
  }

  MIOPS_INLINE void StoreCarry(Carry carry, int64_t row, int direction, int unit) const {
    float* h = carry_out + IndexOfH(row, direction, unit);
    if (cell == Cell::kLstm) h[-width] = carry.c;
    *h = carry.h;
  }
};

// The arrays below are [row, time, direction, ...], and the results are 0 in the padding.
struct ForwardProblem {
  Layer layer;
  const float* bias;      // [direction, 4, H]. See StepForward.
  const void* projected;  // [..., G, H]
  void* y;                // [..., H]
  void* factors;          // [..., factor, H], or null if no gradient is wanted
  void* previous;         // [..., H]: the h that each step began with, or null likewise
};

struct BackwardProblem {
  Layer layer;
  const void* factors;
  const void* dy;
  void* d_projected;  // [..., G, H]
  void* d_product;    // [..., G, H]: dz. It is null for an LSTM, whose dz is d_projected.
};

// In words.
struct ScratchSizes {
  int64_t packed, rings;
};

// Each platform implements these.
ScratchSizes ScratchSizesOf(Pass pass, int width, int directions, bool exact);
bool UsesMatrixCores(int width, bool exact);
void RunForward(Device device, const ForwardProblem& problem);
void RunBackward(Device device, const BackwardProblem& problem);

// Calls `body` with a value of the element type.
template <class Body>
MIOPS_INLINE void WithElementType(DType dtype, Body body) {
  if (dtype == DType::kFloat32) return body(float{});
  if (dtype == DType::kBfloat16) return body(Bfloat16{});
  body(Float16{});
}

}  // namespace miops::recurrent
