// What the model and the phrases make of a hypothesis's labels.
//
// A delimiter closes a word, which is then scored. Until then it is the "open word", and is ranked
// by the best that it can still become.
#pragma once

#include "ctc_beam/model.h"
#include "ctc_beam/phrases.h"
#include "platform/math.h"

namespace miops::ctc_beam {

// Part of a token's text. See ops/ctc_beam/tables.py.
struct Piece {
  uint64_t key, factor;
  uint32_t next, word;
};
constexpr int kMaxPieces = 64;

struct Tables {
  const uint32_t* spellings;  // Null with neither a model nor phrases.
  uint32_t piece_count;
  Model model;
  Phrases phrases;

  MIOPS_INLINE bool Exist() const { return spellings != nullptr; }
};

// One row's.
struct Weights {
  double lm, word_bonus, unknown_score, threshold;

  MIOPS_INLINE bool AreValid() const {
    return ::fabs(lm) < kInfinity<double> && ::fabs(word_bonus) < kInfinity<double> &&
           unknown_score < kInfinity<double> && threshold >= 0;
  }
};

struct Language {
  // Of the closed words.
  double lm_score, bonus;
  uint64_t text, match;
  Context context;
  uint32_t counted;  // The words or tokens that earn the word bonus.

  // Of the open word.
  uint64_t word;
  uint32_t word_id;
  float outlook;  // What the model may give it.
  float credit;
  uint32_t is_phrase_word;
};

class Scorer {
 public:
  MIOPS_INLINE Scorer(const Tables& tables, const Weights& weights)
      : tables_(tables), model_(tables.model), phrases_(tables.phrases), weights_(weights) {}

  MIOPS_INLINE Language Start() const {
    Language language{};
    MIOPS_UNROLL
    for (uint32_t& word : language.context.at) word = kNoWord;
    language.context.at[0] = model_.begin;
    return language;
  }

  MIOPS_INLINE void Append(Language& language, int label) const {
    if (!tables_.Exist()) return;
    Piece piece = LoadRecord<Piece>(tables_.spellings, label);
    if (model_.counts_tokens) Count(language, piece.word);
    MIOPS_NO_UNROLL
    for (int i = 0; i < kMaxPieces; ++i) {
      if (piece.key != 0) Spell(language, piece);
      if (piece.next == 0 || piece.next >= tables_.piece_count) break;
      piece = LoadRecord<Piece>(tables_.spellings, piece.next);
      CloseWord(language);
    }
  }

  // As if the input ended here.
  MIOPS_INLINE void End(Language& language) const {
    CloseWord(language);
    language.credit = 0;
    if (model_.order > 0 && model_.end != kNoWord) {
      language.lm_score += model_.Score(language.context, model_.end);
    }
  }

  // What is added to the CTC score.
  MIOPS_INLINE double Total(const Language& language) const {
    const bool has_open_word = model_.CountsWords() && language.word != 0;
    // A weight of 0 ignores even a score of -inf.
    const double of_model =
        weights_.lm == 0 ? 0 : weights_.lm * (language.lm_score + language.outlook);
    return of_model + weights_.word_bonus * (language.counted + has_open_word) + language.bonus +
           language.credit;
  }

  // Equal for two hypotheses to which any further labels add the same.
  MIOPS_INLINE uint64_t FutureOf(const Language& language, int last_label) const {
    const uint64_t closed = model_.KeyOf(language.context) ^ language.match;
    return FollowedBy(closed ^ language.word, static_cast<uint32_t>(last_label));
  }

 private:
  MIOPS_INLINE void Count(Language& language, uint32_t id, bool is_excused = false) const {
    const bool pays = id == kUnknown && !is_excused;
    language.lm_score += model_.Score(language.context, id) + (pays ? weights_.unknown_score : 0);
    language.context.Push(id);
    language.counted += 1;
  }

  MIOPS_INLINE void Spell(Language& language, const Piece& piece) const {
    language.word = language.word * piece.factor + piece.key;
    Found in_phrases{};
    if (phrases_.Exist()) {
      in_phrases = phrases_.Find(0, language.word);
      language.is_phrase_word = (in_phrases.second & kIsPhraseWord) != 0;
      language.credit = in_phrases.FirstAsFloat();
      if (language.match != 0) {
        const Found in_match = phrases_.Find(language.match, language.word);
        language.credit = Max(language.credit, in_match.FirstAsFloat());
      }
    }
    if (model_.CountsWords()) {
      const Found known = model_.words.Find(language.word);
      const float as_unknown = model_.UnigramOf(kUnknown).score + weights_.unknown_score;
      const float as_known = known.exists ? known.FirstAsFloat() : -kInfinity<float>;
      const float as_phrase_word =
          in_phrases.exists ? model_.UnigramOf(model_.stand_in).score : -kInfinity<float>;
      language.outlook = Max(as_unknown, Max(as_known, as_phrase_word));
      language.word_id = known.second;
    }
  }

  MIOPS_INLINE void CloseWord(Language& language) const {
    if (language.word == 0) return;
    if (model_.CountsWords()) {
      const bool is_excused = language.word_id == kUnknown && language.is_phrase_word;
      Count(language, is_excused ? model_.stand_in : language.word_id, is_excused);
    }
    Found rewards{};
    if (phrases_.Exist()) {
      language.match =
          language.is_phrase_word ? phrases_.MatchAfter(language.match, language.word) : 0;
      if (language.match != 0) rewards = phrases_.table.Find(language.match + kRewardsOffset);
    }
    language.bonus += rewards.FirstAsFloat();
    language.credit = rewards.SecondAsFloat();
    language.text = FollowedBy(language.text, language.word);
    language.word = 0;
    language.outlook = 0;
  }

  const Tables& tables_;
  const Model& model_;
  const Phrases& phrases_;
  const Weights weights_;
};

}  // namespace miops::ctc_beam
