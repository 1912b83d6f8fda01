// The CTC loss (Graves et al., 2006) and its gradient, in three stages:
//
// 1. Each real frame gets its softmax statistics and its emissions, exp(logit - largest logit).
// 2. The lattice gives each row's loss and each label's occupancy on each frame.
// 3. The gradient is the softmax less the occupancy of each class. Blank's is 1 less the labels'.
//
// Stages 1 and 2 are the forward op, and stage 3 the backward op.
#pragma once

#include "platform/dtype.h"

namespace miops::ctc {

// (logits, labels, frames, label lengths) -> (loss, frame stats, row stats, scratch, [occupancy])
// `frames` holds a length for each row, or a boolean for each frame.
void Loss(const Call& call);
// (logits, labels, frames, label lengths, cotangent, frame stats, row stats, occupancy) -> gradient
void Gradient(const Call& call);

constexpr int kMaxLabels = 1 << 16;
constexpr int kMaxFrames = 1 << 20;

// The GPU splits a long row's lattice into tiles of this many pairs. The scratch size depends on
// it.
constexpr int kTilePairs = 256;

// The GPU's lattice runs on whole chunks of frames. It pads a row with frames that are certain to
// be blank, which change nothing.
constexpr int kFrameMultiple = 8;

MIOPS_INLINE int PaddedFrames(int frames) {
  return (frames + kFrameMultiple - 1) / kFrameMultiple * kFrameMultiple;
}

// What every CTC op is given.
struct Batch {
  DType dtype;
  int64_t rows;
  int frames, classes, label_width, blank;
  bool apply_softmax;
  const void* logits;
  const int32_t* labels;
  const int32_t* input_lengths;  // Either this or the mask is null.
  const uint8_t* frame_mask;
  const int32_t* label_lengths;

  // In a row that a path can spell, however far the labels are padded.
  MIOPS_INLINE int MostLabels() const { return Min(label_width, frames); }
};

enum class Outcome : int32_t { kFinite, kInfeasible, kNan };

struct RowStats {
  Outcome outcome;
  int32_t real_frames;
};

template <class Real>
struct FrameStats {
  Real shift;     // The largest score that counts.
  Real log2_sum;  // Of the shifted exponentials; 0 without the softmax. NaN marks a bad frame.
  Real slot;      // The frame's number among the real ones, or -1.
};

struct Problem : Batch {
  void* frame_stats;
  RowStats* row_stats;
  void* occupancy;  // Null when only the loss is wanted.
};

struct LossProblem : Problem {
  double infeasible_loss;
  void* loss;
  void* scratch;
  int64_t scratch_cells;  // For each row, of two words each.
};

struct GradientProblem : Problem {
  const void* cotangent;
  void* gradient;
};

// Each platform implements these.
void ComputeEmissions(Device device, const LossProblem& problem);  // Stage 1 alone.
void ComputeLoss(Device device, const LossProblem& problem);
void ComputeGradient(Device device, const GradientProblem& problem);

// Where each part of a row's scratch starts, in cells.
struct ScratchLayout {
  int64_t emissions, frontiers, probability, discard, seams, exponents, size;

  static MIOPS_INLINE ScratchLayout Of(const Problem& p) {
    const int64_t frames = PaddedFrames(p.frames);
    const int64_t frontiers = frames * Min(p.classes, p.label_width + 1);
    const int64_t probability = frontiers + 4 * (p.label_width + 1);
    const int64_t exponents = probability + 2 + p.label_width / kTilePairs * frames;
    const int64_t size = exponents + (p.occupancy ? frames / 2 * p.label_width : 0);
    return {0, frontiers, probability, probability + 1, probability + 2, exponents, size};
  }
};

}  // namespace miops::ctc
