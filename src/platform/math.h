// Arithmetic that is one instruction on a GPU, and vectorises on the CPU.
#pragma once

#include <cmath>
#include <limits>

#include "platform/portable.h"

namespace miops {

constexpr double kLog2E = 1.4426950408889634;
constexpr double kLn2 = 0.6931471805599453;

template <class Real>
constexpr Real kInfinity = std::numeric_limits<Real>::infinity();
template <class Real>
constexpr Real kNan = std::numeric_limits<Real>::quiet_NaN();
template <class Real>
constexpr Real kLowest = std::numeric_limits<Real>::lowest();

// A CPU splits a power of 2 into a whole number and a fraction. Adding this to a float leaves the
// nearest whole number in its low bits.
constexpr float kRounder = 0x1.8p23f;

// 2^(whole + fraction), for a fraction in [-0.5, 0.5]. `rounded` is whole + kRounder.
MIOPS_INLINE float Exp2OfParts(float rounded, float fraction) {
  // A polynomial fitted to (2^f - 1) / f.
  float series = 1.53533619e-04f;
  series = series * fraction + 1.33988744e-03f;
  series = series * fraction + 9.61843736e-03f;
  series = series * fraction + 5.55033247e-02f;
  series = series * fraction + 2.40226479e-01f;
  series = series * fraction + 6.93147203e-01f;
  const float whole_power = BitCast<float>((BitCast<uint32_t>(rounded) + 127) << 23);
  return (series * fraction + 1.0f) * whole_power;
}

// 2^x for x up to 127, within 2 ulp. Results under 2^-126 may be flushed to 0.
MIOPS_INLINE float Exp2(float x) {
#if defined(__CUDA_ARCH__)
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
#elif defined(__HIP_DEVICE_COMPILE__)
  return __builtin_amdgcn_exp2f(x);
#else
  x = Max(x, -127.0f);
  const float rounded = x + kRounder;
  return Exp2OfParts(rounded, x - (rounded - kRounder));
#endif
}
MIOPS_INLINE double Exp2(double x) { return ::exp2(x); }

// a / b within 2 ulp, for a divisor of moderate size.
MIOPS_INLINE float FastDivide(float a, float b) {
#if defined(__CUDA_ARCH__)
  float reciprocal;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(b));
  return a * reciprocal;
#elif defined(__HIP_DEVICE_COMPILE__)
  return a * __builtin_amdgcn_rcpf(b);
#else
  return a / b;
#endif
}
MIOPS_INLINE double FastDivide(double a, double b) { return a / b; }

MIOPS_INLINE float Log1p(float x) { return ::log1pf(x); }
MIOPS_INLINE double Log1p(double x) { return ::log1p(x); }

MIOPS_INLINE double ExpOfMinusAbs(double z) { return ::exp(-::fabs(z)); }

// Rounding z * log2(e) would cost |z| ulp. A GPU puts that error back with a first-order term, and
// a CPU takes the fraction from the exact product.
MIOPS_INLINE float ExpOfMinusAbs(float z) {
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
  constexpr float kLn2High = static_cast<float>(kLn2);
  constexpr float kLn2Low = static_cast<float>(kLn2 - kLn2High);
  const float exponent = -Min(::fabsf(z), 100.0f);  // Keeps an infinity out of the error term.
  const float power = exponent * static_cast<float>(kLog2E);
  const float error = ::fmaf(power, -kLn2Low, ::fmaf(power, -kLn2High, exponent));
  const float rounded = Exp2(power);
  return rounded * error + rounded;
#else
  constexpr float kHigh = static_cast<float>(kLog2E), kLow = static_cast<float>(kLog2E - kHigh);
  const float size = Min(::fabsf(z), 88.0f);  // That gives 2^-127, which is flushed to 0.
  const float rounded = ::fmaf(size, -kHigh, kRounder);
  return Exp2OfParts(rounded, ::fmaf(size, -kLow, ::fmaf(size, -kHigh, kRounder - rounded)));
#endif
}

MIOPS_INLINE double Log1pOfUnit(double u) { return Log1p(u); }

// u times a polynomial fitted to log(1 + u) / u on [0, 1].
MIOPS_INLINE float Log1pOfUnit(float u) {
  float series = 5.36482278e-03f;
  series = series * u - 3.00657861e-02f;
  series = series * u + 7.92045255e-02f;
  series = series * u - 1.37538015e-01f;
  series = series * u + 1.91536545e-01f;
  series = series * u - 2.48571636e-01f;
  series = series * u + 3.33213226e-01f;
  series = series * u - 4.99996480e-01f;
  return (series * u + 1.0f) * u;
}

// log(x) for a finite x of at least 1, with none of logf's special cases.
MIOPS_INLINE float LogFromOne(float x) {
  const int bits = BitCast<int>(x);
  const float exponent = BitCast<float>(BitCast<int>(kRounder) + (bits >> 23) - 127) - kRounder;
  const float mantissa = BitCast<float>((bits & 0x7fffff) | BitCast<int>(1.0f));
  return Log1pOfUnit(mantissa - 1) + exponent * static_cast<float>(kLn2);
}

MIOPS_INLINE uint64_t MultiplyHigh(uint64_t a, uint64_t b) {
#if defined(__CUDA_ARCH__)
  return __umul64hi(a, b);
#else
  return static_cast<uint64_t>(static_cast<unsigned __int128>(a) * b >> 64);
#endif
}

// a + b on NVIDIA's multiplier, for code that already keeps the integer adder and shifter full.
MIOPS_INLINE uint32_t AddByMultiplying(uint32_t a, uint32_t b) {
#if defined(__CUDA_ARCH__)
  uint32_t sum;  // Blocks are one-dimensional, but the assembler cannot know that this factor is 1.
  asm("mad.lo.u32 %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(blockDim.y), "r"(b));
  return sum;
#else
  return a + b;
#endif
}

// Division by a run-time constant as a multiplication, for dividends in [0, 2^63).
struct Divisor {
  int64_t value;
  uint64_t multiplier;
  int shift;

  // The multiplier is 2^(63 + shift) / value, just rounded up, where 2^shift is at least the value.
  static Divisor Of(int64_t value) {
    int shift = 0;
    while ((int64_t{1} << shift) < value) ++shift;
    const auto power = static_cast<unsigned __int128>(1) << (63 + shift);
    return {value, static_cast<uint64_t>(power / value) + 1, shift};
  }

  bool operator==(const Divisor&) const = default;

  MIOPS_INLINE int64_t Divide(int64_t dividend) const {
    return MultiplyHigh(multiplier, static_cast<uint64_t>(dividend) << 1) >> shift;
  }
};

}  // namespace miops
