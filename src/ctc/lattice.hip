// CTC's lattice on the GPU: from each frame's emissions to each row's loss and occupancy.
//
// A row has T frames and L labels. With y the emissions, alpha[t, s] is the probability of reaching
// state s with frame t emitted, and beta[t, s] that of finishing from there. Both follow the
// recurrence in ctc.h, beta on reversed frames and labels. For any frame m,
//
//   P               = sum over s of alpha[m, s] * beta[m, s] / y[m, s]       loss = -log P
//   occupancy[t, s] = alpha[t, s] * beta[t, s] / y[t, s] / P
//
// Frames must go in order, so a row's time is its number of steps. To halve that, m is the middle
// frame, and the two directions run at once, in three phases:
//
//   1. To the middle. Alpha takes the first half of the frames, and beta the second. For a gradient
//      each stores its values as they are before the emission, so that nothing divides by y.
//   2. The meeting sums P, and writes the loss. Without a gradient, that is all.
//   3. From the middle. Each goes on through the other's half, and turns what is stored there into
//      occupancy, in place.
//
// A thread holds one *pair* of states: a label and the blank before it, so a row has L + 1. A
// *chunk* is the few frames between two barriers. `Sweep` advances a block's pairs, its *tile*,
// over some chunks, its *span*, and leaves their last values in global memory as the *frontier*.
//
// Each row takes the first of these paths that has room for its pairs:
//
//   on chip   on_chip.hip, if the whole lattice fits in shared memory
//   short     ShortRowKernel: one block does all three phases, which saves two launches
//   medium    SweepKernel, MeetKernel and SweepKernel again, with a block for each direction
//   long      the same, with a block for each tile, and a launch for each diagonal of the tiles and
//             spans that ctc.h draws, so that no block ever waits for another
//
// The host knows only the padded sizes, so it launches each path that some row might need. A block
// returns at once if its row's true label count belongs to another. lattice_plan.h has the sizes.
//
// A large batch with few classes takes none of these: large_batch.hip does its phases 1 and 3.
#include "ctc/large_batch.h"
#include "ctc/lattice_plan.h"
#include "ctc/on_chip.h"
#include "ctc/sweep.h"
#include "ctc/tally.h"

namespace miops::ctc {
namespace {

// The largest block, since one block sums over all of a row's frames and pairs.
constexpr int kMeetThreads = 1024;

// The rows that are left for a launch. An earlier path has taken those with fewer labels.
struct RowsLeft {
  int least_labels;
  LossProblem problem;
};

template <class Real>
struct Meeting {
  Outcome outcome;
  Scaled<Real> probability;  // P.
};

// Phase 2. All of the block must call this. Each thread brings its share of the tally: the sums
// over frames and labels, other than P, that decide the loss.
template <class Real, int kMaxThreads>
MIOPS_DEVICE Meeting<Real> Meet(const LossProblem& p, int64_t row_index, const Row<Real>& row,
                                int frames, Tally<Real> tally) {
  using Shared = PerWave<Tally<Real>, kMaxThreads>;
  MIOPS_SHARED(Shared, shared);
  // `Crossing` is a pair's terms of P, from the two frontiers.
  for (int pair = threadIdx.x; pair <= row.labels.count; pair += blockDim.x) {
    tally.probability = (tally.probability + row.Crossing(pair)).Normalised();
  }
  tally = TeamReduce(tally, blockDim.x, shared, Sum{});
  tally.probability = tally.probability.Normalised();
  const Outcome outcome = tally.Judge(p.batch, row_index, frames);
  // The last wave is the likeliest to have nothing else to do.
  if (threadIdx.x == blockDim.x - 1) tally.Record(p, row_index, outcome);
  return {.outcome = outcome, .probability = tally.probability};
}

// A block for each row, with a thread for each pair in each direction. The even waves run alpha and
// the odd ones beta, so that those with labels are spread evenly over the schedulers.
template <class Real, Pass kFirstPass>
__global__ MIOPS_BOUNDS(2 * kMostShortPairs, 1) void ShortRowKernel(MIOPS_ARGUMENTS RowsLeft rows) {
  struct Shared {
    Relays<Real, kMostShortPairs> directions[2];
  };
  MIOPS_SHARED(Shared, shared);
  const LossProblem& p = rows.problem;
  const int64_t row_index = blockIdx.x;
  const auto row = Row<Real>::InScratch(p, row_index);
  const int frames = p.saved.row_stats[row_index].real_frames;
  const int most_pairs = blockDim.x / 2;
  if (row.labels.count < rows.least_labels || row.labels.count >= most_pairs) return;

  const int row_chunks = ChunkCount<Real>(frames);
  const int waves = most_pairs / kWave;  // In each direction.
  const int wave_in_block = WaveIndex();
  const bool backward = wave_in_block % 2 == 1;
  const int wave = wave_in_block / 2;
  const int middle = ChunksToMiddle(row_chunks, backward);
  // The directions share the block's barriers, so both count them for alpha's longer half.
  Span span{.backward = backward,
            .tile = 0,
            .first_chunk = 0,
            .chunks = middle,
            .most_chunks = ChunksToMiddle(row_chunks, /*backward=*/false)};

  Sweep<Real, kFirstPass> to_middle(row, row_chunks, span, wave, waves, /*posterior=*/{});
  const auto tally = Tally<Real>::Of(p, row_index, threadIdx.x, blockDim.x);
  to_middle.Run(shared.directions[backward]);
  __syncthreads();  // Both frontiers are now written.
  const auto meeting = Meet<Real, 2 * kMostShortPairs>(p, row_index, row, frames, tally);

  if constexpr (kFirstPass == Pass::kStore) {
    if (meeting.outcome != Outcome::kFinite) return;  // An infeasible or NaN row has no occupancy.
    span.first_chunk = middle;
    span.chunks = row_chunks - middle;
    Sweep<Real, Pass::kCombine> from_middle(row, row_chunks, span, wave, waves,
                                            Posterior<Real>::Of(meeting.probability));
    from_middle.Run(shared.directions[backward]);
  }
}

// One launch of SweepKernel. Span s of tile t needs span s - 1 of its own tile and span s of the
// tile before, so all those with s + t = index can run at once.
struct Diagonal {
  int span_chunks;
  int index;
  int first_tile, tiles;  // Those that the diagonal crosses.
  RowsLeft rows;
};

// Phase 1, or with Pass::kCombine phase 3. The blocks are [row, tile, direction].
template <class Real, Pass kPass>
__global__ MIOPS_BOUNDS(kMediumPairs, 1) void SweepKernel(MIOPS_ARGUMENTS Diagonal d) {
  using Shared = Relays<Real, kMediumPairs>;
  MIOPS_SHARED(Shared, shared);
  const int64_t row_index = blockIdx.x / (2 * d.tiles);
  const int tile = d.first_tile + blockIdx.x / 2 % d.tiles;
  const bool backward = blockIdx.x % 2;
  const auto row = Row<Real>::InScratch(d.rows.problem, row_index);
  const RowStats& stats = d.rows.problem.saved.row_stats[row_index];

  const int row_chunks = ChunkCount<Real>(stats.real_frames);
  const int middle = ChunksToMiddle(row_chunks, backward);
  // Each direction counts chunks from its own end of the row.
  const int half_start = kPass == Pass::kCombine ? middle : 0;
  const int half_end = kPass == Pass::kCombine ? row_chunks : middle;
  const int span_index = d.index - tile;
  const int first_chunk = half_start + span_index * d.span_chunks;
  const int chunks = Min(d.span_chunks, half_end - first_chunk);
  // The launch is for the padded sizes, and this row may be smaller. The first span runs even when
  // it is empty, to write the frontier.
  const bool is_past_labels = static_cast<int>(tile * blockDim.x) > row.labels.count;
  const bool is_past_frames = chunks <= 0 && span_index > 0;
  if (is_past_labels || is_past_frames || row.labels.count < d.rows.least_labels) return;

  Posterior<Real> posterior{};
  if constexpr (kPass == Pass::kCombine) {
    if (stats.outcome != Outcome::kFinite) return;
    posterior = Posterior<Real>::Of(*row.probability);
  }
  const Span span{.backward = backward,
                  .tile = tile,
                  .first_chunk = first_chunk,
                  .chunks = chunks,
                  .most_chunks = chunks};
  Sweep<Real, kPass> sweep(row, row_chunks, span, WaveIndex(), blockDim.x / kWave, posterior);
  sweep.Run(shared);
}

// Phase 2, with a block for each row. It leaves P for phase 3.
template <class Real>
__global__ __launch_bounds__(kMeetThreads) void MeetKernel(MIOPS_ARGUMENTS RowsLeft rows) {
  const LossProblem& p = rows.problem;
  const int64_t row_index = blockIdx.x;
  const auto row = Row<Real>::InScratch(p, row_index);
  const int frames = p.saved.row_stats[row_index].real_frames;
  if (row.labels.count < rows.least_labels) return;
  const auto tally = Tally<Real>::Of(p, row_index, threadIdx.x, blockDim.x);
  const auto meeting = Meet<Real, kMeetThreads>(p, row_index, row, frames, tally);
  if (threadIdx.x == 0) *row.probability = meeting.probability;
}

// Phase 1 or 3 of the medium and long rows.
template <class Real, Pass kPass>
void SweepHalf(Device device, const RowsLeft& rows) {
  const Batch& batch = rows.problem.batch;
  const Tiling tiling = Tiling::Of<Real>(batch);
  for (int index = 0; index < tiling.Diagonals(); ++index) {
    const int first_tile = Max(0, index - tiling.spans + 1);
    const int end_tile = Min(tiling.tiles, index + 1);
    const Diagonal diagonal{.span_chunks = tiling.span_chunks,
                            .index = index,
                            .first_tile = first_tile,
                            .tiles = end_tile - first_tile,
                            .rows = rows};
    const int64_t blocks = batch.logits.rows * diagonal.tiles * 2;
    Launch<SweepKernel<Real, kPass>>(device, blocks, tiling.tile_pairs, diagonal);
  }
}

template <class Real>
void LaunchMeeting(Device device, const RowsLeft& rows, int most_threads) {
  const Batch& batch = rows.problem.batch;
  // Where the block allows, a thread takes one pair and two frames.
  const int useful_threads = Max(batch.MostLabels() + 1, batch.logits.frames / 2);
  const int threads = Min(WholeWaves(useful_threads), most_threads);
  Launch<MeetKernel<Real>>(device, batch.logits.rows, threads, rows);
}

template <class Real, Pass kFirstPass>
void ComputeLattice(Device device, RowsLeft rows) {
  const Batch& batch = rows.problem.batch;
  const Logits& logits = batch.logits;
  const int short_pairs = ShortPairs(batch);
  if (short_pairs > 0) {
    Launch<ShortRowKernel<Real, kFirstPass>>(device, logits.rows, 2 * short_pairs, rows);
    rows.least_labels = short_pairs;
  }
  if (batch.MostLabels() < rows.least_labels) return;

  SweepHalf<Real, kFirstPass>(device, rows);
  LaunchMeeting<Real>(device, rows, kMeetThreads);
  if (kFirstPass == Pass::kStore) SweepHalf<Real, Pass::kCombine>(device, rows);
}

bool AllFitOnChip(const RowSizes& sizes) {
  return sizes.AreKnown() && sizes.MostLabels().Value() < OnChipLabelLimit(sizes);
}

}  // namespace

ScratchParts ScratchNeeded(const RowSizes& sizes, const Size& rows) {
  if (AllFitOnChip(sizes)) return {};
  constexpr int kValuesPerPair = sizeof(Pair<float>) / sizeof(Scaled<float>);
  const Size labels = sizes.MostLabels();
  const Size frontiers = (labels + 1) * (2 * kValuesPerPair);  // Alpha's and beta's.
  if (IsLargeBatch(sizes, rows)) {
    return {.emissions = sizes.frames,  // Their sources.
            .frontiers = frontiers,
            .probability = 1,
            .is_large_batch = true};
  }
  const bool is_one_tile = labels.IsKnown() && labels.Value() + 1 <= kMediumPairs;
  // A seam holds a tile's last label on every frame, for the next tile.
  const Size seams = is_one_tile ? 0 : labels / kTilePairs;
  return {.emissions = sizes.Emissions(),
          .frontiers = frontiers,
          .probability = 1,
          .seams = seams * PaddedFrames(sizes.frames),
          .slack = 1,
          .exponents = sizes.Exponents()};
}

void ComputeLoss(Device device, const LossProblem& p) {
  const RowsLeft others{.least_labels = OnChipLabelLimit(p.Sizes()), .problem = p};
  if (others.least_labels > 0) {
    // This also computes the emissions of the rows that it leaves.
    ComputeLossOnChip(device, p, others.least_labels);
    if (AllFitOnChip(p.Sizes())) return;
  } else {
    ComputeEmissions(device, p);
  }
  DispatchFloat(p.batch.logits.dtype, [&](auto logit) {
    using Real = RealOf<decltype(logit)>;
    if (p.is_large_batch) {
      SweepLargeBatchToMiddle(device, p);
      LaunchMeeting<Real>(device, others, kBlockThreads);
      if (p.saves_occupancy) SweepLargeBatchFromMiddle(device, p);
    } else if (p.saves_occupancy) {
      ComputeLattice<Real, Pass::kStore>(device, others);
    } else {
      ComputeLattice<Real, Pass::kLossOnly>(device, others);
    }
  });
}

}  // namespace miops::ctc
