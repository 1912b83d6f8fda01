// Chooses a frame's best candidates on the CPU.
#pragma once

#include <algorithm>
#include <bit>
#include <memory>
#include <span>
#include <utility>

#include "ctc_beam/ranking.h"
#include "platform/threads.h"

namespace miops::ctc_beam {

class Selection {
 public:
  explicit Selection(int most_candidates)
      : ranks_(new int64_t[most_candidates + kCpuLanes]),
        keys_(new uint64_t[most_candidates]),
        best_of_key_(new int32_t[BucketsFor(most_candidates)]) {}

  // Starts again, with the candidates that reach the cutoff. The scores are by serial number.
  void Take(std::span<const float> scores, float cutoff) {
    int64_t* const ranks = ranks_.get();
    int count = 0;
    for (int serial = 0; serial < std::ssize(scores); ++serial) {
      ranks[count] = Rank::Of(scores[serial], serial, /*can_finish=*/false);
      count += scores[serial] >= cutoff;
    }
    count_ = count;
  }

  int size() const { return count_; }

  template <class MergeKeyOfSerial>
  void MarkDominated(MergeKeyOfSerial key_of) {
    for (int i = 0; i < count_; ++i) keys_[i] = key_of(Rank::Serial(ranks_[i]));
    const uint32_t mask = BucketsFor(count_) - 1;
    std::fill_n(best_of_key_.get(), mask + 1, -1);
    for (int i = 0; i < count_; ++i) {
      uint32_t bucket = keys_[i] & mask;
      while (best_of_key_[bucket] >= 0 && keys_[best_of_key_[bucket]] != keys_[i]) {
        bucket = (bucket + 1) & mask;
      }
      int32_t& best = best_of_key_[bucket];
      if (best < 0) {
        best = i;
      } else {
        const int worse = ranks_[i] < ranks_[best] ? std::exchange(best, i) : i;
        ranks_[worse] |= Rank::kDominated;
      }
    }
  }

  // Of the candidates that pass a test, the serial number of the best, or -1. Call it before
  // MarkDominated.
  template <class Test>
  int BestThat(Test passes) const {
    int64_t best = Rank::kAfterAll;
    for (const int64_t rank : std::span(ranks_.get(), count_)) {
      if (rank < best && passes(Rank::Serial(rank))) best = rank;
    }
    return best == Rank::kAfterAll ? -1 : Rank::Serial(best);
  }

  // The serial numbers of the best, in order.
  std::span<int> Best(int beam_size) {
    int64_t* const ranks = ranks_.get();
    if (count_ > beam_size) MoveBestToFront(ranks, count_, beam_size);
    const int size = Min(count_, beam_size);
    // Counting has no branch to mispredict, so it beats a sort at these sizes. What fills up the
    // last vector comes to lie just past the end.
    std::fill_n(ranks + size, kCpuLanes, Rank::kAfterAll);
    for (int first = 0; first < size; first += kCpuLanes) {
      int64_t positions[kCpuLanes] = {};
      for (int other = 0; other < size; ++other) {
#pragma GCC unroll 1
        for (int i = 0; i < kCpuLanes; ++i) positions[i] += ranks[other] < ranks[first + i];
      }
      for (int i = 0; i < kCpuLanes; ++i) best_[positions[i]] = Rank::Serial(ranks[first + i]);
    }
    return {best_, best_ + size};
  }

  // After Best.
  bool HasDominatedAmongBest(int beam_size) const {
    int64_t bits = 0;
    for (int i = 0; i < beam_size; ++i) bits |= ranks_[i];
    return (bits & Rank::kDominated) != 0;
  }

 private:
  // Quickselect, on distinct numbers. Unlike std::nth_element's, its partition has no branch.
  static void MoveBestToFront(int64_t* ranks, int count, int wanted) {
    constexpr int kMostRounds = 16;  // Then the library's guarantee takes over.
    int low = 0, high = count;
    for (int round = 0; round < kMostRounds; ++round) {
      const int64_t a = ranks[low], b = ranks[(low + high) / 2], c = ranks[high - 1];
      const int64_t pivot = Max(Min(a, b), Min(Max(a, b), c));
      int better = low;
      for (int i = low; i < high; ++i) {
        const int64_t rank = std::exchange(ranks[i], ranks[better]);
        ranks[better] = rank;
        better += rank < pivot;
      }
      if (better == low) break;
      if (better == wanted) return;
      (better < wanted ? low : high) = better;
    }
    std::nth_element(ranks + low, ranks + wanted, ranks + high);
  }

  static uint32_t BucketsFor(int count) { return std::bit_ceil(4u * count); }

  std::unique_ptr<int64_t[]> ranks_;
  std::unique_ptr<uint64_t[]> keys_;
  std::unique_ptr<int32_t[]> best_of_key_;  // A hash table of candidates.
  int best_[kMaxBeam + 1];
  int count_ = 0;
};

}  // namespace miops::ctc_beam
