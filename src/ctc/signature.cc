// miops_ctc:      (batch...) -> (loss, frame stats, row stats, scratch, [occupancy])
// miops_ctc_bwd:  (batch..., cotangent, frame stats, row stats, occupancy) -> gradient
// miops_ctc_jvp:  (batch..., direction, frame stats, row stats, occupancy) -> frame tangents
//
// sequence/operands.h describes the batch's four operands and its attributes. `real` is float64 for
// float64 logits, and otherwise float32.
//
//   loss, cotangent      [*B, 1]                          real
//   gradient, direction  [*B, T, C]                       as the logits
//   frame tangents       [*B, T]                          real; a row's tangent is their sum
//   frame stats          [*B, T, ctc_frame_stats_words]   words
//   row stats            [*B, ctc_row_stats_words]        int32
//   occupancy            [*B, ctc_slots, L]               words
//   scratch              [*B, ctc_scratch_values, 2]      words; it may be longer
//
// Words may have any dtype as wide as the real. Parts of them are never written, so with an integer
// dtype jax_debug_nans does not take those for NaN.
//
// The loss has the attribute `infeasible_loss`, for a row that no path can spell. The tangent may
// have `direction_axes`, which is to the direction what `logit_axes` is to the logits.
//
// With the optional attribute `time_major`, the logits, gradient and direction keep their shapes,
// but the call gives them a layout in which the frames are the outermost axis.
#include <climits>

#include "ctc/ctc.h"
#include "platform/target.h"
#include "sequence/operands.h"

namespace miops::ctc {
namespace {

constexpr int64_t kFrameStatsWords = sizeof(FrameStats<float>) / sizeof(float);
constexpr int64_t kRowStatsWords = sizeof(RowStats) / sizeof(int32_t);
constexpr int64_t kWordsPerValue = sizeof(Scaled<float>) / sizeof(float);

bool IsTimeMajor(const Call& call) {
  return call.HasAttribute("time_major") && call.Flag("time_major");
}

DType RealDTypeOf(const BatchOperands& given) { return RealDType(given.batch.logits.dtype); }

void* WordsOf(const Array& array, const BatchOperands& given) {
  const DType real = RealDTypeOf(given);
  if (array.element_bytes != BytesOf(real)) array.Refuse("have a dtype as wide as " + NameOf(real));
  return array.data;
}

Shape FrameStatsShape(const BatchOperands& given) {
  return given.PerRow({given.batch.logits.frames, kFrameStatsWords});
}

Shape OccupancyShape(const BatchOperands& given) {
  return given.PerRow({PaddedFrames(given.batch.logits.frames), given.batch.label_width});
}

// Only their shapes can be checked. saved_frame.h makes their values safe.
Saved ReadSaved(Call& call, const BatchOperands& given) {
  const Array frame_stats = call.Operand("frame stats", DTypes::Any(), FrameStatsShape(given));
  const Array row_stats = call.Operand("row stats", DType::kInt32, given.PerRow({kRowStatsWords}));
  const Array occupancy = call.Operand("occupancy", DTypes::Any(), OccupancyShape(given));
  return {.frame_stats = WordsOf(frame_stats, given),
          .row_stats = row_stats.as<RowStats>(),
          .occupancy = WordsOf(occupancy, given)};
}

void Loss(Call& call) {
  const BatchOperands given = ReadBatch(call, IsTimeMajor(call));
  const Logits& logits = given.batch.logits;
  const Array loss = call.Result("loss", RealDTypeOf(given), given.PerRow({1}));
  const Array frame_stats = call.Result("frame stats", DTypes::Any(), FrameStatsShape(given));
  const Array row_stats = call.Result("row stats", DType::kInt32, given.PerRow({kRowStatsWords}));
  const Array scratch =
      call.Result("scratch", DTypes::Any(), given.PerRow({kAnySize, kWordsPerValue}));
  LossProblem problem{.loss = loss.data,
                      .infeasible_loss = call.Float("infeasible_loss"),
                      .saves_occupancy = false,
                      .is_large_batch = false,
                      .saved = {.frame_stats = WordsOf(frame_stats, given),
                                .row_stats = row_stats.as<RowStats>(),
                                .occupancy = nullptr},
                      .scratch = WordsOf(scratch, given),
                      .layout = {},
                      .batch = given.batch};
  if (call.HasAnotherResult()) {
    const Array occupancy = call.Result("occupancy", DTypes::Any(), OccupancyShape(given));
    problem.saved.occupancy = WordsOf(occupancy, given);
    problem.saves_occupancy = occupancy.size() > 0;
  }
  ScratchParts parts = ScratchNeeded(problem.Sizes(), logits.rows);
  // An exported program's scratch can be that of a large batch, of which this device has a shard.
  if (scratch.SizeOfAxis(-2) < parts.Total().Value()) {
    parts = ScratchNeeded(problem.Sizes(), INT_MAX);
  }
  problem.is_large_batch = parts.is_large_batch;
  problem.layout = ScratchLayout::Of(parts);
  if (scratch.SizeOfAxis(-2) < problem.layout.size) {
    scratch.Refuse("hold at least " + std::to_string(problem.layout.size) + " values a row");
  }
  const Device device = call.Accept();
  if (logits.rows > 0) ComputeLoss(device, problem);
}

void Gradient(Call& call) {
  const BatchOperands given = ReadBatch(call, IsTimeMajor(call));
  const Logits& logits = given.batch.logits;
  const Array cotangent = call.Operand("cotangent", RealDTypeOf(given), given.PerRow({1}));
  const Saved saved = ReadSaved(call, given);
  const Array gradient =
      call.Result("gradient", logits.dtype, given.PerRow({logits.frames, logits.classes}));
  const Device device = call.Accept();
  if (gradient.size() == 0) return;
  ComputeGradient(device, {.cotangent = cotangent.data,
                           .gradient = gradient.data,
                           .gradient_strides = FrameStridesOf(gradient, IsTimeMajor(call)),
                           .saved = saved,
                           .batch = given.batch});
}

void Tangent(Call& call) {
  const BatchOperands given = ReadBatch(call, IsTimeMajor(call));
  const Logits& logits = given.batch.logits;
  const Shape any_batch_shape(given.batch_shape.size(), kAnySize);
  const Array direction = call.Operand("direction", logits.dtype,
                                       Append(any_batch_shape, {logits.frames, logits.classes}));
  const Sharing sharing = ReadSharing(call, "direction_axes", direction, given.batch_shape);
  const Saved saved = ReadSaved(call, given);
  const Array tangents =
      call.Result("frame tangents", RealDTypeOf(given), given.PerRow({logits.frames}));
  const Device device = call.Accept();
  if (tangents.size() == 0) return;
  ComputeTangent(device, {.direction = direction.data,
                          .direction_strides = FrameStridesOf(direction, IsTimeMajor(call)),
                          .frame_tangents = tangents.data,
                          .saved = saved,
                          .batch = given.batch,
                          .direction_sharing = sharing});
}

MIOPS_TARGET(miops_ctc, Loss);
MIOPS_TARGET(miops_ctc_bwd, Gradient);
MIOPS_TARGET(miops_ctc_jvp, Tangent);

// Never 0, so that the scratch is an array that XLA can split like the others.
Size ScratchValues(const NamedSizes& given) {
  const RowSizes sizes{.frames = given["frames"],
                       .classes = given["classes"],
                       .label_width = given["label_width"],
                       .real_bytes = static_cast<int>(given["real_bytes"].Value()),
                       .saves_occupancy = given["saves"].Value() != 0};
  return Max(ScratchNeeded(sizes, given["rows"]).Total(), 1);
}

MIOPS_SIZE(ctc_scratch_values, ScratchValues);
MIOPS_SIZE(ctc_slots, [](const NamedSizes& given) { return PaddedFrames(given["frames"]); });
MIOPS_SIZE(ctc_frame_stats_words, [](const NamedSizes&) { return Size(kFrameStatsWords); });
MIOPS_SIZE(ctc_row_stats_words, [](const NamedSizes&) { return Size(kRowStatsWords); });

}  // namespace
}  // namespace miops::ctc
