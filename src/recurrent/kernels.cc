// The recurrence on a CPU, a row at a time. This beats XLA's loop only where a layer is narrow.
#include <algorithm>
#include <vector>

#include "platform/threads.h"
#include "recurrent/recurrent.h"

namespace miops::recurrent {
namespace {

using Floats = std::vector<float>;

// Fills `to` from the `position`th stretch of its size in an array.
void Read(DType dtype, const void* array, int64_t position, Floats& to) {
  WithElementType(dtype, [&]<class T>(T) {
    const T* from = static_cast<const T*>(array) + position * to.size();
    std::transform(from, from + to.size(), to.data(), [](T value) { return Widen(value); });
  });
}

// The opposite, for the first `count` values. A null array is skipped.
void Write(DType dtype, void* array, int64_t position, const Floats& from, int count) {
  if (!array) return;
  WithElementType(dtype, [&]<class T>(T) {
    T* to = static_cast<T*>(array) + position * count;
    std::transform(from.data(), from.data() + count, to,
                   [](float value) { return Narrow<T>(value); });
  });
}

// sums += vector matrix, for outputs from `first` on. kAtOnce of them stay in registers.
template <int kAtOnce = 64>
void AddProduct(const float* vector, int inputs, const float* matrix, float* sums, int outputs,
                int first = 0) {
  for (; first + kAtOnce <= outputs; first += kAtOnce) {
    float own[kAtOnce] = {};
    for (int i = 0; i < inputs; ++i) {
      const float* weights = matrix + i * outputs + first;
#pragma GCC unroll 8
      for (int j = 0; j < kAtOnce; ++j) own[j] += vector[i] * weights[j];
    }
    for (int j = 0; j < kAtOnce; ++j) sums[first + j] += own[j];
  }
  if constexpr (kAtOnce > 1) AddProduct<kAtOnce / 2>(vector, inputs, matrix, sums, outputs, first);
}

// The arrays of these two are [value, unit].
template <Cell kCell>
void StepUnitsForward(int width, float* c, float* h, const float* x, const float* bias,
                      const float* products, float* factors) {
  constexpr int kGates = GateCount(kCell), kFactors = FactorCount(kCell);
  MIOPS_INDEPENDENT_ITERATIONS
  for (int unit = 0; unit < width; ++unit) {
    const auto gates = [=](const float* all, int count) {
      const float last = count == kMostGates ? all[3 * width + unit] : 0;
      return Gates{all[unit], all[width + unit], all[2 * width + unit], last};
    };
    Carry carry = {c[unit], h[unit]};
    const Factors own = StepForward(kCell, carry, gates(x, kGates), gates(bias, kMostGates),
                                    gates(products, kGates));
    c[unit] = carry.c, h[unit] = carry.h;
    MIOPS_UNROLL
    for (int i = 0; i < kFactors; ++i) factors[i * width + unit] = own.at[i];
  }
}

template <Cell kCell>
void StepUnitsBackward(int width, float* dc, float* dh, const float* dy, const float* factors,
                       float* dx, float* dz) {
  constexpr int kGates = GateCount(kCell), kFactors = FactorCount(kCell);
  MIOPS_INDEPENDENT_ITERATIONS
  for (int unit = 0; unit < width; ++unit) {
    Factors own = {};
    MIOPS_UNROLL
    for (int i = 0; i < kFactors; ++i) own.at[i] = factors[i * width + unit];
    Carry gradient = {dc[unit], dh[unit] + dy[unit]};
    const GateGradients gates = StepBackward(kCell, gradient, own);
    dc[unit] = gradient.c, dh[unit] = gradient.h;
    MIOPS_UNROLL
    for (int i = 0; i < kGates; ++i) {
      dx[i * width + unit] = gates.x.at[i], dz[i * width + unit] = gates.p.at[i];
    }
  }
}

// One direction of one row.
struct Row {
  const Layer& layer;
  int index, direction;
  int width = layer.width, columns = GateCount(layer.cell) * width, length = layer.LengthOf(index);
  Floats c = Floats(width), h = Floats(width);

  void LoadCarry() {
    for (int unit = 0; unit < width; ++unit) {
      const Carry carry = layer.LoadCarry(layer.carry_in, index, direction, unit);
      c[unit] = carry.c, h[unit] = carry.h;
    }
  }
  void StoreCarry() const {
    for (int unit = 0; unit < width; ++unit) {
      layer.StoreCarry({c[unit], h[unit]}, index, direction, unit);
    }
  }
};

template <Cell kCell>
void Forward(const ForwardProblem& problem, const Floats& weights, Row row) {
  const Layer& layer = problem.layer;
  const int width = row.width, saved = FactorCount(kCell) * width;
  const float* bias = problem.bias + row.direction * kMostGates * width;
  const bool backwards = layer.RunsBackwards(Pass::kForward, row.direction);
  const Floats zeros(saved);
  Floats x(row.columns), products(row.columns), factors(saved);
  row.LoadCarry();
  for (int step = 0; step < layer.steps; ++step) {
    const int64_t position = layer.Position(row.index, row.direction, step, row.length, backwards);
    const bool is_real = step < row.length;
    Write(layer.dtype, problem.previous, position, is_real ? row.h : zeros, width);
    if (is_real) {
      Read(layer.dtype, problem.projected, position, x);
      std::fill(products.begin(), products.end(), 0.0f);
      AddProduct(row.h.data(), width, weights.data(), products.data(), row.columns);
      StepUnitsForward<kCell>(width, row.c.data(), row.h.data(), x.data(), bias, products.data(),
                              factors.data());
    }
    Write(layer.dtype, problem.y, position, is_real ? row.h : zeros, width);
    Write(layer.dtype, problem.factors, position, is_real ? factors : zeros, saved);
  }
  row.StoreCarry();
}

template <Cell kCell>
void Backward(const BackwardProblem& problem, const Floats& transposed, Row row) {
  const Layer& layer = problem.layer;
  const int width = row.width;
  const bool backwards = layer.RunsBackwards(Pass::kBackward, row.direction);
  const Floats zeros(row.columns);
  Floats dy(width), factors(FactorCount(kCell) * width), dx(row.columns), dz(row.columns);
  row.LoadCarry();
  for (int step = 0; step < layer.steps; ++step) {
    const int64_t position = layer.Position(row.index, row.direction, step, row.length, backwards);
    const bool is_real = step < row.length;
    if (is_real) {
      Read(layer.dtype, problem.dy, position, dy);
      Read(layer.dtype, problem.factors, position, factors);
      StepUnitsBackward<kCell>(width, row.c.data(), row.h.data(), dy.data(), factors.data(),
                               dx.data(), dz.data());
      AddProduct(dz.data(), row.columns, transposed.data(), row.h.data(), width);
    }
    Write(layer.dtype, problem.d_projected, position, is_real ? dx : zeros, row.columns);
    Write(layer.dtype, problem.d_product, position, is_real ? dz : zeros, row.columns);
  }
  row.StoreCarry();
}

Floats WeightsOf(const Layer& layer, int direction, Pass pass) {
  const int width = layer.width, columns = GateCount(layer.cell) * width;
  Floats weights(width * columns);
  Read(layer.dtype, layer.weights, direction, weights);
  if (pass == Pass::kForward) return weights;
  Floats transposed(weights.size());
  for (int i = 0; i < width; ++i) {
    for (int j = 0; j < columns; ++j) transposed[j * width + i] = weights[i * columns + j];
  }
  return transposed;
}

template <auto kLstm, auto kGru, class Problem>
void ForEachRow(Device device, const Problem& problem, Pass pass) {
  const Layer& layer = problem.layer;
  const int64_t piece = ItemsPerTask(int64_t{layer.steps} * kMostGates * layer.width);
  for (int direction = 0; direction < layer.directions; ++direction) {
    const Floats weights = WeightsOf(layer, direction, pass);
    ParallelFor(device, layer.rows, piece, [&](int64_t first, int64_t end) {
      for (int row = first; row < end; ++row) {
        if (layer.cell == Cell::kLstm) {
          kLstm(problem, weights, {layer, row, direction});
        } else {
          kGru(problem, weights, {layer, row, direction});
        }
      }
    });
  }
}

}  // namespace

ScratchSizes ScratchSizesOf(Pass, int, int, bool) { return {}; }

bool UsesMatrixCores(int, bool) { return false; }

void RunForward(Device device, const ForwardProblem& problem) {
  ForEachRow<Forward<Cell::kLstm>, Forward<Cell::kGru>>(device, problem, Pass::kForward);
}

void RunBackward(Device device, const BackwardProblem& problem) {
  ForEachRow<Backward<Cell::kLstm>, Backward<Cell::kGru>>(device, problem, Pass::kBackward);
}

}  // namespace miops::recurrent
