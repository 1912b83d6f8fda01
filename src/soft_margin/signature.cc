// miops_soft_margin:      (x, y, [where], [grid]) -> losses, or with a reduction (sums, scratch)
// miops_soft_margin_bwd:  (x, y, cotangent, [where], [grid]) -> (gradient, [sums, scratch])
//
// With a reduction, the gradient's target can return the loss's results too, from the same pass.
//
// The attributes are `reduction`, `batch_rank` and `y_axes`. `where_axes` comes with `where`, and
// `whole_shape` with the grid. See elementwise/layout.h and elementwise/shard.h. With
// `zero_label_is_nan`, a label of 0 gives NaN.
#include "platform/math.h"
#include "platform/size.h"
#include "platform/target.h"
#include "soft_margin/soft_margin.h"

namespace miops::soft_margin {
namespace {

enum class Reduction { kNone, kSum, kMean };

// What both targets begin with.
struct Inputs {
  Array x, y;
  Layout y_layout;
  Reduction reduction;
  int batch_rank;
  bool zero_label_is_nan;
};

Inputs ReadInputs(Call& call) {
  const Array x = call.Operand("x", kFloats);
  const Array y = call.Operand("y", {x.dtype, RealDType(x.dtype)});
  return {.x = x,
          .y = y,
          .y_layout = BroadcastLayout(call, x, y, "y_axes"),
          .reduction = call.Choice("reduction", Reduction::kMean),
          .batch_rank = ReadBatchRank(call, x),
          .zero_label_is_nan =
              call.HasAttribute("zero_label_is_nan") && call.Flag("zero_label_is_nan")};
}

std::optional<Mask> ReadWhere(Call& call, const Inputs& in) {
  if (!call.HasAttribute("where_axes")) return std::nullopt;
  // The divisor would be a count over every shard, which only the caller can make.
  Require(in.reduction != Reduction::kMean, "attribute reduction cannot be the mean with a mask");
  const Array where = call.Operand("where", DType::kBool);
  return Mask{.flags = where.as<uint8_t>(),
              .layout = BroadcastLayout(call, in.x, where, "where_axes")};
}

Problem ProblemOf(const Inputs& in, const Placement& placement, void* result) {
  const int64_t count = CountElements(placement.whole_shape, in.batch_rank, in.x.rank());
  return {.x_dtype = in.x.dtype,
          .y_dtype = in.y.dtype,
          .x = in.x.data,
          .y = in.y.data,
          .size = in.x.size(),
          .y_layout = in.y_layout,
          .reduces = in.reduction != Reduction::kNone,
          // Infinite for the mean of nothing, which makes its sum of 0 a NaN.
          .weight = in.reduction == Reduction::kMean ? 1 / static_cast<double>(count) : 1,
          .result = result,
          .zero_label = in.zero_label_is_nan ? kNan<float> : 0};
}

int64_t SizePerExample(const Array& array, int64_t examples) {
  if (examples == 0) return 1;
  array.Must(array.size() > 0, "have an element for each example");
  return array.size() / examples;
}

// Takes the results of a reduction.
SumProblem ReadSums(Call& call, const Inputs& in, const Placement& placement) {
  const Array& x = in.x;
  const DType real = RealDType(x.dtype);
  const Array sums = call.Result("sums", real, ExampleShape(x, in.batch_rank, 1));
  const Array scratch = call.Result("scratch", real, ExampleShape(x, in.batch_rank, kAnySize));
  const int64_t examples = x.size(0, in.batch_rank);
  return {.elements = ProblemOf(in, placement, nullptr),
          .cotangent = nullptr,
          .cotangents_per_example = 0,
          .sums = sums.data,
          .shard = placement.shard,
          .examples = examples,
          .example_size = x.size(in.batch_rank, x.rank()),
          .cells = SizePerExample(sums, examples),
          .scratch = scratch.data,
          .scratch_per_example = SizePerExample(scratch, examples)};
}

void Loss(Call& call) {
  const Inputs in = ReadInputs(call);
  const Array& x = in.x;
  const std::optional<Mask> where = ReadWhere(call, in);
  const Placement placement = ReadPlacement(call, x, in.batch_rank);
  if (in.reduction == Reduction::kNone) {
    const Array losses = call.Result("losses", x.dtype, x.shape);
    ComputeLosses(call.Accept(), ProblemOf(in, placement, losses.data), where);
    return;
  }
  const SumProblem problem = ReadSums(call, in, placement);
  ComputeSums(call.Accept(), problem, where);
}

void Gradient(Call& call) {
  const Inputs in = ReadInputs(call);
  const Array& x = in.x;
  const bool reduces = in.reduction != Reduction::kNone;
  const Array cotangent = call.Operand("cotangent", reduces ? RealDType(x.dtype) : x.dtype,
                                       reduces ? ExampleShape(x, in.batch_rank, 1) : x.shape);
  const std::optional<Mask> where = ReadWhere(call, in);
  const Placement placement = ReadPlacement(call, x, in.batch_rank);
  const Array gradient = call.Result("gradient", x.dtype, x.shape);
  if (reduces && call.HasAnotherResult()) {
    SumProblem problem = ReadSums(call, in, placement);
    problem.elements.result = gradient.data;
    problem.cotangent = cotangent.data;
    problem.cotangents_per_example = SizePerExample(cotangent, problem.examples);
    ComputeSums(call.Accept(), problem, where);
    return;
  }
  const int whole_axes = reduces ? in.batch_rank : x.rank();
  const GradientProblem problem{.elements = ProblemOf(in, placement, gradient.data),
                                .cotangent = cotangent.data,
                                .cotangent_layout = ExampleLayout(x, cotangent, whole_axes)};
  ComputeGradient(call.Accept(), problem, where);
}

MIOPS_TARGET(miops_soft_margin, Loss);
MIOPS_TARGET(miops_soft_margin_bwd, Gradient);

// The scratch's last axis, where the result `sums` has that many elements on all the devices
// together. Any size from 1 up is right, and more than this is no faster.
MIOPS_SIZE(soft_margin_partial_sums, [](const NamedSizes& given) -> Size {
  if (!RunsOnGpu()) return 1;
  return Max(Size(1), kMaxPartialSums * given["devices"] / Max(Size(1), given["sums"]));
});

}  // namespace
}  // namespace miops::soft_margin
