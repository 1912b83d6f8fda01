// Chooses a frame's best candidates on the CPU.
#pragma once

#include <algorithm>
#include <bit>
#include <memory>
#include <utility>

#include "ctc_beam/step.h"

namespace miops::ctc_beam {

class Selection {
 public:
  explicit Selection(int most_candidates)
      : standings_(new int64_t[most_candidates]),
        futures_(new uint64_t[most_candidates]),
        best_of_future_(new int32_t[SlotsFor(most_candidates)]) {}

  void Start(float floor) {
    floor_ = floor;
    count_ = 0;
  }

  void Offer(float gap, int move, int place, uint64_t future) {
    standings_[count_] = Standing::Of(gap, move, place);  // Overwritten unless it counts.
    futures_[count_] = future;
    count_ += gap >= floor_;
  }

  // Returns how many there are.
  int KeepBest(int beam_size, bool compares_futures) {
    if (count_ > beam_size && compares_futures) MarkDominated();
    int64_t* standings = standings_.get();
    if (count_ > beam_size) std::nth_element(standings, standings + beam_size, standings + count_);
    const int size = Min(count_, beam_size);
    // Counting vectorises, and has no branch to mispredict, so it beats a sort at these sizes.
    for (int i = 0; i < size; ++i) {
      int64_t place = 0;
      for (int j = 0; j < size; ++j) place += standings[j] < standings[i];
      kept_[place] = standings[i];
    }
    return size;
  }

  int64_t Kept(int place) const { return kept_[place]; }

 private:
  static uint32_t SlotsFor(int count) { return std::bit_ceil(4u * count); }

  void MarkDominated() {
    const uint32_t mask = SlotsFor(count_) - 1;
    std::fill_n(best_of_future_.get(), mask + 1, -1);
    for (int i = 0; i < count_; ++i) {
      uint32_t slot = futures_[i] & mask;
      while (best_of_future_[slot] >= 0 && futures_[best_of_future_[slot]] != futures_[i]) {
        slot = (slot + 1) & mask;
      }
      int32_t& best = best_of_future_[slot];
      if (best < 0) {
        best = i;
      } else {
        const int worse = standings_[i] < standings_[best] ? std::exchange(best, i) : i;
        standings_[worse] |= Standing::kDominated;
      }
    }
  }

  std::unique_ptr<int64_t[]> standings_;
  std::unique_ptr<uint64_t[]> futures_;
  std::unique_ptr<int32_t[]> best_of_future_;  // A hash table of candidates.
  int64_t kept_[kMaxBeam];
  float floor_ = 0;
  int count_ = 0;
};

}  // namespace miops::ctc_beam
