// Both functions go through exp(-|x * y|), which lies in [0, 1], so nothing overflows.
#pragma once

#include "platform/math.h"

namespace miops::soft_margin {

MIOPS_INLINE double ExpOfMinusAbs(double z) { return ::exp(-::fabs(z)); }

// Rounding z * log2(e) would cost |z| ulp, so a first-order term puts the rounding error back.
MIOPS_INLINE float ExpOfMinusAbs(float z) {
  constexpr float kLn2High = static_cast<float>(kLn2);
  constexpr float kLn2Low = static_cast<float>(kLn2 - kLn2High);
  const float exponent = -Min(::fabsf(z), 100.0f);  // Keeps an infinity out of the error term.
  const float power = exponent * static_cast<float>(kLog2E);
  const float error = ::fmaf(-power, kLn2Low, ::fmaf(-power, kLn2High, exponent));
  const float rounded = Exp2(power);
  return rounded * error + rounded;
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

template <class Real>
MIOPS_INLINE Real LossOf(Real x, Real y) {
  const Real z = x * y;
  return Max(-z, Real{0}) + Log1pOfUnit(ExpOfMinusAbs(z));
}

template <class Real>
MIOPS_INLINE Real GradientOf(Real x, Real y, Real cotangent) {
  const Real z = x * y;
  const Real u = ExpOfMinusAbs(z);
  return FastDivide(z > 0 ? u : Real{1}, 1 + u) * -y * cotangent;
}

}  // namespace miops::soft_margin
