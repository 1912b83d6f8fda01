// How much room a row needs beside its logits. ctc.h says what each buffer holds.
//
// Exported programs keep the sizes that they were given, so a later release may not need more.
#pragma once

#include "platform/portable.h"
#include "platform/size.h"

namespace miops::ctc {

// The GPU's lattice runs on whole chunks of slots. It pads a row with slots that are certain to be
// blank, which change nothing.
constexpr int kFrameMultiple = 8;

MIOPS_INLINE int PaddedFrames(int frames) {
  return (frames + kFrameMultiple - 1) / kFrameMultiple * kFrameMultiple;
}
inline Size PaddedFrames(const Size& frames) {
  return CeilDiv(frames, kFrameMultiple) * kFrameMultiple;
}

// With the number of rows, this decides a row's path through the kernels, and so its scratch.
struct RowSizes {
  Size frames, classes, label_width;
  int real_bytes;
  bool saves_occupancy;

  bool AreKnown() const { return frames.IsKnown() && classes.IsKnown() && label_width.IsKnown(); }
  // As in Batch.
  Size MostLabels() const { return Min(label_width, frames); }
  Size MostScores() const { return Min(classes, MostLabels() + 1); }

  // These count Scaled values. An exponent takes half of one.
  Size Emissions() const { return PaddedFrames(frames) * MostScores(); }
  Size Exponents() const { return saves_occupancy ? PaddedFrames(frames) / 2 * MostLabels() : 0; }
};

// The length of each part of a row's scratch, in Scaled values. A path leaves at 0 the parts that
// it does not use.
struct ScratchParts {
  Size emissions = 0, frontiers = 0, probability = 0, seams = 0;
  Size slack = 0;  // Lets the exponents start earlier, at an aligned address.
  Size exponents = 0;
  bool is_large_batch = false;  // Whether these are the parts of large_batch.hip.

  Size Total() const { return emissions + frontiers + probability + seams + slack + exponents; }
};

// Each platform implements this, beside its lattice. With more rows, none needs more.
ScratchParts ScratchNeeded(const RowSizes& sizes, const Size& rows);

// Where each part starts. The emissions come first.
struct ScratchLayout {
  int64_t frontiers, probability, seams, exponents;
  int64_t size;

  static ScratchLayout Of(const ScratchParts& parts) {
    ScratchLayout layout;
    layout.frontiers = parts.emissions.Value();
    layout.probability = layout.frontiers + parts.frontiers.Value();
    layout.seams = layout.probability + parts.probability.Value();
    layout.exponents = layout.seams + parts.seams.Value() + parts.slack.Value();
    layout.size = layout.exponents + parts.exponents.Value();
    return layout;
  }
};

}  // namespace miops::ctc
