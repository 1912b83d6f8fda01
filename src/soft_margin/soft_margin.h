// The soft margin loss, log(1 + exp(-x * y)), and its gradient with respect to x.
#pragma once

#include "elementwise/layout.h"
#include "elementwise/shard.h"
#include "platform/dtype.h"

namespace miops::soft_margin {

// (x, y, [shard grid]) -> losses, or (sums, scratch) with a reduction
void Loss(const Call& call);
// (x, y, cotangent, [shard grid]) -> gradient
void Gradient(const Call& call);

enum class Reduction { kNone, kSum, kMean };

struct Problem {
  DType x_dtype, y_dtype;
  const void* x;
  const void* y;
  int64_t size;
  Layout y_layout;
  bool reduces;
  double weight;  // Of one element in the reduction.
  void* result;
};

struct SumProblem : Problem {
  Shard shard;
  int64_t examples, example_size;
  int64_t cells;  // An example's results. The first gets the sum, and the others 0.
  void* scratch;
  int64_t slots;  // An example's room for partial sums.
};

struct GradientProblem : Problem {
  const void* cotangent;  // Like x, or one Real for each example of a reduction.
  Layout cotangent_layout;
};

// Each platform implements these.
void ComputeLosses(Device device, const Problem& problem);
void ComputeSums(Device device, const SumProblem& problem);
void ComputeGradient(Device device, const GradientProblem& problem);

// Calls `body` with a value of x's type and one of y's.
template <class Body>
void DispatchTypes(const Problem& problem, Body body) {
  DispatchFloat(problem.x_dtype, [&](auto x) {
    problem.y_dtype == problem.x_dtype ? body(x, x) : body(x, RealOf<decltype(x)>{});
  });
}

}  // namespace miops::soft_margin
