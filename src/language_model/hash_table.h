// The hash table of n-grams, of words and of phrases, and the hashes that key it.
// ops/ctc_beam/hashing.py is the same in Python.
//
// It is a cuckoo table: a key lies in one of two buckets, each of two entries. So a search is four
// independent loads, which a GPU waits for once, and no table can make it loop or leave its array.
#pragma once

#include "platform/portable.h"

namespace miops::language_model {

constexpr uint64_t kByteFactor = 0x9e3779b97f4a7c15;

// Spreads each bit of a key over all the others. Only 0 gives 0.
MIOPS_INLINE uint64_t Mix(uint64_t key) {
  key = (key ^ (key >> 32)) * 0xd6e8feb86659fd93;
  return key ^ (key >> 32);
}

// An n-gram's key starts as its last word's id, and takes in the earlier words from right to left.
// These are KenLM's keys, because its probing binaries store nothing else.
MIOPS_INLINE uint64_t WithEarlierWord(uint64_t key, uint32_t word) {
  return (key * 8978948897894561157u) ^ ((word + uint64_t{1}) * 17894857484156487943u);
}

// A word's key is a polynomial in its UTF-8 bytes, and 0 if it has none. A token of any length then
// extends a key with one product and one sum.
MIOPS_INLINE uint64_t WithByte(uint64_t key, uint8_t byte) { return key * kByteFactor + byte + 1; }

// The key of a sequence of labels or words, with one more. The empty sequence has key 0.
MIOPS_INLINE uint64_t FollowedBy(uint64_t sequence, uint64_t item) {
  return Mix(sequence * kByteFactor + item + 1);
}

// The key is 0 in an empty entry. Each table says what its two values are.
struct Entry {
  uint64_t key;
  uint32_t first, second;
};

constexpr int kEntriesPerBucket = 2;
constexpr int kWordsPerBucket = kEntriesPerBucket * sizeof(Entry) / sizeof(uint32_t);

struct Buckets {
  uint32_t at[2];  // They may be the same.
};

MIOPS_INLINE Buckets BucketsOf(uint64_t key, uint32_t bucket_count) {
  const uint64_t mixed = Mix(key);
  const auto scale = [&](uint64_t half) {
    return static_cast<uint32_t>(half * bucket_count >> 32);
  };
  return {scale(mixed >> 32), scale(mixed & 0xffffffff)};
}

struct Found {
  bool exists;
  uint32_t first, second;  // 0 if it does not.

  MIOPS_INLINE float FirstAsFloat() const { return BitCast<float>(first); }
  MIOPS_INLINE float SecondAsFloat() const { return BitCast<float>(second); }
  MIOPS_INLINE uint64_t BothAsKey() const { return first | uint64_t{second} << 32; }
};

struct HashTable {
  const uint32_t* words;
  uint32_t bucket_count;

  // Starts a CPU's loads for a later Find. GCC would drop a call that it had not inlined.
  [[gnu::always_inline]] void Prefetch(uint64_t key) const {
    for (const int64_t bucket : BucketsOf(key, bucket_count).at) {
      __builtin_prefetch(words + bucket * kWordsPerBucket);
    }
  }

  MIOPS_INLINE Found Find(uint64_t key) const {
    const Buckets buckets = BucketsOf(key, bucket_count);
    // Masks take the place of branches, which a CPU would mispredict.
    uint64_t hit = 0, values = 0;
    MIOPS_UNROLL
    for (int i = 0; i < 2 * kEntriesPerBucket; ++i) {
      const int64_t index = int64_t{buckets.at[i / 2]} * kEntriesPerBucket + i % 2;
      const Entry entry = LoadRecord<Entry>(words, index);
      const uint64_t mask = -uint64_t{entry.key == key};
      hit |= mask;
      values |= mask & (entry.first | uint64_t{entry.second} << 32);
    }
    return {hit != 0, static_cast<uint32_t>(values), static_cast<uint32_t>(values >> 32)};
  }
};

}  // namespace miops::language_model
