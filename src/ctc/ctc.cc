#include "ctc/ctc.h"

#include "ctc/align.h"

namespace miops::ctc {
namespace {

Batch ParseBatch(const Call& call) {
  const Array& label_lengths = call.operands.at(3);
  const Array& logits = call.operands[0];
  const Array& labels = call.operands[1];
  const Array& frames = call.operands[2];
  const int batch_rank = logits.rank() - 2;
  Require(batch_rank >= 0 && labels.rank() == batch_rank + 1, "logits and labels have wrong ranks");
  const int64_t rows = logits.size(0, batch_rank);
  const int64_t frame_count = logits.shape[batch_rank];
  const int64_t classes = logits.shape.back();
  const int64_t label_width = labels.shape.back();
  const int64_t blank = call.Integer("blank");
  const bool has_mask = frames.dtype == DType::kBool;
  Require(frame_count <= kMaxFrames && label_width <= kMaxLabels && classes <= (1 << 30),
          "too many frames, labels or classes");
  Require(0 <= blank && blank < classes, "blank is not a class");
  Require(labels.Holds(DType::kInt32, rows * label_width) &&
              label_lengths.Holds(DType::kInt32, rows) &&
              (has_mask ? frames.size() == rows * frame_count : frames.Holds(DType::kInt32, rows)),
          "labels and lengths do not match the logits");
  return {logits.dtype,
          rows,
          static_cast<int>(frame_count),
          static_cast<int>(classes),
          static_cast<int>(label_width),
          static_cast<int>(blank),
          call.Integer("apply_softmax") != 0,
          logits.data,
          static_cast<const int32_t*>(labels.data),
          has_mask ? nullptr : static_cast<const int32_t*>(frames.data),
          has_mask ? static_cast<const uint8_t*>(frames.data) : nullptr,
          static_cast<const int32_t*>(label_lengths.data)};
}

Problem ParseProblem(const Call& call, const Array& frame_stats, const Array& row_stats,
                     const Array* occupancy) {
  const Batch batch = ParseBatch(call);
  const DType real = RealDType(batch.dtype);
  const int64_t frames = batch.rows * batch.frames;
  const int64_t cells = batch.rows * PaddedFrames(batch.frames) * batch.label_width;
  Require(frame_stats.Holds(real, 3 * frames) && row_stats.Holds(DType::kInt32, 2 * batch.rows) &&
              (!occupancy || occupancy->Holds(real, cells)),
          "the saved arrays do not match the logits");
  return {batch, frame_stats.data, static_cast<RowStats*>(row_stats.data),
          occupancy && occupancy->size() > 0 ? occupancy->data : nullptr};
}

}  // namespace

void Loss(const Call& call) {
  const Array& scratch = call.results.at(3);
  const Array& loss = call.results[0];
  const Problem problem = ParseProblem(call, call.results[1], call.results[2],
                                       call.results.size() > 4 ? &call.results[4] : nullptr);
  if (problem.rows == 0) return;
  const int64_t cells = scratch.size() / problem.rows / 2;
  Require(loss.Holds(RealDType(problem.dtype), problem.rows) && scratch.dtype == loss.dtype &&
              cells >= ScratchLayout::Of(problem).size,
          "the loss and its scratch do not match the logits");
  ComputeLoss(call.device,
              {problem, call.Float("infeasible_loss"), loss.data, scratch.data, cells});
}

void Gradient(const Call& call) {
  const Array& occupancy = call.operands.at(7);
  const Array& logits = call.operands[0];
  const Array& cotangent = call.operands[4];
  const Array& gradient = call.results.at(0);
  const Problem problem = ParseProblem(call, call.operands[5], call.operands[6], &occupancy);
  Require(cotangent.Holds(RealDType(logits.dtype), problem.rows) &&
              gradient.Holds(logits.dtype, logits.size()),
          "the cotangent and the gradient do not match the logits");
  if (logits.size() > 0) ComputeGradient(call.device, {problem, cotangent.data, gradient.data});
}

void Align(const Call& call) {
  const Array& seams = call.results.at(5);
  const Array& path = call.results[0];
  const Array& log_probs = call.results[1];
  const Array& decisions = call.results[4];
  const Problem p = ParseProblem(call, call.results[2], call.results[3], nullptr);
  const int64_t frames = p.rows * p.frames;
  const int64_t words = p.rows * CeilDiv(p.frames, kFramesPerWord) * (p.label_width + 1);
  Require(!p.frame_mask, "alignment takes lengths, not a mask");
  Require(path.Holds(DType::kInt32, frames) && log_probs.Holds(RealDType(p.dtype), frames) &&
              decisions.Holds(DType::kUint32, words) && seams.Holds(DType::kUint32, 4 * frames),
          "the path and its scratch do not match the logits");
  if (frames == 0) return;
  ComputeAlignment(call.device,
                   {p, static_cast<int32_t*>(path.data), log_probs.data,
                    static_cast<uint32_t*>(decisions.data), static_cast<double*>(seams.data)});
}

}  // namespace miops::ctc
