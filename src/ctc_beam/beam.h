// CTC prefix beam search. ops/ctc_beam/reference.py is the same search in plain Python.
//
// A hypothesis is a sequence of labels, with the summed probability of its paths so far. Its "rank"
// is the log of that, plus what language.h adds. The beam holds the hypotheses in "places", and the
// one in place 0 is the "leader". Each frame takes four steps.
//
// 1. Its "tokens" are the best few classes other than the blank, among those that are within the
//    threshold of its best class. Any other label counts as impossible. If there is no token, every
//    hypothesis takes the blank, and the frame is done.
// 2. Each hypothesis offers "candidates". It "stays", through a blank or its last label again. It
//    also "grows" by each token that is within reach before the model is asked. If it would grow
//    into another hypothesis of the beam, those paths join that one's staying instead. "Move" 0
//    stays, and move `1 + i` grows by token i.
// 3. A candidate is dropped if it is more than the threshold below the leader's own offer: the
//    better of its staying and its growing by the first token.
// 4. The best candidates are the next beam. If there are too many, a "dominated" one goes after all
//    others: a better one has the same future, so it can hardly win, and would crowd out those that
//    can. With room for all, nothing is dropped, and the search is exact.
//
// Of equal ranks, staying goes before growing, then the better token, and then the earlier place.
#pragma once

#include "language_model/scorer.h"
#include "sequence/logits.h"
#include "sequence/scored_class.h"

namespace miops::ctc_beam {

using namespace language_model;

constexpr int kMaxBeam = 256;

// The most tokens of a frame. A beam that holds every prefix has room for every class.
template <class Number>
Number MostTokens(Number classes, Number beam_size) {
  constexpr int kForNarrowBeams = 32;  // A model can choose among many, even for one place.
  return Min(classes - 1, Max(beam_size, Number{kForNarrowBeams}));
}

// A label, and the link before it. A hypothesis takes a new one each time it grows, so a row needs
// at most `beam_size` a frame. A negative link, `~place`, stands for the labels of the given state.
struct Link {
  int32_t previous, label;
};

struct Hypothesis {
  // Log-probabilities: of all its paths, and of those that end in a blank and in its last label.
  // They are float64 so that hours of audio do not round a frame's score away.
  double total, in_blank, in_label;
  uint64_t key, parent_key;  // Of its labels, and of all but the last.
  int32_t last, length, link, unused;
  Language language;
};

// A state has, for each place, a hypothesis and then its labels. Places after the last hypothesis
// have a total of -inf, and those of an invalid row NaN. All zeros starts a search.
constexpr int kHypothesisWords = sizeof(Hypothesis) / sizeof(int32_t);

template <class Word>
struct States {
  Word* words;  // [row, place, kHypothesisWords + max_labels]
  int places, max_labels;

  MIOPS_INLINE Word* At(int64_t row, int place) const {
    return words + (row * places + place) * (kHypothesisWords + max_labels);
  }
  MIOPS_INLINE Word* LabelsAt(int64_t row, int place) const {
    return At(row, place) + kHypothesisWords;
  }
};

// `real` is float64 for float64 logits, and otherwise float32.
struct Problem {
  const void* weights;  // [row, 4] real
  States<const int32_t> given;
  States<int32_t> next;

  int32_t* lengths;  // [row, nbest]
  int32_t* labels;   // [row, nbest, max_labels]
  void* scores;      // [row, nbest, 3] real: the whole score, CTC's and the model's

  Link* links;        // [row, frames * beam_size], scratch
  void* tokens;       // Scratch of a GPU's. See gpu.h.
  Hypothesis* beams;  // The same.

  int beam_size, nbest, most_tokens, blank;
  bool apply_softmax;
  Tables tables;
  sequence::Logits logits;

  template <class Real>
  MIOPS_INLINE ScoreWeights WeightsOf(int64_t row) const {
    const Real* four = static_cast<const Real*>(weights) + row * 4;
    const double word_bonus = tables.model.order > 0 ? four[1] : 0;
    return {
        .lm = four[0], .word_bonus = word_bonus, .unknown_score = four[2], .threshold = four[3]};
  }
  MIOPS_INLINE Link* LinksOf(int64_t row) const { return links + row * logits.frames * beam_size; }
};

// Whether a class is close enough to the frame's best to be a token.
template <class Real>
MIOPS_INLINE bool IsLive(Real logit, Real top, Real threshold) {
  return logit >= Max(top - threshold, kLowest<Real>);
}

// A GPU keeps a beam of up to this size in shared memory, and a wider one in scratch.
constexpr int kMaxSharedBeam = 32;

// Each platform implements this.
void Search(Device device, const Problem& problem);

}  // namespace miops::ctc_beam
