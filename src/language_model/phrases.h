// Finds phrases in a stream of words, as Aho and Corasick's automaton finds words in a text.
//
// A "match" is the longest run of latest words that starts some phrase. Its key is that of the
// sequence of their keys, and 0 if it is empty. One hash table, from text/phrases.py, holds:
//
//   key                           first value           second value
//   FollowedBy(match, open word)  partial bonus         flags, and the next partial bonus
//   match + kRewardsOffset        bonus of the phrases  partial bonus
//                                 that end here
//   match + kShorterOffset        the key of the next shorter match, in both values
//
// Each prefix of a phrase's word has an entry after the empty match. So an open word that has none
// can never match, and needs no more look-ups.
//
// A partial bonus keeps a phrase in the beam while it is being spelt. It is taken back if the
// phrase is left unfinished, and is in no final score.
#pragma once

#include "language_model/hash_table.h"

namespace miops::language_model {

constexpr int kMaxPhraseWords = 64;
constexpr uint64_t kRewardsOffset = 1, kShorterOffset = 2;

constexpr uint32_t kExtendsMatch = 1;  // The word is whole, and the entry's key is a match.
constexpr uint32_t kIsPhraseWord = 2;  // After the empty match: some phrase holds this whole word.
constexpr uint32_t kCompletesBan = 1u << 31;  // The word ends a phrase whose bonus is -inf.

// The highest partial bonus of the open words that are one byte longer. It is rounded up, to leave
// its two lowest bits to the flags.
MIOPS_INLINE float NextPartialBonus(Found open_word) {
  return BitCast<float>(open_word.second & ~(kExtendsMatch | kIsPhraseWord | kCompletesBan));
}

struct Phrases {
  HashTable table;  // With no buckets if there are no phrases.

  MIOPS_INLINE bool Exist() const { return table.bucket_count > 0; }

  MIOPS_INLINE Found Find(uint64_t match, uint64_t word) const {
    return table.Find(FollowedBy(match, word));
  }

  MIOPS_INLINE uint64_t MatchAfter(uint64_t match, uint64_t word) const {
    MIOPS_NO_UNROLL
    for (int tries = 0; tries <= kMaxPhraseWords; ++tries) {
      if (Find(match, word).second & kExtendsMatch) return FollowedBy(match, word);
      if (match == 0) break;
      match = table.Find(match + kShorterOffset).BothAsKey();
    }
    return 0;
  }
};

}  // namespace miops::language_model
