// Words of global memory that one block writes while another reads them.
//
// These are relaxed atomics: each word arrives whole, and says nothing about any other word. They
// need no fence, which on gfx942 would write back a whole L2 cache.
#pragma once

#include "platform/gpu.h"

// How often a thread may look for a word before it gives up. On a GPU this takes several seconds.
#ifndef MIOPS_MOST_POLLS
#define MIOPS_MOST_POLLS (1 << 24)
#endif

namespace miops {

constexpr int kMostPolls = MIOPS_MOST_POLLS;

// The address must be aligned to all `kCount` words, of which there are 1, 2 or 4.
template <int kCount>
MIOPS_DEVICE void LoadRelaxed(const uint32_t* from, uint32_t* words) {
#if defined(__CUDACC__)
  static_assert(kCount == 1 || kCount == 4);
  if constexpr (kCount == 1) {
    asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(words[0]) : "l"(from));
  } else {
    asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(from));
  }
#else
  MIOPS_UNROLL
  for (int i = 0; i < kCount; ++i) {
#if defined(__HIP__)
    words[i] = __hip_atomic_load(from + i, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
#else
    words[i] = from[i];
#endif
  }
#endif
}

// The condition is part of the instruction, since nvcc would put a branch around it.
template <int kCount>
MIOPS_DEVICE void StoreRelaxedIf(bool condition, uint32_t* to, const uint32_t* words) {
#if defined(__CUDACC__)
  MIOPS_UNROLL
  for (int i = 0; i < kCount; i += 2) {
    if constexpr (kCount == 1) {
      asm volatile(
          "{.reg .pred p; setp.ne.s32 p, %0, 0; @p st.relaxed.gpu.global.u32 [%1], %2;}" ::"r"(
              int{condition}),
          "l"(to), "r"(words[0]));
    } else {
      asm volatile(
          "{.reg .pred p; setp.ne.s32 p, %0, 0; @p st.relaxed.gpu.global.v2.u32 [%1], {%2, %3};}" ::
              "r"(int{condition}),
          "l"(to + i), "r"(words[i]), "r"(words[i + 1]));
    }
  }
#else
  if (!condition) return;
  MIOPS_UNROLL
  for (int i = 0; i < kCount; ++i) {
#if defined(__HIP__)
    __hip_atomic_store(to + i, words[i], __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
#else
    to[i] = words[i];
#endif
  }
#endif
}

// Goes between two looks, so that other waves get their turn.
MIOPS_DEVICE void Pause() {
#if !defined(__CUDACC__)
  __builtin_amdgcn_s_sleep(1);
#endif
}

}  // namespace miops
