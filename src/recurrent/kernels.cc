// The recurrence on a CPU, a few rows at a time, which share each read of the weights.
#include <algorithm>
#include <span>
#include <vector>

#include "platform/threads.h"
#include "recurrent/product_cpu.h"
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
  Floats c = Floats(width), h = Floats(Panels::RoomFor(width));
  Floats gates = Floats(Panels::RoomFor(columns));  // The recurrent products, or their gradient.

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

// For each row, to += from weights.
void AddProducts(std::span<Row> rows, Floats Row::* from, const Panels& weights, Floats Row::* to) {
  const float* vectors[Panels::kMostRows];
  float* sums[Panels::kMostRows];
  for (size_t i = 0; i < rows.size(); ++i) {
    vectors[i] = (rows[i].*from).data();
    sums[i] = (rows[i].*to).data();
  }
  weights.AddProducts(rows.size(), vectors, sums);
}

int LongestOf(std::span<const Row> rows) {
  return std::ranges::max_element(rows, {}, &Row::length)->length;
}

template <Cell kCell>
void Forward(const ForwardProblem& problem, const Panels& weights, std::span<Row> rows) {
  const Layer& layer = problem.layer;
  const int width = layer.width, saved = FactorCount(kCell) * width, longest = LongestOf(rows);
  const float* bias = problem.bias + rows[0].direction * kMostGates * width;
  const bool backwards = layer.RunsBackwards(Pass::kForward, rows[0].direction);
  const Floats zeros(saved);
  Floats x(rows[0].columns), factors(saved);
  for (int step = 0; step < layer.steps; ++step) {
    if (step < longest) AddProducts(rows, &Row::h, weights, &Row::gates);
    for (Row& row : rows) {
      const int64_t position =
          layer.Position(row.index, row.direction, step, row.length, backwards);
      const bool is_real = step < row.length;
      Write(layer.dtype, problem.previous, position, is_real ? row.h : zeros, width);
      if (is_real) {
        Read(layer.dtype, problem.projected, position, x);
        StepUnitsForward<kCell>(width, row.c.data(), row.h.data(), x.data(), bias, row.gates.data(),
                                factors.data());
      }
      std::ranges::fill(row.gates, 0.0f);
      Write(layer.dtype, problem.y, position, is_real ? row.h : zeros, width);
      Write(layer.dtype, problem.factors, position, is_real ? factors : zeros, saved);
    }
  }
  for (const Row& row : rows) row.StoreCarry();
}

template <Cell kCell>
void Backward(const BackwardProblem& problem, const Panels& transposed, std::span<Row> rows) {
  const Layer& layer = problem.layer;
  const int width = layer.width, columns = rows[0].columns, longest = LongestOf(rows);
  const bool backwards = layer.RunsBackwards(Pass::kBackward, rows[0].direction);
  const Floats zeros(columns);
  Floats dy(width), factors(FactorCount(kCell) * width), dx(columns);
  for (int step = 0; step <= layer.steps; ++step) {
    for (Row& row : rows) {
      // Now, since the longer rows' products go on adding to it.
      if (step == row.length) row.StoreCarry();
      if (step == layer.steps) continue;
      const int64_t position =
          layer.Position(row.index, row.direction, step, row.length, backwards);
      const bool is_real = step < row.length;
      if (is_real) {
        Read(layer.dtype, problem.dy, position, dy);
        Read(layer.dtype, problem.factors, position, factors);
        StepUnitsBackward<kCell>(width, row.c.data(), row.h.data(), dy.data(), factors.data(),
                                 dx.data(), row.gates.data());
      }
      Write(layer.dtype, problem.d_projected, position, is_real ? dx : zeros, columns);
      Write(layer.dtype, problem.d_product, position, is_real ? row.gates : zeros, columns);
    }
    if (step < longest) AddProducts(rows, &Row::gates, transposed, &Row::h);
  }
}

Panels WeightsOf(const Layer& layer, int direction, Pass pass) {
  const int width = layer.width, columns = GateCount(layer.cell) * width;
  Floats weights(width * columns);
  Read(layer.dtype, layer.weights, direction, weights);
  if (pass == Pass::kForward) {
    return Panels(width, columns, [&](int i, int j) { return weights[i * columns + j]; });
  }
  return Panels(columns, width, [&](int j, int i) { return weights[i * columns + j]; });
}

template <auto kLstm, auto kGru, class Problem>
void ForEachFewRows(Device device, const Problem& problem, Pass pass) {
  const Layer& layer = problem.layer;
  constexpr int kFew = Panels::kMostRows;
  const int64_t piece = kFew * ItemsPerTask(int64_t{layer.steps} * kFew * kMostGates * layer.width);
  for (int direction = 0; direction < layer.directions; ++direction) {
    const Panels weights = WeightsOf(layer, direction, pass);
    ParallelFor(device, layer.rows, piece, [&](int64_t first, int64_t end) {
      for (; first < end; first += kFew) {
        std::vector<Row> rows;
        for (int row = first; row < Min(first + kFew, end); ++row) {
          rows.push_back({layer, row, direction});
          rows.back().LoadCarry();
        }
        layer.cell == Cell::kLstm ? kLstm(problem, weights, rows) : kGru(problem, weights, rows);
      }
    });
  }
}

// For a result that has so many values for each unit and step, or is null.
void PreferHugePagesFor(const Layer& layer, void* result, int values) {
  const int64_t units = int64_t{layer.rows} * layer.steps * layer.directions * layer.width;
  if (result) PreferHugePages(result, units * values * BytesOf(layer.dtype));
}

}  // namespace

ScratchSizes ScratchSizesOf(Pass, int, int, bool) { return {}; }

bool UsesMatrixCores(int, bool) { return false; }

void RunForward(Device device, const ForwardProblem& problem) {
  PreferHugePagesFor(problem.layer, problem.y, 1);
  PreferHugePagesFor(problem.layer, problem.previous, 1);
  PreferHugePagesFor(problem.layer, problem.factors, FactorCount(problem.layer.cell));
  ForEachFewRows<Forward<Cell::kLstm>, Forward<Cell::kGru>>(device, problem, Pass::kForward);
}

void RunBackward(Device device, const BackwardProblem& problem) {
  PreferHugePagesFor(problem.layer, problem.d_projected, GateCount(problem.layer.cell));
  PreferHugePagesFor(problem.layer, problem.d_product, GateCount(problem.layer.cell));
  ForEachFewRows<Backward<Cell::kLstm>, Backward<Cell::kGru>>(device, problem, Pass::kBackward);
}

}  // namespace miops::recurrent
