// Scores a row's last beam as finished texts, and writes the n best.
#pragma once

#include "ctc_beam/step.h"

namespace miops::ctc_beam {

// A hypothesis as if the input ended here.
struct Ending {
  double score;  // Impossible if it is not to be listed.
  double lm_score;
  uint64_t text;
  bool breaks_a_rule;

  static MIOPS_INLINE Ending Of(const Hypothesis& self, const Scorer& scorer) {
    TextState text = self.text;
    scorer.Finish(text);
    const double score = self.total + scorer.Total(text);
    return {.score = score > kImpossible ? score : kImpossible,
            .lm_score = text.closed.lm_score,
            .text = scorer.tables().Exist() ? text.closed.text : self.key,
            .breaks_a_rule = scorer.BreaksARule(text.closed)};
  }
};

MIOPS_INLINE bool EndsBetter(const Ending* endings, int a, int b) {
  return endings[a].score > endings[b].score || (endings[a].score == endings[b].score && a < b);
}

// Only the best spelling of a text is listed, and a text that breaks a rule only as a last resort.
MIOPS_INLINE bool IsListed(const Ending* endings, int size, int slot) {
  bool is_listed = endings[slot].score > kImpossible;
  for (int other = 0; other < size; ++other) {
    const bool is_rival = endings[slot].breaks_a_rule || endings[other].text == endings[slot].text;
    if (is_rival && EndsBetter(endings, other, slot)) is_listed = false;
  }
  return is_listed;
}

// Writes the length and the scores of one of the n best.
template <class Real>
MIOPS_INLINE void WriteScores(const Problem& problem, int64_t row, int nth, int length,
                              double score, double ctc_score, double lm_score) {
  const int64_t index = row * problem.nbest + nth;
  Real* three = static_cast<Real*>(problem.scores) + index * 3;
  problem.lengths[index] = length;
  three[0] = score;
  three[1] = ctc_score;
  three[2] = lm_score;
}

template <class Real>
MIOPS_INLINE void WriteNoScores(const Problem& problem, int64_t row, int nth, bool is_valid) {
  const double score = is_valid ? kImpossible : kNan<double>;
  WriteScores<Real>(problem, row, nth, is_valid ? 0 : -1, score, score, is_valid ? 0 : score);
}

}  // namespace miops::ctc_beam
