// The arithmetic of one frame, which all platforms share. beam.h has the equations.
#pragma once

#include "ctc_beam/beam.h"

namespace miops::ctc_beam {

constexpr double kImpossible = -kInfinity<double>;

template <class Real>
MIOPS_INLINE double LogAdd(double a, double b) {
  const double sum = Max(a, b) + Log1pOfUnit(ExpOfMinusAbs(static_cast<Real>(a - b)));
  return Min(a, b) == kImpossible ? Max(a, b) : sum;
}

// The log-probability of the parent's paths that go on to a label. A repeat needs a blank first.
MIOPS_INLINE double ExtendedPaths(const Hypothesis& parent, int label, double score) {
  return (label == parent.last ? parent.in_blank : parent.total) + score;
}

MIOPS_INLINE uint64_t ExtendedKey(const Hypothesis& parent, int label, uint32_t cuts) {
  return FollowedBy(parent.key, uint64_t{cuts} << 32 | static_cast<uint32_t>(label));
}

// The logs of p' and p_nb' of a hypothesis that is not extended.
struct Unextended {
  double total, in_label;

  // From its paths that take a blank, those that repeat its last label, and its parent's.
  template <class Real>
  static MIOPS_INLINE Unextended Of(double by_blank, double by_repeat, double from_parent) {
    const double in_label = LogAdd<Real>(by_repeat, from_parent);
    return {.total = LogAdd<Real>(by_blank, in_label), .in_label = in_label};
  }

  MIOPS_INLINE void ApplyTo(Hypothesis& self, double blank_score) const {
    self.in_blank = self.total + blank_score;
    self.in_label = in_label;
    self.total = total;
  }
};

MIOPS_INLINE void TakeBlank(Hypothesis& self, double blank_score) {
  Unextended{.total = self.total + blank_score, .in_label = kImpossible}.ApplyTo(self, blank_score);
}

// Turns a copy of the parent into its child, apart from the text. The child takes the row's link
// of that number.
template <class Real>
MIOPS_INLINE void Extend(Hypothesis& self, sequence::ScoredClass<Real> token, uint32_t cuts,
                         Link* links, int link) {
  const int label = static_cast<int>(token.label);
  links[link] = {.previous = self.link, .label = label};
  self.link = link;
  self.total = self.in_label = ExtendedPaths(self, label, token.score);
  self.in_blank = kImpossible;
  self.parent_key = self.key;
  self.key = ExtendedKey(self, label, cuts);
  self.last = label;
  self.last_cuts = cuts;
  self.length += 1;
}

// Scores are compared in float32, relative to slot 0's with the frame's best class added.
class Pruning {
 public:
  MIOPS_INLINE Pruning(const Hypothesis& best, double text_total, double best_class_score,
                       double threshold)
      : base_(best.total + text_total + best_class_score),
        // A large partial bonus must not push out the rivals that win if it is taken back.
        width_(Max(threshold, best.text.open.partial_bonus + threshold / 2)) {}

  // -inf only for an impossible candidate.
  MIOPS_INLINE float Relative(double score) const {
    const double relative = score - base_;
    if (!(relative > kImpossible)) return kImpossible;
    return Clamp<double>(relative, kLowest<float>, -kLowest<float>);
  }

  // Step 2's test, on a score that the scorer has yet to change.
  MIOPS_INLINE bool IsWorthScoring(double score) const { return score - base_ >= -width_; }

  // The least relative score that step 3 keeps, from those of slot 0's two candidates.
  MIOPS_INLINE float Cutoff(float unextended, float extended) const {
    return Max(Max(unextended, extended) - width_, kLowest<float>);
  }

  // A score that is sure to rank below a relative one, despite rounding.
  MIOPS_INLINE double Under(double relative) const {
    return base_ + relative - 1e-6 * ::fabs(relative);
  }

  // A score that step 3 is sure to drop, given that of slot 0 unextended.
  MIOPS_INLINE double UnderCutoff(double unextended) const {
    return Under(Cutoff(Relative(unextended), kImpossible));
  }

 private:
  double base_;
  float width_;
};

}  // namespace miops::ctc_beam
