#include "soft_margin/soft_margin.h"

#include <algorithm>

namespace miops::soft_margin {
namespace {

int BatchRank(const Call& call) { return static_cast<int>(call.Integer("batch_rank")); }

Problem Parse(const Call& call, size_t operand_count) {
  const Array& x = call.operands.at(0);
  const Array& y = call.operands.at(1);
  Require(x.size() > 0, "x is empty");
  Require(y.dtype == x.dtype || y.dtype == RealDType(x.dtype), "y has the wrong dtype");
  const Shape whole_axes = call.Integers("y_axes");
  const Layout y_layout = BroadcastLayout(x.shape, y, [&](int axis) {
    return std::find(whole_axes.begin(), whole_axes.end(), axis) == whole_axes.end();
  });
  const auto reduction = static_cast<Reduction>(call.Integer("reduction"));
  const Array whole{nullptr, x.dtype, 0, Shard::WholeShape(call, operand_count, x.shape)};
  const auto count = static_cast<double>(whole.size(BatchRank(call), whole.rank()));
  return {x.dtype,
          y.dtype,
          x.data,
          y.data,
          x.size(),
          y_layout,
          reduction != Reduction::kNone,
          reduction == Reduction::kMean ? 1 / count : 1,
          call.results.at(0).data};
}

}  // namespace

void Loss(const Call& call) {
  const Problem problem = Parse(call, 2);
  const Array& x = call.operands[0];
  const Array& result = call.results[0];
  if (!problem.reduces) {
    Require(result.Holds(x.dtype, x.size()), "the losses must be like x");
    return ComputeLosses(call.device, problem);
  }
  const Array& scratch = call.results.at(1);
  const int64_t examples = x.size(0, BatchRank(call));
  Require(result.dtype == RealDType(x.dtype) && scratch.dtype == result.dtype &&
              result.size() >= examples && scratch.size() >= examples,
          "the sums and their scratch do not match x");
  ComputeSums(call.device,
              {problem, Shard::Of(call, 2, x.shape, BatchRank(call)), examples, x.size() / examples,
               result.size() / examples, scratch.data, scratch.size() / examples});
}

void Gradient(const Call& call) {
  const Problem problem = Parse(call, 3);
  const Array& x = call.operands[0];
  const Array& cotangent = call.operands.at(2);
  Require(call.results[0].Holds(x.dtype, x.size()), "the gradient must be like x");
  Require(cotangent.dtype == (problem.reduces ? RealDType(x.dtype) : x.dtype),
          "the cotangent has the wrong dtype");
  const int varying_axes = problem.reduces ? BatchRank(call) : x.rank();
  ComputeGradient(call.device,
                  {problem, cotangent.data, ExampleLayout(x.shape, cotangent, varying_axes)});
}

}  // namespace miops::soft_margin
