// A small row's time goes to launches and trips to memory, so one block takes it from logits to
// occupancy. All threads make the emissions. Then one wave runs alpha and one beta, with a pair of
// states in each lane, while a third works out the loss.
#include "ctc/emissions.h"
#include "ctc/on_chip.h"

namespace miops::ctc {
namespace {

constexpr int kMaxThreads = 512;
// With the rest of the kernel's, just under the 48 KiB that every chip gives a block.
constexpr int kCellBytes = 45 << 10;
// More are read sooner by many multiprocessors than by one.
constexpr int kMaxLogits = 1 << 16;
constexpr int kStepsPerNormalisation = 4;

enum Role { kAlpha, kBeta, kJudge };

template <class Real>
struct Shared {
  // The emissions, and then the lattice: a label's inflow from the direction that reaches a frame
  // first, and later its product with the other's state.
  Scaled<Real> cells[kCellBytes / sizeof(Scaled<Real>)];
  Pair<Real> frontiers[2 * kNarrowestWave];
  Scaled<Real> probability;
};

struct Arguments {
  LossProblem problem;
  int team_bits;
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
    const int position = !has_label_ ? count : backward ? count - 1 - pair_ : pair_;
    labels_differ_ = row.labels.Differ(position - direction, position);
    label_at_ = slot * row.columns + row.ColumnAt(position);
    blank_at_ = slot * row.columns + row.ColumnAt(count);
    cell_at_ = slot * count + position;
    emission_stride_ = direction * row.columns;
    cell_stride_ = direction * count;
    state = {Select(pair_ == 0, Value::One(), Value::Zero()), Value::Zero()};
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
    Value cells[kSteps];
    MIOPS_UNROLL
    for (int k = 0; k < kSteps; ++k) {
      emissions[k] = {emissions_[blank_at_], emissions_[label_at_]};
      blank_at_ += emission_stride_, label_at_ += emission_stride_;
      cells[k] = kPastMiddle && has_label_ ? lattice_[cell_at_ + k * cell_stride_] : Value::One();
    }
    MIOPS_UNROLL
    for (int k = 0; k < kSteps; ++k) {
      const Value previous = Select(pair_ == 0, Value::Zero(), ShuffleUp(state.label, 1));
      const Pair<Real> inflow = state.Inflow(previous, labels_differ_);
      state = {inflow.blank * emissions[k].blank, inflow.label * emissions[k].label};
      const Value cell = kPastMiddle ? cells[k] * state.label : inflow.label;
      if (has_label_) lattice_[cell_at_] = cell;
      cell_at_ += cell_stride_;
    }
    state = {state.blank.Normalised(), state.label.Normalised()};
  }

  const Value* const emissions_;
  Value* const lattice_;
  const int pair_;
  bool has_label_, labels_differ_;
  int label_at_, blank_at_, cell_at_, emission_stride_, cell_stride_;
};

template <class T>
__global__ MIOPS_BOUNDS(kMaxThreads, 2) void OnChipKernel(MIOPS_ARGUMENTS Arguments a) {
  using Real = RealOf<T>;
  using Counts = PerWave<int, kMaxThreads>;
  MIOPS_SHARED(Shared<Real>, shared);
  MIOPS_SHARED(Counts, counts);
  const LossProblem& p = a.problem;
  const int64_t row_index = blockIdx.x;
  Row<Real> row(p, row_index);
  row.emissions = shared.cells;
  row.frontiers = shared.frontiers;
  Scaled<Real>* lattice = shared.cells + p.frames * row.columns;

  const int width = 1 << a.team_bits;
  const int frame = threadIdx.x >> a.team_bits;
  int frames = InputLength(p, row_index);
  int slot = frame < frames ? frame : -1;
  if (p.frame_mask) {
    const bool is_real = frame < p.frames && p.frame_mask[row_index * p.frames + frame];
    const Prefix prefix = BlockPrefixSum(is_real, counts);
    frames = prefix.total >> a.team_bits;
    slot = is_real ? prefix.before >> a.team_bits : -1;
  }
  const int role = WaveIndex();
  const int lane = threadIdx.x % kWave;
  WaveSweep<Real> sweep(row, lattice, frames, role == kBeta);
  EmitFrame<T, kMaxThreads>(p, row_index, row, frame, slot, threadIdx.x & (width - 1), width);
  __syncthreads();

  const int to_middle = (frames + (role == kAlpha)) / 2;
  Tally<Real> tally{};
  if (role < kJudge) {
    sweep.template Run<false>(to_middle);
    if (lane <= row.labels.count) row.Frontier(role == kBeta)[lane] = sweep.state;
  } else if (role == kJudge) {
    tally = Tally<Real>::Of(p, row_index, lane, kWave);
  }
  __syncthreads();

  if (role < kJudge && row.occupancy) {
    sweep.template Run<true>(frames - to_middle);
  } else if (role == kJudge) {
    if (lane <= row.labels.count) tally.probability = row.Crossing(lane);
    tally = WaveReduce(tally, kWave, Sum{});
    tally.probability = tally.probability.Normalised();
    if (lane == 0) shared.probability = tally.probability;
  }
  __syncthreads();

  if (role == kJudge) {
    if (lane > 0) return;
    p.row_stats[row_index].real_frames = frames;
    tally.Record(p, row_index, tally.Judge(p, row_index, frames));
  } else if (row.occupancy) {
    const auto posterior = Posterior<Real>::Of(shared.probability);
    const int first = threadIdx.x - (role > kJudge ? kWave : 0);
    MIOPS_NO_UNROLL
    for (int i = first; i < frames * row.labels.count; i += blockDim.x - kWave) {
      row.occupancy[i] = posterior(lattice[i], Scaled<Real>::One());
    }
  }
}

}  // namespace

bool FitsOnChip(const Batch& batch) {
  const int64_t frames = batch.frames;
  const int pairs = batch.MostLabels() + 1;
  const int64_t cells = frames * (Min(batch.classes, pairs) + batch.MostLabels());
  const int cell_bytes =
      batch.dtype == DType::kFloat64 ? sizeof(Scaled<double>) : sizeof(Scaled<float>);
  return pairs <= kNarrowestWave && frames << kLeastTeamBits <= kMaxThreads &&
         cells * cell_bytes <= kCellBytes && frames * batch.classes <= kMaxLogits;
}

void ComputeLossOnChip(Device device, const LossProblem& p) {
  DispatchFloat(p.dtype, [&](auto logit) {
    using T = decltype(logit);
    int bits = TeamBits(UsefulTeamWidth<T>(p));
    while (p.frames << bits > kMaxThreads) --bits;
    // Whole teams, and a wave for each role.
    const int threads = Max(WholeWaves(p.frames << bits), kBlockThreads);
    Launch<OnChipKernel<T>>(device, p.rows, threads, Arguments{p, bits});
  });
}

}  // namespace miops::ctc
