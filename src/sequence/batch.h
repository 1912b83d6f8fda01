// Logits with a row of labels for each of their rows: what the CTC loss and alignment are given.
//
// Labels and their lengths may hold anything, and are treated as logits.h treats lengths.
#pragma once

#include "sequence/logits.h"

namespace miops::sequence {

constexpr int kMaxFrames = 1 << 20;
constexpr int kMaxLabels = 1 << 16;

struct Batch {
  const int32_t* labels;         // [row, label_width]
  const int32_t* label_lengths;  // [row]
  int label_width, blank;
  bool apply_softmax;
  Logits logits;

  // In a row that a path can spell, however far the labels are padded.
  MIOPS_INLINE int MostLabels() const { return Min(label_width, logits.frames); }
  // How many of a frame's scores such a row can need.
  MIOPS_INLINE int MostScores() const { return Min(logits.classes, MostLabels() + 1); }
};

// One row's labels. A position is an index into them.
struct Labels {
  const int32_t* values;
  int count, classes, blank;

  MIOPS_INLINE Labels(const Batch& batch, int64_t row)
      : values(batch.labels + row * batch.label_width),
        count(Clamp(batch.label_lengths[row], 0, batch.label_width)),
        classes(batch.logits.classes),
        blank(batch.blank) {}

  MIOPS_INLINE Labels First(int most) const {
    Labels first = *this;
    first.count = Min(count, most);
    return first;
  }

  // Positions from `count` on stand for the blank.
  MIOPS_INLINE int ClassAt(int position) const {
    return Clamp(position < count ? values[position] : blank, 0, classes - 1);
  }
  MIOPS_INLINE bool IsValid(int position) const {
    return 0 <= values[position] && values[position] < classes && values[position] != blank;
  }
  // Whether a path may go between two neighbouring positions without a blank.
  MIOPS_INLINE bool Differ(int a, int b) const {
    return Min(a, b) < 0 || Max(a, b) >= count || values[a] != values[b];
  }
};

MIOPS_INLINE bool HasValidLengths(const Batch& batch, int64_t row) {
  return Labels(batch, row).count == batch.label_lengths[row] && batch.logits.HasValidLength(row);
}

// What became of a row. Exported programs pass these numbers from one call to another.
enum class Outcome : int32_t { kFinite, kInfeasible, kNan };

}  // namespace miops::sequence
