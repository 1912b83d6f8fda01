// The lattice of a large batch with few classes. lattice.hip has the equations and the phases.
//
// Such a batch fills the chip, and its time would go to moving scratch that is several times the
// size of its logits. So this path computes twice what the others store:
//
//   emissions  Stage 1 leaves only each slot's frame and shift, and each phase reads the logits.
//   inflows    Phase 1 leaves only a checkpoint before each segment. From that, phase 3 takes the
//              other direction's steps again, beside its own.
#include "ctc/large_batch.h"
#include "ctc/on_chip.h"
#include "ctc/segment.h"
#include "ctc/sweep.h"

namespace miops::ctc {
namespace {

// A launch takes the rows that have at least this many labels, and fewer than a block has threads.
struct Arguments {
  int least_labels;
  LossProblem problem;
};

template <class T, class Real>
MIOPS_DEVICE void StepToMiddle(ThreadPair<Real>& own, const SegmentEmissions<T>& emissions) {
  MIOPS_UNROLL
  for (int step = 0; step < kSegment; ++step) {
    const Scaled<Real> of_blank = emissions.OfBlank(step), of_label = emissions.OfOwnLabel(step);
    own.Publish(step);
    __syncthreads();
    own.Step(step, of_blank, of_label);
  }
}

// The two directions start at the segment's two ends, and pass each other halfway. The last blank
// leads to no label, so only the threads that have one take part.
template <class T, class Real>
MIOPS_DEVICE void StepFromMiddle(bool has_label, ThreadPair<Real>& own, ThreadPair<Real>& opposite,
                                 const SegmentEmissions<T>& emissions, Posterior<Real> posterior,
                                 Cursor<Real> occupancy) {
  Scaled<Real> of_label[kSegment];
  Scaled<Real> inflows[kSegment];  // From the direction that reaches each slot first.
  MIOPS_UNROLL
  for (int step = 0; step < kSegment; ++step) of_label[step] = emissions.OfOwnLabel(step);
  if (has_label) own.Publish(0), opposite.Publish(0);
  MIOPS_UNROLL
  for (int step = 0; step < kSegment; ++step) {
    const int mirrored = kSegment - 1 - step;
    const Scaled<Real> of_blank[] = {emissions.OfBlank(step), emissions.OfBlank(mirrored)};
    __syncthreads();
    if (!has_label) continue;
    const Scaled<Real> own_inflow = own.Step(step, of_blank[0], of_label[step]);
    const Scaled<Real> opposite_inflow = opposite.Step(step, of_blank[1], of_label[mirrored]);
    if (step + 1 < kSegment) own.Publish(step + 1), opposite.Publish(step + 1);
    if (step < mirrored) {
      inflows[step] = own_inflow;
      inflows[mirrored] = opposite_inflow;
    } else {
      occupancy[step] = posterior(own.state.label, inflows[step]);
      occupancy[mirrored] = posterior(opposite.state.label, inflows[mirrored]);
    }
  }
}

// How many of the widest blocks a multiprocessor should have registers for.
template <class T, bool kFromMiddle>
constexpr int kBlocksWanted = sizeof(T) == 8 ? 1 : (kFromMiddle ? 2 : 3);

// The blocks are [row, direction].
template <class T, bool kFromMiddle>
__global__ MIOPS_BOUNDS(kMostSegmentPairs, (kBlocksWanted<T, kFromMiddle>)) void LargeBatchKernel(
    MIOPS_ARGUMENTS Arguments a) {
  using Real = RealOf<T>;
  struct Shared {
    typename SegmentEmissions<T>::Shared emissions;
    typename ThreadPair<Real>::Shared pairs[kFromMiddle ? 2 : 1];
  };
  MIOPS_SHARED(Shared, shared);
  const LossProblem& p = a.problem;
  const int64_t row_index = blockIdx.x / 2;
  const bool backward = blockIdx.x % 2;
  const auto row = Row<Real>::InScratch(p, row_index);
  const RowStats& stats = p.saved.row_stats[row_index];
  const int position = threadIdx.x, count = row.labels.count;
  if (count < a.least_labels || count >= static_cast<int>(blockDim.x)) return;
  if (kFromMiddle && stats.outcome != Outcome::kFinite) return;

  // Each direction counts segments from its own end of the row.
  const int slots = PaddedFrames(stats.real_frames), segments = slots / kSegment;
  const int middle = ChunksToMiddle(segments, backward);
  const int begin = kFromMiddle ? middle : 0, end = kFromMiddle ? segments : middle;
  const int direction = backward ? -1 : 1;
  const int slot = backward ? slots - 1 - begin * kSegment : begin * kSegment;

  const bool has_pair = position <= count, has_label = position < count;
  Cursor<Real> occupancy{nullptr, direction * count};
  if (p.saves_occupancy) occupancy.current = row.occupancy + int64_t{slot} * count + position;
  // From a position to a pair is the same reversal as from a pair to a position.
  Pair<Real>* frontier = row.Frontier(backward) + row.PositionOf(position, backward);
  SegmentEmissions<T> emissions(p.batch, row_index, row, stats.real_frames, slot, direction,
                                shared.emissions);
  ThreadPair<Real> own(row.labels, backward, shared.pairs[0]);

  if constexpr (kFromMiddle) {
    ThreadPair<Real> opposite(row.labels, !backward, shared.pairs[1]);
    const auto posterior = Posterior<Real>::Of(*row.probability);
    own.state = *frontier;
    MIOPS_NO_UNROLL
    for (int segment = begin; segment < end; ++segment) {
      if (has_label) opposite.state = LoadOppositeCheckpoint(occupancy);
      emissions.Advance();
      StepFromMiddle(has_label, own, opposite, emissions, posterior, occupancy);
      own.state = own.state.Normalised();
      occupancy.Advance(kSegment);
    }
  } else {
    MIOPS_NO_UNROLL
    for (int segment = begin; segment < end; ++segment) {
      if (p.saves_occupancy) {
        if (has_label) StoreCheckpoint(occupancy, own.state);
        occupancy.Advance(kSegment);
      }
      emissions.Advance();
      StepToMiddle(own, emissions);
      own.state = own.state.Normalised();
    }
    if (has_pair) *frontier = own.state;
  }
}

// Idle threads would keep other rows off the chip, so rows with few labels get narrower blocks.
template <bool kFromMiddle>
void LaunchHalf(Device device, const LossProblem& p) {
  const int widest = WholeWaves(p.batch.MostLabels() + 1);
  DispatchFloat(p.batch.logits.dtype, [&]<class T>(T) {
    for (int least_labels = 0; least_labels < widest;) {
      const int threads = Clamp(2 * least_labels, kWidestWave, widest);
      Launch<LargeBatchKernel<T, kFromMiddle>>(device, 2 * p.batch.logits.rows, threads,
                                               Arguments{least_labels, p});
      least_labels = threads;
    }
  });
}

}  // namespace

bool IsLargeBatch(const RowSizes& sizes, const Size& rows) {
  if (!sizes.AreKnown() || !rows.IsKnown()) return false;
  // Measured on an H100. With fewer rows, a ragged batch's launches do not fill the chip. With few
  // labels for the classes, most of the emissions that this path works out are never read.
  constexpr int kLeastRows = 768, kLeastLabels = 64;
  const int64_t labels = sizes.MostLabels().Value(), classes = sizes.classes.Value();
  const bool fits = labels < kMostSegmentPairs && classes <= kMostSegmentClasses;
  const bool is_quicker =
      rows.Value() >= kLeastRows && labels >= kLeastLabels && 2 * labels >= 3 * classes;
  return fits && is_quicker && OnChipLabelLimit(sizes) == 0;
}

void SweepLargeBatchToMiddle(Device device, const LossProblem& p) { LaunchHalf<false>(device, p); }
void SweepLargeBatchFromMiddle(Device device, const LossProblem& p) { LaunchHalf<true>(device, p); }

}  // namespace miops::ctc
