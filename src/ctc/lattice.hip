// Stage 2 on the GPU, whose tiles ctc.h draws. A row takes the first of these paths that suits it:
//
// - a row that fits in shared memory goes to on_chip.hip, together with stage 1;
// - short: one block does it all, which saves two launches;
// - medium: a block for each direction;
// - long: a block for each tile of each direction, and a launch for each diagonal, so that no block
//   ever waits for another.
//
// The host knows only the padded sizes, so it launches each path that some row might need. A block
// returns at once if its row's true label count belongs to another.
#include <cmath>

#include "ctc/on_chip.h"
#include "ctc/sweep.h"
#include "ctc/tally.h"

namespace miops::ctc {
namespace {

// Both directions of a short row give each of a multiprocessor's four schedulers at most one wave.
constexpr int kLeastShortPairs = 64;
constexpr int kMostShortPairs = 256;
// Wider rows are slower in one block than in two. That matters less than two launches do if they
// have no more frames than this, and not at all if there are this many rows to fill the chip.
constexpr int kFewFrames = 160;
constexpr int kManyRows = 67;
// The pairs that a large GPU has registers for at one time, in both directions.
constexpr int kResidentPairs = 1 << 15;
// Takes labels padded to 512, and leaves a thread 96 registers.
constexpr int kMediumPairs = 640;
// In a long row. A smaller tile would need more seams than exported programs have room for.
constexpr int kTilePairs = 256;
// The largest block, since one block sums over all of a row's frames and pairs.
constexpr int kMeetThreads = 1024;
// The time to launch a span and fill its pipeline of waves, in chunks.
constexpr int kSpanOverhead = 18;

// A launch takes the rows that have at least `least_labels`.
struct Rows {
  int least_labels;
  LossProblem problem;
};

template <class Real>
struct Meeting {
  Outcome outcome;
  Scaled<Real> probability;
};

// Joins the two frontiers, and records the row's loss. All of the block must call this, each thread
// with its part of the tally.
template <class Real, int kMaxThreads>
MIOPS_DEVICE Meeting<Real> Meet(const LossProblem& p, int64_t row_index, const Row<Real>& row,
                                int frames, Tally<Real> tally) {
  using Shared = PerWave<Tally<Real>, kMaxThreads>;
  MIOPS_SHARED(Shared, shared);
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

// The even waves run alpha and the odd ones beta, so that those with labels are spread evenly over
// the schedulers.
template <class Real, Pass kFirstPass>
__global__ MIOPS_BOUNDS(2 * kMostShortPairs, 1) void ShortRowKernel(MIOPS_ARGUMENTS Rows rows) {
  struct Shared {
    Relays<Real, kMostShortPairs> directions[2];
  };
  MIOPS_SHARED(Shared, shared);
  const LossProblem& p = rows.problem;
  const int64_t row_index = blockIdx.x;
  const auto row = Row<Real>::InScratch(p, row_index);
  const int frames = p.saved.row_stats[row_index].real_frames;
  const int lanes = blockDim.x / 2;
  if (row.labels.count < rows.least_labels || row.labels.count >= lanes) return;
  const int row_chunks = ChunkCount<Real>(frames);
  const int waves = lanes / kWave;
  const int wave_in_block = WaveIndex();
  const bool backward = wave_in_block % 2 == 1;
  const int wave = wave_in_block / 2;
  const int middle = ChunksToMiddle(row_chunks, backward);
  Span span{.backward = backward,
            .tile = 0,
            .first_chunk = 0,
            .chunks = middle,
            .most_chunks = ChunksToMiddle(row_chunks, /*backward=*/false)};

  Sweep<Real, kFirstPass> to_middle(row, row_chunks, span, wave, waves, {});
  const auto tally = Tally<Real>::Of(p, row_index, threadIdx.x, blockDim.x);
  to_middle.Run(shared.directions[backward]);
  __syncthreads();
  const auto meeting = Meet<Real, 2 * kMostShortPairs>(p, row_index, row, frames, tally);

  if constexpr (kFirstPass == Pass::kStore) {
    if (meeting.outcome != Outcome::kFinite) return;
    span.first_chunk = middle;
    span.chunks = row_chunks - middle;
    Sweep<Real, Pass::kCombine> from_middle(row, row_chunks, span, wave, waves,
                                            Posterior<Real>::Of(meeting.probability));
    from_middle.Run(shared.directions[backward]);
  }
}

// One launch. It has a block for each row, each of its tiles and each direction, in that order.
struct Diagonal {
  int span_chunks;
  int index;  // Tile t takes span index - t.
  int first_tile, tiles;
  Rows rows;
};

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

template <class Real>
__global__ __launch_bounds__(kMeetThreads) void MeetKernel(MIOPS_ARGUMENTS Rows rows) {
  const LossProblem& p = rows.problem;
  const int64_t row_index = blockIdx.x;
  const auto row = Row<Real>::InScratch(p, row_index);
  const int frames = p.saved.row_stats[row_index].real_frames;
  if (row.labels.count < rows.least_labels) return;
  const auto tally = Tally<Real>::Of(p, row_index, threadIdx.x, blockDim.x);
  const auto meeting = Meet<Real, kMeetThreads>(p, row_index, row, frames, tally);
  if (threadIdx.x == 0) *row.probability = meeting.probability;
}

int SpanCount(int64_t rows, int chunks, int tiles) {
  // Spans let a row's tiles run at once, which gains nothing if one tile of each row fills the
  // chip.
  if (rows * kTilePairs >= kResidentPairs) return 1;
  // This minimises the launches times the length of each:
  // (spans + tiles - 1) * (chunks / spans + overhead).
  return Max(1, static_cast<int>(std::sqrt(1.0 * chunks * (tiles - 1) / kSpanOverhead)));
}

// Takes both directions to the middle, or on from it.
template <class Real, Pass kPass>
void SweepHalf(Device device, const Rows& rows) {
  const LossProblem& p = rows.problem;
  const Logits& logits = p.batch.logits;
  const int pairs = p.batch.MostLabels() + 1;
  const int threads = pairs <= kMediumPairs ? WholeWaves(pairs) : kTilePairs;
  const int tiles = static_cast<int>(CeilDiv(pairs, threads));
  const int chunks = Max(1, ChunksToMiddle(ChunkCount<Real>(logits.frames), /*backward=*/false));
  const int spans = SpanCount(logits.rows, chunks, tiles);
  for (int index = 0; index < spans + tiles - 1; ++index) {
    const int first_tile = Max(0, index - spans + 1);
    const int end_tile = Min(tiles, index + 1);
    const Diagonal diagonal{.span_chunks = static_cast<int>(CeilDiv(chunks, spans)),
                            .index = index,
                            .first_tile = first_tile,
                            .tiles = end_tile - first_tile,
                            .rows = rows};
    Launch<SweepKernel<Real, kPass>>(device, 2 * logits.rows * diagonal.tiles, threads, diagonal);
  }
}

// The most pairs of a row that counts as short, or 0 if none does.
int ShortPairs(const Batch& batch) {
  const Logits& logits = batch.logits;
  const int pairs = WholeWaves(batch.MostLabels() + 1);
  if (pairs > kLeastShortPairs && logits.frames > kFewFrames && logits.rows < kManyRows) return 0;
  // Idle lanes take registers too, so blocks that are as wide as the padding would run in turns.
  const int resident = static_cast<int>(kResidentPairs / logits.rows / kWidestWave * kWidestWave);
  return Clamp(resident, kLeastShortPairs, Min(pairs, kMostShortPairs));
}

template <class Real, Pass kFirstPass>
void ComputeLattice(Device device, Rows rows) {
  const Batch& batch = rows.problem.batch;
  const Logits& logits = batch.logits;
  const int pairs = batch.MostLabels() + 1;
  if (const int short_pairs = ShortPairs(batch); short_pairs > 0) {
    Launch<ShortRowKernel<Real, kFirstPass>>(device, logits.rows, 2 * short_pairs, rows);
    rows.least_labels = short_pairs;
  }
  if (pairs <= rows.least_labels) return;
  SweepHalf<Real, kFirstPass>(device, rows);
  // Where the block allows, a thread takes one pair and two frames.
  const int meet_threads = Min(WholeWaves(Max(pairs, logits.frames / 2)), kMeetThreads);
  Launch<MeetKernel<Real>>(device, logits.rows, meet_threads, rows);
  if (kFirstPass == Pass::kStore) SweepHalf<Real, Pass::kCombine>(device, rows);
}

bool AllFitOnChip(const RowSizes& sizes) {
  return sizes.AreKnown() && sizes.MostLabels().Value() < OnChipLabelLimit(sizes);
}

}  // namespace

ScratchParts ScratchNeeded(const RowSizes& sizes) {
  if (AllFitOnChip(sizes)) return {};
  constexpr int kValuesPerPair = sizeof(Pair<float>) / sizeof(Scaled<float>);
  const Size labels = sizes.MostLabels();
  const bool is_one_tile = labels.IsKnown() && labels.Value() + 1 <= kMediumPairs;
  const Size seams = is_one_tile ? 0 : labels / kTilePairs;
  return {.emissions = sizes.Emissions(),
          .frontiers = (labels + 1) * (2 * kValuesPerPair),  // Alpha's and beta's.
          .probability = 1,
          .seams = seams * PaddedFrames(sizes.frames),
          .slack = 1,
          .exponents = sizes.Exponents()};
}

void ComputeLoss(Device device, const LossProblem& p) {
  const Rows others{.least_labels = OnChipLabelLimit(p.Sizes()), .problem = p};
  if (others.least_labels > 0) {
    ComputeLossOnChip(device, p, others.least_labels);
    if (AllFitOnChip(p.Sizes())) return;
  } else {
    ComputeEmissions(device, p);
  }
  DispatchFloat(p.batch.logits.dtype, [&](auto logit) {
    using Real = RealOf<decltype(logit)>;
    if (p.saves_occupancy) {
      ComputeLattice<Real, Pass::kStore>(device, others);
    } else {
      ComputeLattice<Real, Pass::kLossOnly>(device, others);
    }
  });
}

}  // namespace miops::ctc
