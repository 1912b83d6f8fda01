// The arithmetic of one frame, which all platforms share. beam.h has its words.
#pragma once

#include "ctc_beam/beam.h"

namespace miops::ctc_beam {

constexpr double kImpossible = -kInfinity<double>;

template <class Real>
MIOPS_INLINE double LogAdd(double a, double b) {
  const double sum = Max(a, b) + Log1pOfUnit(ExpOfMinusAbs(static_cast<Real>(a - b)));
  return Min(a, b) == kImpossible ? Max(a, b) : sum;
}

// The paths that grow by a token. A repeated label needs a blank before it.
MIOPS_INLINE double Growing(const Hypothesis& parent, int label, double score) {
  return (label == parent.last ? parent.in_blank : parent.total) + score;
}

// A hypothesis's log-probabilities after it stays.
struct Stay {
  double total, in_label;

  // From its paths that take a blank, those that repeat its last label, and its parent's that grow.
  template <class Real>
  static MIOPS_INLINE Stay Of(double by_blank, double by_repeat, double from_parent) {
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
  Stay{.total = self.total + blank_score, .in_label = kImpossible}.ApplyTo(self, blank_score);
}

// Turns a copy of the parent into its child, apart from the language. The child takes the row's
// link of that number.
template <class Real>
MIOPS_INLINE void Grow(Hypothesis& self, sequence::ScoredClass<Real> token, Link* links, int link) {
  const int label = static_cast<int>(token.label);
  links[link] = {.previous = self.link, .label = label};
  self.link = link;
  self.total = self.in_label = Growing(self, label, token.score);
  self.in_blank = kImpossible;
  self.parent_key = self.key;
  self.key = FollowedBy(self.key, label);
  self.last = label;
  self.length += 1;
}

// Ranks are compared in float32, as gaps from the leader's rank with the frame's best score added.
class Gaps {
 public:
  MIOPS_INLINE Gaps(const Hypothesis& leader, double leader_language, double best_score,
                    double threshold)
      : base_(leader.total + leader_language + best_score),
        // A large credit must not push out the rivals that win if its phrase is left unfinished.
        width_(Max(threshold, leader.language.open.credit + threshold / 2)) {}

  // -inf only for an impossible candidate.
  MIOPS_INLINE float Of(double rank) const {
    const double gap = rank - base_;
    return gap > kImpossible ? Clamp<double>(gap, kLowest<float>, -kLowest<float>) : kImpossible;
  }

  // The least gap that is kept, given the gap of the leader's offer.
  MIOPS_INLINE float FloorBelow(float offer) const { return Max(offer - width_, kLowest<float>); }

  // The leader's first growing may set the floor, so rounding must not put it out of reach.
  MIOPS_INLINE bool IsWithinReach(double rank, int move, int place) const {
    return rank - base_ >= -width_ || (move == 1 && place == 0);
  }

 private:
  double base_;
  float width_;
};

}  // namespace miops::ctc_beam
