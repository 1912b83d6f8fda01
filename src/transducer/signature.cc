// miops_transducer_arcs:   (cells...) -> (arcs, softmaxes)
// miops_transducer:        (arcs, lengths...) -> (loss, totals, betas[, alphas, occupancy])
// miops_transducer_align:  (arcs, lengths...) -> (loss, totals, betas, label frames)
// miops_transducer_bwd:    (cells..., softmaxes, occupancy, cotangent) -> (gradient)
//
// The cells are logits, labels and the lengths. The lengths are input lengths and label lengths.
// *B is the batch axes, W is U + 1 and D counts the durations. `real` is float64 for float64
// logits, and otherwise float32.
//
//   logits, gradient  [*B, T, W, C]      floats
//   labels            [*B, U]            int32, or [*B, W] for tiles
//   either length     [*B, 1]            int32
//   arcs, occupancy   [*B, T, W, 2 + D]  real
//   softmaxes         [*B, T, W, 2]      real
//   loss, cotangent   [*B, 1]            real
//   label frames      [*B, U]            int32
//   totals            [*B, 2]            uint32 scratch
//   betas, alphas     [*B, T, W, 2]      uint32 scratch
//
// Cells come with the attributes `blank`, `apply_softmax` and `duration_count`. The arcs also take
// `sigma`, and the gradient `fastemit`. The loss takes `least_loss` and `infeasible_loss`. For TDT,
// it and alignment take the list `durations`.
#include "platform/math.h"
#include "platform/target.h"
#include "sequence/batch.h"
#include "transducer/transducer.h"

namespace miops::transducer {
namespace {

constexpr int64_t kMaxClasses = 1 << 30;
constexpr int64_t kLongestDuration = 1 << 10;
constexpr int64_t kWordsPerDouble = sizeof(double) / sizeof(uint32_t);

// `array` is [*B, T, W, anything].
Shape PerRow(const Array& array, int64_t size) { return Append(array.AxesBefore(-3), {size}); }
Shape PerCell(const Array& array, int64_t size) { return Append(array.AxesBefore(-1), {size}); }

// Takes the two lengths.
Grid ReadGrid(Call& call, const Array& array, int64_t label_width) {
  const int64_t frames = array.SizeOfAxis(-3), columns = array.SizeOfAxis(-2);
  array.Must(frames <= sequence::kMaxFrames, "have at most 2^20 frames");
  array.Must(1 <= columns && columns <= sequence::kMaxLabels + 1, "have from 1 to 65,537 columns");
  const Array input_lengths = call.Operand("input lengths", DType::kInt32, PerRow(array, 1));
  const Array label_lengths = call.Operand("label lengths", DType::kInt32, PerRow(array, 1));
  return {.input_lengths = input_lengths.as<int32_t>(),
          .label_lengths = label_lengths.as<int32_t>(),
          .rows = input_lengths.size(),
          .frames = static_cast<int>(frames),
          .columns = static_cast<int>(columns),
          .label_width = static_cast<int>(label_width)};
}

// Takes the labels and the lengths.
Cells ReadCells(Call& call, const Array& logits) {
  const Array labels = call.Operand("labels", DType::kInt32, PerRow(logits, kAnySize));
  const int64_t classes = logits.SizeOfAxis(-1), columns = logits.SizeOfAxis(-2);
  const int64_t label_width = labels.SizeOfAxis(-1);
  logits.Must(1 <= classes && classes <= kMaxClasses, "have from 1 to 2^30 classes");
  labels.Must(label_width == columns - 1 || label_width == columns,
              "have a label for each column of the logits, or for all but the last");
  const int64_t durations =
      call.Integer("duration_count", 0, Min<int64_t>(kMaxDurations, classes - 1));
  return {.grid = ReadGrid(call, logits, label_width),
          .logits = logits.data,
          .labels = labels.as<int32_t>(),
          .dtype = logits.dtype,
          .tokens = static_cast<int>(classes - durations),
          .durations = static_cast<int>(durations),
          .blank = static_cast<int>(call.Integer("blank", 0, classes - durations - 1)),
          .apply_softmax = call.Flag("apply_softmax")};
}

void Arcs(Call& call) {
  const Array logits = call.Operand("logits", kFloats);
  const Cells cells = ReadCells(call, logits);
  const DType real = RealDType(logits.dtype);
  const ArcsProblem problem{
      .cells = cells,
      .sigma = call.Float("sigma"),
      .arcs = call.Result("arcs", real, PerCell(logits, cells.ArcsPerCell())).data,
      .softmaxes = call.Result("softmaxes", real, PerCell(logits, 2)).data};
  const Device device = call.Accept();
  if (logits.size() > 0) ComputeArcs(device, problem);
}

void Gradient(Call& call) {
  const Array logits = call.Operand("logits", kFloats);
  const Cells cells = ReadCells(call, logits);
  const DType real = RealDType(logits.dtype);
  const GradientProblem problem{
      .cells = cells,
      .fastemit = call.Float("fastemit"),
      .softmaxes = call.Operand("softmaxes", real, PerCell(logits, 2)).data,
      .occupancy = call.Operand("occupancy", real, PerCell(logits, cells.ArcsPerCell())).data,
      .cotangent = call.Operand("cotangent", real, PerRow(logits, 1)).data,
      .gradient = call.Result("gradient", logits.dtype, logits.shape).data};
  const Device device = call.Accept();
  if (logits.size() > 0) ComputeGradient(device, problem);
}

Array TakeArcs(Call& call) { return call.Operand("arcs", {DType::kFloat32, DType::kFloat64}); }

double* TakeDoubles(Call& call, const char* name, const Shape& shape) {
  return call.Result(name, DType::kUint32, shape).as<double>();
}

// Takes the lengths, and the results that the loss and alignment both start with.
LatticeProblem ReadLattice(Call& call, const Array& arcs) {
  LatticeProblem p{};
  p.grid = ReadGrid(call, arcs, arcs.SizeOfAxis(-2) - 1);
  p.arcs = arcs.data;
  p.dtype = arcs.dtype;
  const Shape durations = call.HasAttribute("durations") ? call.Integers("durations") : Shape{};
  Require(durations.size() <= kMaxDurations, "attribute durations must list at most 16");
  int64_t previous = -1;
  for (const int64_t duration : durations) {
    Require(previous < duration && duration <= kLongestDuration,
            "attribute durations must increase, within [0, 1024]");
    p.durations[p.duration_count++] = static_cast<int>(previous = duration);
  }
  arcs.Must(arcs.SizeOfAxis(-1) == kFirstDuration + p.duration_count,
            "have a score for the blank, the label and each duration");
  p.loss = call.Result("loss", arcs.dtype, PerRow(arcs, 1)).data;
  p.totals = TakeDoubles(call, "totals", PerRow(arcs, kWordsPerDouble));
  p.betas = TakeDoubles(call, "betas", PerCell(arcs, kWordsPerDouble));
  return p;
}

void Loss(Call& call) {
  const Array arcs = TakeArcs(call);
  LatticeProblem p = ReadLattice(call, arcs);
  p.least_loss = call.Float("least_loss");
  p.infeasible_loss = call.Float("infeasible_loss");
  if (call.HasAnotherResult()) {
    p.alphas = TakeDoubles(call, "alphas", PerCell(arcs, kWordsPerDouble));
    p.occupancy = call.Result("occupancy", arcs.dtype, arcs.shape).data;
  }
  const Device device = call.Accept();
  if (p.grid.rows > 0) ComputeLattice(device, p);
}

void Align(Call& call) {
  const Array arcs = TakeArcs(call);
  LatticeProblem p = ReadLattice(call, arcs);
  p.takes_best = true;
  p.least_loss = -kInfinity<double>;
  p.infeasible_loss = kInfinity<double>;
  p.label_frames =
      call.Result("label frames", DType::kInt32, PerRow(arcs, p.grid.label_width)).as<int32_t>();
  const Device device = call.Accept();
  if (p.grid.rows > 0) ComputeLattice(device, p);
}

MIOPS_TARGET(miops_transducer_arcs, Arcs);
MIOPS_TARGET(miops_transducer, Loss);
MIOPS_TARGET(miops_transducer_align, Align);
MIOPS_TARGET(miops_transducer_bwd, Gradient);

}  // namespace
}  // namespace miops::transducer
