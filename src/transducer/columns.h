// One direction of a row's lattice in float32, with a GPU thread for each column. lattice.h has the
// equations.
//
// Thread i takes the i-th column from the corner where the sweep starts, and starts i steps late,
// so a step is a diagonal. It keeps what its column's blanks need in registers. A label changes
// column, so each step receives one number from the thread before, and passes one to the next.
//
// Beta adds a node's own scores on the way in, and alpha on the way out. Until a thread starts, all
// that it receives and works out is -inf.
#pragma once

#include "platform/pack.h"
#include "transducer/lattice.h"

namespace miops::transducer {

// What a column's step gives.
struct Stepped {
  double node;  // Its alpha or beta.
  double to_next;
};

class RnntColumn {
 public:
  static constexpr int kMostThreads = 1024;
  static constexpr int kStepsAhead = 8;  // They take about as long as a load from memory.
  static constexpr int kScores = 2;
  using Scores = Pack<float, kScores>;

  static bool Serves(const LatticeProblem& p) {
    return p.duration_count == 0 && p.grid.columns <= kMostThreads &&
           IsAligned(p.arcs, sizeof(Scores));
  }

  MIOPS_DEVICE RnntColumn(const LatticeProblem& p, bool is_first)
      : p_(p), by_blank_(is_first ? 0 : kImpossible) {}

  MIOPS_DEVICE Scores Load(int64_t cell, bool has_node) const {
    if (!has_node) return {};
    return LoadAligned<kScores>(static_cast<const float*>(p_.arcs) + kScores * cell);
  }

  template <bool kBackward>
  MIOPS_DEVICE Stepped Step(const Scores& scores, double by_label) {
    const double blank = scores[kBlank], label = scores[kLabel];
    if constexpr (kBackward) {
      by_blank_ = LogAdd<float>(by_blank_ + blank, by_label + label, p_.takes_best);
      return {.node = by_blank_, .to_next = by_blank_};
    } else {
      const double alpha = LogAdd<float>(by_blank_, by_label, /*takes_best=*/false);
      by_blank_ = alpha + blank;
      return {.node = alpha, .to_next = alpha + label};
    }
  }

 private:
  const LatticeProblem& p_;
  double by_blank_;
};

// For the durations 0, 1, 2 and so on, up to Parakeet's longest. Those past a model's own get a
// score of -inf.
class TdtColumn {
 public:
  static constexpr int kLongest = 4;
  static constexpr int kMostThreads = 384;  // Leaves each the registers for its column's history.
  static constexpr int kStepsAhead = 4;
  static constexpr int kScores = kFirstDuration + kLongest + 1;

  struct Scores {
    float at[kScores];  // Duration d's is at kFirstDuration + d.

    MIOPS_DEVICE float operator[](int i) const { return at[i]; }
  };

  static bool Serves(const LatticeProblem& p) {
    const int last = p.duration_count - 1;
    return 0 <= last && last <= kLongest && p.durations[last] == last &&
           p.grid.columns <= kMostThreads;
  }

  MIOPS_DEVICE TdtColumn(const LatticeProblem& p, bool is_first) : p_(p) {
    MIOPS_UNROLL
    for (int d = 0; d <= kLongest; ++d) {
      by_blank_[d] = by_label_[d] = kImpossible;
      durations_[1][d] = d == 1 ? 0 : -kInfinity<float>;
    }
    // The path's start or end lies one blank outside the corner.
    if (is_first) by_blank_[1] = 0;
  }

  MIOPS_DEVICE Scores Load(int64_t cell, bool has_node) const {
    const int arcs_per_cell = kFirstDuration + p_.duration_count;
    const float* arcs = static_cast<const float*>(p_.arcs) + cell * arcs_per_cell;
    Scores scores;
    MIOPS_UNROLL
    for (int i = 0; i < kScores; ++i) {
      scores.at[i] = -kInfinity<float>;
      if (has_node && i < arcs_per_cell) scores.at[i] = arcs[i];
    }
    return scores;
  }

  template <bool kBackward>
  MIOPS_DEVICE Stepped Step(const Scores& scores, double received) {
    const double blank = scores[kBlank], label = scores[kLabel];
    MIOPS_UNROLL
    for (int d = 0; d <= kLongest; ++d) durations_[0][d] = scores[kFirstDuration + d];
    const Stepped stepped =
        kBackward ? StepBackward(blank, label, received) : StepForward(blank, label, received);
    MIOPS_UNROLL
    for (int age = kLongest; age > 0; --age) {
      by_blank_[age] = by_blank_[age - 1];
      by_label_[age] = by_label_[age - 1];
      MIOPS_UNROLL
      for (int d = age; d <= kLongest; ++d) durations_[age][d] = durations_[age - 1][d];
    }
    return stepped;
  }

 private:
  MIOPS_DEVICE Stepped StepBackward(double blank, double label, double next_columns_beta) {
    by_label_[0] = next_columns_beta;
    double terms[2 * kLongest + 1];
    MIOPS_UNROLL
    for (int d = 0; d <= kLongest; ++d) {
      if (d > 0) terms[kLongest - d] = blank + durations_[0][d] + by_blank_[d];
      terms[2 * kLongest - d] = label + durations_[0][d] + by_label_[d];
    }
    by_blank_[0] = LogSum(terms, p_.takes_best);
    return {.node = by_blank_[0], .to_next = by_blank_[0]};
  }

  // The labels that reach a node all come from one column, which sums them before it passes them.
  MIOPS_DEVICE Stepped StepForward(double blank, double label, double arriving_labels) {
    double terms[kLongest + 1];
    MIOPS_UNROLL
    for (int d = 1; d <= kLongest; ++d) terms[kLongest - d] = by_blank_[d] + durations_[d][d];
    terms[kLongest] = arriving_labels;
    const double alpha = LogSum(terms, /*takes_best=*/false);
    by_blank_[0] = alpha + blank;
    by_label_[0] = alpha + label;
    MIOPS_UNROLL
    for (int d = 0; d <= kLongest; ++d) terms[kLongest - d] = by_label_[d] + durations_[d][d];
    return {.node = alpha, .to_next = LogSum(terms, /*takes_best=*/false)};
  }

  // The terms that are known last should come last.
  template <int kCount>
  static MIOPS_DEVICE double LogSum(const double (&terms)[kCount], bool takes_best) {
    double top = terms[0];
    MIOPS_UNROLL
    for (int i = 1; i < kCount; ++i) top = Max(top, terms[i]);
    float sum = 0;
    MIOPS_UNROLL
    for (const double term : terms) sum += ExpOfGap(static_cast<float>(term - top));
    // The sum is at least the top's 1, unless every term is -inf.
    return top + LogFromOne(Max(sum, 1.0f)) * float(!takes_best);
  }

  const LatticeProblem& p_;
  // These go by how many steps ago. Backward, they are this column's betas and the next one's.
  // Forward, they are this column's alphas plus each token's score.
  double by_blank_[kLongest + 1], by_label_[kLongest + 1];
  float durations_[kLongest + 1][kLongest + 1] = {};
};

// What each thread passes to the next. Steps use the halves in turn, so each needs one barrier.
template <int kMostThreads>
struct Passed {
  double at[2][kMostThreads + 1];
};

// All of the block must call this. Returns whether the column's scores were valid.
template <class Column, bool kBackward>
MIOPS_DEVICE bool SweepColumn(const Lattice<float>& lattice, Passed<Column::kMostThreads>& passed) {
  constexpr int kStepsAhead = Column::kStepsAhead;
  const LatticeProblem& p = lattice.p;
  const int thread = threadIdx.x;
  const unsigned nodes = thread <= lattice.labels ? lattice.frames : 0;
  const auto has_node = [&](int step) { return static_cast<unsigned>(step - thread) < nodes; };
  const int stride = kBackward ? -p.grid.columns : p.grid.columns;
  // This thread's cell at the next step. Until it starts, that lies outside the row.
  int64_t cell = kBackward ? lattice.Cell(lattice.frames - 1 + thread, lattice.labels - thread)
                           : lattice.Cell(-thread, thread);

  Column column(p, /*is_first=*/thread == 0);
  typename Column::Scores ahead[kStepsAhead];
  const auto load_ahead = [&](int step, int64_t from) {
    MIOPS_UNROLL
    for (int i = 0; i < kStepsAhead; ++i, from += stride) {
      ahead[i] = column.Load(from, has_node(step + i));
    }
  };
  load_ahead(0, cell);
  passed.at[0][thread] = passed.at[1][thread] = kImpossible;
  __syncthreads();

  bool is_valid = true;
  for (int first = 0; first < lattice.Diagonals(); first += kStepsAhead) {
    typename Column::Scores scores[kStepsAhead];
    MIOPS_UNROLL
    for (int i = 0; i < kStepsAhead; ++i) scores[i] = ahead[i];
    load_ahead(first + kStepsAhead, cell + kStepsAhead * stride);
    MIOPS_UNROLL
    for (int i = 0; i < kStepsAhead; ++i, cell += stride) {
      const Stepped stepped = column.template Step<kBackward>(scores[i], passed.at[i % 2][thread]);
      passed.at[1 - i % 2][thread + 1] = stepped.to_next;
      if (has_node(first + i)) (kBackward ? p.betas : p.alphas)[cell] = stepped.node;
      MIOPS_UNROLL
      for (int k = 0; kBackward && k < Column::kScores; ++k) is_valid &= IsValidScore(scores[i][k]);
      __syncthreads();
    }
  }
  return is_valid;
}

}  // namespace miops::transducer
