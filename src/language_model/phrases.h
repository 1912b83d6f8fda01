// Finds phrases in a stream of words, as Aho and Corasick's automaton finds words in a text.
//
// A "match" is the longest run of latest words that starts some phrase. Its key is that of the
// sequence of their keys, and 0 if it is empty. One hash table, from text/phrases.py, holds:
//
//   key                           first value           second value
//   FollowedBy(match, open word)  credit                flags and next credit
//   match + kRewardsOffset        bonus of the phrases  credit
//                                 that end here
//   match + kShorterOffset        the key of the next shorter match, in both values
//
// Each prefix of an open word has an entry too, so a word that has none stays out as it grows.
//
// A "credit" is part of a bonus, lent while a phrase is being spelt so that it stays in the beam.
// It counts for ranks, and never for a final score.
#pragma once

#include "language_model/hash_table.h"

namespace miops::language_model {

constexpr int kMaxPhraseWords = 64;
constexpr uint64_t kRewardsOffset = 1, kShorterOffset = 2;

constexpr uint32_t kExtendsMatch = 1;  // The word is whole, and the entry's key is a match.
constexpr uint32_t kIsPhraseWord = 2;  // After the empty match: some phrase holds this whole word.

// The highest credit of the open words that are one byte longer. It is rounded up, to leave its two
// lowest bits to the flags.
inline float NextCreditOf(Found open_word) {
  return BitCast<float>(open_word.second & ~(kExtendsMatch | kIsPhraseWord));
}

struct Phrases {
  HashTable table;  // With no buckets if there are no phrases.

  MIOPS_INLINE bool Exist() const { return table.bucket_count > 0; }

  MIOPS_INLINE Found Find(uint64_t match, uint64_t word) const {
    return table.Find(FollowedBy(match, word));
  }

  MIOPS_INLINE uint64_t MatchAfter(uint64_t match, uint64_t word) const {
    const auto extends = [&] { return (Find(match, word).second & kExtendsMatch) != 0; };
    bool is_found = extends();
    MIOPS_NO_UNROLL
    for (int tries = 0; !is_found && match != 0 && tries < kMaxPhraseWords; ++tries) {
      match = table.Find(match + kShorterOffset).BothAsKey();
      is_found = extends();
    }
    return is_found ? FollowedBy(match, word) : 0;
  }
};

}  // namespace miops::language_model
