// Reads and writes the state that carries a search from one call to the next.
//
// For each slot it has a hypothesis and then its labels. Slots after the last hypothesis have a
// total of -inf, and those of an invalid row NaN. All zeros starts a search.
#pragma once

#include "ctc_beam/step.h"

namespace miops::ctc_beam {

constexpr int kHypothesisWords = sizeof(Hypothesis) / sizeof(int32_t);

// Exports of version 2 leave room for only these bytes of the closed words and of the open word.
// With their tables the rest follows from those.
constexpr size_t kShortClosedBytes = offsetof(Hypothesis, text.closed.matches[kCased]);
constexpr size_t kShortOpenBytes = offsetof(OpenWord, key);
constexpr int kShortHypothesisWords = 38;
static_assert(kShortClosedBytes + kShortOpenBytes == kShortHypothesisWords * sizeof(int32_t));

// Leaves room for one call's frames.
constexpr int kMaxLength = 0x7fffffff - (1 << 21);

// A state may hold anything, and need not be aligned for doubles.
MIOPS_INLINE void ReadHypothesis(const Problem& problem, const Scorer& scorer, int64_t row,
                                 int slot, Hypothesis& self) {
  const int32_t* words = problem.given.At(row, slot);
  if (problem.given.hypothesis_words == kHypothesisWords) {
    memcpy(&self, words, sizeof(self));
    if (self.length > 0 && self.link != kHypothesisWords) self.total = kNan<double>;
  } else {
    self = {};
    OpenWord& open = self.text.open;
    memcpy(&self, words, kShortClosedBytes);
    memcpy(&open, words + kShortClosedBytes / sizeof(int32_t), kShortOpenBytes);
    open.key = open.phrase_keys[kCaseless] = open.text;
    open.flags |= kStartsPhraseWord;
    self.text.closed.context_key = problem.tables.model.KeyOfWhole(self.text.closed.context);
  }
  self.length = Clamp(self.length, 0, kMaxLength);
  self.link = ~slot;
  self.text.open.next_partial_bonus = kInfinity<float>;  // The tables may be others now.
  if (self.length > 0) return;
  const bool is_unwritten = self.last == 0;
  if (is_unwritten && slot > 0) self.total = kImpossible;
  self.in_label = kImpossible;
  self.last = -1;
  self.text = scorer.Start();
}

// These two write a slot of the next state, apart from its labels.
MIOPS_INLINE void WriteHypothesis(const Problem& problem, int64_t row, int slot,
                                  const Hypothesis& self) {
  int32_t* words = problem.next.At(row, slot);
  if (problem.next.hypothesis_words == kHypothesisWords) {
    memcpy(words, &self, sizeof(self));
    // So that a state is the same wherever the calls before it ended.
    words[offsetof(Hypothesis, text.open.next_partial_bonus) / sizeof(int32_t)] = 0;
  } else {
    memcpy(words, &self, kShortClosedBytes);
    memcpy(words + kShortClosedBytes / sizeof(int32_t), &self.text.open, kShortOpenBytes);
  }
  // A link means nothing to another call. In its place, this tells a state of another release.
  words[offsetof(Hypothesis, link) / sizeof(int32_t)] = problem.next.hypothesis_words;
}

MIOPS_INLINE void WriteNoHypothesis(const Problem& problem, int64_t row, int slot, bool is_valid) {
  int32_t* words = problem.next.At(row, slot);
  for (int i = 0; i < problem.next.hypothesis_words; ++i) words[i] = 0;
  const double total = is_valid ? kImpossible : kNan<double>;
  memcpy(words + offsetof(Hypothesis, total) / sizeof(int32_t), &total, sizeof(total));
}

}  // namespace miops::ctc_beam
