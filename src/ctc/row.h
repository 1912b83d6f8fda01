// One row of a batch, as the CPU and GPU kernels both see it.
//
// Labels and lengths come from device memory and may hold anything. They are clamped wherever they
// address memory, and checked once, where the row's result is decided.
#pragma once

#include "ctc/ctc.h"
#include "ctc/scaled.h"

namespace miops::ctc {

struct Labels {
  const int32_t* values;
  int count, classes, blank;

  MIOPS_INLINE Labels(const Batch& batch, int64_t row)
      : values(batch.labels + row * batch.label_width),
        count(Clamp(batch.label_lengths[row], 0, batch.label_width)),
        classes(batch.classes),
        blank(batch.blank) {}

  MIOPS_INLINE Labels First(int most) const {
    Labels first = *this;
    first.count = Min(count, most);
    return first;
  }

  // Position `count` stands for the blank.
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

MIOPS_INLINE int InputLength(const Batch& batch, int64_t row) {
  return batch.input_lengths ? Clamp(batch.input_lengths[row], 0, batch.frames) : 0;
}

MIOPS_INLINE bool HasValidLengths(const Batch& batch, int64_t row) {
  return Labels(batch, row).count == batch.label_lengths[row] &&
         (!batch.input_lengths || InputLength(batch, row) == batch.input_lengths[row]);
}

// The label positions that a complete path can be at on a frame.
struct Band {
  int first, end;

  MIOPS_INLINE Band(int slot, int frames, int labels)
      : first(Max(0, labels - (frames - slot))), end(Min(labels, slot + 1)) {}
};

// The lattice arrays are indexed by slot, and their rows are as long as the true label count.
template <class Real>
struct Row {
  using Value = Scaled<Real>;

  // Cut to one a frame. A row that has more is infeasible, whatever its lattice says.
  Labels labels;
  // A frame's emissions are listed by class, or by label position and then blank if that is
  // shorter.
  bool by_class;
  int columns;
  FrameStats<Real>* stats;
  Value* emissions = nullptr;
  Pair<Real>* frontiers = nullptr;
  Value* probability = nullptr;
  Value* discard = nullptr;  // Where lanes that have no label store.
  Value* seams = nullptr;
  // These two hold alpha or beta for the labels, until the first is overwritten by the occupancy.
  Real* occupancy = nullptr;
  typename Value::Int* exponents = nullptr;

  MIOPS_INLINE Row(const LossProblem& p, int64_t row)
      : labels(Labels(p, row).First(p.frames)),
        by_class(p.classes <= labels.count + 1),
        columns(by_class ? p.classes : labels.count + 1),
        stats(static_cast<FrameStats<Real>*>(p.frame_stats) + row * p.frames) {
    if (!p.scratch) return;
    const ScratchLayout layout = ScratchLayout::Of(p);
    Value* scratch = static_cast<Value*>(p.scratch) + row * p.scratch_cells;
    emissions = scratch + layout.emissions;
    frontiers = reinterpret_cast<Pair<Real>*>(scratch + layout.frontiers);
    probability = scratch + layout.probability;
    discard = scratch + layout.discard;
    seams = scratch + layout.seams;
    exponents = reinterpret_cast<typename Value::Int*>(scratch + layout.exponents);
    occupancy = p.occupancy
                    ? static_cast<Real*>(p.occupancy) + row * PaddedFrames(p.frames) * p.label_width
                    : nullptr;
  }

  MIOPS_INLINE int ColumnAt(int position) const {
    return by_class ? labels.ClassAt(position) : position;
  }
  MIOPS_INLINE int ClassOf(int column) const { return by_class ? column : labels.ClassAt(column); }

  // One direction's states at the middle frame, in its own order.
  MIOPS_INLINE Pair<Real>* Frontier(bool backward) const {
    return frontiers + backward * (labels.count + 1);
  }

  // The probability of the paths that cross the middle in one pair of states.
  MIOPS_INLINE Value Crossing(int pair) const {
    const Pair<Real>* alpha = Frontier(false) + pair;
    const Pair<Real>* beta = Frontier(true) + labels.count - pair;
    const Pair<Real> inflow =
        alpha->Inflow(pair > 0 ? alpha[-1].label : Value::Zero(), labels.Differ(pair - 1, pair));
    return inflow.blank * beta->blank +
           inflow.label * (pair < labels.count ? beta[-1].label : Value::Zero());
  }
};

// The sums over a row that its loss is made of.
template <class Real>
struct Tally {
  Scaled<Real> probability;  // Of the labels, under the emissions.
  double log_scale;          // What the emissions left out. NaN if the row is invalid.
  int64_t frames_needed;

  // Covers every `stride`-th frame and label from `first` on, and leaves the probability zero.
  static MIOPS_INLINE Tally Of(const Problem& p, int64_t row, int first, int stride) {
    Tally tally{Scaled<Real>::Zero(), 0, 0};
    const auto* stats = static_cast<const FrameStats<Real>*>(p.frame_stats) + row * p.frames;
    for (int i = first; i < p.frames; i += stride) {
      const FrameStats<Real> frame = stats[i];
      if (frame.slot >= 0)
        tally.log_scale += kLn2 * frame.log2_sum - (p.apply_softmax ? 0 : frame.shift);
    }
    const Labels labels(p, row);
    for (int i = first; i < labels.count; i += stride) {
      if (!labels.IsValid(i)) tally.log_scale = kNan<double>;
      tally.frames_needed += labels.Differ(i - 1, i) ? 1 : 2;
    }
    return tally;
  }

  friend MIOPS_INLINE Tally operator+(const Tally& a, const Tally& b) {
    return {a.probability + b.probability, a.log_scale + b.log_scale,
            a.frames_needed + b.frames_needed};
  }

  MIOPS_INLINE bool IsInvalid(const Batch& batch, int64_t row) const {
    return log_scale != log_scale || !HasValidLengths(batch, row);
  }

  MIOPS_INLINE Outcome Judge(const Batch& batch, int64_t row, int frames) const {
    constexpr double kLargestPromisedLoss = 1e8;
    if (IsInvalid(batch, row)) return Outcome::kNan;
    if (frames < frames_needed) return Outcome::kInfeasible;
    if (!probability.IsZero()) return Outcome::kFinite;
    // With huge raw scores, a probability too small to represent may still be a moderate loss.
    const double least_loss = log_scale - kLn2 * Scaled<Real>::kLeastExponent;
    return least_loss > kLargestPromisedLoss ? Outcome::kInfeasible : Outcome::kNan;
  }

  MIOPS_INLINE void Record(const LossProblem& p, int64_t row, Outcome outcome) const {
    double loss = outcome == Outcome::kNan ? kNan<double> : p.infeasible_loss;
    if (outcome == Outcome::kFinite) {
      loss = log_scale - probability.Log();
      if (p.apply_softmax) loss = Max(0.0, loss);
    }
    static_cast<Real*>(p.loss)[row] = static_cast<Real>(loss);
    p.row_stats[row].outcome = outcome;
  }
};

// What the gradient needs to know about one frame.
template <class T>
struct FrameGradient {
  using Real = RealOf<T>;

  const T* logits;
  T* gradient;
  FrameStats<Real> stats;
  Labels labels;
  Real cotangent;
  bool is_live;  // Otherwise every class gets Filler().
  bool is_nan;
  Band band;
  const Real* occupancy;  // By label position.

  MIOPS_INLINE FrameGradient(const GradientProblem& p, int64_t row, int64_t frame)
      : logits(static_cast<const T*>(p.logits) + (row * p.frames + frame) * p.classes),
        gradient(static_cast<T*>(p.gradient) + (row * p.frames + frame) * p.classes),
        stats(static_cast<const FrameStats<Real>*>(p.frame_stats)[row * p.frames + frame]),
        labels(p, row),
        cotangent(static_cast<const Real*>(p.cotangent)[row]),
        band(static_cast<int>(stats.slot), p.row_stats[row].real_frames, labels.count) {
    const bool counts = stats.slot >= 0 && cotangent != 0;
    is_live = counts && p.row_stats[row].outcome == Outcome::kFinite;
    is_nan = counts && p.row_stats[row].outcome == Outcome::kNan;
    occupancy = static_cast<const Real*>(p.occupancy) +
                row * PaddedFrames(p.frames) * p.label_width +
                (is_live ? static_cast<int64_t>(stats.slot) * labels.count : 0);
  }

  MIOPS_INLINE Real Filler() const { return is_nan ? kNan<Real> : 0; }

  MIOPS_INLINE Real Softmax(T logit) const {
    return Exp2((Widen(logit) - stats.shift) * static_cast<Real>(kLog2E) - stats.log2_sum);
  }

  // A blank that cannot be emitted gets exactly 0, not the rounding error of the labels' sum.
  MIOPS_INLINE bool CanEmitBlank() const {
    return Widen(logits[labels.blank]) - stats.shift >
           static_cast<Real>(kLn2 * Scaled<Real>::kLeastExponent);
  }
};

}  // namespace miops::ctc
