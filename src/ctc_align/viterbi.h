// Forced alignment: Viterbi over the CTC lattice, which ctc/ctc.h describes. With the sums of its
// recurrence turned into maxima, a state holds the score of the best path that reaches it. Each
// pair of states records where it came from, and the path is then traced back from the end.
//
// Scores are sums of raw logits in float64, added in the same order on every platform, so all pick
// the same path. A frame's softmax moves all of them alike, so only the log-probabilities need it.
#pragma once

#include "platform/size.h"
#include "sequence/batch.h"
#include "sequence/softmax.h"

namespace miops::ctc_align {

using namespace sequence;

constexpr double kNoPath = -kInfinity<double>;

// How many states back a pair's two states came from. States count 0 for the first blank, 1 for the
// first label, 2 for the second blank, and so on.
struct Moves {
  uint32_t blank;  // 0 if it stayed, or 1 from the previous label.
  uint32_t label;  // 0 if it stayed, 1 from its blank, or 2 from the previous label.

  // A word holds several frames' moves, the first lowest. In each, the blank's has the lowest bit.
  static constexpr int kBits = 4;
  static constexpr int kFramesPerWord = 32 / kBits;

  MIOPS_INLINE uint32_t InWord(int frame_in_word) const {
    return (blank | (label << 1)) << (kBits * frame_in_word);
  }
  static MIOPS_INLINE Moves FromWord(uint32_t word, int frame_in_word) {
    const uint32_t bits = word >> (kBits * frame_in_word);
    return {.blank = bits & 0b1, .label = (bits >> 1) & 0b11};
  }
};

constexpr int kFramesPerWord = Moves::kFramesPerWord;

// A tile reads one seam while it writes the other.
constexpr int kSeamsPerRow = 2;

struct Problem {
  int32_t* path;    // [row, frame]
  void* log_probs;  // [row, frame]
  void* softmaxes;  // [row, frame], only with the softmax.
  uint32_t* moves;  // [row, frame / kFramesPerWord, pair]
  double* seams;    // [row, seam, frame], only if MayNeedSeams.
  Batch batch;

  // The word of each pair that holds this frame.
  MIOPS_INLINE uint32_t* MoveWords(int64_t row, int frame) const {
    const int64_t words_per_pair = CeilDiv(batch.logits.frames, kFramesPerWord);
    return moves + (row * words_per_pair + frame / kFramesPerWord) * (batch.label_width + 1);
  }

  template <class Real>
  MIOPS_INLINE const Softmax<Real>& SoftmaxAt(int64_t row, int frame) const {
    return static_cast<const Softmax<Real>*>(softmaxes)[row * batch.logits.frames + frame];
  }
};

// Each platform implements these.
bool MayNeedSeams(const Size& frames, const Size& label_width);
void ComputeAlignment(Device device, const Problem& problem);

// The best scores of a label's state and of the blank before it.
struct BestPair {
  double blank, label;

  // A tie goes to the later state.
  MIOPS_INLINE Moves Advance(double previous_label, bool labels_differ, double blank_score,
                             double label_score) {
    const bool blank_moves = previous_label > blank;
    const bool skips_blank = blank_moves & labels_differ;
    const double from_before = skips_blank ? previous_label : blank;
    const bool label_moves = from_before > label;
    label = (label_moves ? from_before : label) + label_score;
    blank = (blank_moves ? previous_label : blank) + blank_score;
    const uint32_t distance = skips_blank ? 2 : 1;
    return {.blank = blank_moves, .label = label_moves ? distance : 0};
  }

  // Whether any frame so far gave NaN or +inf, as a score or by overflow. Nothing compares greater
  // than those, so a state never loses one.
  MIOPS_INLINE bool IsSpoilt() const {
    return !(blank < kInfinity<double> && label < kInfinity<double>);
  }
};

// Looks for a bad length, and at every `stride`-th label and frame from `first` on.
template <class Real>
MIOPS_INLINE bool HasBadInput(const Problem& p, int64_t row, int first, int stride) {
  bool is_bad = !HasValidLengths(p.batch, row);
  const Labels labels(p.batch, row);
  for (int position = first; position < labels.count; position += stride) {
    is_bad |= !labels.IsValid(position);
  }
  if (p.batch.apply_softmax) {
    const int frames = p.batch.logits.Length(row);
    for (int frame = first; frame < frames; frame += stride) {
      is_bad |= p.SoftmaxAt<Real>(row, frame).IsNan();
    }
  }
  return is_bad;
}

// Decides a valid row from the scores of its last two states, and writes the states of its best
// path in place of the path.
MIOPS_INLINE Outcome TraceBack(const Problem& p, int64_t row, double last_label,
                               double last_blank) {
  if (Max(last_label, last_blank) == kNoPath) return Outcome::kInfeasible;
  int state = 2 * Labels(p.batch, row).count;
  if (last_label > last_blank) --state;
  int32_t* path = p.path + row * p.batch.logits.frames;
  // On a GPU one thread does this, so the addresses are worked out once a word and not each frame.
  for (int frame = p.batch.logits.Length(row) - 1; frame >= 0;) {
    const uint32_t* words = p.MoveWords(row, frame);
    for (int frame_in_word = frame % kFramesPerWord; frame_in_word >= 0; --frame_in_word, --frame) {
      path[frame] = state;
      const int pair = state >> 1;
      const bool is_label = state & 1;
      const Moves moves = Moves::FromWord(words[pair], frame_in_word);
      state = Max<int>(0, state - (is_label ? moves.label : moves.blank));
    }
  }
  return Outcome::kFinite;
}

// Turns the state of every `stride`-th frame from `first` on into its class and log-probability.
template <class T>
MIOPS_INLINE void FinishFrames(const Problem& p, int64_t row, Outcome outcome, int first,
                               int stride) {
  using Real = RealOf<T>;
  const Logits& logits = p.batch.logits;
  const T* scores = logits.Frame<T>(row, 0);
  const int real_frames = logits.Length(row);
  const Labels labels(p.batch, row);
  int32_t* path = p.path + row * logits.frames;
  Real* log_probs = static_cast<Real*>(p.log_probs) + row * logits.frames;
  for (int frame = first; frame < logits.frames; frame += stride) {
    int emitted = -1;
    Real log_prob = 0;
    if (frame < real_frames && outcome == Outcome::kFinite) {
      const int state = path[frame];
      const bool is_label = state % 2;
      emitted = is_label ? labels.ClassAt(state / 2) : labels.blank;
      log_prob = Widen(scores[int64_t{frame} * logits.classes + emitted]);
      if (p.batch.apply_softmax) log_prob = p.SoftmaxAt<Real>(row, frame).LogProbability(log_prob);
    } else if (frame < real_frames) {
      log_prob = outcome == Outcome::kNan ? kNan<Real> : -kInfinity<Real>;
    }
    path[frame] = emitted;
    log_probs[frame] = log_prob;
  }
}

}  // namespace miops::ctc_align
