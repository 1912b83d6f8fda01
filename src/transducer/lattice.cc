// The lattice on the CPU, with a task for each row and direction. lattice.h has the equations, and
// the general code. RNN-T has loops of its own here, with no branches, so that they vectorise.
#include "transducer/lattice.h"

#include <vector>

#include "platform/threads.h"

namespace miops::transducer {
namespace {

// Each sweep returns whether the row's scores were valid.
template <bool kBackward, class Real>
bool SweepWithDurations(const Lattice<Real>& lattice) {
  bool is_valid = true;
  for (int step = 0; step < lattice.Diagonals(); ++step) {
    const int diagonal = kBackward ? lattice.Diagonals() - 1 - step : step;
    for (int u = lattice.FirstColumn(diagonal); u <= lattice.LastColumn(diagonal); ++u) {
      lattice.template Visit<kBackward>(diagonal - u, u);
      if constexpr (kBackward) is_valid &= lattice.HasValidScores(diagonal - u, u);
    }
  }
  return is_valid;
}

template <bool kBackward, class Real>
bool Sweep(const Lattice<Real>& lattice) {
  if (lattice.p.duration_count > 0) return SweepWithDurations<kBackward>(lattice);
  const int labels = lattice.labels;
  const int64_t stride = 1 - lattice.p.grid.columns;  // Between the cells of a diagonal.
  const bool takes_best = lattice.p.takes_best;
  // By column: what the last diagonal offers a node by each of its arcs, and then the node's sum.
  std::vector<double> room(3 * (labels + 2), kImpossible);
  double* by_blank = room.data();
  double* by_label = by_blank + labels + 2;
  double* sums = by_label + labels + 2;
  by_blank[kBackward ? labels : 0] = 0;
  bool is_valid = true;
  for (int step = 0; step < lattice.Diagonals(); ++step) {
    const int diagonal = kBackward ? lattice.Diagonals() - 1 - step : step;
    const int first = lattice.FirstColumn(diagonal), last = lattice.LastColumn(diagonal);
    const int64_t start = lattice.Cell(diagonal, 0);
    const Real* arcs = static_cast<const Real*>(lattice.p.arcs);
    double* stored = kBackward ? lattice.p.betas : lattice.p.alphas;
    // Beta adds a node's own scores on the way in, and alpha on the way out.
    for (int u = first; kBackward && u <= last; ++u) {
      const Real* scores = arcs + 2 * (start + u * stride);
      is_valid &= IsValidScore(scores[kBlank]) && IsValidScore(scores[kLabel]);
      by_label[u] = by_blank[u + 1] + scores[kLabel];
      by_blank[u] += scores[kBlank];
    }
    MIOPS_INDEPENDENT_ITERATIONS
    for (int u = first; u <= last; ++u)
      sums[u] = LogAdd<Real>(by_blank[u], by_label[u], takes_best);
    for (int u = first; u <= last; ++u) {
      const Real* scores = arcs + 2 * (start + u * stride);
      stored[start + u * stride] = sums[u];
      by_blank[u] = kBackward ? sums[u] : sums[u] + scores[kBlank];
      if (!kBackward) by_label[u + 1] = sums[u] + scores[kLabel];
    }
  }
  return is_valid;
}

// Takes the nodes of a frame that have both arcs, if it can, and returns how many those were.
template <class Real>
int WriteInnerOccupancy(const Lattice<Real>& lattice, int t) {
  const LatticeProblem& p = lattice.p;
  const double total = p.totals[lattice.row];
  if (p.duration_count > 0 || t + 1 >= lattice.frames || !(total > kImpossible)) return 0;
  const int labels = lattice.labels;
  const Real* scores = lattice.Scores(t, 0);
  const double* alphas = p.alphas + lattice.Cell(t, 0);
  const double* after_blank = p.betas + lattice.Cell(t + 1, 0);
  const double* after_label = p.betas + lattice.Cell(t, 1);
  Real* occupancy = static_cast<Real*>(p.occupancy) + 2 * lattice.Cell(t, 0);
  MIOPS_INDEPENDENT_ITERATIONS
  for (int u = 0; u < labels; ++u) {
    const double before = alphas[u] - total;
    occupancy[2 * u + kBlank] = Occupancy<Real>(before + scores[2 * u + kBlank] + after_blank[u]);
    occupancy[2 * u + kLabel] = Occupancy<Real>(before + scores[2 * u + kLabel] + after_label[u]);
  }
  return labels;
}

template <class Real>
void LatticeOf(Device device, const LatticeProblem& p) {
  const Grid& grid = p.grid;
  const int64_t sweeps = grid.rows * p.Directions();
  ParallelFor(device, sweeps, ItemsPerTask(grid.CellsPerRow()), [&](int64_t first, int64_t end) {
    for (int64_t sweep = first; sweep < end; ++sweep) {
      const Lattice<Real> lattice(p, sweep / p.Directions());
      if (sweep % p.Directions() == 0) {
        lattice.Finish(Sweep<true>(lattice));
      } else {
        Sweep<false>(lattice);
      }
      if (p.takes_best) lattice.WriteBestPath();
    }
  });
  if (!p.occupancy) return;
  const auto take_frames = [&](int64_t first, int64_t end) {
    for (int64_t i = first; i < end; ++i) {
      const Lattice<Real> lattice(p, i / grid.frames);
      const int t = static_cast<int>(i % grid.frames);
      for (int u = WriteInnerOccupancy(lattice, t); u < grid.columns; ++u) {
        lattice.WriteOccupancy(t, u);
      }
    }
  };
  ParallelFor(device, grid.rows * grid.frames, ItemsPerTask(grid.columns), take_frames);
}

}  // namespace

void ComputeLattice(Device device, const LatticeProblem& p) {
  p.dtype == DType::kFloat64 ? LatticeOf<double>(device, p) : LatticeOf<float>(device, p);
}

}  // namespace miops::transducer
