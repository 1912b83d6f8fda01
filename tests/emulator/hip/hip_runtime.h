// As much of HIP as the kernels use, for the host. See emulator.cc.
#pragma once

#include <cstddef>
#include <functional>
#include <string>

#define __global__
#define __device__
#define __launch_bounds__(...)
#define __syncthreads() emulator::Barrier(__FILE__, __LINE__)

#define MIOPS_SHARED(Type, name)       \
  static constexpr char name##_site{}; \
  Type& name = *static_cast<Type*>(emulator::SharedMemory(&name##_site, sizeof(Type)))
#define MIOPS_KERNEL_ADDRESS(kernel) emulator::Kernel<kernel>()

#if defined(__GFX9__)
#define EMULATOR_WAVE 64
#else
#define EMULATOR_WAVE 32
#endif

struct dim3 {
  dim3(unsigned size = 1) : x(size) {}
  unsigned x;
};

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

using hipError_t = const char*;
using hipStream_t = void*;
constexpr hipError_t hipSuccess = nullptr;

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

void Barrier(const char* file, int line);
int Shuffle(int value, int source_lane);
void* SharedMemory(const void* site, size_t bytes);
long* RegisterKernel(const char* name);
hipError_t Run(int wave, unsigned blocks, unsigned threads, const std::function<void()>& kernel);

// Every kernel that a launcher can choose gets a counter when the module loads.
template <auto kKernel>
struct Kernel {
  static const char* Name() { return __PRETTY_FUNCTION__; }
  static inline long* const launches = RegisterKernel(Name());
};

template <class Arguments>
void Call(void (*kernel)(Arguments), void* arguments) {
  kernel(*static_cast<Arguments*>(arguments));
}

}  // namespace emulator

template <auto kKernel>
hipError_t hipLaunchKernel(emulator::Kernel<kKernel> kernel, dim3 blocks, dim3 threads,
                           void** arguments, size_t, hipStream_t) {
  return emulator::Run(EMULATOR_WAVE, blocks.x, threads.x, [&] {
    ++*kernel.launches;
    emulator::Call(kKernel, arguments[0]);
  });
}

inline const char* hipGetErrorString(hipError_t error) { return error; }

inline int __shfl_up(int value, unsigned distance) {
  const unsigned lane = threadIdx.x % EMULATOR_WAVE;
  return emulator::Shuffle(value, lane >= distance ? lane - distance : lane);
}

inline int __shfl_xor(int value, int mask) {
  const int lane = threadIdx.x % EMULATOR_WAVE;
  return emulator::Shuffle(value, (lane ^ mask) < EMULATOR_WAVE ? lane ^ mask : lane);
}

inline int __builtin_amdgcn_readfirstlane(int value) { return emulator::Shuffle(value, 0); }

template <class T>
T atomicAdd(T* address, T value) {
  const T old = *address;
  *address = old + value;
  return old;
}
