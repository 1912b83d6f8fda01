// One frame, as stage 3 sees it.
//
// The saved arrays are operands here, so they may hold anything. Whatever they hold, the band and
// the occupancy stay inside the row's buffers.
#pragma once

#include "ctc/ctc.h"
#include "ctc/recurrence.h"

namespace miops::ctc {

// Most occupancies are far smaller, and all of those together are under the dtype's precision.
template <class Real>
constexpr Real kNegligibleShare = std::numeric_limits<Real>::epsilon() / kMaxLabels;

template <class T>
struct SavedFrame {
  using Real = RealOf<T>;

  const T* logits;
  Labels labels;
  Softmax<Real> softmax;
  Outcome outcome;  // The row's.
  bool is_real;
  Band band;
  const Real* occupancy;  // By label position, within the band.

  MIOPS_INLINE SavedFrame(const Batch& batch, const Saved& saved, int64_t row, int frame)
      : logits(batch.logits.Frame<T>(row, frame)), labels(batch, row) {
    const FrameStats<Real> stats = saved.FrameStatsOf<Real>(batch, row)[frame];
    const RowStats row_stats = saved.row_stats[row];
    const int frames = batch.logits.frames;
    softmax = stats.softmax;
    outcome = row_stats.outcome;
    is_real = stats.slot >= 0 && stats.slot < static_cast<Real>(frames);
    const int slot = is_real ? static_cast<int>(stats.slot) : 0;
    band = Band::Of(slot, Max(0, row_stats.real_frames), labels.count);
    occupancy = saved.OccupancyOf<Real>(batch, row) + int64_t{slot} * labels.count;
  }

  // Otherwise the frame has no occupancy, and its derivatives are 0 or NaN.
  MIOPS_INLINE bool HasOccupancy() const { return is_real && outcome == Outcome::kFinite; }

  // A blank that cannot be emitted gets exactly 0, not the rounding error of the labels' sum.
  MIOPS_INLINE bool CanEmitBlank() const {
    return Widen(logits[labels.blank]) - softmax.shift >
           static_cast<Real>(kLn2 * Scaled<Real>::kLeastExponent);
  }
};

// Where one frame's gradient goes, and what scales it.
template <class T>
struct FrameGradient {
  using Real = RealOf<T>;

  T* values;
  bool is_live;
  Real scale;  // The cotangent in a live frame. Otherwise every class's value, 0 or NaN.

  MIOPS_INLINE FrameGradient(const GradientProblem& p, const SavedFrame<T>& frame, int64_t row,
                             int frame_index) {
    values = static_cast<T*>(p.gradient) + p.gradient_strides.Offset(row, frame_index);
    const Real cotangent = static_cast<const Real*>(p.cotangent)[row];
    // A cotangent of 0 masks even an invalid row.
    const bool counts = frame.is_real && cotangent != 0;
    is_live = counts && frame.outcome == Outcome::kFinite;
    const Real filler = counts && frame.outcome == Outcome::kNan ? kNan<Real> : 0;
    scale = is_live ? cotangent : filler;
  }
};

// A class's part of a tangent. With no weight it adds nothing, even if its direction is not finite.
template <class Real>
MIOPS_INLINE Real Weighted(Real weight, Real direction) {
  return weight == 0 ? 0 : weight * direction;
}

}  // namespace miops::ctc
