// CTC prefix beam search (Hannun et al., 2014). ops/ctc_beam/search.py is the same in plain Python.
//
// A hypothesis is a prefix l of labels. Of its paths through the frames so far, those that end in a
// blank have probability p_b(l), and the others p_nb(l). Let p = p_b + p_nb, let y be a frame's
// probabilities, and let l+c be l extended by class c. Then the frame gives
//
//   p_b'(l)    = y(blank) * p(l)
//   p_nb'(l+c) = y(c) * (p_nb(l+c) + (c is l's last label ? p_b(l) : p(l)))
//
// and a hypothesis's score is log p(l) plus the total of language_model/scorer.h. The beam holds
// the hypotheses in slots, with the best in slot 0. Each frame takes four steps.
//
// 1. Its tokens are the best few classes other than the blank, among those within the threshold of
//    its best class. A few more follow if a phrase's bonus could lift them to the top. Any other
//    class counts as impossible. If there is no token, every hypothesis takes the blank.
// 2. The candidates are each hypothesis unextended, and its extensions by each token that is within
//    the threshold before the scorer is asked. An extension that is in the beam already adds its
//    paths to that hypothesis instead. In a script without spaces, a token extends a hypothesis
//    once for each way to cut words, and these count as different prefixes.
// 3. A candidate is dropped if it is more than the threshold below the better of slot 0 unextended
//    and slot 0 extended by the first token.
// 4. The best candidates are the next beam, in the order of ranking.h. If there are too many, a
//    dominated one goes after all others: a better one has the same last label and scorer's state,
//    so it can hardly win. With room for all, nothing is dropped, and the search is exact.
#pragma once

#include "language_model/scorer.h"
#include "sequence/logits.h"
#include "sequence/scored_class.h"

namespace miops::ctc_beam {

using namespace language_model;

constexpr int kMaxBeam = 256;

// The most tokens that a frame has for their scores alone. A beam that holds every prefix has room
// for every class.
template <class Number>
Number MostTokens(Number classes, Number beam_size) {
  constexpr int kForNarrowBeams = 32;  // A model can choose among many, even for one slot.
  return Min(classes - 1, Max(beam_size, Number{kForNarrowBeams}));
}

// The same with those that phrases add.
template <class Number>
Number MostTokensWithPhrases(Number classes, Number beam_size) {
  return Min(Min(classes - 1, MostTokens(classes, beam_size) * 2), Number{kMaxBeam});
}

// A label, and the link before it. Each extension that enters the beam takes a new one, so a row
// needs at most one a slot and frame. A negative link, `~slot`, stands for the given state's
// labels.
struct Link {
  int32_t previous, label;
};

struct Hypothesis {
  // The logs of p, p_b and p_nb. They are float64 so that hours of audio do not round a frame away.
  double total, in_blank, in_label;
  uint64_t key, parent_key;  // Of its labels and cuts, and of all but the last.
  int32_t last, length, link;
  uint32_t last_cuts;
  TextState text;
};

// The search's state between two calls. state.h reads and writes it.
template <class Word>
struct States {
  Word* words;  // [row, slot, hypothesis_words + max_labels]
  int slots, hypothesis_words, max_labels;

  MIOPS_INLINE Word* At(int64_t row, int slot) const {
    return words + (row * slots + slot) * (hypothesis_words + max_labels);
  }
  MIOPS_INLINE Word* LabelsAt(int64_t row, int slot) const {
    return At(row, slot) + hypothesis_words;
  }
};

// Where a hypothesis's first labels go.
struct Labels {
  int32_t* first;
  int room;
};

// One row's.
struct Weights {
  ScoreWeights score;
  double threshold;
  int beam_size;

  MIOPS_INLINE bool AreValid() const {
    return ::fabs(score.lm) < kInfinity<double> && ::fabs(score.word_bonus) < kInfinity<double> &&
           score.unknown_score < kInfinity<double> && threshold >= 0;
  }
};

// A closed vocabulary or a banned phrase can leave a whole beam with no way to finish. Python then
// raises the threshold to this, and the best candidate that can finish always gets a slot.
constexpr double kThresholdForRules = 1e4;

// `real` is float64 for float64 logits, and otherwise float32.
struct Problem {
  const void* weights;  // [row, 4] real, or [row, 5] with `has_beam_sizes`
  States<const int32_t> given;
  States<int32_t> next;

  int32_t* lengths;  // [row, nbest]
  int32_t* labels;   // [row, nbest, max_labels]
  void* scores;      // [row, nbest, 3] real: the whole score, CTC's and the model's

  Link* links;        // [row, frames * next.slots], scratch
  void* tokens;       // Scratch of a GPU's. See gpu.h.
  Hypothesis* beams;  // The same.

  int nbest, max_labels, blank;
  int most_plain_tokens, most_tokens;  // Without and with those that phrases add.
  const float* class_bonuses;  // [class], the highest bonus of a phrase that it can help to spell.
  bool has_beam_sizes;         // Without them, every row uses all the slots of the next state.
  bool apply_softmax;
  Tables tables;
  sequence::Logits logits;

  template <class Real>
  MIOPS_INLINE Weights WeightsOf(int64_t row) const {
    const Real* given = static_cast<const Real*>(weights) + row * (has_beam_sizes ? 5 : 4);
    const double word_bonus = tables.model.order > 0 ? given[1] : 0;
    const bool uses_fewer = has_beam_sizes && 1 <= given[4] && given[4] < next.slots;
    return {.score = {.lm = given[0], .word_bonus = word_bonus, .unknown_score = given[2]},
            .threshold = given[3],
            .beam_size = uses_fewer ? static_cast<int>(given[4]) : next.slots};
  }
  MIOPS_INLINE Labels LabelsOfNth(int64_t row, int nth) const {
    return {labels + (row * nbest + nth) * max_labels, max_labels};
  }
  MIOPS_INLINE Labels NextLabelsOf(int64_t row, int slot) const {
    return {next.LabelsAt(row, slot), next.max_labels};
  }
  MIOPS_INLINE Link* LinksOf(int64_t row) const { return links + row * logits.frames * next.slots; }

  MIOPS_INLINE bool ReservesASlot(const Weights& row) const {
    return row.threshold >= kThresholdForRules && tables.ruled_out == kRuledOut &&
           row.beam_size > 1;
  }

  template <class Real>
  MIOPS_INLINE bool IsLiftedByAPhrase(sequence::ScoredClass<Real> token, Real top) const {
    return top - token.score < class_bonuses[token.label];
  }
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
