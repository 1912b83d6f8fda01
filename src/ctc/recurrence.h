// The arithmetic of the lattice, which ctc.h describes.
#pragma once

#include "sequence/scaled.h"

namespace miops::ctc {

using namespace sequence;

// A label's state and that of the blank before it.
template <class Real>
struct Pair {
  Scaled<Real> blank, label;

  // Before the first frame.
  static MIOPS_INLINE Pair Start(bool is_first_pair) {
    return {.blank = Select(is_first_pair, Scaled<Real>::One(), Scaled<Real>::Zero()),
            .label = Scaled<Real>::Zero()};
  }

  // What reaches the pair on the next frame, before that frame's emissions. A path may go straight
  // from one label to the next only if they differ.
  MIOPS_INLINE Pair Inflow(Scaled<Real> previous_label, bool labels_differ) const {
    const Scaled<Real> into_blank = blank + previous_label;
    return {.blank = into_blank, .label = label + Select(labels_differ, into_blank, blank)};
  }

  MIOPS_INLINE Pair Emitting(Scaled<Real> blank_emission, Scaled<Real> label_emission) const {
    return {.blank = blank * blank_emission, .label = label * label_emission};
  }

  MIOPS_INLINE Pair Normalised() const {
    return {.blank = blank.Normalised(), .label = label.Normalised()};
  }
};

// Turns alpha * beta into a share of the row's total probability.
template <class Real>
struct Posterior {
  Real inverse_mantissa;
  typename Scaled<Real>::Int exponent;

  static MIOPS_INLINE Posterior Of(Scaled<Real> total) {
    return {.inverse_mantissa = 1 / total.mantissa, .exponent = total.exponent};
  }

  MIOPS_INLINE Real operator()(Scaled<Real> alpha, Scaled<Real> beta) const {
    // A GPU's lane that has no label brings any bits and drops the result, so the sum may wrap.
    using Bits = std::make_unsigned_t<typename Scaled<Real>::Int>;
    return Scaled<Real>::Shift(alpha.mantissa * beta.mantissa * inverse_mantissa,
                               Bits(alpha.exponent) + Bits(beta.exponent) - Bits(exponent));
  }
};

// The label positions that a complete path can be at on a slot. It takes at most one label a frame,
// so it is not past label `slot`, and has no more labels left than frames.
struct Band {
  int first, end;

  static MIOPS_INLINE Band Of(int slot, int frames, int labels) {
    const int frames_left = frames - slot;
    return {.first = Max(0, labels - frames_left), .end = Min(labels, slot + 1)};
  }
};

}  // namespace miops::ctc
