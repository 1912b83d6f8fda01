// Hints that steer a GPU compiler's choice of instructions. None changes a result.
#pragma once

#include "platform/gpu.h"

// For a long function that is seldom called, so that it takes no registers from the usual way.
// On AMD a call needs scratch memory, and there are registers to spare.
#if defined(__CUDACC__)
#define MIOPS_OUT_OF_LINE __device__ inline __noinline__
#else
#define MIOPS_OUT_OF_LINE MIOPS_DEVICE
#endif

namespace miops {

// Tells the compiler where a pointer points, when it cannot see where it came from.
template <class T>
MIOPS_DEVICE T* InGlobalMemory(T* pointer) {
#if defined(__CUDA_ARCH__)
  __builtin_assume(__isGlobal(pointer));
#endif
  return pointer;
}

// A kernel's arguments, for walking through with a pointer. Given one to the parameter itself,
// AMD's compiler copies all of it to scratch memory. Call this in the kernel's own body: the
// builtin means nothing in a function that is not inlined.
template <class Arguments>
MIOPS_DEVICE const Arguments& InArgumentMemory([[maybe_unused]] const Arguments& arguments) {
#if defined(__HIP_DEVICE_COMPILE__)
  return *(const Arguments*)__builtin_amdgcn_kernarg_segment_ptr();
#else
  return arguments;
#endif
}

// Hides how a value was computed. Otherwise the compiler may derive each address in an unrolled
// loop from scratch, in a dozen instructions instead of one.
template <class T>
MIOPS_DEVICE void KeepInRegister([[maybe_unused]] T& value) {
#if defined(__CUDA_ARCH__)
  if constexpr (std::is_pointer_v<T>) {
    asm volatile("" : "+l"(value));
  } else if constexpr (std::is_same_v<T, float>) {
    asm volatile("" : "+f"(value));
  } else if constexpr (std::is_same_v<T, int>) {
    asm volatile("" : "+r"(value));
  }
#endif
}

// A pointer to shared memory that stays in a register. NVIDIA's compiler would otherwise work it
// out again after every barrier.
template <class T>
class SharedPointer {
 public:
  SharedPointer() = default;
#if defined(__CUDA_ARCH__)
  MIOPS_DEVICE SharedPointer(T* pointer) : address_(__cvta_generic_to_shared(pointer)) {
    KeepInRegister(address_);
  }
  MIOPS_DEVICE T& operator[](int i) const {
    return static_cast<T*>(__cvta_shared_to_generic(static_cast<unsigned>(address_)))[i];
  }

 private:
  int address_;
#else
  MIOPS_DEVICE SharedPointer(T* pointer) : address_(pointer) {}
  MIOPS_DEVICE T& operator[](int i) const { return address_[i]; }

 private:
  T* address_;
#endif
};

// Makes AMD's compiler finish a value here. It would wait until the value's first use, and hold
// each comparison that goes into it in two scalar registers.
template <class T>
MIOPS_DEVICE void ComputeNow([[maybe_unused]] T& value) {
#if defined(__HIP_DEVICE_COMPILE__)
  asm volatile("" : "+v"(value));
#endif
}

// threadIdx.x, for a test inside a long loop. AMD's compiler would hold the outcome of each such
// test in two scalar registers throughout.
MIOPS_DEVICE int ThreadAfresh() {
  int thread = threadIdx.x;
  ComputeNow(thread);
  return thread;
}

// Keeps the compiler from moving code across this point. It would otherwise delay a load that was
// meant to be early, to save registers.
MIOPS_DEVICE void SchedulingFence() {
#if defined(__CUDACC__)
  __syncwarp();
#elif defined(__HIP__)
  __builtin_amdgcn_sched_barrier(0);
#endif
}

// Starts to bring an address of global memory into the L2 cache. Most of AMD's chips cannot.
MIOPS_DEVICE void Prefetch([[maybe_unused]] const void* address) {
#if defined(__CUDA_ARCH__)
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

}  // namespace miops
