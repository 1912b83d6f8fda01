// Both functions go through exp(-|x * y|), which lies in [0, 1], so nothing overflows.
#pragma once

#include "platform/math.h"

namespace miops::soft_margin {

template <class Real>
MIOPS_INLINE Real LabelOf(Real y, float zero_label) {
  return Select<Real>(y == 0, zero_label, y);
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
