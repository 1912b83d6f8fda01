// Reads a row's beam from the given state, and writes its results and its next state.
#pragma once

#include "ctc_beam/step.h"

namespace miops::ctc_beam {

// Leaves room for one call's frames.
constexpr int kMaxLength = 0x7fffffff - (1 << 21);

// A state may hold anything, and need not be aligned for doubles.
MIOPS_INLINE void ReadHypothesis(const Problem& problem, const Scorer& scorer, int64_t row,
                                 int place, Hypothesis& self) {
  memcpy(&self, problem.given.At(row, place), sizeof(self));
  self.length = Clamp(self.length, 0, kMaxLength);
  self.link = ~place;
  if (self.length > 0) return;
  const bool is_unwritten = self.last == 0;
  if (is_unwritten && place > 0) self.total = kImpossible;
  self.in_label = kImpossible;
  self.last = -1;
  self.language = scorer.Start();
}

// A hypothesis as if the input ended here.
struct Ending {
  double score;  // Impossible if it is not to be listed.
  double lm_score;
  uint64_t text;

  static MIOPS_INLINE Ending Of(const Hypothesis& self, const Scorer& scorer, bool has_text) {
    Language language = self.language;
    scorer.End(language);
    const double score = self.total + scorer.Total(language);
    return {.score = score > kImpossible ? score : kImpossible,
            .lm_score = language.closed.lm_score,
            .text = has_text ? language.closed.text : self.key};
  }
};

MIOPS_INLINE bool EndsBetter(const Ending* endings, int a, int b) {
  return endings[a].score > endings[b].score || (endings[a].score == endings[b].score && a < b);
}

// Of the spellings of one text, only the best is listed.
MIOPS_INLINE bool IsListed(const Ending* endings, int size, int place) {
  bool is_listed = endings[place].score > kImpossible;
  for (int other = 0; other < size; ++other) {
    if (endings[other].text == endings[place].text && EndsBetter(endings, other, place)) {
      is_listed = false;
    }
  }
  return is_listed;
}

// Where the first labels of a place come from: the given state's place, and how many.
struct Heritage {
  int place, count;
  int length;  // With the labels of this call.
};

// Writes a place of the next state, apart from the labels that CompleteLabels writes.
MIOPS_INLINE Heritage WriteHypothesis(const Problem& problem, int64_t row, int place,
                                      const Hypothesis& self) {
  int32_t* words = problem.next.At(row, place);
  memcpy(words, &self, sizeof(self));
  words[offsetof(Hypothesis, link) / sizeof(int32_t)] = 0;  // It means nothing to another call.
  int32_t* labels = problem.next.LabelsAt(row, place);
  const Link* links = problem.LinksOf(row);
  int link = self.link, count = self.length;
  for (; link >= 0; link = links[link].previous) {
    if (--count < problem.next.max_labels) labels[count] = links[link].label;
  }
  return {.place = ~link, .count = count, .length = self.length};
}

MIOPS_INLINE Heritage WriteNoHypothesis(const Problem& problem, int64_t row, int place,
                                        bool is_valid) {
  int32_t* words = problem.next.At(row, place);
  for (int i = 0; i < kHypothesisWords; ++i) words[i] = 0;
  const double total = is_valid ? kImpossible : kNan<double>;
  memcpy(words + offsetof(Hypothesis, total) / sizeof(int32_t), &total, sizeof(total));
  return {};
}

// Writes every `step`th label of a place, unless this call's links gave it.
MIOPS_INLINE void CompleteLabels(const Problem& problem, int64_t row, int place, Heritage heritage,
                                 int first, int step) {
  int32_t* labels = problem.next.LabelsAt(row, place);
  const int32_t* given = problem.given.LabelsAt(row, heritage.place);
  const int max_labels = problem.next.max_labels;
  for (int i = first; i < Min(heritage.count, max_labels); i += step) {
    labels[i] = i < problem.given.max_labels ? given[i] : -1;
  }
  for (int i = Min(heritage.length, max_labels) + first; i < max_labels; i += step) labels[i] = -1;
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
