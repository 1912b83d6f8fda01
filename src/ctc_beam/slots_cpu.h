// A hypothesis in a CPU's beam, with the answers that change only when it is extended.
#pragma once

#include <span>

#include "ctc_beam/bound.h"
#include "ctc_beam/ranking.h"

namespace miops::ctc_beam {

// Equal for two open words that any plain piece changes in the same way.
inline uint64_t CacheKeyOf(const TextState& text) {
  uint64_t key = text.open.text * kByteFactor + text.open.key;
  for (int kind = 0; kind < kPhraseKinds; ++kind) {
    // Once a word has left the phrases the match no longer matters, so more words share a key.
    const bool has_left = text.open.phrase_keys[kind] == kNotInPhrases;
    key = key * kByteFactor + (has_left ? 1 : text.closed.matches[kind]);
  }
  return key;
}

struct Slot : Hypothesis {
  double text_total;
  uint64_t merge_key;  // Or 0 until a crowded frame asks for it.
  uint64_t cache_key;
  float most_gain;
  bool takes_plain_letters;

  // Many tokens start with a space, and in several frames, so the text with one is kept.
  bool has_spaced;
  TextState spaced;
  uint64_t spaced_cache_key;

  void Describe(const Scorer& scorer, double lm_weight) {
    const OpenWord& open = text.open;
    text_total = scorer.Total(text);
    has_spaced = false;
    merge_key = 0;
    takes_plain_letters = Scorer::TakesPlainLetters(open);

    cache_key = CacheKeyOf(text);
    most_gain = MostGain(open, scorer.tables(), lm_weight);
  }

  uint64_t MergeKey() {
    if (merge_key == 0) merge_key = ctc_beam::MergeKey(text.closed, text.open, last);
    return merge_key;
  }

  void AddSpace(const Scorer& scorer) {
    spaced = text;
    scorer.AppendSpace(spaced);
    spaced_cache_key = CacheKeyOf(spaced);
    has_spaced = true;
  }
};

using Slots = std::span<Slot* const>;

}  // namespace miops::ctc_beam
