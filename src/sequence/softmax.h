// A frame's softmax, as two numbers. softmax_cpu.h and softmax_gpu.h compute them.
#pragma once

#include "platform/math.h"

namespace miops::sequence {

template <class Real>
struct Softmax {
  Real shift;     // The largest logit, or the lowest finite number if all are -inf.
  Real log2_sum;  // Of exp(logit - shift). NaN if a logit is NaN or +inf.

  MIOPS_INLINE bool IsNan() const { return log2_sum != log2_sum; }

  MIOPS_INLINE Real Probability(Real logit) const {
    return Exp2((logit - shift) * static_cast<Real>(kLog2E) - log2_sum);
  }
  MIOPS_INLINE Real LogProbability(Real logit) const {
    return logit - shift - log2_sum * static_cast<Real>(kLn2);
  }
};

}  // namespace miops::sequence
