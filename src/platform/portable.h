// What code shared by the CPU and GPU kernels may use.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#if defined(__CUDACC__) || defined(__HIP__)
#define MIOPS_INLINE __host__ __device__ inline __attribute__((always_inline))
#define MIOPS_UNROLL _Pragma("unroll")
#define MIOPS_NO_UNROLL _Pragma("unroll 1")
#else
#define MIOPS_INLINE inline
#define MIOPS_UNROLL _Pragma("GCC unroll 32")
#define MIOPS_NO_UNROLL
#endif

#if defined(__HIP__)
#include <hip/hip_runtime.h>
#endif

namespace miops {

template <class To, class From>
MIOPS_INLINE To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(To));
  return to;
}

// Reads a buffer of words as an array of records. On a GPU, XLA aligns a buffer to 16 bytes, so the
// loads can be as wide as the record's size allows.
template <class Record>
MIOPS_INLINE Record LoadRecord(const void* buffer, int64_t index) {
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
  // As its own type, nvcc would load such a record field by field.
  using Loaded = std::conditional_t<sizeof(Record) == sizeof(uint4), uint4, Record>;
  return BitCast<Record>(static_cast<const Loaded*>(buffer)[index]);
#else
  Record record;
  memcpy(&record, static_cast<const char*>(buffer) + index * sizeof(Record), sizeof(Record));
  return record;
#endif
}

// A kernel's arguments, for one turn of a long loop. AMD's compiler would load every field that the
// loop uses ahead of it, and run out of scalar registers.
template <class Arguments>
MIOPS_INLINE const Arguments& ReadAfresh(const Arguments& arguments) {
  int zero = 0;
#if defined(__HIP_DEVICE_COMPILE__)
  asm volatile("" : "+s"(zero));
#endif
  return (&arguments)[zero];
}

// Chooses between values. With `?:` the compiler may choose between addresses, which takes both
// operands out of registers.
template <class T>
MIOPS_INLINE constexpr T Select(bool condition, T a, T b) {
  return condition ? a : b;
}

// The same by a mask, for a condition that a CPU cannot predict. Its compiler would use a branch.
MIOPS_INLINE float Blend(bool condition, float a, float b) {
  const uint32_t mask = -uint32_t{condition};
  return BitCast<float>((BitCast<uint32_t>(a) & mask) | (BitCast<uint32_t>(b) & ~mask));
}

template <class T>
MIOPS_INLINE constexpr T Min(T a, T b) {
  return b < a ? b : a;
}

// A NaN in `b` is ignored.
template <class T>
MIOPS_INLINE constexpr T Max(T a, T b) {
  return b > a ? b : a;
}

template <class T>
MIOPS_INLINE constexpr T Clamp(T value, T low, T high) {
  return Min(Max(value, low), high);
}

MIOPS_INLINE constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

// A word with its lowest `count` bits set, for a count under 32.
MIOPS_INLINE constexpr uint32_t LowBits(int count) { return (1u << count) - 1; }

MIOPS_INLINE constexpr bool HasBit(uint32_t bits, int position) { return (bits >> position) & 1; }

MIOPS_INLINE bool IsAligned(const void* pointer, int64_t bytes) {
  return reinterpret_cast<uintptr_t>(pointer) % bytes == 0;
}

}  // namespace miops
