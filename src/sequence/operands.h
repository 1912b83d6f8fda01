// Reads the operands that the signatures of the sequence ops start with. *B is the batch axes.
//
//   logits         [*B, T, C]  floats
//   labels         [*B, L]     int32
//   frames         [*B, 1]     int32 lengths, or [*B, T] booleans that mark the real frames
//   label lengths  [*B, 1]     int32
//
// The attribute `blank` is a class, and `apply_softmax` is 0 or 1.
//
// The optional attribute `logit_axes` lists the batch axes along which the logits differ, in
// increasing order. On any other, all rows read the logits at index 0. Their size there may be
// anything but 0, since a sharded call has a copy for each shard that there might be.
#pragma once

#include "platform/call.h"
#include "sequence/batch.h"

namespace miops::sequence {

struct LogitsOperands {
  Logits logits;
  Shape batch_shape;
};

struct BatchOperands {
  Batch batch;
  Shape batch_shape;

  // The shape of an array that has these axes for each row.
  Shape PerRow(const Shape& axes) const { return Append(batch_shape, axes); }
};

// Takes the next two operands: logits and frames.
LogitsOperands ReadLogits(Call& call);
// Takes the next four operands, and the attributes.
BatchOperands ReadBatch(Call& call, bool time_major = false);

// For an array of [*B, T, C]. If it is time major, its memory is in the order T, *B, C.
FrameStrides FrameStridesOf(const Array& array, bool time_major);
int ReadBlank(const Call& call, const Logits& logits);
// For an array of [*B, T, C] whose batch axes `attribute` describes, as `logit_axes` does.
Sharing ReadSharing(const Call& call, const char* attribute, const Array& array,
                    const Shape& batch_shape);

}  // namespace miops::sequence
