// Chooses a frame's best candidates on the CPU.
#pragma once

#include <algorithm>
#include <bit>
#include <memory>
#include <span>
#include <utility>

#include "ctc_beam/step.h"
#include "platform/threads.h"

namespace miops::ctc_beam {

// A candidate as one number, of which the least is the best. From the top, its bits say whether it
// is dominated, its gap, and its serial number, which counts candidates in the order that ties
// take.
struct Standing {
  static constexpr int kSerialBits = 17;  // Each place can stay, or grow by kMaxBeam tokens.
  static constexpr int64_t kDominated = int64_t{1} << (kSerialBits + 32);
  static constexpr int64_t kAfterAll = 2 * kDominated;

  static int64_t Of(float gap, int serial) {
    // Floats of one sign are in the order of their bits. Adding 0 turns -0 into 0.
    const uint32_t bits = BitCast<uint32_t>(gap + 0.0f);
    const uint32_t falling = bits >> 31 ? bits : bits ^ 0x7fffffff;
    return int64_t{falling} << kSerialBits | serial;
  }
  static int Serial(int64_t standing) { return standing & LowBits(kSerialBits); }
};

class Selection {
 public:
  explicit Selection(int most_candidates)
      : standings_(new int64_t[most_candidates + kCpuLanes]),
        futures_(new uint64_t[most_candidates]),
        best_of_future_(new int32_t[SlotsFor(most_candidates)]) {}

  // Starts again, with the candidates that reach the floor. The gaps are by serial number.
  void Take(std::span<const float> gaps, float floor) {
    int64_t* const standings = standings_.get();
    int count = 0;
    for (int serial = 0; serial < std::ssize(gaps); ++serial) {
      standings[count] = Standing::Of(gaps[serial], serial);
      count += gaps[serial] >= floor;
    }
    count_ = count;
  }

  int size() const { return count_; }

  template <class FutureOfSerial>
  void MarkDominated(FutureOfSerial future_of) {
    for (int i = 0; i < count_; ++i) futures_[i] = future_of(Standing::Serial(standings_[i]));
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

  // The serial numbers of the best, in order.
  std::span<const int> Best(int beam_size) {
    int64_t* const standings = standings_.get();
    if (count_ > beam_size) std::nth_element(standings, standings + beam_size, standings + count_);
    const int size = Min(count_, beam_size);
    // Counting has no branch to mispredict, so it beats a sort at these sizes. What fills up the
    // last vector comes to lie just past the end.
    std::fill_n(standings + size, kCpuLanes, Standing::kAfterAll);
    for (int first = 0; first < size; first += kCpuLanes) {
      int64_t places[kCpuLanes] = {};
      for (int other = 0; other < size; ++other) {
#pragma GCC unroll 1
        for (int i = 0; i < kCpuLanes; ++i) places[i] += standings[other] < standings[first + i];
      }
      for (int i = 0; i < kCpuLanes; ++i) best_[places[i]] = Standing::Serial(standings[first + i]);
    }
    return {best_, best_ + size};
  }

  // After Best.
  bool HasDominatedAmongBest(int beam_size) const {
    int64_t bits = 0;
    for (int i = 0; i < beam_size; ++i) bits |= standings_[i];
    return (bits & Standing::kDominated) != 0;
  }

 private:
  static uint32_t SlotsFor(int count) { return std::bit_ceil(4u * count); }

  std::unique_ptr<int64_t[]> standings_;
  std::unique_ptr<uint64_t[]> futures_;
  std::unique_ptr<int32_t[]> best_of_future_;  // A hash table of candidates.
  int best_[kMaxBeam + 1];
  int count_ = 0;
};

}  // namespace miops::ctc_beam
