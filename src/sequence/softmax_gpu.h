// Computes a frame's softmax on the GPU. A team reads the frame once, and each member keeps a
// running maximum and a sum of exponentials relative to it.
#pragma once

#include "sequence/rounds.h"
#include "sequence/softmax.h"

namespace miops::sequence {

// The sum of exp(logit - top) is `ties` + `rest`. Kept apart, a confident frame's tiny terms are
// not rounded away against the 1 of its best class.
template <class Real>
struct ExpSum {
  Real ties, rest;

  MIOPS_DEVICE void Rebase(Real old_top, Real top) {
    if (top > old_top) {
      rest = (ties + rest) * Exp2((old_top - top) * static_cast<Real>(kLog2E));
      ties = 0;
    }
  }
  friend MIOPS_DEVICE ExpSum operator+(ExpSum a, ExpSum b) {
    return {.ties = a.ties + b.ties, .rest = a.rest + b.rest};
  }
};

// Use Scan, then Join, then Finish.
template <class Real>
struct RunningSoftmax {
  Real top = kLowest<Real>;
  ExpSum<Real> sum = {};

  // Takes in this member's part of a frame.
  template <class T>
  MIOPS_DEVICE void Scan(const T* logits, int classes, Team team) {
    ReadInRounds(logits, classes, team, [&](const auto& round) { Add(round); });
  }

  // Takes in the other members' parts. All of the block must call this.
  template <int kMaxThreads>
  MIOPS_DEVICE void Join(Team team) {
    struct Shared {
      PerWave<Real, kMaxThreads> tops;
      PerWave<ExpSum<Real>, kMaxThreads> sums;
    };
    MIOPS_SHARED(Shared, shared);
    const Real own_top = top;
    top = TeamReduce(own_top, team.width, shared.tops, [](Real x, Real y) { return ::fmax(x, y); });
    sum.Rebase(own_top, top);
    sum = TeamReduce(sum, team.width, shared.sums, Sum{});
  }

  MIOPS_DEVICE Softmax<Real> Finish() const {
    const Real beside_best = Max<Real>(sum.ties - 1, 0) + sum.rest;
    return {.shift = top, .log2_sum = Log1p(beside_best) * static_cast<Real>(kLog2E)};
  }

  // In place of Scan, for a kernel that reads its own way: takes in a Round, or anything like one.
  template <class Scores>
  MIOPS_DEVICE void Add(const Scores& round) {
    constexpr int kSize = Scores::Size();
    const Real old_top = top;
    MIOPS_UNROLL
    for (int i = 0; i < kSize; ++i) top = ::fmax(top, round.Score(i));
    sum.Rebase(old_top, top);
    Real rest = 0;
    MIOPS_UNROLL
    for (int i = 0; i < kSize; ++i) {
      const Real below = round.Score(i) - top;
      const Real term = Exp2(below * static_cast<Real>(kLog2E));
      if (below == 0) {
        sum.ties += 1;
      } else {
        rest += term;
      }
    }
    sum.rest += rest;
  }
};

// Fills `softmaxes`, [row, frame], for the real frames of logits that have lengths.
void LaunchSoftmaxes(Device device, const Logits& logits, int team_bits, void* softmaxes);

}  // namespace miops::sequence
