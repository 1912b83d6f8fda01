// A small row's time goes to launches and trips to memory, so one block takes it from logits to
// occupancy. All threads make the emissions. Then one wave runs alpha and one beta, with a pair of
// states in each lane, while a third works out the loss.
#include "ctc/emissions.h"
#include "ctc/on_chip.h"
#include "ctc/tally.h"

namespace miops::ctc {
namespace {

constexpr int kMaxThreads = 512;
// With the rest of the kernel's, just under the 48 KiB that every chip gives a block.
constexpr int kValueBytes = 45 << 10;
// More are read sooner by many multiprocessors than by one.
constexpr int kMaxLogits = 1 << 16;
// Most of a block idles in stage 2. If this many must take turns on the chip, smaller ones let
// twice as many run at once, which pays unless stage 1 has much to read.
constexpr int kManyRows = 512, kFewClasses = 128;
// A mantissa grows by up to a factor of 6 a step, so this many are far from overflow.
constexpr int kStepsPerNormalisation = 4;

// What a block's first three waves do in stage 2.
enum Role { kAlpha, kBeta, kJudge };

template <class Real>
struct Shared {
  // The emissions, [slot, column], and then the lattice, [slot, label]. That holds a label's inflow
  // from the direction that reaches the slot first, and later its product with the other's state.
  Scaled<Real> values[kValueBytes / sizeof(Scaled<Real>)];
  Pair<Real> frontiers[2 * kNarrowestWave];
  Scaled<Real> probability;
};

struct Arguments {
  int team_bits;
  int label_limit;
  LossProblem problem;
};

// One direction of the lattice. Beta is alpha with both the frames and the labels reversed.
template <class Real>
class WaveSweep {
  using Value = Scaled<Real>;

 public:
  MIOPS_DEVICE WaveSweep(const Row<Real>& row, Value* lattice, int frames, bool backward)
      : emissions_(row.emissions), lattice_(lattice), pair_(threadIdx.x % kWave) {
    const int count = row.labels.count;
    const int direction = backward ? -1 : 1;
    const int slot = backward ? frames - 1 : 0;
    // Lanes past the last label run along on the blank's emissions.
    has_label_ = pair_ < count;
    const int position = row.PositionOf(pair_, backward);
    labels_differ_ = row.labels.Differ(position - direction, position);
    label_at_ = slot * row.columns + row.ColumnAt(position);
    blank_at_ = slot * row.columns + row.BlankColumn();
    lattice_at_ = slot * count + position;
    emission_stride_ = direction * row.columns;
    lattice_stride_ = direction * count;
    state = Pair<Real>::Start(pair_ == 0);
  }

  template <bool kPastMiddle>
  MIOPS_DEVICE void Run(int steps) {
    MIOPS_NO_UNROLL
    for (; steps >= kStepsPerNormalisation; steps -= kStepsPerNormalisation) {
      Advance<kPastMiddle, kStepsPerNormalisation>();
    }
    MIOPS_NO_UNROLL
    for (; steps > 0; --steps) Advance<kPastMiddle, 1>();
  }

  Pair<Real> state;

 private:
  // The loads come first, since the compiler could not move them past the stores.
  template <bool kPastMiddle, int kSteps>
  MIOPS_DEVICE void Advance() {
    Pair<Real> emissions[kSteps];
    Value opposite[kSteps];  // The other direction's inflows.
    MIOPS_UNROLL
    for (int k = 0; k < kSteps; ++k) {
      emissions[k] = {.blank = emissions_[blank_at_], .label = emissions_[label_at_]};
      blank_at_ += emission_stride_;
      label_at_ += emission_stride_;
      const bool is_stored = kPastMiddle && has_label_;
      opposite[k] = is_stored ? lattice_[lattice_at_ + k * lattice_stride_] : Value::One();
    }
    MIOPS_UNROLL
    for (int k = 0; k < kSteps; ++k) {
      const Value previous = Select(pair_ == 0, Value::Zero(), ShuffleUp(state.label, 1));
      const Pair<Real> inflow = state.Inflow(previous, labels_differ_);
      state = inflow.Emitting(emissions[k].blank, emissions[k].label);
      const Value to_store = kPastMiddle ? opposite[k] * state.label : inflow.label;
      if (has_label_) lattice_[lattice_at_] = to_store;
      lattice_at_ += lattice_stride_;
    }
    state = state.Normalised();
  }

  const Value* const emissions_;
  Value* const lattice_;
  const int pair_;
  bool has_label_, labels_differ_;
  // Indices for the next slot, and how far they move with each.
  int label_at_, blank_at_, lattice_at_, emission_stride_, lattice_stride_;
};

template <class T>
__global__ MIOPS_BOUNDS(kMaxThreads, 2) void OnChipKernel(MIOPS_ARGUMENTS Arguments a) {
  using Real = RealOf<T>;
  using Counts = PerWave<int, kMaxThreads>;
  MIOPS_SHARED(Shared<Real>, shared);
  MIOPS_SHARED(Counts, counts);
  const LossProblem& p = a.problem;
  const Logits& logits = p.batch.logits;
  const int64_t row_index = blockIdx.x;
  const int frame = threadIdx.x >> a.team_bits;
  const T* frame_logits = logits.Frame<T>(row_index, frame);
  const auto row = Row<Real>::OnChip(p, row_index, shared.values, shared.frontiers);
  Scaled<Real>* lattice = shared.values + logits.frames * row.columns;

  // Stage 1, with a team for each frame.
  int frames = logits.has_mask ? 0 : logits.Length(row_index);
  int slot = frame < frames ? frame : -1;
  if (logits.has_mask) {
    const bool is_real = frame < logits.frames && logits.IsMarkedReal(row_index, frame);
    // Every member of a team counts its frame.
    const Prefix prefix = BlockPrefixSum(is_real, counts);
    frames = prefix.total >> a.team_bits;
    slot = is_real ? prefix.before >> a.team_bits : -1;
  }
  const Team team = Team::OfThisThread(a.team_bits);
  if (row.labels.count >= a.label_limit) {
    const auto long_row = Row<Real>::InScratch(p, row_index);
    if (threadIdx.x == 0) p.saved.row_stats[row_index].real_frames = frames;
    if (frame < PaddedFrames(frames) - frames) EmitCertainBlank(long_row, frames + frame, team);
    EmitFrame<T, kMaxThreads>(p.batch, row_index, long_row, frame_logits, frame, slot, team);
    return;
  }
  const int role = WaveIndex();
  const int lane = threadIdx.x % kWave;
  const bool sweeps = role < kJudge;
  // Made this early so that its labels are loaded while the logits are.
  WaveSweep<Real> sweep(row, lattice, frames, role == kBeta);
  EmitFrame<T, kMaxThreads>(p.batch, row_index, row, frame_logits, frame, slot, team);
  __syncthreads();

  // To the middle. Alpha takes the odd slot.
  const int to_middle = (frames + (role == kAlpha ? 1 : 0)) / 2;
  Tally<Real> tally{};
  if (sweeps) {
    sweep.template Run<false>(to_middle);
    if (lane <= row.labels.count) row.Frontier(role == kBeta)[lane] = sweep.state;
  } else if (role == kJudge) {
    tally = Tally<Real>::Of(p, row_index, lane, kWave);
  }
  __syncthreads();

  // On from the middle, while the judge joins the frontiers.
  if (sweeps && p.saves_occupancy) {
    sweep.template Run<true>(frames - to_middle);
  } else if (role == kJudge) {
    if (lane <= row.labels.count) tally.probability = row.Crossing(lane);
    tally = WaveReduce(tally, kWave, Sum{});
    tally.probability = tally.probability.Normalised();
    if (lane == 0) shared.probability = tally.probability;
  }
  __syncthreads();

  // The judge writes the loss, and all the other waves the occupancy.
  if (role == kJudge) {
    if (lane > 0) return;
    p.saved.row_stats[row_index].real_frames = frames;
    tally.Record(p, row_index, tally.Judge(p.batch, row_index, frames));
  } else if (p.saves_occupancy) {
    const auto posterior = Posterior<Real>::Of(shared.probability);
    const int writer = threadIdx.x - (role > kJudge ? kWave : 0);
    const int writers = blockDim.x - kWave;
    MIOPS_NO_UNROLL
    for (int i = writer; i < frames * row.labels.count; i += writers) {
      row.occupancy[i] = posterior(lattice[i], Scaled<Real>::One());
    }
  }
}

template <class T>
void LaunchOnChip(Device device, const LossProblem& p, int label_limit) {
  const Logits& logits = p.batch.logits;
  const int slots = PaddedFrames(logits.frames);
  const int64_t useful_width = UsefulTeamWidth<T>(logits, p.batch.MostScores());
  const bool prefers_small = logits.rows >= kManyRows && logits.classes <= kFewClasses;
  const int most_threads = prefers_small ? kBlockThreads : kMaxThreads;
  const int bits = TeamBitsInOneBlock(slots, useful_width, most_threads);
  // Whole teams, and a wave for each role.
  const int threads = Max(WholeWaves(slots << bits), kBlockThreads);
  const Arguments arguments{.team_bits = bits, .label_limit = label_limit, .problem = p};
  Launch<OnChipKernel<T>>(device, logits.rows, threads, arguments);
}

}  // namespace

int OnChipLabelLimit(const RowSizes& sizes) {
  if (!sizes.AreKnown()) return 0;
  const int64_t frames = sizes.frames.Value();
  const int64_t classes = sizes.classes.Value();
  const bool has_team_for_each_frame = frames <= (kMaxThreads >> kLeastTeamBits);
  if (!has_team_for_each_frame || frames * classes > kMaxLogits) return 0;
  const auto bytes_for = [&](int64_t labels) {
    return frames * (Min(classes, labels + 1) + labels) * 2 * sizes.real_bytes;
  };
  int limit = kNarrowestWave;  // A lane for each pair.
  while (limit > 0 && bytes_for(limit - 1) > kValueBytes) --limit;
  return limit;
}

void ComputeLossOnChip(Device device, const LossProblem& p, int label_limit) {
  DispatchFloat(p.batch.logits.dtype,
                [&](auto logit) { LaunchOnChip<decltype(logit)>(device, p, label_limit); });
}

}  // namespace miops::ctc
