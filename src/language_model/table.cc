// First each entry goes to the emptier of its two buckets, or waits if both are full. Then each
// that waited takes the place of another, chosen at random, which moves to its own other bucket,
// and so on until one finds room. In a large table every step misses the cache, so several go on at
// once.
#include "language_model/table.h"

#include <algorithm>
#include <stdexcept>

namespace miops::language_model {
namespace {

constexpr double kLoad = 0.8;   // Above 0.897, random keys no longer fit.
constexpr int kAttempts = 16;   // Only small tables need a second.
constexpr size_t kAtOnce = 32;  // Entries whose buckets are on their way from memory.

class Filler {
 public:
  explicit Filler(Table& table)
      : slots_(table.data()),
        as_searched_{.words = reinterpret_cast<const uint32_t*>(slots_),
                     .bucket_count = static_cast<uint32_t>(table.size() / kEntriesPerBucket)} {}

  // Returns the entries that wait.
  LargeVector<Entry> PlaceWhereFree(std::span<const Entry> entries) {
    LargeVector<Entry> waiting;
    waiting.reserve(entries.size() / 8);
    for (size_t i = 0; i < entries.size(); ++i) {
      if (i + kAtOnce < entries.size()) as_searched_.Prefetch(entries[i + kAtOnce].key);
      const Entry& entry = entries[i];
      const Buckets buckets = BucketsOf(entry.key);
      if (entry.key == 0 || Holds(buckets, entry.key)) continue;
      const bool is_second_emptier = Filled(buckets.at[1]) < Filled(buckets.at[0]);
      if (!Place(entry, buckets.at[is_second_emptier])) waiting.push_back(entry);
    }
    return waiting;
  }

  // False if the moves run out.
  bool PlaceByMoving(std::span<const Entry> entries, uint64_t moves) {
    size_t started = 0, moving = 0;
    uint64_t keys[kAtOnce] = {};  // Of the entries that are on the move, or 0.
    Entry movers[kAtOnce];
    uint32_t goals[kAtOnce];
    for (size_t turn = 0; started < entries.size() || moving > 0; ++turn) {
      const size_t i = turn % kAtOnce;
      if (keys[i] == 0) {
        if (started == entries.size()) continue;
        if (started + kAtOnce < entries.size())
          as_searched_.Prefetch(entries[started + kAtOnce].key);
        movers[i] = entries[started++];
        const Buckets buckets = BucketsOf(movers[i].key);
        if (Holds(buckets, movers[i].key) || std::ranges::count(keys, movers[i].key) > 0) continue;
        goals[i] = buckets.at[0];
        ++moving;
      }
      if (Place(movers[i], goals[i])) {
        keys[i] = 0;
        --moving;
        continue;
      }
      if (--moves == 0) return false;
      std::swap(movers[i], At(goals[i])[Mix(moves) % kEntriesPerBucket]);
      keys[i] = movers[i].key;
      const Buckets buckets = BucketsOf(keys[i]);
      goals[i] = buckets.at[buckets.at[0] == goals[i]];
      __builtin_prefetch(At(goals[i]));
    }
    return true;
  }

 private:
  static_assert(kEntriesPerBucket == 2);

  Buckets BucketsOf(uint64_t key) const {
    return language_model::BucketsOf(key, as_searched_.bucket_count);
  }
  Entry* At(uint32_t bucket) const { return slots_ + size_t{bucket} * kEntriesPerBucket; }
  int Filled(uint32_t bucket) const { return (At(bucket)[0].key != 0) + (At(bucket)[1].key != 0); }

  bool Holds(const Buckets& buckets, uint64_t key) const {
    return std::ranges::any_of(buckets.at, [&](uint32_t bucket) {
      return At(bucket)[0].key == key || At(bucket)[1].key == key;
    });
  }

  bool Place(const Entry& entry, uint32_t bucket) {
    const int filled = Filled(bucket);
    if (filled < kEntriesPerBucket) At(bucket)[filled] = entry;
    return filled < kEntriesPerBucket;
  }

  Entry* slots_;
  HashTable as_searched_;  // The same memory.
};

}  // namespace

Table BuildHashTable(std::span<const Entry> entries, uint32_t least_buckets) {
  const uint64_t moves = 4 * entries.size() + 1000;  // Random keys take under one each.
  uint64_t buckets = Max<uint64_t>(entries.size() / (kLoad * kEntriesPerBucket) + 1, least_buckets);
  for (int attempt = 0; attempt < kAttempts && buckets <= UINT32_MAX; ++attempt) {
    Table table(buckets * kEntriesPerBucket);
    Filler filler(table);
    if (filler.PlaceByMoving(filler.PlaceWhereFree(entries), moves)) return table;
    buckets += buckets / 16 + 4;
  }
  throw std::invalid_argument("too many keys collide for a hash table to hold them");
}

}  // namespace miops::language_model
