// Stage 2 on the GPU. Alpha and beta run at the same time and meet at the middle frame, where their
// product is the loss. For a gradient, each then goes on over the half that the other has stored,
// so one value a cell is enough. The padded sizes decide how that is spread over the chip:
//
// - a row that fits in shared memory goes to on_chip.hip, together with stage 1;
// - short: one block does it all, which saves two launches;
// - medium: a block for each direction;
// - long: a block for each tile of labels, and a launch for each diagonal of tiles and frame spans,
//   so that no block ever waits for another.
#include <cmath>

#include "ctc/on_chip.h"
#include "ctc/sweep.h"

namespace miops::ctc {
namespace {

// Both directions of a short row give each of a multiprocessor's four schedulers at most one wave.
constexpr int kShortPairs = 64;
// Takes labels padded to 512, and leaves a thread 96 registers.
constexpr int kMediumPairs = 640;
constexpr int kMeetThreads = 1024;
// The time to launch a span and fill its pipeline of waves, in chunks.
constexpr int kSpanOverhead = 18;

// Joins the two frontiers, and records the row's loss. Every thread gets the outcome.
template <class Real, int kMaxThreads>
MIOPS_DEVICE Outcome Meet(const LossProblem& p, int64_t row_index, const Row<Real>& row, int frames,
                          Tally<Real> tally, Scaled<Real>& probability) {
  using Shared = PerWave<Tally<Real>, kMaxThreads>;
  MIOPS_SHARED(Shared, shared);
  for (int pair = threadIdx.x; pair <= row.labels.count; pair += blockDim.x) {
    tally.probability = (tally.probability + row.Crossing(pair)).Normalised();
  }
  tally = TeamReduce(tally, blockDim.x, shared, Sum{});
  probability = tally.probability = tally.probability.Normalised();
  const Outcome outcome = tally.Judge(p, row_index, frames);
  // The last wave is the likeliest to have nothing else to do.
  if (threadIdx.x == blockDim.x - 1) tally.Record(p, row_index, outcome);
  return outcome;
}

template <class Real, Pass kFirstPass>
__global__ MIOPS_BOUNDS(2 * kShortPairs, 4) void ShortRowKernel(MIOPS_ARGUMENTS LossProblem p) {
  struct Shared {
    Relays<Real, kShortPairs> directions[2];
  };
  MIOPS_SHARED(Shared, shared);
  const Row<Real> row(p, blockIdx.x);
  const int frames = p.row_stats[blockIdx.x].real_frames;
  const int chunks = ChunkCount<Real>(frames);
  const int waves = blockDim.x / (2 * kWave);
  const int wave_in_block = WaveIndex();
  const bool backward = wave_in_block >= waves;
  const int wave = wave_in_block - backward * waves;
  const int middle = ChunksToMiddle(chunks, backward);
  const int most_chunks = ChunksToMiddle(chunks, false);
  Sweep<Real, kFirstPass> sweep(row, chunks, {backward, 0, 0, middle, most_chunks}, wave, waves,
                                {});
  const auto tally = Tally<Real>::Of(p, blockIdx.x, threadIdx.x, blockDim.x);
  sweep.Run(shared.directions[backward]);
  __syncthreads();
  Scaled<Real> probability;
  const Outcome outcome =
      Meet<Real, 2 * kShortPairs>(p, blockIdx.x, row, frames, tally, probability);
  if constexpr (kFirstPass == Pass::kStore) {
    if (outcome != Outcome::kFinite) return;
    Sweep<Real, Pass::kCombine>(row, chunks, {backward, 0, middle, chunks - middle, most_chunks},
                                wave, waves, Posterior<Real>::Of(probability))
        .Run(shared.directions[backward]);
  }
}

struct Diagonal {
  LossProblem problem;
  int span_chunks;
  int index;  // Tile t takes span index - t.
  int first_tile, tiles;
};

template <class Real, Pass kPass>
__global__ MIOPS_BOUNDS(kMediumPairs, 1) void SweepKernel(MIOPS_ARGUMENTS Diagonal d) {
  using Shared = Relays<Real, kMediumPairs>;
  MIOPS_SHARED(Shared, shared);
  const int64_t row_index = blockIdx.x / (2 * d.tiles);
  const bool backward = blockIdx.x % 2;
  const int tile = d.first_tile + blockIdx.x / 2 % d.tiles;
  const Row<Real> row(d.problem, row_index);
  const RowStats* stats = d.problem.row_stats + row_index;
  const int row_chunks = ChunkCount<Real>(stats->real_frames);
  const int middle = ChunksToMiddle(row_chunks, backward);
  const int first = (kPass == Pass::kCombine ? middle : 0) + (d.index - tile) * d.span_chunks;
  const int chunks = Min(d.span_chunks, (kPass == Pass::kCombine ? row_chunks : middle) - first);
  // The first span runs even when it is empty, to write the frontier.
  if (static_cast<int>(tile * blockDim.x) > row.labels.count || (chunks <= 0 && d.index > tile)) {
    return;
  }
  Posterior<Real> posterior{};
  if constexpr (kPass == Pass::kCombine) {
    if (stats->outcome != Outcome::kFinite) return;
    posterior = Posterior<Real>::Of(*row.probability);
  }
  Sweep<Real, kPass>(row, row_chunks, {backward, tile, first, chunks, chunks}, WaveIndex(),
                     blockDim.x / kWave, posterior)
      .Run(shared);
}

template <class Real>
__global__ __launch_bounds__(kMeetThreads) void MeetKernel(MIOPS_ARGUMENTS LossProblem p) {
  const Row<Real> row(p, blockIdx.x);
  Scaled<Real> probability;
  Meet<Real, kMeetThreads>(p, blockIdx.x, row, p.row_stats[blockIdx.x].real_frames,
                           Tally<Real>::Of(p, blockIdx.x, threadIdx.x, blockDim.x), probability);
  if (threadIdx.x == 0) *row.probability = probability;
}

template <class Real, Pass kPass>
void SweepHalf(Device device, const LossProblem& p) {
  const int pairs = p.MostLabels() + 1;
  const int threads = pairs <= kMediumPairs ? WholeWaves(pairs) : kTilePairs;
  const int tiles = static_cast<int>(CeilDiv(pairs, threads));
  const int chunks = Max(1, ChunksToMiddle(ChunkCount<Real>(p.frames), false));
  // This minimises (spans + tiles - 1) * (chunks / spans + overhead).
  const int spans = Max(1, static_cast<int>(std::sqrt(1.0 * chunks * (tiles - 1) / kSpanOverhead)));
  const int span_chunks = static_cast<int>(CeilDiv(chunks, spans));
  for (int index = 0; index < spans + tiles - 1; ++index) {
    const int first_tile = Max(0, index - spans + 1);
    const Diagonal d{p, span_chunks, index, first_tile, Min(tiles, index + 1) - first_tile};
    Launch<SweepKernel<Real, kPass>>(device, 2 * p.rows * d.tiles, threads, d);
  }
}

template <class Real, Pass kFirstPass>
void ComputeLattice(Device device, const LossProblem& p) {
  const int pairs = p.MostLabels() + 1;
  if (pairs <= kShortPairs) {
    return Launch<ShortRowKernel<Real, kFirstPass>>(device, p.rows, 2 * WholeWaves(pairs), p);
  }
  SweepHalf<Real, kFirstPass>(device, p);
  Launch<MeetKernel<Real>>(device, p.rows, Min(WholeWaves(Max(pairs, p.frames / 2)), kMeetThreads),
                           p);
  if (kFirstPass == Pass::kStore) SweepHalf<Real, Pass::kCombine>(device, p);
}

}  // namespace

void ComputeLoss(Device device, const LossProblem& p) {
  if (FitsOnChip(p)) return ComputeLossOnChip(device, p);
  ComputeEmissions(device, p);
  DispatchFloat(p.dtype, [&](auto logit) {
    using Real = RealOf<decltype(logit)>;
    p.occupancy ? ComputeLattice<Real, Pass::kStore>(device, p)
                : ComputeLattice<Real, Pass::kLossOnly>(device, p);
  });
}

}  // namespace miops::ctc
