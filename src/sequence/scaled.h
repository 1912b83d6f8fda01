// A number type for the probabilities of sequences: a mantissa with an integer exponent of its own.
//
// Log space loses absolute precision as the loss grows, and one scale a frame cannot cover the
// spread between its states. This has neither fault, and a step needs no exp or log.
#pragma once

#include <type_traits>

#include "platform/math.h"

namespace miops::sequence {

// The value is mantissa * 2^exponent. The mantissa is at least 1, even for zero, and grows by up to
// a factor of 6 a frame until it is normalised.
template <class Real>
struct alignas(2 * sizeof(Real)) Scaled {
  static constexpr bool kIsDouble = sizeof(Real) == 8;
  using Int = std::conditional_t<kIsDouble, int64_t, int32_t>;

  static constexpr int kFractionBits = kIsDouble ? 52 : 23;
  static constexpr Int kBias = kIsDouble ? 1023 : 127;
  // A shift this far makes any mantissa vanish in a sum, yet leaves it a normal number.
  static constexpr Int kLongestShift = kIsDouble ? 900 : 100;
  // Exponents stop here, so the sum of three cannot overflow.
  static constexpr Int kZeroExponent = -(Int{1} << (8 * sizeof(Int) - 3));
  // Zero can creep up by a few bits a frame, so everything under this counts as zero.
  static constexpr Int kLeastExponent = kZeroExponent / 2;

  Real mantissa;
  Int exponent;

  static MIOPS_INLINE Scaled Zero() { return {1, kZeroExponent}; }
  static MIOPS_INLINE Scaled One() { return {1, 0}; }

  // exp(score - shift). Anything outside (0, 1], NaN too, gives zero.
  static MIOPS_INLINE Scaled Exp(Real score, Real shift) {
    // In float32 the difference alone would be off by 1e-5 when scores are in the hundreds.
    const double exact = (double{score} - shift) * kLog2E;
    const bool in_range = (exact > kLeastExponent) & (exact <= 0);
    const double power = in_range ? exact : kZeroExponent;
    const double whole = ::floor(power);
    return {Exp2(static_cast<Real>(power - whole)), static_cast<Int>(whole)};
  }

  // value * 2^shift, by adding to the exponent field.
  static MIOPS_INLINE Real Shift(Real value, Int shift) {
    using Bits = std::make_unsigned_t<Int>;
    const auto clamped = static_cast<Bits>(Max(shift, -kLongestShift));
    return BitCast<Real>(BitCast<Bits>(value) + (clamped << kFractionBits));
  }

  // The same value with a mantissa in [1, 2).
  MIOPS_INLINE Scaled Normalised() const {
    const Int bits = BitCast<Int>(mantissa);
    const Int fraction = bits & ((Int{1} << kFractionBits) - 1);
    const Int growth = (bits >> kFractionBits) - kBias;
    return {BitCast<Real>(fraction | (kBias << kFractionBits)), exponent + growth};
  }

  MIOPS_INLINE bool IsZero() const { return exponent < kLeastExponent; }
  MIOPS_INLINE double Log() const { return ::log(double{mantissa}) + kLn2 * exponent; }

  friend MIOPS_INLINE Scaled operator+(Scaled a, Scaled b) {
    const Int top = Max(a.exponent, b.exponent);
    return {Shift(a.mantissa, a.exponent - top) + Shift(b.mantissa, b.exponent - top), top};
  }
  friend MIOPS_INLINE Scaled operator*(Scaled a, Scaled b) {
    return {a.mantissa * b.mantissa, Max(a.exponent + b.exponent, kZeroExponent)};
  }
};

// Chooses each field by itself, which keeps both values in registers.
template <class Real>
MIOPS_INLINE Scaled<Real> Select(bool condition, Scaled<Real> a, Scaled<Real> b) {
  return {condition ? a.mantissa : b.mantissa, condition ? a.exponent : b.exponent};
}

}  // namespace miops::sequence
