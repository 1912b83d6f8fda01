// Launching a kernel. Kernels are written in HIP, and this maps them onto CUDA.
#pragma once

#include <string>

#include "platform/call.h"
#include "platform/portable.h"

#if defined(__CUDACC__)
#include <cuda_runtime.h>
#define hipError_t cudaError_t
#define hipGetErrorString cudaGetErrorString
#define hipLaunchKernel cudaLaunchKernel
#define hipStream_t cudaStream_t
#define hipSuccess cudaSuccess
// Without the qualifier, indexing an argument's array can copy all of it to local memory.
#define MIOPS_ARGUMENTS const __grid_constant__
// Caps the registers so that `blocks` fit on a multiprocessor. Turing's holds only 1,024 threads.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#define MIOPS_BOUNDS(threads, blocks) __launch_bounds__(threads, Min(blocks, 1024 / (threads)))
#else
#define MIOPS_BOUNDS(threads, blocks) __launch_bounds__(threads, blocks)
#endif
#else
#include <hip/hip_runtime.h>
#define MIOPS_ARGUMENTS const
// HIP's second bound counts waves, and ours are tuned for NVIDIA.
#define MIOPS_BOUNDS(threads, blocks) __launch_bounds__(threads)
#endif

// A host implementation of <hip/hip_runtime.h> defines these two itself.
#ifndef MIOPS_SHARED
#define MIOPS_SHARED(Type, name) __shared__ Type name
#define MIOPS_KERNEL_ADDRESS(kernel) reinterpret_cast<const void*>(kernel)
#endif

#define MIOPS_DEVICE __device__ inline __attribute__((always_inline))

namespace miops {

// Suits every kernel that streams through memory: several such blocks fit on any multiprocessor.
constexpr int kBlockThreads = 256;

// Queues a kernel that takes one struct. An empty grid is an error in HIP, so it is skipped.
template <auto kKernel, class Arguments>
void Launch(Device device, int64_t blocks, int threads, Arguments arguments) {
  static_assert(std::is_same_v<decltype(kKernel), void (*)(Arguments)>);
  static_assert(sizeof(Arguments) <= 4096 - 256, "AMD adds up to 256 bytes, and allows 4 KiB");
  if (blocks == 0) return;
  Require(blocks * threads < (int64_t{1} << 32), "the input needs more than 2^32 GPU threads");
  void* pointers[] = {&arguments};
  const hipError_t status =
      hipLaunchKernel(MIOPS_KERNEL_ADDRESS(kKernel), dim3(blocks), dim3(threads), pointers, 0,
                      static_cast<hipStream_t>(device.handle));
  if (status != hipSuccess) {
    throw std::runtime_error(std::string("kernel launch failed: ") + hipGetErrorString(status) +
                             ". If jax_miops was built for another GPU, install it again on this "
                             "machine or name this GPU's architecture");
  }
}

}  // namespace miops
