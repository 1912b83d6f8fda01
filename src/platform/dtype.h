// The element types, and conversion to and from the type that each is computed in.
#pragma once

#include <type_traits>

#include "platform/call.h"
#include "platform/portable.h"

#if defined(__CUDACC__)
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace miops {

struct Float16 {
  uint16_t bits;
};
struct Bfloat16 {
  uint16_t bits;
};

template <class T>
using RealOf = std::conditional_t<std::is_same_v<T, double>, double, float>;

inline DType RealDType(DType dtype) { return dtype == DType::kFloat64 ? dtype : DType::kFloat32; }

// Calls `body` with a value of the element type.
template <class Body>
void DispatchFloat(DType dtype, Body body) {
  switch (dtype) {
    case DType::kFloat16:
      return body(Float16{});
    case DType::kBfloat16:
      return body(Bfloat16{});
    case DType::kFloat32:
      return body(float{});
    case DType::kFloat64:
      return body(double{});
    default:
      Require(false, "the dtype must be float16, bfloat16, float32 or float64");
  }
}

MIOPS_INLINE float Widen(float value) { return value; }
MIOPS_INLINE double Widen(double value) { return value; }
MIOPS_INLINE float Widen(Bfloat16 value) { return BitCast<float>(uint32_t{value.bits} << 16); }

// The host conversions select instead of branching, so that loops over them vectorise.
MIOPS_INLINE float Widen(Float16 value) {
#if defined(__CUDA_ARCH__)
  return __half2float(__ushort_as_half(value.bits));
#elif defined(__HIP_DEVICE_COMPILE__)
  return BitCast<_Float16>(value);
#else
  const int32_t magnitude = value.bits & 0x7fff;
  const uint32_t subnormal = BitCast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24f);
  // The exponent's bias grows from 15 to 127. That of an infinity or a NaN goes from 31 to 255.
  const int32_t added_to_exponent = magnitude >= 0x7c00 ? 255 - 31 : 127 - 15;
  const uint32_t normal = (magnitude << 13) + (added_to_exponent << 23);
  const uint32_t sign = (value.bits & 0x8000u) << 16;
  return BitCast<float>(sign | (magnitude < 0x400 ? subnormal : normal));
#endif
}

// Rounds to nearest, ties to even.
template <class T>
MIOPS_INLINE T Narrow(RealOf<T> value) {
  return value;
}

template <>
MIOPS_INLINE Bfloat16 Narrow<Bfloat16>(float value) {
#if defined(__CUDA_ARCH__)
  return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
#else
  const uint32_t bits = BitCast<uint32_t>(value);
  // Adding just under half a unit, and the last bit that stays, sends ties to even.
  const uint32_t rounded = bits + 0x7fff + ((bits >> 16) & 1);
  return {static_cast<uint16_t>((value != value ? 0x7fc00000 : rounded) >> 16)};
#endif
}

template <>
MIOPS_INLINE Float16 Narrow<Float16>(float value) {
#if defined(__CUDA_ARCH__)
  return {__half_as_ushort(__float2half_rn(value))};
#elif defined(__HIP_DEVICE_COMPILE__)
  // The barrier stops the compiler from fusing a preceding product into the conversion, which
  // would skip the rounding to float32 that the other platforms make.
  asm("" : "+v"(value));
  return BitCast<Float16>(static_cast<_Float16>(value));
#else
  const uint32_t bits = BitCast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffffff;
  // Next to 0.5, float32's spacing is that of float16's subnormals, so the sum does the rounding.
  const uint32_t subnormal = BitCast<uint32_t>(BitCast<float>(magnitude) + 0.5f) - 0x3f000000;
  const uint32_t rebiased = magnitude - ((127 - 15) << 23);
  const uint32_t normal = (rebiased + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  constexpr uint32_t kLeastNormal = (127 - 14) << 23;  // 2^-14, as a float32.
  constexpr uint32_t kHalfInfinity = 0x7c00, kHalfNan = 0x7e00;
  const uint32_t number = magnitude < kLeastNormal ? subnormal : Min(normal, kHalfInfinity);
  const uint32_t sign = (bits >> 16) & 0x8000;
  return {static_cast<uint16_t>(sign | (value != value ? kHalfNan : number))};
#endif
}

}  // namespace miops
