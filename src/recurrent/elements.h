// Loads and stores of a cell's values, in arrays of [position, value, unit].
//
// The dtype is known only at run time. As a template parameter it would treble the number of
// kernels, to save a few instructions a step.
#pragma once

#include "platform/hints.h"
#include "recurrent/recurrent.h"

namespace miops::recurrent {

// A cell at one step.
struct Visit {
  unsigned position;
  int length;    // Its row's, or -1 if there is no row.
  bool exists;   // Whether it has a place in the arrays.
  bool is_real;  // Whether that place is not padding.
};

// The address of a unit's first value, where each unit has `count`.
template <class T>
MIOPS_DEVICE T* AddressOf(const Layer& layer, const void* array, int count, unsigned position,
                          unsigned unit) {
  const unsigned stride = count * layer.width;
  return static_cast<T*>(const_cast<void*>(array)) + (uint64_t{position} * stride + unit);
}

// Values as they were loaded. Converting one would wait for its load, so that comes later.
template <int kCount>
struct Loaded {
  uint32_t bits[kCount] = {};

  // The count is kCount, or one less.
  MIOPS_DEVICE void Load(const Layer& layer, const void* array, int count, unsigned position,
                         int unit) {
    const auto load = [&]<class Bits>(Bits) {
      const Bits* from = AddressOf<Bits>(layer, array, count, position, unit);
      MIOPS_UNROLL
      for (int i = 0; i < kCount; ++i) {
        if (i + 1 < kCount || count == kCount) bits[i] = from[i * layer.width];
      }
    };
    layer.dtype == DType::kFloat32 ? load(uint32_t{}) : load(uint16_t{});
  }

  MIOPS_DEVICE void Convert(DType dtype, float (&values)[kCount]) const {
    WithElementType(dtype, [&]<class T>(T) {
      using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint16_t>;
      MIOPS_UNROLL
      for (int i = 0; i < kCount; ++i) values[i] = Widen(BitCast<T>(static_cast<Bits>(bits[i])));
    });
  }
};

// The count is kCount, or one less.
template <class T, int kCount>
MIOPS_DEVICE void StoreValues(const Layer& layer, void* array, int count, unsigned position,
                              int unit, const float (&values)[kCount]) {
  T* to = AddressOf<T>(layer, array, count, position, unit);
  MIOPS_UNROLL
  for (int i = 0; i < kCount; ++i) {
    if (i + 1 < kCount || count == kCount) to[i * layer.width] = Narrow<T>(values[i]);
  }
}

// Of eight neighbouring units, whose values share a sector or two, each fetches one of the values.
MIOPS_DEVICE void PrefetchValues(const Layer& layer, const void* array, int count,
                                 unsigned position, unsigned unit) {
  const int value = unit % 8;
  if (value >= count) return;
  const unsigned first = value * layer.width + unit;
  Prefetch(layer.dtype == DType::kFloat32
               ? static_cast<void*>(AddressOf<uint32_t>(layer, array, count, position, first))
               : AddressOf<uint16_t>(layer, array, count, position, first));
}

MIOPS_DEVICE Gates LoadBias(const ForwardProblem& problem, int direction, int unit) {
  const int width = problem.layer.width;
  const float* own = problem.bias + direction * kMostGates * width + unit;
  return {own[0], own[width], own[2 * width], own[3 * width]};
}

class ForwardInputs {
 public:
  MIOPS_DEVICE void Load(const ForwardProblem& problem, Visit visit, int unit) {
    const Layer& layer = problem.layer;
    if (visit.is_real)
      x_.Load(layer, problem.projected, GateCount(layer.cell), visit.position, unit);
  }

  static MIOPS_DEVICE void Prefetch(const ForwardProblem& problem, Visit visit, int unit) {
    const Layer& layer = problem.layer;
    if (!visit.is_real) return;
    PrefetchValues(layer, problem.projected, GateCount(layer.cell), visit.position, unit);
  }

  MIOPS_DEVICE Gates X(const Layer& layer) const {
    Gates x;
    x_.Convert(layer.dtype, x.at);
    return x;
  }

 private:
  Loaded<kMostGates> x_;
};

class BackwardInputs {
 public:
  MIOPS_DEVICE void Load(const BackwardProblem& problem, Visit visit, int unit) {
    const Layer& layer = problem.layer;
    if (!visit.is_real) return;
    dy_.Load(layer, problem.dy, 1, visit.position, unit);
    factors_.Load(layer, problem.factors, FactorCount(layer.cell), visit.position, unit);
  }

  static MIOPS_DEVICE void Prefetch(const BackwardProblem& problem, Visit visit, int unit) {
    const Layer& layer = problem.layer;
    if (!visit.is_real) return;
    PrefetchValues(layer, problem.dy, 1, visit.position, unit);
    PrefetchValues(layer, problem.factors, FactorCount(layer.cell), visit.position, unit);
  }

  MIOPS_DEVICE float Dy(const Layer& layer) const {
    float dy[1];
    dy_.Convert(layer.dtype, dy);
    return dy[0];
  }

  MIOPS_DEVICE Factors SavedFactors(const Layer& layer) const {
    Factors factors;
    factors_.Convert(layer.dtype, factors.at);
    return factors;
  }

 private:
  Loaded<1> dy_;
  Loaded<kMostFactors> factors_;
};

struct ForwardOutputs {
  float y, previous;
  Factors factors;
};

MIOPS_DEVICE void StoreOutputs(const ForwardProblem& problem, Visit visit, int unit,
                               const ForwardOutputs& outputs) {
  const Layer& layer = problem.layer;
  if (!visit.exists) return;
  WithElementType(layer.dtype, [&]<class T>(T) {
    StoreValues<T>(layer, problem.y, 1, visit.position, unit, {outputs.y});
    if (!problem.factors) return;
    StoreValues<T>(layer, problem.previous, 1, visit.position, unit, {outputs.previous});
    StoreValues<T>(layer, problem.factors, FactorCount(layer.cell), visit.position, unit,
                   outputs.factors.at);
  });
}

MIOPS_DEVICE void StoreOutputs(const BackwardProblem& problem, Visit visit, int unit,
                               const GateGradients& outputs) {
  const Layer& layer = problem.layer;
  if (!visit.exists) return;
  WithElementType(layer.dtype, [&]<class T>(T) {
    StoreValues<T>(layer, problem.d_projected, GateCount(layer.cell), visit.position, unit,
                   outputs.x.at);
    if (layer.cell == Cell::kGru) {
      StoreValues<T>(layer, problem.d_product, GateCount(Cell::kGru), visit.position, unit,
                     outputs.p.at);
    }
  });
}

}  // namespace miops::recurrent
