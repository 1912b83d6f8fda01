// The open words that a row has looked up lately, on the CPU.
//
// Most of a beam's hypotheses share their open word with another, and neighbouring frames have much
// the same tokens. So few words are new, and the new ones of a frame are looked up together.
#pragma once

#include <algorithm>
#include <memory>
#include <span>

#include "language_model/scorer.h"

namespace miops::ctc_beam {

using namespace language_model;

class WordCache {
 public:
  explicit WordCache(int most_per_frame) : words_(new Word[kSlots + most_per_frame + 1]) {
    words_[0] = {};  // What the empty slots name: no word, after no match.
  }

  // Ends the life of the pointers that Request has returned.
  void StartFrame() {
    if (count_ > kSlots) {
      std::ranges::fill(slots_, 0);
      count_ = 1;
    }
    first_new_ = count_;
  }

  // The word may be read after LookUpNew.
  const OpenWord* Request(uint64_t key, uint64_t match) {
    uint32_t& slot = slots_[(key ^ match) * kByteFactor >> (64 - kSlotBits)];
    const uint32_t held = slot, fresh = count_;
    const bool is_new = ((words_[held].open.key ^ key) | (words_[held].match ^ match)) != 0;
    words_[fresh].open.key = key;  // Overwritten unless it is new, which saves a branch.
    words_[fresh].match = match;
    count_ = fresh + is_new;
    slot = is_new ? fresh : held;
    return &words_[slot].open;
  }

  void LookUpNew(const Scorer& scorer) {
    PrefetchNew(scorer.tables());
    for (Word& word : New()) word.open = scorer.LookUp(word.open.key, word.match);
  }

 private:
  static constexpr int kSlotBits = 10, kSlots = 1 << kSlotBits;

  struct Word {
    OpenWord open;
    uint64_t match;
  };

  std::span<Word> New() const { return {&words_[first_new_], &words_[count_]}; }

  [[gnu::always_inline]] void PrefetchNew(const Tables& tables) const {
    for (const Word& word : New()) tables.model.words.Prefetch(word.open.key);
    if (!tables.phrases.Exist()) return;
    for (const Word& word : New()) tables.phrases.table.Prefetch(FollowedBy(0, word.open.key));
  }

  std::unique_ptr<Word[]> words_;  // In the order that they came.
  uint32_t slots_[kSlots] = {};    // By hash, the latest.
  uint32_t count_ = 1, first_new_ = 1;
};

}  // namespace miops::ctc_beam
