#include "sequence/operands.h"

namespace miops::sequence {
namespace {

// Frames and classes are counted in ints, with room to step past the end.
constexpr int64_t kMaxAxisSize = 1 << 30;

// For each batch axis, whether the attribute lists it. With no such attribute, all count as listed.
std::vector<bool> ReadListedAxes(const Call& call, const char* attribute, int batch_rank) {
  if (!call.HasAttribute(attribute)) return std::vector<bool>(batch_rank, true);
  std::vector<bool> is_listed(batch_rank, false);
  int64_t previous = -1;
  for (const int64_t axis : call.Integers(attribute)) {
    if (axis <= previous || axis >= batch_rank) {
      throw std::invalid_argument(std::string("attribute ") + attribute +
                                  " must list batch axes in increasing order");
    }
    is_listed[axis] = true;
    previous = axis;
  }
  return is_listed;
}

// Takes the next axis outwards. It joins the one before if no shared axis lies between them.
void AddAxis(Sharing& sharing, Sharing::Axis axis) {
  if (sharing.rank > 0) {
    Sharing::Axis& inner = sharing.axes[sharing.rank - 1];
    if (axis.rows_per_step == inner.rows_per_step * inner.size &&
        axis.logit_rows_per_step == inner.logit_rows_per_step * inner.size) {
      inner.size *= axis.size;
      return;
    }
  }
  Require(sharing.rank < Sharing::kMaxAxes, "shared and unshared batch axes alternate too often");
  sharing.axes[sharing.rank++] = axis;
}

Array TakeFrames(Call& call) { return call.Operand("frames", {DType::kInt32, DType::kBool}); }

LogitsOperands Describe(const Call& call, const Array& logits, const Array& frames,
                        bool time_major) {
  const int64_t frame_count = logits.SizeOfAxis(-2);
  const int64_t classes = logits.SizeOfAxis(-1);
  logits.Must(frame_count <= kMaxAxisSize, "have at most 2^30 frames");
  logits.Must(1 <= classes && classes <= kMaxAxisSize, "have from 1 to 2^30 classes");
  const bool has_mask = frames.dtype == DType::kBool;
  frames.Must(frames.SizeOfAxis(-1) == (has_mask ? frame_count : 1),
              "hold one length for each row, or one boolean for each frame");
  const Shape batch_shape = frames.AxesBefore(-1);
  return {.logits = {.data = logits.data,
                     .strides = FrameStridesOf(logits, time_major),
                     .mask_or_lengths = frames.data,
                     .rows = frames.size(0, frames.rank() - 1),
                     .frames = static_cast<int>(frame_count),
                     .classes = static_cast<int>(classes),
                     .dtype = logits.dtype,
                     .has_mask = has_mask,
                     .sharing = ReadSharing(call, "logit_axes", logits, batch_shape)},
          .batch_shape = batch_shape};
}

}  // namespace

Sharing ReadSharing(const Call& call, const char* attribute, const Array& array,
                    const Shape& batch_shape) {
  const int rank = static_cast<int>(batch_shape.size());
  array.Must(array.rank() == rank + 2, "have two axes after the batch axes");
  const std::vector<bool> differs = ReadListedAxes(call, attribute, rank);
  Sharing sharing{};
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t size = array.shape[axis];
    const bool fits = size == batch_shape[axis] || (!differs[axis] && size > 0);
    if (!fits) array.Refuse("match the batch shape " + ToString(batch_shape));
    if (!differs[axis] && (size > 1 || batch_shape[axis] > 1)) sharing.is_used = true;
  }
  if (!sharing.is_used) return sharing;

  array.Must(Max(CountElements(batch_shape, 0, rank), array.size(0, rank)) <= UINT32_MAX,
             "serve fewer than 2^32 rows to be shared");
  for (int axis = rank - 1; axis >= 0; --axis) {
    if (!differs[axis] || batch_shape[axis] == 1) continue;
    AddAxis(sharing,
            {.rows_per_step = static_cast<uint32_t>(CountElements(batch_shape, axis + 1, rank)),
             .size = static_cast<uint32_t>(batch_shape[axis]),
             .logit_rows_per_step = static_cast<uint32_t>(array.size(axis + 1, rank))});
  }
  return sharing;
}

FrameStrides FrameStridesOf(const Array& array, bool time_major) {
  const int64_t frames = array.SizeOfAxis(-2);
  return FrameStrides::Of(array.size(0, array.rank() - 2), frames, array.SizeOfAxis(-1),
                          time_major);
}

int ReadBlank(const Call& call, const Logits& logits) {
  return static_cast<int>(call.Integer("blank", 0, logits.classes - 1));
}

LogitsOperands ReadLogits(Call& call) {
  const Array logits = call.Operand("logits", kFloats);
  const Array frames = TakeFrames(call);
  return Describe(call, logits, frames, /*time_major=*/false);
}

BatchOperands ReadBatch(Call& call, bool time_major) {
  const Array scores = call.Operand("logits", kFloats);
  const Array labels = call.Operand("labels", DType::kInt32);
  const Array frames = TakeFrames(call);
  const auto [logits, batch_shape] = Describe(call, scores, frames, time_major);
  const Array label_lengths =
      call.Operand("label lengths", DType::kInt32, Append(batch_shape, {1}));
  if (labels.AxesBefore(-1) != batch_shape) {
    labels.Refuse("match the batch shape " + ToString(batch_shape));
  }
  scores.Must(logits.frames <= kMaxFrames, "have at most 2^20 frames");
  labels.Must(labels.SizeOfAxis(-1) <= kMaxLabels, "have at most 65,536 labels a row");
  return {.batch = {.labels = labels.as<int32_t>(),
                    .label_lengths = label_lengths.as<int32_t>(),
                    .label_width = static_cast<int>(labels.SizeOfAxis(-1)),
                    .blank = ReadBlank(call, logits),
                    .apply_softmax = call.Flag("apply_softmax"),
                    .logits = logits},
          .batch_shape = batch_shape};
}

}  // namespace miops::sequence
