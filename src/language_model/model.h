// An n-gram model. ops/ctc_beam/tables.py describes its tables.
#pragma once

#include "language_model/hash_table.h"

namespace miops::language_model {

constexpr int kMaxOrder = 10;
constexpr uint32_t kUnknown = 0;  // The id of <unk>.
constexpr uint32_t kNoWord = 0xffffffff;

// The ids of the latest words, the latest first.
struct Context {
  uint32_t at[kMaxOrder - 1];

  MIOPS_INLINE void Push(uint32_t word) {
    MIOPS_UNROLL
    for (int i = kMaxOrder - 2; i > 0; --i) at[i] = at[i - 1];
    at[0] = word;
  }

  MIOPS_INLINE void Clear() {
    MIOPS_UNROLL
    for (uint32_t& word : at) word = kNoWord;
  }

  // A GPU can index its registers only by constants, so loops take the words from the front.
  MIOPS_INLINE uint32_t Pop() {
    const uint32_t word = at[0];
    MIOPS_UNROLL
    for (int i = 0; i < kMaxOrder - 2; ++i) at[i] = at[i + 1];
    return word;
  }
};

struct Unigram {
  float score, back_off;
};

struct Scored {
  double score;
  // Of the longest n-gram that ends with the word and can be a context. As in KenLM's states,
  // earlier words make no difference to the next, so more hypotheses have the same key.
  uint64_t context_key;
};

struct Model {
  int order;  // 0 if there is no model.
  bool counts_tokens, ignores_case;
  bool keeps_whole_context;  // In its keys, as exports of version 2 do.
  uint32_t begin, end, stand_in;
  uint32_t word_count;
  const uint32_t* unigrams;
  HashTable words, ngrams;

  MIOPS_INLINE bool CountsWords() const { return order > 0 && !counts_tokens; }

  // Ids come from tables and states, which may hold anything.
  MIOPS_INLINE Unigram UnigramOf(uint32_t word) const {
    return word < word_count ? LoadRecord<Unigram>(unigrams, word) : Unigram{};
  }

  // The back-off rule, from the shortest n-gram up. It tries every order, so it does not matter if
  // an n-gram's prefix or suffix was pruned.
  MIOPS_INLINE Scored Score(Context context, uint32_t word) const {
    Scored scored{.score = UnigramOf(word).score, .context_key = ContextKeyOf(word)};
    uint64_t key = word, context_key = 0;
    MIOPS_NO_UNROLL
    for (int i = 0; i < order - 1; ++i) {
      const uint32_t earlier = context.Pop();
      key = WithEarlierWord(key, earlier);
      context_key = i == 0 ? earlier : WithEarlierWord(context_key, earlier);
      const Found ngram = ngrams.Find(key);
      const float back_off =
          i == 0 ? UnigramOf(earlier).back_off : ngrams.Find(context_key).SecondAsFloat();
      scored.score = ngram.exists ? ngram.FirstAsFloat() : scored.score + back_off;
      if ((ngram.exists || keeps_whole_context) && i < order - 2) scored.context_key = key;
    }
    return scored;
  }

  MIOPS_INLINE uint64_t ContextKeyOf(uint32_t only_word) const { return order > 1 ? only_word : 0; }

  MIOPS_INLINE uint64_t KeyOfWhole(Context context) const {
    uint64_t key = ContextKeyOf(context.Pop());
    MIOPS_NO_UNROLL
    for (int i = 0; i < order - 2; ++i) key = WithEarlierWord(key, context.Pop());
    return key;
  }
};

}  // namespace miops::language_model
