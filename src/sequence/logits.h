// Rows of frames of class scores, and which of the frames are real and not padding.
//
// Lengths come from device memory and may hold anything. They are clamped wherever they address
// memory, and checked once, where a row's result is decided.
#pragma once

#include "platform/dtype.h"

namespace miops::sequence {

// Lets many rows read one row of logits, as when transcripts are scored against one recording.
// This is far smaller than an elementwise Layout, since the shortest kernels carry it.
struct Sharing {
  // Neighbouring batch axes along which the logits differ, taken as one axis.
  struct Axis {
    uint32_t rows_per_step, size;
    uint32_t logit_rows_per_step;
  };
  static constexpr int kMaxAxes = 8;

  bool is_used;
  int rank;
  Axis axes[kMaxAxes];

  MIOPS_INLINE int64_t LogitRow(int64_t row) const {
    if (!is_used) return row;
    uint32_t logit_row = 0;
    MIOPS_NO_UNROLL
    for (int i = 0; i < rank; ++i) {
      const uint32_t coordinate = static_cast<uint32_t>(row) / axes[i].rows_per_step % axes[i].size;
      logit_row += coordinate * axes[i].logit_rows_per_step;
    }
    return logit_row;
  }
};

// Where a frame starts in an array of [row, frame, class], or time major, of [frame, row, class].
struct FrameStrides {
  int64_t row, frame;

  static FrameStrides Of(int64_t rows, int64_t frames, int64_t classes, bool time_major) {
    if (time_major) return {.row = classes, .frame = rows * classes};
    return {.row = frames * classes, .frame = classes};
  }
  MIOPS_INLINE int64_t Offset(int64_t row_index, int frame_index) const {
    return row_index * row + frame_index * frame;
  }
};

struct Logits {
  const void* data;
  FrameStrides strides;
  // With a mask, a boolean for each frame of each row. Otherwise an int32 for each row.
  const void* mask_or_lengths;
  int64_t rows;
  int frames, classes;
  DType dtype;
  bool has_mask;
  // Last here, as Logits is in a kernel's arguments, so that what every call reads lies together.
  Sharing sharing;

  template <class T>
  MIOPS_INLINE const T* Frame(int64_t row, int frame) const {
    return static_cast<const T*>(data) + strides.Offset(sharing.LogitRow(row), frame);
  }

  // Only with a mask.
  MIOPS_INLINE bool IsMarkedReal(int64_t row, int frame) const {
    return static_cast<const uint8_t*>(mask_or_lengths)[row * frames + frame] != 0;
  }

  // Only without one. The row's real frames are its first Length(row).
  MIOPS_INLINE int Length(int64_t row) const { return Clamp(GivenLength(row), 0, frames); }

  MIOPS_INLINE bool HasValidLength(int64_t row) const {
    return has_mask || Length(row) == GivenLength(row);
  }

  MIOPS_INLINE int GivenLength(int64_t row) const {
    return static_cast<const int32_t*>(mask_or_lengths)[row];
  }
};

}  // namespace miops::sequence
