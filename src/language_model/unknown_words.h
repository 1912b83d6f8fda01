// The probability of a word that the model lacks, from its letters c_1 ... c_n:
//
//   P(word) = rate * P(c_1 | # #) * P(c_2 | # c_1) * ... * P(# | c_n-1 c_n)
//
// where # is a word's edge. text/unknown_words.py fits the trigram to the model's own words.
#pragma once

#include "language_model/pieces.h"
#include "language_model/text_state.h"

namespace miops::language_model {

// Letter 0 is the edge. A run of letters is one number, with the latest in its lowest bits.
constexpr int kLetterBits = 5;
constexpr int kTrigrams = 1 << (3 * kLetterBits);

struct UnknownWords {
  const float* trigrams;  // Null if unknown words cost `unknown_score` instead.
  float log_rate;
  float phrase_word_score;  // The least that a word of a phrase gets.

  MIOPS_INLINE bool Exist() const { return trigrams != nullptr; }

  // Only a piece's first two letters depend on what came before it.
  MIOPS_INLINE void Spell(OpenWord& word, const Piece& piece) const {
    const uint32_t first = piece.first_letters >> kLetterBits;
    const uint32_t second = piece.first_letters & LowBits(kLetterBits);
    const uint32_t with_first = word.last_letters << kLetterBits | first;
    word.letters_score += Trigram(with_first) + piece.inner_score;
    word.last_letters = with_first & LowBits(2 * kLetterBits);
    if (second == 0) return;
    word.letters_score += Trigram(with_first << kLetterBits | second);
    word.last_letters = piece.last_letters;
  }

  MIOPS_INLINE float OfPrefix(const OpenWord& word) const { return log_rate + word.letters_score; }
  MIOPS_INLINE float OfWord(const OpenWord& word) const {
    return log_rate + word.letters_score + Trigram(word.last_letters << kLetterBits);
  }

 private:
  MIOPS_INLINE float Trigram(uint32_t letters) const { return trigrams[letters % kTrigrams]; }
};

}  // namespace miops::language_model
