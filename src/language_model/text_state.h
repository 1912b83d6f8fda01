// What the scorer remembers of a text: its closed words, and the open word that is being spelt.
#pragma once

#include "language_model/model.h"

namespace miops::language_model {

// Phrases in lower case match any case, and the others only their own. Each kind has an automaton.
enum PhraseKind { kCaseless, kCased, kPhraseKinds };

struct ClosedWords {
  double lm_score, bonus;
  uint64_t text;  // The key of the text up to the last space.
  Context context;
  uint32_t counted;  // The words or tokens that earn the word bonus.
  uint64_t matches[kPhraseKinds];
  uint64_t context_key;  // See Scored.
};

enum WordFlag : uint32_t {
  kStartsPhraseWord = 1,  // As the model sees it, it starts a word of some phrase.
  kWholePhraseWord = 2,
  kOnlyUnknown = 4,     // It starts no word of the model or of a phrase.
  kBanned = 8,          // Closing it would complete a banned phrase.
  kAfterUnspaced = 16,  // Its last letter is of a script without spaces.
};

// In place of the key of a word that starts none of the phrases' words.
constexpr uint64_t kNotInPhrases = ~uint64_t{0};

struct OpenWord {
  uint64_t text;  // The key of all that follows the last space.
  uint32_t id;    // The model's word if it closed now.
  float look_ahead;
  float partial_bonus;
  uint16_t flags;
  uint16_t last_letters;  // Two, for unknown_words.h.

  // The model's view. `key` starts at the first letter. While the model has words that start with
  // the marks before it too, as "'tis" does, their key is `key + leading_marks`.
  uint64_t key, leading_marks;
  float letters_score;
  uint32_t trie_node;  // Within a character that is split into bytes, and otherwise 0.

  // The phrases' view. Marks join these keys only once another letter follows them.
  uint64_t phrase_keys[kPhraseKinds];
  uint32_t trailing_marks;
  float next_partial_bonus;  // No single byte can lift the partial bonus above this.

  MIOPS_INLINE bool Is(uint32_t any_of) const { return (flags & any_of) != 0; }
  MIOPS_INLINE void Set(WordFlag flag, bool value) {
    flags = (flags & ~flag) | (value ? flag : 0u);
  }
};

struct TextState {
  ClosedWords closed;
  OpenWord open;
};

}  // namespace miops::language_model
