// A hypothesis in a CPU's beam, with the answers that change only when it is extended.
#pragma once

#include <span>

#include "ctc_beam/ranking.h"

namespace miops::ctc_beam {

struct Slot : Hypothesis {
  double text_total;
  uint64_t merge_key;
  uint64_t cache_key;  // Equal for two open words that any letter changes in the same way.
  // The most that text_total can be after more letters. With phrases, it covers one byte. It only
  // saves look-ups, and no result depends on it.
  double upper_bound;
  bool takes_plain_letters;

  void Describe(const Scorer& scorer, double lm_weight) {
    const auto& [closed, open] = text;
    text_total = scorer.Total(text);
    merge_key = MergeKey(closed, open, last);
    takes_plain_letters = Scorer::TakesPlainLetters(open);

    // Once a word has left the phrases the match no longer matters, so more slots share a key.
    cache_key = open.text * kByteFactor + open.key;
    for (int kind = 0; kind < kPhraseKinds; ++kind) {
      const bool has_left = open.phrase_keys[kind] == kNotInPhrases;
      cache_key = cache_key * kByteFactor + (has_left ? 1 : closed.matches[kind]);
    }

    // A word's look-ahead only falls as it grows.
    const bool is_in_word = open.key != 0 && open.trailing_marks == 0 && takes_plain_letters;
    const double with_letters = text_total - open.partial_bonus + open.next_partial_bonus + kSlack;
    upper_bound = is_in_word && lm_weight >= 0 ? with_letters : kInfinity<double>;
    if (!scorer.tables().Exist()) upper_bound = text_total;
  }

  static bool BoundHoldsFor(const Piece& piece, const Tables& tables) {
    const bool is_one_byte =
        piece.caseless.factor == kByteFactor && piece.cased.factor == kByteFactor;
    return !piece.Is(kMark) && (is_one_byte || !tables.phrases[kCaseless].Exist());
  }

 private:
  static constexpr double kSlack = 1e-3;  // For rounding.
};

using Slots = std::span<Slot* const>;

}  // namespace miops::ctc_beam
