// Forced alignment: Viterbi over the CTC lattice.
//
// Scores are sums of raw logits in float64, added in the same order on every platform, so all pick
// the same path. Each pair of states records where it came from in 4 bits a frame.
#pragma once

#include "ctc/row.h"

namespace miops::ctc {

// (logits, labels, input lengths, label lengths)
//     -> (path, log probabilities, frame stats, row stats, decisions, seams)
void Align(const Call& call);

constexpr int kFramesPerWord = 8;
constexpr double kNoPath = -kInfinity<double>;

struct AlignProblem : Problem {
  int32_t* path;
  void* log_probs;
  uint32_t* decisions;  // [row, frame / 8, pair]
  double* seams;        // [row, 2, frame]

  MIOPS_INLINE uint32_t* Decisions(int64_t row, int frame) const {
    return decisions +
           (row * CeilDiv(frames, kFramesPerWord) + frame / kFramesPerWord) * (label_width + 1);
  }
};

// Each platform implements this.
void ComputeAlignment(Device device, const AlignProblem& problem);

// The best scores of a label's state and of the blank before it.
struct BestPair {
  double blank, label;

  // Returns how many states back each came from, the blank's in bit 0 and the label's above it.
  // A tie goes to the later state.
  MIOPS_INLINE uint32_t Advance(double previous_label, bool labels_differ, double blank_score,
                                double label_score) {
    const bool blank_moves = previous_label > blank;
    const bool skips = blank_moves & labels_differ;
    const double from_before = skips ? previous_label : blank;
    const bool label_moves = from_before > label;
    label = (label_moves ? from_before : label) + label_score;
    blank = (blank_moves ? previous_label : blank) + blank_score;
    return blank_moves | (label_moves ? skips ? 4 : 2 : 0);
  }
};

// Decides a row from the scores of its last two states, and writes the states of its best path.
template <class Real>
MIOPS_INLINE Outcome TraceBack(const AlignProblem& p, int64_t row, const Tally<Real>& tally,
                               double last_label, double last_blank) {
  if (tally.IsInvalid(p, row)) return Outcome::kNan;
  if (Max(last_label, last_blank) == kNoPath) return Outcome::kInfeasible;
  int state = 2 * Labels(p, row).count - (last_label > last_blank);
  for (int frame = InputLength(p, row) - 1; frame >= 0; --frame) {
    p.path[row * p.frames + frame] = state;
    const uint32_t code = p.Decisions(row, frame)[state / 2] >> 4 * (frame % kFramesPerWord);
    state = Max<int>(0, state - (state % 2 ? code >> 1 & 3 : code & 1));
  }
  return Outcome::kFinite;
}

// Turns a frame's state into its class and log-probability.
template <class T>
MIOPS_INLINE void FinishFrame(const AlignProblem& p, int64_t row, int frame, Outcome outcome) {
  using Real = RealOf<T>;
  const int64_t at = row * p.frames + frame;
  const auto& stats = static_cast<const FrameStats<Real>*>(p.frame_stats)[at];
  Real& log_prob = static_cast<Real*>(p.log_probs)[at];
  if (stats.slot < 0 || outcome != Outcome::kFinite) {
    p.path[at] = -1;
    log_prob = stats.slot < 0 ? 0 : outcome == Outcome::kNan ? kNan<Real> : -kInfinity<Real>;
    return;
  }
  const int state = p.path[at];
  p.path[at] = state % 2 ? Labels(p, row).ClassAt(state / 2) : p.blank;
  log_prob = Widen(static_cast<const T*>(p.logits)[at * p.classes + p.path[at]]);
  if (p.apply_softmax) log_prob = log_prob - stats.shift - stats.log2_sum * static_cast<Real>(kLn2);
}

// Stage 1 of the loss, with no room for emissions, writes only the frame stats.
inline LossProblem StatsOnly(const Problem& problem) { return {problem, 0, nullptr, nullptr, 0}; }

}  // namespace miops::ctc
