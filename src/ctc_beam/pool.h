// Chooses a frame's best candidates on the GPU, in shared memory.
//
// The block offers candidates in rounds, one for each thread. When another round might not fit, the
// pool is cut down to the beam's size. That loses nothing: whatever pushed a candidate out can only
// be replaced by a better one. Threads add in any order, but no two standings are equal.
#pragma once

#include "ctc_beam/step.h"
#include "platform/gpu.h"

namespace miops::ctc_beam {

// A thread for each place, and one more so that the leader's first growing is in the first round.
constexpr int kSearchThreads = kMaxBeam + 64;

class Pool {
 public:
  MIOPS_DEVICE void Clear() { count_ = 0; }

  MIOPS_DEVICE void Add(int64_t standing, uint64_t future) {
    const int index = atomicAdd(&count_, 1);
    standings_[index] = standing;
    futures_[index] = future;
  }

  MIOPS_DEVICE bool HasRoomForRound() const { return count_ <= kCapacity - kSearchThreads; }

  // Leaves the best in order, and returns how many they are. All of the block must call this.
  MIOPS_DEVICE int KeepBest(int beam_size, bool compares_futures) {
    const int count = count_;
    int64_t standings[kPerThread];
    uint64_t futures[kPerThread];
    ForOwn(count, [&](int own, int index) {
      standings[own] = standings_[index];
      futures[own] = futures_[index];
    });

    if (count > beam_size && compares_futures) {
      ForOwn(count, [&](int own, int) {
        bool is_dominated = false;
        for (int other = 0; other < count; ++other) {
          is_dominated |= (futures_[other] == futures[own]) & (standings_[other] < standings[own]);
        }
        if (is_dominated) standings[own] |= Standing::kDominated;
      });
      __syncthreads();
      ForOwn(count, [&](int own, int index) { standings_[index] = standings[own]; });
      __syncthreads();
    }

    int places[kPerThread];
    ForOwn(count, [&](int own, int) {
      places[own] = 0;
      for (int other = 0; other < count; ++other) places[own] += standings_[other] < standings[own];
    });
    __syncthreads();
    ForOwn(count, [&](int own, int) {
      standings_[places[own]] = standings[own];
      futures_[places[own]] = futures[own];
    });
    if (threadIdx.x == 0) count_ = Min(count, beam_size);
    __syncthreads();
    return Min(count, beam_size);
  }

  MIOPS_DEVICE int64_t Kept(int place) const { return standings_[place]; }

 private:
  static constexpr int kPerThread = 2;
  static constexpr int kCapacity = kPerThread * kSearchThreads;

  // Calls body(own, index) for this thread's candidates.
  template <class Body>
  static MIOPS_DEVICE void ForOwn(int count, Body body) {
    MIOPS_UNROLL
    for (int own = 0; own < kPerThread; ++own) {
      const int index = own * kSearchThreads + threadIdx.x;
      if (index < count) body(own, index);
    }
  }

  int64_t standings_[kCapacity];
  uint64_t futures_[kCapacity];
  int count_;
};

}  // namespace miops::ctc_beam
