// The forward and backward recursions over one row, for both platforms. In log space:
//
//   alpha(0, 0) = 0    alpha(n) = logsumexp over arcs m -> n of alpha(m) + score(m -> n)
//   beta(T, U)  = 0    beta(m)  = logsumexp over arcs m -> n of score(m -> n) + beta(n)
//
//   loss = -beta(0, 0)        occupancy(m -> n) = exp(alpha(m) + score(m -> n) + beta(n) + loss)
//
// In RNN-T, a blank leads from (t, u) to (t + 1, u), and a label to (t, u + 1). In TDT, for each
// duration d, a blank leads to (t + d, u) if d > 0, and a label to (t + d, u + 1). Their scores
// include the duration's. Only a blank into (T, U) may reach frame T. Every arc raises t + u, so
// the nodes of a diagonal do not depend on each other.
//
// The best path is Viterbi's: beta with a maximum for the logsumexp, and then a walk from (0, 0).
//
// Alpha and beta are doubles. They grow into the thousands, where a float's rounding would be 1e-4
// of every occupancy. Exponentials and logarithms see only differences, so those are Real.
#pragma once

#include "platform/math.h"
#include "transducer/transducer.h"

namespace miops::transducer {

constexpr double kImpossible = -kInfinity<double>;
// A row with a greater loss counts as infeasible: even a double could not give its occupancy.
constexpr double kGreatestLoss = 1e12;

// exp(x) for x <= 0. The NaN of -inf - -inf gives 0.
template <class Real>
MIOPS_INLINE Real ExpOfGap(Real x) {
  return Exp2(Max<Real>(-2000, x * Real(kLog2E)));
}

template <class Real>
MIOPS_INLINE double LogAdd(double a, double b, bool takes_best) {
  const Real gap = static_cast<Real>(a - b);
  const Real from_lesser = Log1pOfUnit(ExpOfGap<Real>(-std::abs(gap)));
  return Max(a, b) + from_lesser * Real(!takes_best);
}

// From its logarithm, which rounding may have taken over 0.
template <class Real>
MIOPS_INLINE Real Occupancy(double log) {
  return ExpOfGap(Min<Real>(static_cast<Real>(log), 0));
}

template <class Real>
MIOPS_INLINE bool IsValidScore(Real score) {
  return score < kInfinity<Real>;
}

// An arc out of node (t, u). `choice` counts the durations, and is 0 in RNN-T.
struct Arc {
  int t, u, token, choice;
};

template <class Real>
struct Lattice {
  // Loads for this many durations go out together. Parakeet has five.
  static constexpr int kChoicesAtOnce = 5;

  const LatticeProblem& p;
  int64_t row, first_cell;
  int frames, labels;

  MIOPS_INLINE Lattice(const LatticeProblem& problem, int64_t index)
      : p(problem),
        row(index),
        first_cell(index * problem.grid.CellsPerRow()),
        frames(problem.grid.Frames(index)),
        labels(problem.grid.Labels(index)) {}

  MIOPS_INLINE int Diagonals() const { return frames == 0 ? 0 : frames + labels; }
  MIOPS_INLINE int FirstColumn(int diagonal) const { return Max(0, diagonal - (frames - 1)); }
  MIOPS_INLINE int LastColumn(int diagonal) const { return Min(labels, diagonal); }

  MIOPS_INLINE int64_t Cell(int t, int u) const {
    return first_cell + int64_t{t} * p.grid.columns + u;
  }
  MIOPS_INLINE int ArcsPerCell() const { return kFirstDuration + p.duration_count; }
  MIOPS_INLINE const Real* Scores(int t, int u) const {
    return static_cast<const Real*>(p.arcs) + Cell(t, u) * ArcsPerCell();
  }

  MIOPS_INLINE bool HasValidScores(int t, int u) const {
    bool is_valid = true;
    for (int i = 0; i < ArcsPerCell(); ++i) is_valid &= IsValidScore(Scores(t, u)[i]);
    return is_valid;
  }

  // Works out and stores a real node's alpha or beta, once the diagonals before it are done.
  template <bool kBackward>
  MIOPS_INLINE void Visit(int t, int u) const {
    const auto term = [&](int token, int choice) {
      if constexpr (kBackward) return ScoreToEnd({t, u, token, choice});
      return ScoreFromStart({t - Step(token, choice), u - (token == kLabel), token, choice});
    };
    const double sum = p.duration_count == 0
                           ? LogAdd<Real>(term(kBlank, 0), term(kLabel, 0), p.takes_best)
                           : LogSumOverDurations(term);
    (kBackward ? p.betas : p.alphas)[Cell(t, u)] = !kBackward && t + u == 0 ? 0 : sum;
  }

  // Decides the row's loss, once its betas are done.
  MIOPS_INLINE void Finish(bool has_valid_scores) const {
    double total = frames > 0 ? p.betas[first_cell] : labels == 0 ? 0 : kImpossible;
    if (total < -kGreatestLoss) total = kImpossible;
    if (!has_valid_scores || !p.grid.HasValidLengths(row)) total = kNan<double>;
    p.totals[row] = total;
    const double loss = total == kImpossible ? p.infeasible_loss : Max(0 - total, p.least_loss);
    static_cast<Real*>(p.loss)[row] = static_cast<Real>(loss);
  }

  // For any cell of the row. An invalid row's is NaN throughout.
  MIOPS_INLINE void WriteOccupancy(int t, int u) const {
    Real* occupancy = static_cast<Real*>(p.occupancy) + Cell(t, u) * ArcsPerCell();
    const double total = p.totals[row];
    if (t >= frames || u > labels || !(total > kImpossible)) {
      for (int i = 0; i < ArcsPerCell(); ++i) occupancy[i] = total == total ? 0 : kNan<Real>;
      return;
    }
    const double before = p.alphas[Cell(t, u)] - total;
    const auto of_arc = [&](int token, int choice) {
      return Occupancy<Real>(before + ScoreToEnd({t, u, token, choice}));
    };
    Real blanks = 0, labels_written = 0;
    for (int choice = 0; choice < Choices(); ++choice) {
      const Real blank = of_arc(kBlank, choice), label = of_arc(kLabel, choice);
      blanks += blank;
      labels_written += label;
      if (p.duration_count > 0) occupancy[kFirstDuration + choice] = blank + label;
    }
    occupancy[kBlank] = blanks;
    occupancy[kLabel] = labels_written;
  }

  // On a tie, a label goes before a blank, and a short duration before a long one.
  MIOPS_INLINE void WriteBestPath() const {
    int32_t* label_frames = p.label_frames + row * p.grid.label_width;
    int t = 0, u = 0;
    while (p.totals[row] > kImpossible && t < frames && u < labels) {
      Arc best = {t, u, kLabel, 0};
      double best_score = kImpossible;
      for (int token = kLabel; token >= kBlank; --token) {
        for (int choice = 0; choice < Choices(); ++choice) {
          const double score = ScoreToEnd({t, u, token, choice});
          if (score > best_score) best = {t, u, token, choice}, best_score = score;
        }
      }
      if (best.token == kLabel) label_frames[u++] = t;
      t += Step(best.token, best.choice);
    }
    for (; u < p.grid.label_width; ++u) label_frames[u] = -1;
  }

 private:
  MIOPS_INLINE int Choices() const { return Max(1, p.duration_count); }
  // How many frames an arc reads.
  MIOPS_INLINE int Step(int token, int choice) const {
    return p.duration_count > 0 ? p.durations[choice] : token == kBlank;
  }

  MIOPS_INLINE double Score(Arc arc) const {
    const Real* scores = Scores(arc.t, arc.u);
    const Real duration = p.duration_count > 0 ? scores[kFirstDuration + arc.choice] : 0;
    return double{scores[arc.token]} + duration;
  }

  // alpha(m) + score(m -> n), for an arc into a real node.
  MIOPS_INLINE double ScoreFromStart(Arc arc) const {
    const bool moves = arc.token == kLabel || Step(arc.token, arc.choice) > 0;
    const bool exists = moves && arc.t >= 0 && arc.u >= 0;
    double alpha = kImpossible;
    if (exists) alpha = p.alphas[Cell(arc.t, arc.u)];
    return alpha + Score({Max(arc.t, 0), Max(arc.u, 0), arc.token, arc.choice});
  }

  // score(m -> n) + beta(n), for an arc out of a real node.
  MIOPS_INLINE double ScoreToEnd(Arc arc) const {
    const int t = arc.t + Step(arc.token, arc.choice), u = arc.u + (arc.token == kLabel);
    const bool is_last = arc.token == kBlank && t == frames && u == labels;
    double beta = is_last ? 0 : kImpossible;
    if (t + u > arc.t + arc.u && t < frames && u <= labels) beta = p.betas[Cell(t, u)];
    return Score(arc) + beta;
  }

  template <class Term>
  MIOPS_INLINE double LogSumOverDurations(Term term) const {
    double top = kImpossible;
    Real sum = 0;  // Of exp(term - top).
    for (int first = 0; first < p.duration_count; first += kChoicesAtOnce) {
      double terms[2 * kChoicesAtOnce];
      const double old_top = top;
      MIOPS_UNROLL
      for (int i = 0; i < 2 * kChoicesAtOnce; ++i) {
        const int choice = first + i / 2;
        terms[i] = term(i % 2, Min(choice, p.duration_count - 1));
        if (choice >= p.duration_count) terms[i] = kImpossible;
      }
      MIOPS_UNROLL
      for (const double each : terms) top = Max(top, each);
      sum *= ExpOfGap(static_cast<Real>(old_top - top));
      MIOPS_UNROLL
      for (const double each : terms) sum += ExpOfGap(static_cast<Real>(each - top));
    }
    return p.takes_best ? top : top + Log1p(sum - 1);
  }
};

}  // namespace miops::transducer
