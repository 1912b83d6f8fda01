// What the model and the phrases make of a hypothesis's labels.
//
// A delimiter closes a word, which is then scored. Until then it is the "open word", and is ranked
// by the best that it can still become.
#pragma once

#include "language_model/model.h"
#include "language_model/phrases.h"
#include "platform/math.h"

namespace miops::language_model {

// Part of a token's text. See ops/ctc_beam/tables.py.
struct Piece {
  uint64_t key, factor;
  uint32_t next, word;

  // The key of a word that this piece extends.
  MIOPS_INLINE uint64_t After(uint64_t word_key) const { return word_key * factor + key; }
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
struct ScoreWeights {
  double lm, word_bonus, unknown_score, threshold;

  MIOPS_INLINE bool AreValid() const {
    return ::fabs(lm) < kInfinity<double> && ::fabs(word_bonus) < kInfinity<double> &&
           unknown_score < kInfinity<double> && threshold >= 0;
  }
};

struct ClosedWords {
  double lm_score, bonus;
  uint64_t text, match;
  Context context;
  uint32_t counted;  // The words or tokens that earn the word bonus.
};

struct OpenWord {
  uint64_t key;
  uint32_t id;
  float outlook;  // What the model may give it.
  float credit;
  uint32_t is_phrase_word;
};

struct Language {
  ClosedWords closed;
  OpenWord open;
};

class Scorer {
 public:
  MIOPS_INLINE Scorer(const Tables& tables, const ScoreWeights& weights)
      : tables_(tables), model_(tables.model), phrases_(tables.phrases), weights_(weights) {}

  const Tables& tables() const { return tables_; }

  MIOPS_INLINE Language Start() const {
    Language language{};
    MIOPS_UNROLL
    for (uint32_t& word : language.closed.context.at) word = kNoWord;
    language.closed.context.at[0] = model_.begin;
    return language;
  }

  MIOPS_INLINE void Append(Language& language, int label) const {
    if (!tables_.Exist()) return;
    Piece piece = FirstPieceOf(label);
    if (model_.counts_tokens) Count(language.closed, piece.word);
    MIOPS_NO_UNROLL
    for (int i = 0; i < kMaxPieces; ++i) {
      if (piece.key != 0) {
        language.open = LookUp(piece.After(language.open.key), language.closed.match);
      }
      if (piece.next == 0 || piece.next >= tables_.piece_count) break;
      piece = LoadRecord<Piece>(tables_.spellings, piece.next);
      CloseWord(language);
    }
  }

  // An empty one if there are no tables.
  MIOPS_INLINE Piece FirstPieceOf(int label) const {
    return tables_.Exist() ? LoadRecord<Piece>(tables_.spellings, label) : Piece{};
  }

  // Whether appending its label does no more than extend the open word.
  MIOPS_INLINE bool OnlySpells(const Piece& first) const {
    return !model_.counts_tokens && first.key != 0 && first.next == 0;
  }

  // The open word of that key, after that match.
  MIOPS_INLINE OpenWord LookUp(uint64_t key, uint64_t match) const {
    OpenWord open{};
    open.key = key;
    Found in_phrases{};
    if (phrases_.Exist()) {
      in_phrases = phrases_.Find(0, key);
      open.is_phrase_word = (in_phrases.second & kIsPhraseWord) != 0;
      open.credit = in_phrases.FirstAsFloat();
      if (match != 0) open.credit = Max(open.credit, phrases_.Find(match, key).FirstAsFloat());
    }
    if (model_.CountsWords()) {
      const Found known = model_.words.Find(key);
      const float as_unknown = model_.UnigramOf(kUnknown).score + weights_.unknown_score;
      const float as_known = Blend(known.exists, known.FirstAsFloat(), -kInfinity<float>);
      const float as_phrase_word =
          Blend(in_phrases.exists, model_.UnigramOf(model_.stand_in).score, -kInfinity<float>);
      open.outlook = Max(as_unknown, Max(as_known, as_phrase_word));
      open.id = known.second;
    }
    return open;
  }

  // As if the input ended here.
  MIOPS_INLINE void End(Language& language) const {
    CloseWord(language);
    language.open.credit = 0;
    if (model_.order > 0 && model_.end != kNoWord) {
      language.closed.lm_score += model_.Score(language.closed.context, model_.end);
    }
  }

  // What is added to the CTC score.
  MIOPS_INLINE double Total(const ClosedWords& closed, const OpenWord& open) const {
    const bool has_open_word = model_.CountsWords() && open.key != 0;
    // A weight of 0 ignores even a score of -inf.
    const double of_model = weights_.lm == 0 ? 0 : weights_.lm * (closed.lm_score + open.outlook);
    return of_model + weights_.word_bonus * (closed.counted + has_open_word) + closed.bonus +
           open.credit;
  }
  MIOPS_INLINE double Total(const Language& language) const {
    return Total(language.closed, language.open);
  }

  // Equal for two hypotheses to which any further labels add the same.
  MIOPS_INLINE uint64_t FutureOf(const Language& language, int last_label) const {
    return FutureOf(KeyOf(language.closed), language.open, last_label);
  }

  // The same in two steps, since many hypotheses share their closed words.
  MIOPS_INLINE uint64_t KeyOf(const ClosedWords& closed) const {
    return model_.KeyOf(closed.context) ^ closed.match;
  }
  static MIOPS_INLINE uint64_t FutureOf(uint64_t closed_key, const OpenWord& open, int last_label) {
    return FollowedBy(closed_key ^ open.key, static_cast<uint32_t>(last_label));
  }

 private:
  MIOPS_INLINE void Count(ClosedWords& closed, uint32_t id, bool is_excused = false) const {
    const bool pays = id == kUnknown && !is_excused;
    closed.lm_score += model_.Score(closed.context, id) + (pays ? weights_.unknown_score : 0);
    closed.context.Push(id);
    closed.counted += 1;
  }

  MIOPS_INLINE void CloseWord(Language& language) const {
    ClosedWords& closed = language.closed;
    OpenWord& open = language.open;
    if (open.key == 0) return;
    if (model_.CountsWords()) {
      const bool is_excused = open.id == kUnknown && open.is_phrase_word;
      Count(closed, is_excused ? model_.stand_in : open.id, is_excused);
    }
    Found rewards{};
    if (phrases_.Exist()) {
      closed.match = open.is_phrase_word ? phrases_.MatchAfter(closed.match, open.key) : 0;
      if (closed.match != 0) rewards = phrases_.table.Find(closed.match + kRewardsOffset);
    }
    closed.bonus += rewards.FirstAsFloat();
    closed.text = FollowedBy(closed.text, open.key);
    open.credit = rewards.SecondAsFloat();
    open.key = 0;
    open.outlook = 0;
  }

  const Tables& tables_;
  const Model& model_;
  const Phrases& phrases_;
  const ScoreWeights weights_;
};

}  // namespace miops::language_model
