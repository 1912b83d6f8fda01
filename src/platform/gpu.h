// Launching a kernel. Kernels are written in HIP, and this maps them onto CUDA.
#pragma once

#include <type_traits>

#include "platform/array.h"
#include "platform/device.h"
#include "platform/portable.h"

#if defined(__CUDACC__)
#include <cuda_runtime.h>
#define hipDeviceProp_t cudaDeviceProp
#define hipError_t cudaError_t
#define hipFuncAttributes cudaFuncAttributes
#define hipFuncGetAttributes cudaFuncGetAttributes
#define hipGetDevice cudaGetDevice
#define hipGetDeviceCount cudaGetDeviceCount
#define hipGetDeviceProperties cudaGetDeviceProperties
#define hipGetErrorString cudaGetErrorString
#define hipGetLastError cudaGetLastError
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

// A host implementation of <hip/hip_runtime.h> defines these itself.
#ifndef MIOPS_DEVICE
#define MIOPS_DEVICE __device__ inline __attribute__((always_inline))
#define MIOPS_SHARED(Type, name) __shared__ Type name
#define MIOPS_KERNEL_ADDRESS(kernel) reinterpret_cast<const void*>(kernel)
#endif

namespace miops {

// Suits every kernel that streams through memory: several such blocks fit on any multiprocessor.
constexpr int kBlockThreads = 256;

void LaunchByAddress(Device device, const void* kernel, int64_t blocks, int threads,
                     void* arguments);

// Queues a kernel that takes one struct. With no blocks it does nothing.
template <auto kKernel, class Arguments>
void Launch(Device device, int64_t blocks, int threads, Arguments arguments) {
  static_assert(std::is_same_v<decltype(kKernel), void (*)(Arguments)>);
  static_assert(sizeof(Arguments) <= 4096 - 256, "AMD adds up to 256 bytes, and allows 4 KiB");
  LaunchByAddress(device, MIOPS_KERNEL_ADDRESS(kKernel), blocks, threads, &arguments);
}

}  // namespace miops
