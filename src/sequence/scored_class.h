// A class with its score in one frame, and the order in which decoders prefer classes.
#pragma once

#include <type_traits>

#include "platform/portable.h"

namespace miops::sequence {

template <class Real>
struct ScoredClass {
  Real score;
  // As wide as the score, so that a shuffle moves no padding.
  std::conditional_t<sizeof(Real) == 8, int64_t, int32_t> label;

  // A tie goes to the lower class.
  MIOPS_INLINE bool IsBetterThan(const ScoredClass& other) const {
    return score > other.score || (score == other.score && label < other.label);
  }
};

struct Better {
  template <class Real>
  MIOPS_INLINE ScoredClass<Real> operator()(ScoredClass<Real> a, ScoredClass<Real> b) const {
    return Select(a.IsBetterThan(b), a, b);
  }
};

}  // namespace miops::sequence
