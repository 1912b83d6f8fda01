// The arcs and the gradient on the CPU. cell.h has the equations.
#include <algorithm>

#include "sequence/scaled.h"
#include "sequence/softmax_cpu.h"
#include "transducer/cell.h"

namespace miops::transducer {
namespace {

// Up to this many tokens, each vector lane takes a cell. Summing across the lanes of one cell would
// cost more than its exponentials.
constexpr int kFewTokens = 64;

// Walks through the cells in the order of memory.
class Cursor {
 public:
  Cursor(const Grid& grid, int64_t index)
      : index_(index),
        row_(index / grid.CellsPerRow()),
        t_(static_cast<int>(index / grid.columns % grid.frames)),
        u_(static_cast<int>(index % grid.columns)) {}

  Cell Next(const Cells& cells) {
    const Cell cell = Cell::At(cells, index_++, row_, t_, u_);
    if (++u_ == cells.grid.columns) u_ = 0, ++t_;
    if (t_ == cells.grid.frames) t_ = 0, ++row_;
    return cell;
  }

 private:
  int64_t index_, row_;
  int t_, u_;
};

// Of kCpuLanes cells in a row, with few tokens.
template <class T>
void SoftmaxesByLane(const T* logits, int classes, int tokens, Softmax<RealOf<T>>* softmaxes) {
  using Real = RealOf<T>;
  // The compiler's own vector type, since it would keep an array of running values in memory.
  typedef Real Lanes __attribute__((vector_size(kCpuLanes * sizeof(Real))));
  Lanes scores[kFewTokens];
  Real* flat = reinterpret_cast<Real*>(scores);
  for (int c = 0; c < tokens; ++c) {
    for (int lane = 0; lane < kCpuLanes; ++lane) {
      flat[c * kCpuLanes + lane] = Widen(logits[lane * classes + c]);
    }
  }
  Lanes tops = Lanes{} + kLowest<Real>;
  for (int c = 0; c < tokens; ++c) tops = scores[c] > tops ? scores[c] : tops;
  for (int c = 0; c < tokens; ++c) scores[c] = (scores[c] - tops) * Real(kLog2E);
  for (int i = 0; i < tokens * kCpuLanes; ++i) flat[i] = Exp2(flat[i]);
  // The best token's 1 is left out, or it would round a confident cell's tiny terms away.
  Lanes ties = {}, rest = {};
  for (int c = 0; c < tokens; ++c) {
    const Lanes tie = scores[c] == 1 ? scores[c] : Lanes{};
    ties += tie;
    rest += scores[c] - tie;
  }
  rest += ties > 1 ? ties - 1 : Lanes{};
#pragma GCC unroll 1
  for (int lane = 0; lane < kCpuLanes; ++lane) {
    // log2(1 + others), in a form that vectorises.
    const Real others = rest[lane];
    const auto [mantissa, exponent] = sequence::Scaled<Real>{1 + others, 0}.Normalised();
    const Real fraction = others >= 1 ? mantissa - 1 : others;
    const Real whole = others >= 1 ? static_cast<Real>(exponent) : 0;
    softmaxes[lane].shift = tops[lane];
    softmaxes[lane].log2_sum = whole + Log1pOfUnit(fraction) * Real(kLog2E);
  }
}

// The problem is a copy, so that no store can seem to change it.
template <class T>
void WriteArcsOfCells(const ArcsProblem p, int64_t first, int64_t end) {
  const Cells& cells = p.cells;
  Cursor cursor(cells.grid, first);
  for (; first < end; first += kCpuLanes) {
    const int count = static_cast<int>(Min<int64_t>(kCpuLanes, end - first));
    const bool by_lane = count == kCpuLanes && cells.tokens <= kFewTokens;
    Softmax<RealOf<T>> softmaxes[kCpuLanes] = {};
    bool are_known = !cells.apply_softmax;
    for (int i = 0; i < count; ++i) {
      const Cell cell = cursor.Next(cells);
      const T* logits = cell.Logits<T>(cells);
      if (cell.is_real && !are_known && by_lane) {
        SoftmaxesByLane(logits - i * cells.Classes(), cells.Classes(), cells.tokens, softmaxes);
        are_known = true;
      }
      if (cell.is_real && !are_known) softmaxes[i] = sequence::SoftmaxOf(logits, cells.tokens);
      WriteArcs(p, cell, cell.is_real ? TokenLogits<T>(cells, cell) : TokenLogits<T>(),
                softmaxes[i]);
    }
  }
}

template <class T>
void WriteTokens(const CellGradient<T>& gradient, const T* logits, int tokens) {
  T* values = gradient.values;
  if (gradient.reads_logits) {
    ForEachInLanes<kLanesOf<T>>(
        0, tokens, [&](int c) { values[c] = Narrow<T>(gradient.OfOtherToken(Widen(logits[c]))); });
  } else {
    std::fill_n(values, tokens, Narrow<T>(gradient.OfOtherToken(0)));
  }
  if constexpr (std::is_same_v<T, RealOf<T>>) {
    values[gradient.blank] -= gradient.blank_weight;
    values[gradient.label] -= gradient.label_weight;
  } else {  // These two again, so that they are rounded only once.
    for (const int c : {gradient.blank, gradient.label}) {
      values[c] = Narrow<T>(gradient.OfToken(c, gradient.reads_logits ? Widen(logits[c]) : 0));
    }
  }
}

template <class T>
void WriteGradientOfCells(const GradientProblem p, int64_t first, int64_t end) {
  const Cells& cells = p.cells;
  for (Cursor cursor(cells.grid, first); first < end; ++first) {
    const Cell cell = cursor.Next(cells);
    const CellGradient<T> gradient(p, cell);
    if (gradient.is_zero) {
      std::fill_n(gradient.values, cells.Classes(), T{});
    } else {
      WriteTokens(gradient, cell.Logits<T>(cells), cells.tokens);
      gradient.WriteDurations(cells, cell.Logits<T>(cells));
    }
  }
}

}  // namespace

void ComputeArcs(Device device, const ArcsProblem& p) {
  DispatchFloat(p.cells.dtype, [&]<class T>(T) {
    ParallelFor(device, p.cells.grid.Cells(), ItemsPerTask(p.cells.Classes()),
                [&](int64_t first, int64_t end) { WriteArcsOfCells<T>(p, first, end); });
  });
}

void ComputeGradient(Device device, const GradientProblem& p) {
  DispatchFloat(p.cells.dtype, [&]<class T>(T) {
    PreferHugePages(p.gradient, p.cells.grid.Cells() * p.cells.Classes() * sizeof(T));
    ParallelFor(device, p.cells.grid.Cells(), ItemsPerTask(p.cells.Classes()),
                [&](int64_t first, int64_t end) { WriteGradientOfCells<T>(p, first, end); });
  });
}

}  // namespace miops::transducer
