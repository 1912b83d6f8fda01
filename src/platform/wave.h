// Wave width, shuffles and reductions. Every lane of a wave must reach each of these calls.
#pragma once

#include "platform/gpu.h"

namespace miops {

// Launchers size blocks in multiples of this. The host then never needs the real width, which
// differs between the code objects of one binary.
constexpr int kWidestWave = 64;
constexpr int kNarrowestWave = 32;

// For device code only: the host pass of a HIP compiler always sees 32.
#if defined(__GFX9__)
constexpr int kWave = 64;
#else
constexpr int kWave = 32;
#endif

template <class T, class Move>
MIOPS_DEVICE T ShuffleWords(T value, Move move) {
  struct Words {
    int at[sizeof(T) / sizeof(int)];
  };
  auto words = BitCast<Words>(value);
  MIOPS_UNROLL
  for (int& word : words.at) word = move(word);
  return BitCast<T>(words);
}

// The value of the lane `distance` below. Lanes that have none get their own.
template <class T>
MIOPS_DEVICE T ShuffleUp(T value, int distance) {
#if defined(__CUDACC__)
  return ShuffleWords(value, [=](int word) { return __shfl_up_sync(~0u, word, distance); });
#else
  return ShuffleWords(value, [=](int word) { return __shfl_up(word, distance); });
#endif
}

template <class T>
MIOPS_DEVICE T ShuffleXor(T value, int mask) {
#if defined(__CUDACC__)
  return ShuffleWords(value, [=](int word) { return __shfl_xor_sync(~0u, word, mask); });
#else
  return ShuffleWords(value, [=](int word) { return __shfl_xor(word, mask); });
#endif
}

// This thread's wave in its block. The compiler knows that all lanes agree on the result, so a
// branch on it needs no handling for divergence.
MIOPS_DEVICE int WaveIndex() {
#if defined(__CUDACC__)
  return __shfl_sync(~0u, threadIdx.x / kWave, 0);
#else
  return __builtin_amdgcn_readfirstlane(threadIdx.x / kWave);
#endif
}

struct Sum {
  template <class T>
  MIOPS_DEVICE T operator()(const T& a, const T& b) const {
    return a + b;
  }
};

template <class T, int kMaxThreads>
struct PerWave {
  T at[kMaxThreads / kWave];
};

// A team is `width` neighbouring threads. This combines each team's values in a fixed order, and
// gives every member the result. The width is a power of two, or over a wave's. `combine` must be
// commutative.
template <class T, class Combine>
MIOPS_DEVICE T WaveReduce(T value, int width, Combine combine) {
  MIOPS_UNROLL
  for (int mask = 1; mask < kWave; mask *= 2) {
    if (mask < width) value = combine(value, ShuffleXor(value, mask));
  }
  return value;
}

// The same for teams of any power of two, or the whole block. All of the block must call this.
template <class T, int kMaxThreads, class Combine>
MIOPS_DEVICE T TeamReduce(T value, int width, PerWave<T, kMaxThreads>& shared, Combine combine) {
  value = WaveReduce(value, width, combine);
  if (width <= kWave) return value;
  if (threadIdx.x % kWave == 0) shared.at[threadIdx.x / kWave] = value;
  __syncthreads();
  const T* team = shared.at + threadIdx.x / width * (width / kWave);
  value = team[0];
  for (int wave = 1; wave < width / kWave; ++wave) value = combine(value, team[wave]);
  __syncthreads();
  return value;
}

struct Prefix {
  int before;  // The sum over the threads below this one.
  int total;
};

template <int kMaxThreads>
MIOPS_DEVICE Prefix BlockPrefixSum(int value, PerWave<int, kMaxThreads>& shared) {
  const int lane = threadIdx.x % kWave;
  const int own_wave = threadIdx.x / kWave;
  int inclusive = value;
  MIOPS_UNROLL
  for (int distance = 1; distance < kWave; distance *= 2) {
    const int below = ShuffleUp(inclusive, distance);
    if (lane >= distance) inclusive += below;
  }
  if (lane == kWave - 1) shared.at[own_wave] = inclusive;
  __syncthreads();
  Prefix prefix{inclusive - value, 0};
  for (int wave = 0; wave < static_cast<int>(blockDim.x) / kWave; ++wave) {
    if (wave < own_wave) prefix.before += shared.at[wave];
    prefix.total += shared.at[wave];
  }
  __syncthreads();
  return prefix;
}

// The smallest block that has a thread for each of `count` items on any chip.
constexpr int WholeWaves(int count) {
  return static_cast<int>(CeilDiv(count, kWidestWave)) * kWidestWave;
}

}  // namespace miops
