// The lattice on the GPU. lattice.h has the equations.
//
// A block takes one row in one direction, a diagonal at a time, so the time is the latency of
// T + U steps. There are two kernels for that:
//
//   ColumnsKernel  RNN-T in float32, with a thread for each column. A step touches only registers
//                  and shared memory, since the scores are loaded well ahead.
//   NodesKernel    Any durations, dtype and number of labels. A step reads the earlier diagonals
//                  back from global memory.
#include "platform/pack.h"
#include "platform/wave.h"
#include "transducer/lattice.h"

namespace miops::transducer {
namespace {

constexpr int kMostColumnThreads = 1024;
constexpr int kMostNodeThreads = 512;  // Leaves each thread registers for five durations.
// This many steps take about as long as a load from memory.
constexpr int kStepsAhead = 8;

// All of the block must call this. Its barrier lets one thread read what any other has stored.
template <int kMaxThreads, class Real>
MIOPS_DEVICE void FinishRow(const Lattice<Real>& lattice, bool is_valid) {
  using Counts = PerWave<int, kMaxThreads>;
  MIOPS_SHARED(Counts, counts);
  __syncthreads();
  const int invalid = TeamReduce<int>(!is_valid, blockDim.x, counts, Sum{});
  if (threadIdx.x == 0) lattice.Finish(invalid == 0);
}

// What each thread passes to the next. Steps use the halves in turn, so each needs one barrier.
struct Passed {
  double at[2][kMostColumnThreads + 1];
};

// Thread i takes the i-th column from the corner where the sweep starts, and starts i steps late.
// Returns whether its scores were valid.
template <bool kBackward>
MIOPS_DEVICE bool SweepColumn(const Lattice<float>& lattice, Passed& passed) {
  using Scores = Pack<float, 2>;
  const LatticeProblem& p = lattice.p;
  const int thread = threadIdx.x;
  const unsigned nodes = thread <= lattice.labels ? lattice.frames : 0;
  const auto has_node = [&](int step) { return static_cast<unsigned>(step - thread) < nodes; };
  const int stride = kBackward ? -p.grid.columns : p.grid.columns;
  // This thread's cell at the next step. Until it starts, that lies outside the row.
  int64_t cell = kBackward ? lattice.Cell(lattice.frames - 1 + thread, lattice.labels - thread)
                           : lattice.Cell(-thread, thread);

  Scores ahead[kStepsAhead];
  const auto load_ahead = [&](int step, int64_t from) {
    MIOPS_UNROLL
    for (int i = 0; i < kStepsAhead; ++i, from += stride) {
      ahead[i] = {};
      if (has_node(step + i))
        ahead[i] = LoadAligned<2>(static_cast<const float*>(p.arcs) + 2 * from);
    }
  };
  load_ahead(0, cell);
  passed.at[0][thread] = passed.at[1][thread] = kImpossible;
  __syncthreads();

  double by_blank = thread == 0 ? 0 : kImpossible;
  bool is_valid = true;
  for (int first = 0; first < lattice.Diagonals(); first += kStepsAhead) {
    Scores scores[kStepsAhead];
    MIOPS_UNROLL
    for (int i = 0; i < kStepsAhead; ++i) scores[i] = ahead[i];
    load_ahead(first + kStepsAhead, cell + kStepsAhead * stride);
    MIOPS_UNROLL
    for (int i = 0; i < kStepsAhead; ++i, cell += stride) {
      const double blank = scores[i][kBlank], label = scores[i][kLabel];
      const double by_label = passed.at[i % 2][thread];
      double& to_next = passed.at[1 - i % 2][thread + 1];
      // Beta adds a node's own scores on the way in, and alpha on the way out.
      if constexpr (kBackward) {
        const double beta = LogAdd<float>(by_blank + blank, by_label + label, p.takes_best);
        if (has_node(first + i)) p.betas[cell] = by_blank = to_next = beta;
        is_valid &= IsValidScore(scores[i][kBlank]) && IsValidScore(scores[i][kLabel]);
      } else {
        const double alpha = LogAdd<float>(by_blank, by_label, /*takes_best=*/false);
        if (has_node(first + i)) {
          to_next = alpha + label;
          by_blank = alpha + blank;
          p.alphas[cell] = alpha;
        }
      }
      __syncthreads();
    }
  }
  return is_valid;
}

__global__ __launch_bounds__(kMostColumnThreads) void ColumnsKernel(
    MIOPS_ARGUMENTS LatticeProblem p) {
  MIOPS_SHARED(Passed, passed);
  const Lattice<float> lattice(p, blockIdx.x / p.Directions());
  if (blockIdx.x % p.Directions() == 0) {
    FinishRow<kMostColumnThreads>(lattice, SweepColumn<true>(lattice, passed));
  } else {
    SweepColumn<false>(lattice, passed);
  }
}

template <bool kBackward, class Real>
MIOPS_DEVICE bool SweepNodes(const Lattice<Real>& lattice) {
  bool is_valid = true;
  for (int step = 0; step < lattice.Diagonals(); ++step) {
    const int diagonal = kBackward ? lattice.Diagonals() - 1 - step : step;
    const int last = lattice.LastColumn(diagonal);
    for (int u = lattice.FirstColumn(diagonal) + threadIdx.x; u <= last; u += blockDim.x) {
      lattice.template Visit<kBackward>(diagonal - u, u);
      if constexpr (kBackward) is_valid &= lattice.HasValidScores(diagonal - u, u);
    }
    __syncthreads();
  }
  return is_valid;
}

template <class Real>
__global__ __launch_bounds__(kMostNodeThreads) void NodesKernel(MIOPS_ARGUMENTS LatticeProblem p) {
  const Lattice<Real> lattice(p, blockIdx.x / p.Directions());
  if (blockIdx.x % p.Directions() == 0) {
    FinishRow<kMostNodeThreads>(lattice, SweepNodes<true>(lattice));
  } else {
    SweepNodes<false>(lattice);
  }
}

struct OccupancyArguments {
  Divisor cells_per_row, columns;
  LatticeProblem problem;
};

template <class Real>
__global__ __launch_bounds__(kBlockThreads) void OccupancyKernel(
    MIOPS_ARGUMENTS OccupancyArguments a) {
  const int64_t cell = int64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
  if (cell >= a.problem.grid.Cells()) return;
  const Lattice<Real> lattice(a.problem, a.cells_per_row.Divide(cell));
  const int64_t in_row = cell - lattice.first_cell;
  const int t = static_cast<int>(a.columns.Divide(in_row));
  lattice.WriteOccupancy(t, static_cast<int>(in_row - t * a.columns.value));
}

// A block for each row, in which one thread walks, so that no row waits for another's branches.
template <class Real>
__global__ __launch_bounds__(kWidestWave) void BestPathKernel(MIOPS_ARGUMENTS LatticeProblem p) {
  if (threadIdx.x == 0) Lattice<Real>(p, blockIdx.x).WriteBestPath();
}

template <class Real>
void LaunchLattice(Device device, const LatticeProblem& p) {
  const Grid& grid = p.grid;
  const int64_t sweeps = grid.rows * p.Directions();
  if (std::is_same_v<Real, float> && p.duration_count == 0 && grid.columns <= kMostColumnThreads &&
      IsAligned(p.arcs, 2 * sizeof(float))) {
    Launch<ColumnsKernel>(device, sweeps, WholeWaves(grid.columns), p);
  } else {
    const int longest_diagonal = Clamp(Min(grid.frames, grid.columns), 1, kMostNodeThreads);
    Launch<NodesKernel<Real>>(device, sweeps, WholeWaves(longest_diagonal), p);
  }
  if (p.takes_best) Launch<BestPathKernel<Real>>(device, grid.rows, kWidestWave, p);
  if (p.occupancy && grid.Cells() > 0) {
    const OccupancyArguments arguments{.cells_per_row = Divisor::Of(grid.CellsPerRow()),
                                       .columns = Divisor::Of(grid.columns),
                                       .problem = p};
    Launch<OccupancyKernel<Real>>(device, CeilDiv(grid.Cells(), kBlockThreads), kBlockThreads,
                                  arguments);
  }
}

}  // namespace

void ComputeLattice(Device device, const LatticeProblem& p) {
  p.dtype == DType::kFloat64 ? LaunchLattice<double>(device, p) : LaunchLattice<float>(device, p);
}

}  // namespace miops::transducer
