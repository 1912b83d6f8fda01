// Launching a kernel. Kernels are written in HIP, and this maps them onto CUDA.
#pragma once

#include <type_traits>

#include "platform/array.h"
#include "platform/device.h"
#include "platform/portable.h"

#if defined(__CUDACC__)
#include <cuda_runtime.h>
#define hipDeviceAttributeMultiprocessorCount cudaDevAttrMultiProcessorCount
#define hipDeviceGetAttribute cudaDeviceGetAttribute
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
#define hipOccupancyMaxActiveBlocksPerMultiprocessor cudaOccupancyMaxActiveBlocksPerMultiprocessor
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
// Names the memory that `Launch` was asked for, as an array of a type aligned to at most 16 bytes.
#define MIOPS_DYNAMIC_SHARED(Type, name)   \
  extern __shared__ uint4 name##_memory[]; \
  Type* const name = reinterpret_cast<Type*>(name##_memory)
#define MIOPS_KERNEL_ADDRESS(kernel) reinterpret_cast<const void*>(kernel)
#endif

namespace miops {

// Suits every kernel that streams through memory: several such blocks fit on any multiprocessor.
constexpr int kBlockThreads = 256;

void LaunchByAddress(Device device, const void* kernel, int64_t blocks, int threads,
                     void* arguments, int dynamic_shared_bytes);
int64_t ResidentBlocksByAddress(const void* kernel, int threads, int dynamic_shared_bytes);

// Queues a kernel that takes one struct. With no blocks it does nothing.
template <auto kKernel, class Arguments>
void Launch(Device device, int64_t blocks, int threads, Arguments arguments,
            int dynamic_shared_bytes = 0) {
  static_assert(std::is_same_v<decltype(kKernel), void (*)(Arguments)>);
  static_assert(sizeof(Arguments) <= 4096 - 256, "AMD adds up to 256 bytes, and allows 4 KiB");
  LaunchByAddress(device, MIOPS_KERNEL_ADDRESS(kKernel), blocks, threads, &arguments,
                  dynamic_shared_bytes);
}

// The limits of the GPU that a handler is running on. Asking touches no stream.
struct Chip {
  int multiprocessors;  // On a Radeon, pairs of compute units.
  int shared_bytes;     // The most for one block, static and dynamic together.
};
Chip CurrentChip();

// How many blocks of a kernel that GPU can hold at once, if it is otherwise idle. This may be too
// few, and is 0 if one block does not fit.
template <auto kKernel>
int64_t ResidentBlocks(int threads, int dynamic_shared_bytes = 0) {
  return ResidentBlocksByAddress(MIOPS_KERNEL_ADDRESS(kKernel), threads, dynamic_shared_bytes);
}

}  // namespace miops
