// The matrix cores' product of float16 tiles. Only NVIDIA's is here, so AMD's chips do without.
#pragma once

#include "platform/wave.h"

namespace miops {

#if defined(__CUDACC__)
// The host chooses the kernel, so every chip of the build must have them. Turing is the first.
constexpr int kBuiltForChips[] = {__CUDA_ARCH_LIST__};  // The oldest comes first.
constexpr bool kHasMatrixCores = kBuiltForChips[0] >= 750;
#elif defined(__HIP__)
constexpr bool kHasMatrixCores = false;
#else
// A host implementation of <hip/hip_runtime.h> imitates NVIDIA's instruction.
constexpr bool kHasMatrixCores = kWave == 32;
#endif

// A wave of 32 lanes computes C[16, 8] += A[16, 16] B[16, 8]. Lane 4 g + q holds:
//
//   a.x, a.z   A[g, 4 q ... 4 q + 3], two to a word      c[0], c[1]   C[g, 2 q], C[g, 2 q + 1]
//   a.y, a.w   the same of row g + 8                     c[2], c[3]   the same of row g + 8
//   b.x, b.y   B[4 q ... 4 q + 3, g]
//
// NVIDIA's manual numbers the inner axis in another order, which makes no difference to a sum.
MIOPS_DEVICE void MultiplyTiles([[maybe_unused]] float (&c)[4], [[maybe_unused]] uint4 a,
                                [[maybe_unused]] uint2 b) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
#elif defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 750
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
      " {%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};"
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
      " {%0, %1, %2, %3}, {%6, %7}, {%9}, {%0, %1, %2, %3};"
      : "+&f"(c[0]), "+&f"(c[1]), "+&f"(c[2]), "+&f"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
#elif !defined(__CUDACC__) && !defined(__HIP__)
  emulator::MultiplyTiles(c, a, b);
#endif
}

// The largest value among each `kWidth` neighbouring lanes.
template <int kWidth>
MIOPS_DEVICE int LargestInLanes(int value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (kWidth == kWave) return __reduce_max_sync(~0u, value);
#endif
  return WaveReduce(value, kWidth, [](int a, int b) { return Max(a, b); });
}

}  // namespace miops
