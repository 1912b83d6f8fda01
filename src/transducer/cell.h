// The arithmetic of one cell, for both platforms. With p the softmax of its tokens' logits, q that
// of its durations' and y its next label, its arcs' scores are
//
//   blank = log p[blank] - sigma     label = log p[y] - sigma     duration i = log q[i]
//
// Let w be an arc's occupancy times the row's cotangent, and for the label times 1 + fastemit. The
// gradient is then
//
//   token c      p[c] (w_blank + w_label) - [c = blank] w_blank - [c = y] w_label
//   duration i   q[i] sum_j w_j - w_i
//
// Without a softmax, the scores are the logits, and p and q drop out of the gradient.
#pragma once

#include "sequence/softmax.h"
#include "transducer/transducer.h"

namespace miops::transducer {

using sequence::Softmax;

struct Cell {
  int64_t index, row;
  bool is_real, has_label;
  int label;  // Always a token. Python checks the labels, and spoils the row's length if need be.

  static MIOPS_INLINE Cell At(const Cells& cells, int64_t index, int64_t row, int t, int u) {
    const Grid& grid = cells.grid;
    const int frames = grid.Frames(row), labels = grid.Labels(row);
    const int label = u < grid.label_width ? cells.labels[row * grid.label_width + u] : 0;
    return {.index = index,
            .row = row,
            .is_real = t < frames && u <= labels,
            .has_label = u < labels,
            .label = Clamp(label, 0, cells.tokens - 1)};
  }

  template <class T>
  MIOPS_INLINE const T* Logits(const Cells& cells) const {
    return static_cast<const T*>(cells.logits) + index * cells.Classes();
  }
};

// The durations are so few that one thread takes them, and the gradient does so again.
template <class T>
MIOPS_INLINE Softmax<RealOf<T>> SoftmaxOfDurations(const T* logits, int count) {
  using Real = RealOf<T>;
  Real top = kLowest<Real>, sum = 0;
  for (int i = 0; i < count; ++i) top = Max(top, Widen(logits[i]));
  for (int i = 0; i < count; ++i) sum += Exp2((Widen(logits[i]) - top) * Real(kLog2E));
  return {.shift = top, .log2_sum = sum == 0 ? 0 : Log1p(sum - 1) * Real(kLog2E)};
}

// The logits of a cell's blank and label. A GPU loads them early, along with the others.
template <class T>
struct TokenLogits {
  T blank = {}, label = {};

  MIOPS_INLINE TokenLogits() {}
  MIOPS_INLINE TokenLogits(const Cells& cells, const Cell& cell)
      : blank(cell.Logits<T>(cells)[cells.blank]), label(cell.Logits<T>(cells)[cell.label]) {}
};

template <class T>
MIOPS_INLINE void WriteArcs(const ArcsProblem& p, const Cell& cell, TokenLogits<T> logits,
                            Softmax<RealOf<T>> softmax) {
  using Real = RealOf<T>;
  const Cells& cells = p.cells;
  const bool has_softmax = cell.is_real && cells.apply_softmax;
  if (!has_softmax) softmax = {};  // Which leaves a logit as it is.
  Real* saved = static_cast<Real*>(p.softmaxes) + 2 * cell.index;
  saved[0] = softmax.shift;
  saved[1] = softmax.log2_sum;

  Real* arcs = static_cast<Real*>(p.arcs) + cell.index * cells.ArcsPerCell();
  const auto score = [&](T logit) { return softmax.LogProbability(Widen(logit)) - Real(p.sigma); };
  arcs[kBlank] = cell.is_real ? score(logits.blank) : 0;
  arcs[kLabel] = cell.is_real && cell.has_label ? score(logits.label) : 0;
  if (cells.durations == 0) return;

  const T* durations = cell.Logits<T>(cells) + cells.tokens;
  if (has_softmax) softmax = SoftmaxOfDurations(durations, cells.durations);
  for (int i = 0; i < cells.durations; ++i) {
    arcs[kFirstDuration + i] = cell.is_real ? softmax.LogProbability(Widen(durations[i])) : 0;
  }
}

template <class T>
struct CellGradient {
  using Real = RealOf<T>;

  T* values;
  const Real* occupancy;
  Real cotangent, blank_weight, label_weight;
  Softmax<Real> softmax;
  int blank, label;
  // Far from the likely paths, occupancy underflows to 0. Such a cell's logits are never read.
  bool is_zero;
  bool reads_logits;

  MIOPS_INLINE CellGradient(const GradientProblem& p, const Cell& cell)
      : values(static_cast<T*>(p.gradient) + cell.index * p.cells.Classes()),
        occupancy(static_cast<const Real*>(p.occupancy) + cell.index * p.cells.ArcsPerCell()),
        cotangent(static_cast<const Real*>(p.cotangent)[cell.row]),
        blank_weight(occupancy[kBlank] * cotangent),
        label_weight(occupancy[kLabel] * cotangent * Real(1 + p.fastemit)),
        blank(p.cells.blank),
        label(cell.label) {
    const Real* saved = static_cast<const Real*>(p.softmaxes) + 2 * cell.index;
    softmax = {.shift = saved[0], .log2_sum = saved[1]};
    is_zero = !cell.is_real || cotangent == 0 || (blank_weight == 0 && label_weight == 0);
    reads_logits = !is_zero && p.cells.apply_softmax;
    if (!reads_logits) softmax = NoProbability();
  }

  // These two are for a cell that is not zero. Unless it reads its logits, `logit` must be 0.
  MIOPS_INLINE Real OfOtherToken(Real logit) const {
    return softmax.Probability(logit) * (blank_weight + label_weight);
  }
  MIOPS_INLINE Real OfToken(int token, Real logit) const {
    const Real own = token == blank ? blank_weight : token == label ? label_weight : 0;
    return OfOtherToken(logit) - own;
  }

  MIOPS_INLINE void WriteDurations(const Cells& cells, const T* logits) const {
    if (cells.durations == 0) return;
    logits += cells.tokens;
    const auto of_durations =
        reads_logits ? SoftmaxOfDurations(logits, cells.durations) : NoProbability();
    const Real total = occupancy[kBlank] + occupancy[kLabel];
    for (int i = 0; i < cells.durations; ++i) {
      const Real probability = of_durations.Probability(reads_logits ? Widen(logits[i]) : 0);
      const Real value = (probability * total - occupancy[kFirstDuration + i]) * cotangent;
      values[cells.tokens + i] = Narrow<T>(is_zero ? 0 : value);
    }
  }

 private:
  static MIOPS_INLINE Softmax<Real> NoProbability() { return {0, kInfinity<Real>}; }
};

}  // namespace miops::transducer
