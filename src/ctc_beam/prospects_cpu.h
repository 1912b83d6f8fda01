// What a hypothesis can come to by spelling on. The CPU uses it to skip look-ups, and no result
// depends on it.
#pragma once

#include "language_model/scorer.h"

namespace miops::ctc_beam {

using namespace language_model;

struct Prospects {
  // The match, or 0 once the open word has strayed from it. A look-up then gives the same for both,
  // and more hypotheses share it.
  uint64_t match;
  // The most that Scorer::Total can be as the open word grows. With phrases, it covers one byte.
  double ceiling;

  static Prospects Unknown(const Language& language) {
    return {.match = language.closed.match, .ceiling = kInfinity<double>};
  }

  static Prospects Of(const Language& language, const Scorer& scorer, const ScoreWeights& weights) {
    const Phrases& phrases = scorer.tables().phrases;
    const uint64_t match = language.closed.match, word = language.open.key;
    if (!scorer.tables().Exist()) return {.match = 0, .ceiling = scorer.Total(language)};
    if (word == 0 || weights.lm < 0) return Unknown(language);

    // A word's outlook only falls as it grows. The one that is held may be an earlier model's.
    OpenWord best = scorer.LookUp(word, /*match=*/0);
    Found in_match{};
    if (phrases.Exist()) {
      if (match != 0) in_match = phrases.Find(match, word);
      best.credit = Max(NextCreditOf(phrases.Find(0, word)), NextCreditOf(in_match));
    }
    return {.match = in_match.exists ? match : 0, .ceiling = scorer.Total(language.closed, best)};
  }

  static bool CeilingHoldsFor(const Piece& piece, const Tables& tables) {
    return piece.factor == kByteFactor || !tables.phrases.Exist();
  }
};

}  // namespace miops::ctc_beam
