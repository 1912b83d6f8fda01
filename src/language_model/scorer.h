// Scores a text with a model and phrases, a token at a time: Start, Append and Finish.
//
//   total = lm_weight * (log P(closed words) + look-ahead) + word_bonus * words
//           + the bonuses of whole phrases + the partial bonus
//
// The look-ahead is the unigram score of the best word that the open word can still become, be that
// one of the model's, one of a phrase's or an unknown one. text/words.py defines a word. In short:
//
// - A space closes a word. In a script without spaces the caller also chooses "cuts", which close
//   the model's word. For phrases, each character of such a script is a word.
// - Marks at a word's ends count only if the model lists the word with them.
#pragma once

#include "language_model/phrases.h"
#include "language_model/unknown_words.h"
#include "platform/math.h"

namespace miops::language_model {

// Past this many places in one token, a word is cut where the model has none that goes on.
constexpr int kMaxCuts = 4;

// What a score of -inf costs instead, so that some text is left even if each one breaks a rule.
constexpr float kRuledOut = -1e6;

struct Tables {
  Pieces pieces;
  Model model;
  UnknownWords unknown;
  Phrases phrases[kPhraseKinds];
  int cuts;         // The most of any token, and 0 if there is no model of words to cut for.
  float ruled_out;  // kRuledOut, or -inf for exports of version 2.

  MIOPS_INLINE bool Exist() const { return pieces.words != nullptr; }
};

struct ScoreWeights {
  double lm, word_bonus, unknown_score;
};

class Scorer {
 public:
  MIOPS_INLINE Scorer(const Tables& tables, const ScoreWeights& weights)
      : tables_(tables), weights_(weights) {}

  MIOPS_INLINE const Tables& tables() const { return ReadAfresh(tables_); }
  MIOPS_INLINE const Model& model() const { return tables().model; }

  MIOPS_INLINE TextState Start() const {
    TextState state{};
    state.closed.context.Clear();
    state.closed.context.at[0] = model().begin;
    state.closed.context_key = model().KeyOfWhole(state.closed.context);
    return state;
  }

  // Bit i of `cuts` closes the word at the i-th place where one may end. Returns false, and leaves
  // a useless state, if there is no such place.
  MIOPS_INLINE bool Append(TextState& state, int label, uint32_t cuts) const {
    if (!tables().Exist()) return true;
    if (model().counts_tokens) CountToken(state.closed, FirstPieceOf(label).id);
    OpenWord& open = state.open;
    bool is_after_space = false;
    int places = 0;
    uint32_t index = label;
    MIOPS_NO_UNROLL
    for (int i = 0; i < kMaxPieces; ++i) {
      const Piece listed = tables().pieces.At(index);
      const Piece piece = JoinBytes(open, listed, is_after_space);
      const bool is_letter = !piece.IsEmpty() && !piece.Is(kMark | kCombining | kIncomplete);
      const bool may_end = is_letter && (piece.Is(kUnspaced) || open.Is(kAfterUnspaced));
      bool ends = is_after_space || (may_end && !model().CountsWords());
      if (may_end && !ends && open.key != 0 && tables().cuts > 0) {
        ends = places++ < kMaxCuts ? cuts & 1 : !model().words.Find(KeyAfter(open, piece)).exists;
        cuts >>= 1;
      }
      if (is_after_space || may_end) ClosePhraseWord(state);
      if (ends) CloseModelWord(state);
      if (is_after_space) CloseText(state);
      if (!piece.IsEmpty() && !piece.Is(kIncomplete)) Spell(open, state.closed, piece);

      is_after_space = listed.Is(kBeforeSpace);
      index = listed.next;
      if (index == 0) break;
    }
    return cuts == 0;
  }

  MIOPS_INLINE void AppendSpace(TextState& state) const {
    if (state.open.trie_node != 0) BreakCharacter(state.open);
    state.open.trie_node = 0;
    ClosePhraseWord(state);
    CloseModelWord(state);
    CloseText(state);
  }

  // As if the input ended here.
  MIOPS_INLINE void Finish(TextState& state) const {
    AppendSpace(state);
    state.open.partial_bonus = 0;
    if (model().order > 0 && model().end != kNoWord) {
      AddModelScore(state.closed, model().Score(state.closed.context, model().end).score);
    }
  }

  MIOPS_INLINE double Total(const ClosedWords& closed, const OpenWord& open) const {
    const bool has_open_word = model().CountsWords() && open.key != 0;
    // A weight of 0 ignores even a score of -inf.
    const double of_model =
        weights_.lm == 0 ? 0 : weights_.lm * (closed.lm_score + open.look_ahead);
    return of_model + weights_.word_bonus * (closed.counted + has_open_word) + closed.bonus +
           open.partial_bonus;
  }
  MIOPS_INLINE double Total(const TextState& state) const {
    return Total(state.closed, state.open);
  }

  MIOPS_INLINE bool BreaksARule(const ClosedWords& closed) const {
    return closed.bonus < tables().ruled_out / 2;
  }

  // Whether Finish would leave a text that breaks no rule.
  MIOPS_INLINE bool CanFinish(const ClosedWords& closed, const OpenWord& open) const {
    const bool is_closed_vocabulary =
        model().CountsWords() && weights_.lm != 0 && weights_.unknown_score == -kInfinity<double>;
    const bool is_unknown = open.key != 0 && open.id == kUnknown && !open.Is(kWholePhraseWord);
    return !BreaksARule(closed) && !open.Is(kBanned) && !(is_closed_vocabulary && is_unknown);
  }

  // Equal for two texts to which any further tokens add the same.
  static MIOPS_INLINE uint64_t KeyOf(const ClosedWords& closed, const OpenWord& open) {
    const uint64_t of_closed =
        closed.context_key + 3 * closed.matches[kCaseless] + 5 * closed.matches[kCased];
    const uint64_t of_open = open.key + 3 * open.leading_marks + 5 * open.phrase_keys[kCased] +
                             (uint64_t{open.trie_node} << 32);
    // An unknown word takes nothing from those before it.
    const uint64_t of_unknown = open.last_letters | uint64_t{open.trie_node} << 32;
    const uint64_t mask = -uint64_t{open.Is(kOnlyUnknown)};  // A CPU would mispredict a branch.
    return (of_unknown & mask) | (((of_closed + 1) * kByteFactor ^ of_open) & ~mask);
  }

  MIOPS_INLINE Piece FirstPieceOf(int label) const {
    return tables().Exist() ? tables().pieces.At(label) : Piece{};
  }

  // A plain token is one piece or none, after a space or not. For it, AppendSpace and Spell do all
  // that Append would, as long as the open word takes plain letters.
  struct TokenShape {
    Piece piece;
    bool starts_word, is_plain;
  };
  MIOPS_INLINE TokenShape ShapeOf(int label) const {
    if (!tables().Exist()) return {.piece = {}, .starts_word = false, .is_plain = true};
    Piece piece = tables().pieces.At(label);
    const bool starts_word = piece.IsEmpty() && piece.flags == kBeforeSpace;
    if (starts_word) piece = tables().pieces.At(piece.next);
    const bool is_plain = !model().counts_tokens && piece.next == 0 && !piece.Is(~kMark);
    return {.piece = piece, .starts_word = starts_word, .is_plain = is_plain};
  }
  static MIOPS_INLINE bool TakesPlainLetters(const OpenWord& open) {
    return !open.Is(kAfterUnspaced) && open.trie_node == 0;
  }

  MIOPS_INLINE void Spell(OpenWord& open, const ClosedWords& closed, const Piece& piece) const {
    open.text = piece.cased.After(open.text);
    if (piece.Is(kMark)) {
      open.trailing_marks = static_cast<uint32_t>(piece.caseless.After(open.trailing_marks));
    } else if (!piece.Is(kCombining)) {
      open.Set(kAfterUnspaced, piece.Is(kUnspaced));
    }
    const Found in_phrases = piece.Is(kMark) ? Found{} : SpellInPhrases(open, closed, piece);
    if (model().CountsWords()) {
      SpellInModel(open, piece, in_phrases);
    } else {
      open.key = piece.caseless.After(open.key);
      open.look_ahead = 0;
    }
  }

  // The model's key of the open word with this piece.
  MIOPS_INLINE uint64_t KeyAfter(const OpenWord& open, const Piece& piece) const {
    return ModelSuffixOf(piece).After(open.key);
  }

 private:
  MIOPS_INLINE Suffix ModelSuffixOf(const Piece& piece) const {
    return Select(model().ignores_case, piece.caseless, piece.cased);
  }

  // Returns the piece itself or, for the last byte of a split character, that character's.
  MIOPS_INLINE Piece JoinBytes(OpenWord& open, Piece piece, bool is_after_space) const {
    if (open.trie_node != 0) {
      if (piece.Is(kContinuationByte) && !is_after_space) {
        piece = tables().pieces.At(open.trie_node + (piece.cased.key - 1) % 64);
      } else {
        BreakCharacter(open);
      }
    }
    open.trie_node = piece.Is(kIncomplete) ? piece.node : 0;
    return piece;
  }

  // Bytes that make no character are a letter that no word has.
  MIOPS_INLINE void BreakCharacter(OpenWord& open) const {
    constexpr float kScoreOfBrokenCharacter = -20;
    open.text = WithByte(open.text, 0xff);
    open.key = WithByte(open.key, 0xff);
    open.phrase_keys[kCaseless] = open.phrase_keys[kCased] = kNotInPhrases;
    open.id = kUnknown;
    open.flags &= kAfterUnspaced;
    open.letters_score += kScoreOfBrokenCharacter;
  }

  // Returns the word's entry among the caseless phrases.
  MIOPS_INLINE Found SpellInPhrases(OpenWord& open, const ClosedWords& closed,
                                    const Piece& piece) const {
    open.partial_bonus = open.next_partial_bonus = 0;
    open.Set(kBanned, false);
    Found caseless{};
    MIOPS_UNROLL
    for (int kind = 0; kind < kPhraseKinds; ++kind) {
      const Phrases& phrases = tables().phrases[kind];
      uint64_t& key = open.phrase_keys[kind];
      if (!phrases.Exist() || key == kNotInPhrases) continue;
      if (key != 0 && open.trailing_marks != 0) key = key * kByteFactor + open.trailing_marks;
      key = (kind == kCased ? piece.cased : piece.caseless).After(key);
      const Found alone = phrases.Find(0, key);
      if (!alone.exists) {
        key = kNotInPhrases;
        continue;
      }
      const Found in_match =
          closed.matches[kind] != 0 ? phrases.Find(closed.matches[kind], key) : alone;
      const float bonus = Max(alone.FirstAsFloat(), in_match.FirstAsFloat());
      const float next_bonus = Max(NextPartialBonus(alone), NextPartialBonus(in_match));
      open.partial_bonus = Max(open.partial_bonus, bonus);
      open.next_partial_bonus = Max(open.next_partial_bonus, next_bonus);
      if ((alone.second | in_match.second) & kCompletesBan) open.flags |= kBanned;
      if (kind == kCaseless) caseless = alone;
    }
    open.trailing_marks = 0;
    return caseless;
  }

  MIOPS_INLINE void SpellInModel(OpenWord& open, const Piece& piece, Found in_phrases) const {
    const Suffix suffix = ModelSuffixOf(piece);
    const bool is_first = open.key == 0, is_leading_mark = is_first && piece.Is(kMark);
    open.leading_marks = open.leading_marks * suffix.factor + (is_leading_mark ? suffix.key : 0);
    if (!is_leading_mark) open.key = suffix.After(open.key);

    // A key of 0 finds nothing but zeros.
    Found known = model().words.Find(open.key);
    float best = Blend(known.exists, known.FirstAsFloat(), tables().ruled_out);
    if (open.leading_marks != 0) {
      Found with_marks = model().words.Find(open.key + open.leading_marks);
      if (!with_marks.exists && is_leading_mark) {  // The last mark alone may start a word.
        open.leading_marks = suffix.key;
        with_marks = model().words.Find(suffix.key);
      }
      if (!with_marks.exists) open.leading_marks = 0;
      if (with_marks.exists) best = Max(best, with_marks.FirstAsFloat());
      if (with_marks.second != kUnknown) known.second = with_marks.second;
      known.exists |= with_marks.exists;
    }
    const uint32_t id = known.second;
    if (!piece.Is(kMark) || is_first || id != kUnknown) open.id = id;
    if (is_leading_mark) return;

    if (piece.Is(kMark)) {  // The word may also end before it.
      if (open.id != kUnknown) best = Max(best, model().UnigramOf(open.id).score);
    } else {
      const bool may_match = in_phrases.exists;
      NotePhraseWord(open, is_first, in_phrases);
      const bool has_entry = known.exists | open.Is(kStartsPhraseWord);
      open.Set(kOnlyUnknown, tables().unknown.Exist() & !has_entry & !may_match);
      if (tables().unknown.Exist()) tables().unknown.Spell(open, piece);
    }
    open.look_ahead = Max(Max(best, tables().ruled_out), LookAheadIfUnknown(open));
  }

  // The phrases also list their words as the model sees them. The two views differ only through
  // case, inner marks or a script without spaces, so the phrases' own look-up mostly serves.
  MIOPS_INLINE void NotePhraseWord(OpenWord& open, bool is_first, Found in_phrases) const {
    const Phrases& phrases = tables().phrases[kCaseless];
    if (phrases.Exist() && open.key != open.phrase_keys[kCaseless]) {
      in_phrases = is_first || open.Is(kStartsPhraseWord) ? phrases.Find(0, open.key) : Found{};
    }
    open.Set(kStartsPhraseWord, in_phrases.exists);
    open.Set(kWholePhraseWord, in_phrases.second & kIsPhraseWord);
  }

  MIOPS_INLINE float LookAheadIfUnknown(const OpenWord& open) const {
    float as_unknown, as_phrase_word;
    if (tables().unknown.Exist()) {
      as_unknown = tables().unknown.OfPrefix(open);
      as_phrase_word = tables().unknown.phrase_word_score;
    } else {
      as_unknown = model().UnigramOf(kUnknown).score + weights_.unknown_score;
      as_phrase_word = model().UnigramOf(model().stand_in).score;
    }
    return Max(as_unknown, Blend(open.Is(kStartsPhraseWord), as_phrase_word, as_unknown));
  }

  MIOPS_INLINE void AddModelScore(ClosedWords& closed, double score) const {
    const bool is_ruled_out = score == -kInfinity<double> && weights_.lm != 0;
    closed.lm_score += is_ruled_out ? 0 : score;
    closed.bonus += is_ruled_out ? tables().ruled_out : 0;
  }

  MIOPS_INLINE void CountListed(ClosedWords& closed, uint32_t id, double penalty) const {
    const Scored scored = model().Score(closed.context, id);
    AddModelScore(closed, scored.score + penalty);
    closed.context_key = scored.context_key;
    closed.context.Push(id);
    closed.counted += 1;
  }

  MIOPS_INLINE void CountUnlisted(ClosedWords& closed, float score) const {
    closed.lm_score += score;
    closed.context.Clear();
    closed.context_key = model().ContextKeyOf(kNoWord);
    closed.counted += 1;
  }

  MIOPS_INLINE void CountToken(ClosedWords& closed, uint32_t id) const {
    if (id == kNoWord) return;
    if (id == kUnknown && tables().unknown.Exist()) {
      return CountUnlisted(closed, tables().unknown.log_rate);
    }
    CountListed(closed, id, id == kUnknown ? weights_.unknown_score : 0);
  }

  MIOPS_INLINE void CloseModelWord(TextState& state) const {
    OpenWord& open = state.open;
    const UnknownWords& unknown = tables().unknown;
    const bool is_unknown = open.id == kUnknown;
    if (model().CountsWords() && (open.key != 0 || !is_unknown)) {
      if (is_unknown && unknown.Exist()) {
        const float least =
            open.Is(kWholePhraseWord) ? unknown.phrase_word_score : -kInfinity<float>;
        CountUnlisted(state.closed, Max(unknown.OfWord(open), least));
      } else {
        const bool stands_in = is_unknown && open.Is(kWholePhraseWord);
        CountListed(state.closed, stands_in ? model().stand_in : open.id,
                    is_unknown && !stands_in ? weights_.unknown_score : 0);
      }
    }
    open.key = open.leading_marks = 0;
    open.id = kUnknown;
    open.letters_score = open.last_letters = 0;
    open.look_ahead = 0;
    open.flags &= ~(kWholePhraseWord | kStartsPhraseWord | kOnlyUnknown);
  }

  MIOPS_INLINE void ClosePhraseWord(TextState& state) const {
    OpenWord& open = state.open;
    // A bare mark, or a second space, leaves a match as it is.
    if (open.phrase_keys[kCaseless] != 0 || !tables().phrases[kCaseless].Exist()) {
      open.partial_bonus = 0;
    }
    MIOPS_UNROLL
    for (int kind = 0; kind < kPhraseKinds; ++kind) {
      const Phrases& phrases = tables().phrases[kind];
      const uint64_t key = open.phrase_keys[kind];
      open.phrase_keys[kind] = 0;
      if (!phrases.Exist() || key == 0) continue;
      uint64_t& match = state.closed.matches[kind];
      match = key == kNotInPhrases ? 0 : phrases.MatchAfter(match, key);
      if (match == 0) continue;
      const Found rewards = phrases.table.Find(match + kRewardsOffset);
      const float bonus = rewards.FirstAsFloat();
      state.closed.bonus += bonus == -kInfinity<float> ? tables().ruled_out : bonus;
      open.partial_bonus = Max(open.partial_bonus, rewards.SecondAsFloat());
    }
    open.trailing_marks = 0;
    open.next_partial_bonus = 0;
    open.flags &= ~(kBanned | kAfterUnspaced);
  }

  static MIOPS_INLINE void CloseText(TextState& state) {
    if (state.open.text != 0) state.closed.text = FollowedBy(state.closed.text, state.open.text);
    state.open.text = 0;
  }

  const Tables& tables_;
  const ScoreWeights weights_;
};

}  // namespace miops::language_model
