// Decides a row's outcome and its loss, at the end of stage 2.
#pragma once

#include "ctc/ctc.h"
#include "sequence/scaled.h"

namespace miops::ctc {

// The sums over a row that its loss is made of: it is log_scale - log(probability).
template <class Real>
struct Tally {
  Scaled<Real> probability;  // Of the labels, under the emissions.
  double log_scale;          // What the emissions left out. NaN if the row is invalid.
  int64_t frames_needed;

  // Covers every `stride`-th frame and label from `first` on, and leaves the probability zero.
  static MIOPS_INLINE Tally Of(const LossProblem& p, int64_t row, int first, int stride) {
    Tally tally{.probability = Scaled<Real>::Zero(), .log_scale = 0, .frames_needed = 0};
    const FrameStats<Real>* stats = p.saved.FrameStatsOf<Real>(p.batch, row);
    for (int i = first; i < p.batch.logits.frames; i += stride) {
      const FrameStats<Real> frame = stats[i];
      // The softmax takes the shift off by itself.
      const Real shift = p.batch.apply_softmax ? 0 : frame.softmax.shift;
      if (frame.slot >= 0) tally.log_scale += kLn2 * frame.softmax.log2_sum - shift;
    }
    const Labels labels(p.batch, row);
    for (int i = first; i < labels.count; i += stride) {
      if (!labels.IsValid(i)) tally.log_scale = kNan<double>;
      tally.frames_needed += labels.Differ(i - 1, i) ? 1 : 2;  // A repeat needs a blank first.
    }
    return tally;
  }

  friend MIOPS_INLINE Tally operator+(const Tally& a, const Tally& b) {
    return {.probability = a.probability + b.probability,
            .log_scale = a.log_scale + b.log_scale,
            .frames_needed = a.frames_needed + b.frames_needed};
  }

  MIOPS_INLINE Outcome Judge(const Batch& batch, int64_t row, int real_frames) const {
    // A larger loss may be reported as infeasible.
    constexpr double kLargestPromisedLoss = 1e8;
    const bool is_nan = log_scale != log_scale;
    if (is_nan || !HasValidLengths(batch, row)) return Outcome::kNan;
    if (real_frames < frames_needed) return Outcome::kInfeasible;
    // Raw scores can add up to a loss that overflows its dtype, and so is infinite. The
    // probability's part of it is too small to matter there.
    if (static_cast<Real>(log_scale) == kInfinity<Real>) return Outcome::kInfeasible;
    if (!probability.IsZero()) return Outcome::kFinite;
    // With huge raw scores, a probability too small to represent may still be a moderate loss.
    const double least_loss = log_scale - kLn2 * Scaled<Real>::kLeastExponent;
    return least_loss > kLargestPromisedLoss ? Outcome::kInfeasible : Outcome::kNan;
  }

  MIOPS_INLINE void Record(const LossProblem& p, int64_t row, Outcome outcome) const {
    double loss = outcome == Outcome::kNan ? kNan<double> : p.infeasible_loss;
    if (outcome == Outcome::kFinite) {
      loss = log_scale - probability.Log();
      if (p.batch.apply_softmax) loss = Max(0.0, loss);
    }
    static_cast<Real*>(p.loss)[row] = static_cast<Real>(loss);
    p.saved.row_stats[row].outcome = outcome;
  }
};

}  // namespace miops::ctc
