// The open words that a row has spelt lately, on the CPU.
//
// Most of a beam's hypotheses share their open word with another, and neighbouring frames have much
// the same tokens. So few words are new, and the new ones of a frame are looked up together.
#pragma once

#include <algorithm>
#include <memory>
#include <span>

#include "ctc_beam/slots_cpu.h"

namespace miops::ctc_beam {

class WordCache {
 public:
  explicit WordCache(int most_per_frame)
      : words_(new OpenWord[kBuckets + most_per_frame + 1]),
        requests_(new Request[most_per_frame + 1]) {}

  // Ends the life of the pointers that Spelt has returned.
  void StartFrame() {
    if (count_ > kBuckets) {
      std::ranges::fill(keys_, 0);
      count_ = 0;
    }
    first_new_ = count_;
  }

  // The parent's open word with a plain piece. It may be read after LookUpNew, and the
  // piece must last until then.
  const OpenWord* Spelt(const TextState& parent, uint64_t cache_key, const Piece& piece) {
    const uint64_t key = (cache_key ^ Mix(piece.cased.key)) * kByteFactor | 1;
    const uint32_t bucket = key >> (64 - kBucketBits), fresh = count_;
    const bool is_new = keys_[bucket] != key;
    requests_[fresh - first_new_] = {&parent, &piece};  // Kept only if new, which saves a branch.
    keys_[bucket] = key;
    indices_[bucket] += (fresh - indices_[bucket]) * is_new;  // With no branch.
    count_ = fresh + is_new;
    return &words_[indices_[bucket]];
  }

  void LookUpNew(const Scorer& scorer) {
    const std::span requests(requests_.get(), count_ - first_new_);
    const float* const trigrams = scorer.tables().unknown.trigrams;
    for (const auto [parent, piece] : requests) {
      scorer.model().words.Prefetch(scorer.KeyAfter(parent->open, *piece));
      if (trigrams)
        __builtin_prefetch(trigrams + (parent->open.last_letters << kLetterBits) % kTrigrams);
    }
    OpenWord* word = &words_[first_new_];
    for (const auto [parent, piece] : requests) {
      OpenWord open = parent->open;
      scorer.Spell(open, parent->closed, Piece(*piece));
      *word++ = open;
    }
  }

 private:
  static constexpr int kBucketBits = 10, kBuckets = 1 << kBucketBits;

  struct Request {
    const TextState* parent;
    const Piece* piece;
  };

  std::unique_ptr<OpenWord[]> words_;    // In the order that they came.
  std::unique_ptr<Request[]> requests_;  // For this frame's new words.
  // By hash, the latest word's key, or 0, and its index.
  uint64_t keys_[kBuckets] = {};
  uint32_t indices_[kBuckets] = {};
  uint32_t count_ = 0, first_new_ = 0;
};

}  // namespace miops::ctc_beam
