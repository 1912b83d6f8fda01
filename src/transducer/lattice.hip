// The lattice on the GPU. lattice.h has the equations.
//
// A block takes one row in one direction, a diagonal at a time, so the time is the latency of
// T + U steps. There are two kernels for that:
//
//   ColumnsKernel  float32, with a thread for each column (columns.h). A step touches only
//                  registers and shared memory, since the scores are loaded well ahead.
//   NodesKernel    Any durations, dtype and number of labels. A step reads the earlier diagonals
//                  back from global memory.
#include "platform/wave.h"
#include "transducer/columns.h"

namespace miops::transducer {
namespace {

constexpr int kMostNodeThreads = 512;  // Leaves each thread registers for five durations.

// All of the block must call this. Its barrier lets one thread read what any other has stored.
template <int kMaxThreads, class Real>
MIOPS_DEVICE void FinishRow(const Lattice<Real>& lattice, bool is_valid) {
  using Counts = PerWave<int, kMaxThreads>;
  MIOPS_SHARED(Counts, counts);
  __syncthreads();
  const int invalid = TeamReduce<int>(!is_valid, blockDim.x, counts, Sum{});
  if (threadIdx.x == 0) lattice.Finish(invalid == 0);
}

template <class Column>
__global__ __launch_bounds__(Column::kMostThreads) void ColumnsKernel(
    MIOPS_ARGUMENTS LatticeProblem p) {
  constexpr int kMostThreads = Column::kMostThreads;
  MIOPS_SHARED(Passed<kMostThreads>, passed);
  const Lattice<float> lattice(p, blockIdx.x / p.Directions());
  if (blockIdx.x % p.Directions() == 0) {
    FinishRow<kMostThreads>(lattice, SweepColumn<Column, true>(lattice, passed));
  } else {
    SweepColumn<Column, false>(lattice, passed);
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

template <class Column>
void LaunchColumns(Device device, const LatticeProblem& p) {
  const int64_t sweeps = p.grid.rows * p.Directions();
  Launch<ColumnsKernel<Column>>(device, sweeps, WholeWaves(p.grid.columns), p);
}

template <class Real>
void LaunchLattice(Device device, const LatticeProblem& p) {
  const Grid& grid = p.grid;
  const int64_t sweeps = grid.rows * p.Directions();
  constexpr bool kIsFloat = std::is_same_v<Real, float>;
  if (kIsFloat && RnntColumn::Serves(p)) {
    LaunchColumns<RnntColumn>(device, p);
  } else if (kIsFloat && TdtColumn::Serves(p)) {
    LaunchColumns<TdtColumn>(device, p);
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
