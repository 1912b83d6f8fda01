// The soft margin loss, log(1 + exp(-x * y)), and its gradient with respect to x.
#pragma once

#include <optional>

#include "elementwise/layout.h"
#include "elementwise/shard.h"
#include "platform/dtype.h"

namespace miops::soft_margin {

// Enough GPU blocks to even out the tail on any chip, and few enough for one block to add quickly.
constexpr int64_t kMaxPartialSums = 8192;

// An element whose flag is 0 has loss 0 and gradient 0, whatever x, y and the cotangent hold there.
struct Mask {
  const uint8_t* flags;
  Layout layout;
};

struct Problem {
  DType x_dtype, y_dtype;
  const void* x;
  const void* y;
  int64_t size;
  Layout y_layout;
  bool reduces;
  double weight;  // Of one element in the reduction.
  void* result;
  float zero_label;  // What a label of 0 is read as: NaN, or 0 for older exports.
};

struct SumProblem {
  Problem elements;  // If its result is not null, that gets the gradient in the same pass.
  // For that gradient. Each example has `cotangents_per_example` copies of one Real.
  const void* cotangent;
  int64_t cotangents_per_example;
  void* sums;
  Shard shard;
  int64_t examples, example_size;
  // An example has a result for each of this shard's cells of the grid. The first gets the sum, and
  // the others 0.
  int64_t cells;
  void* scratch;  // For partial sums.
  int64_t scratch_per_example;

  // What multiplies each slope in an example's gradient.
  template <class Real>
  MIOPS_INLINE Real ScaleOf(int64_t example) const {
    const Real given = static_cast<const Real*>(cotangent)[example * cotangents_per_example];
    return given * static_cast<Real>(elements.weight);
  }
};

struct GradientProblem {
  Problem elements;
  const void* cotangent;  // Like x, or one Real for each example of a reduction.
  Layout cotangent_layout;
};

// Each platform implements these. x may be empty.
void ComputeLosses(Device device, const Problem& problem, const std::optional<Mask>& where);
void ComputeSums(Device device, const SumProblem& problem, const std::optional<Mask>& where);
void ComputeGradient(Device device, const GradientProblem& problem,
                     const std::optional<Mask>& where);

// Calls `body` with a value of x's type and one of y's.
template <class Body>
void DispatchTypes(const Problem& problem, Body body) {
  DispatchFloat(problem.x_dtype, [&](auto x) {
    if (problem.y_dtype == problem.x_dtype) {
      body(x, x);
    } else {
      body(x, RealOf<decltype(x)>{});
    }
  });
}

}  // namespace miops::soft_margin
