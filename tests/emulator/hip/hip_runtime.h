// As much of HIP as the kernels use, for the host. See emulator.cc and runtime.cc.
#pragma once

#include <cstddef>
#include <utility>

#define __global__
#define __launch_bounds__(...)
#define __syncthreads() emulator::Barrier(__FILE__, __LINE__)

#define MIOPS_DEVICE inline
#define MIOPS_SHARED(Type, name)       \
  static constexpr char name##_site{}; \
  Type& name = *static_cast<Type*>(emulator::SharedMemory(&name##_site, sizeof(Type)))
#define MIOPS_DYNAMIC_SHARED(Type, name) \
  Type* const name = static_cast<Type*>(emulator::DynamicSharedMemory())
#define MIOPS_KERNEL_ADDRESS(kernel) &emulator::kernel_of<kernel>
#define MIOPS_MOST_POLLS 1000
#define MIOPS_ARCHITECTURES emulator::built_architecture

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

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

// From chip.cc.
extern const int wave_width;
extern const char* const built_architecture;

void Barrier(const char* file, int line);
void Poll();
void MultiplyTiles(float (&c)[4], uint4 a, uint2 b);  // See platform/matrix.h.
void* SharedMemory(const void* site, size_t bytes);
void* DynamicSharedMemory();

// What a kernel's address points to.
struct Kernel {
  void (*run_thread)(void* arguments);
  long* runs;
};

long* RegisterKernel(const char* name);

template <auto kKernel>
const char* NameOf() {
  return __PRETTY_FUNCTION__;
}

template <class Arguments>
void CallWith(void (*kernel)(Arguments), void* arguments) {
  kernel(*static_cast<Arguments*>(arguments));
}

// Every kernel that a launcher can choose gets a counter when the module loads.
template <auto kKernel>
inline const Kernel kernel_of = {[](void* arguments) { CallWith(kKernel, arguments); },
                                 RegisterKernel(NameOf<kKernel>())};

}  // namespace emulator

using hipError_t = const char*;
using hipStream_t = void*;
constexpr hipError_t hipSuccess = nullptr;

struct hipDeviceProp_t {
  const char* gcnArchName;
};
struct hipFuncAttributes {
  size_t sharedSizeBytes = 0;  // The emulator learns it only while the kernel runs.
};
enum hipDeviceAttribute_t {
  hipDeviceAttributeMaxSharedMemoryPerBlock,
  hipDeviceAttributeMultiprocessorCount
};

hipError_t hipGetDevice(int* gpu);
hipError_t hipGetDeviceCount(int* count);
hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int gpu);
hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int gpu);
hipError_t hipOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* kernel,
                                                        int threads, size_t shared_bytes);
hipError_t hipFuncGetAttributes(hipFuncAttributes* attributes, const void* kernel);
hipError_t hipLaunchKernel(const void* kernel, dim3 blocks, dim3 threads, void** arguments,
                           size_t shared_bytes, hipStream_t stream);
hipError_t hipGetLastError();
inline const char* hipGetErrorString(hipError_t error) { return error; }

int __shfl_up(int value, unsigned distance);
int __shfl_xor(int value, int mask);
int __builtin_amdgcn_readfirstlane(int value);
inline void __builtin_amdgcn_s_sleep(int) { emulator::Poll(); }

template <class T>
T atomicAdd(T* address, T value) {
  const T old = *address;
  *address = old + value;
  return old;
}

template <class T>
T atomicMin(T* address, T value) {
  return std::exchange(*address, value < *address ? value : *address);
}

inline int atomicExch(int* address, int value) { return std::exchange(*address, value); }
