// Skips extensions that cannot enter the beam, without asking the scorer. No result depends on it.
//
// An extension must reach step 3's cutoff. If the beam is full and holds nothing dominated, it must
// also beat the worst of the unextended hypotheses, or on a GPU of those that earlier batches kept.
//
// A word's look-ahead only falls as it grows, so letters that spell on can add no more to a score
// than their partial bonus. On noisy speech that settles three in four.
#pragma once

#include "ctc_beam/beam.h"

namespace miops::ctc_beam {

// Scores are summed in several orders, and compared in float32.
constexpr float kForRounding = 1e-3f;

// Whether MostGain holds for a token.
MIOPS_INLINE bool IsBounded(const Scorer::TokenShape& token, const Tables& tables) {
  if (!tables.Exist()) return true;
  const Piece& piece = token.piece;
  if (!token.is_plain || token.starts_word || piece.IsEmpty() || piece.Is(kMark)) return false;
  const bool is_one_byte =
      piece.caseless.factor == kByteFactor && piece.cased.factor == kByteFactor;
  return is_one_byte || !tables.phrases[kCaseless].Exist();
}

// The most that such a token can add to the scorer's total.
MIOPS_INLINE float MostGain(const OpenWord& open, const Tables& tables, double lm_weight) {
  if (!tables.Exist()) return kForRounding;
  const bool is_in_word =
      open.key != 0 && open.trailing_marks == 0 && Scorer::TakesPlainLetters(open);
  const float gain = open.next_partial_bonus - open.partial_bonus + kForRounding;
  return is_in_word && lm_weight >= 0 ? gain : kInfinity<float>;
}

}  // namespace miops::ctc_beam
