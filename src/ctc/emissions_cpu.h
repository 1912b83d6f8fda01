// How the CPU lays out a row's emissions: all the mantissas, and then all the exponents. So a
// vector of either is one load or store.
#pragma once

#include "ctc/row.h"

namespace miops::ctc {

template <class Real>
struct Emissions {
  using Int = typename Scaled<Real>::Int;

  Real* mantissas;
  Int* exponents;

  // From that slot on, in a row of so many real frames.
  static Emissions Of(const Row<Real>& row, int frames, int slot) {
    Real* mantissas = reinterpret_cast<Real*>(row.emissions) + int64_t{slot} * row.columns;
    return {mantissas, reinterpret_cast<Int*>(mantissas + int64_t{frames} * row.columns)};
  }

  Scaled<Real> operator[](int i) const { return {mantissas[i], exponents[i]}; }
  void Set(int i, Scaled<Real> value) const {
    mantissas[i] = value.mantissa;
    exponents[i] = value.exponent;
  }
};

}  // namespace miops::ctc
