// The gradient on the GPU. A team takes a stretch of one frame's classes, with a bin for each in
// shared memory. Occupancy is added to the bins in fixed point, where the order of the atomics
// cannot change the sum, so results repeat bit for bit at any vocabulary size.
#include "ctc/saved_frame.h"
#include "platform/hints.h"
#include "sequence/team.h"

namespace miops::ctc {
namespace {

// A member loads this many labels and their occupancy at once.
constexpr int kLabelsPerThread = 8;

struct Arguments {
  int team_bits;
  Divisor stretches;  // For each frame.
  Divisor blocks_per_row;
  GradientProblem problem;
};

template <class Real>
struct FixedPoint {
  using Bin = std::conditional_t<sizeof(Real) == 8, unsigned long long, unsigned>;
  // Leaves room for a sign and for sums a little over 1.
  static constexpr Bin kOne = Bin{1} << (8 * sizeof(Bin) - 2);

  static MIOPS_DEVICE Bin From(Real share) { return static_cast<Bin>(share * kOne + Real{0.5}); }
  static MIOPS_DEVICE Real To(Bin bin) {
    return static_cast<std::make_signed_t<Bin>>(bin) * (Real{1} / kOne);
  }
};

// Adds one member's part of the frame's occupancy to the bins of the stretch from `first_class`.
template <class T, class Bin>
MIOPS_DEVICE void FillBins(const SavedFrame<T>& frame, Team team, int first_class, Bin* bins) {
  using Fixed = FixedPoint<RealOf<T>>;
  const unsigned bin_count = team.width * kLogitsPerThread;
  // A class before the stretch wraps round, so one comparison finds those outside it.
  const auto bin_of = [=](unsigned a_class) { return a_class - first_class; };
  const unsigned blank_bin = bin_of(frame.labels.blank);
  const bool has_blank = blank_bin < bin_count && frame.CanEmitBlank();
  // Otherwise the compiler works these addresses out again for every label.
  const RealOf<T>* occupancy = frame.occupancy;
  const int32_t* label_values = frame.labels.values;
  KeepInRegister(occupancy);
  KeepInRegister(label_values);
  Bin blank = team.member == 0 ? Fixed::kOne : 0;
  for (int first = frame.band.first + team.member; first < frame.band.end;
       first += team.width * kLabelsPerThread) {
    RealOf<T> shares[kLabelsPerThread];
    int labels[kLabelsPerThread];
    MIOPS_UNROLL
    for (int i = 0; i < kLabelsPerThread; ++i) {
      const int position = first + i * team.width;
      shares[i] = position < frame.band.end ? InGlobalMemory(occupancy)[position] : 0;
      labels[i] = position < frame.band.end ? InGlobalMemory(label_values)[position] : 0;
    }
    MIOPS_UNROLL
    for (int i = 0; i < kLabelsPerThread; ++i) {
      const Bin share = Fixed::From(shares[i]);
      const unsigned bin = bin_of(labels[i]);
      if (share != 0 && bin < bin_count) atomicAdd(&bins[bin], share);
      blank -= share;
    }
  }
  if (has_blank && blank != 0) atomicAdd(&bins[blank_bin], blank);
}

template <class T>
__global__ MIOPS_BOUNDS(kBlockThreads, 4) void GradientKernel(MIOPS_ARGUMENTS Arguments a) {
  using Real = RealOf<T>;
  using Bin = typename FixedPoint<Real>::Bin;
  using Shared = Pack<Bin, kBlockThreads * kLogitsPerThread>;
  MIOPS_SHARED(Shared, shared);
  const GradientProblem& p = a.problem;
  const int frames = p.batch.logits.frames;
  const Team team = Team::OfThisThread(a.team_bits);
  const int64_t row = a.blocks_per_row.Divide(blockIdx.x);
  const int64_t block_in_row = blockIdx.x - row * a.blocks_per_row.value;
  const int64_t team_in_row = (block_in_row * kBlockThreads + threadIdx.x) >> a.team_bits;
  const int frame_index = static_cast<int>(a.stretches.Divide(team_in_row));
  const int stretch = static_cast<int>(team_in_row - frame_index * a.stretches.value);

  // A team past the row's end must still reach the barriers. It takes the last frame, with so few
  // classes that even a partial first pack lies past them.
  const int classes = frame_index < frames ? p.batch.logits.classes : -kLogitsPack;
  const SavedFrame<T> frame(p.batch, p.saved, row, Min(frame_index, frames - 1));
  const FrameGradient<T> gradient(p, frame, row, Min(frame_index, frames - 1));
  const int first_class =
      stretch * team.width * kLogitsPerThread - Lead<kLogitsPack>(gradient.values);
  const bool has_softmax = gradient.is_live && p.batch.apply_softmax;
  int first_bin = (threadIdx.x - team.member) * kLogitsPerThread;
  KeepInRegister(first_bin);
  Bin* bins = shared.words + first_bin;

  Pack<T, kLogitsPack> logits[kLogitsPacks] = {};
  MIOPS_UNROLL
  for (int i = 0; i < kLogitsPacks; ++i) {
    const int at = first_class + (i * team.width + team.member) * kLogitsPack;
    if (at >= classes) break;
    StoreAligned(bins + (at - first_class), Pack<Bin, kLogitsPack>{});
    if (has_softmax) logits[i] = Load<kLogitsPack>(frame.logits + at, -at, classes - at);
  }
  __syncthreads();
  if (gradient.is_live && first_class < classes) FillBins(frame, team, first_class, bins);
  __syncthreads();

  // A frame that is not live has empty bins and no softmax, which leaves 0 times its scale.
  MIOPS_UNROLL
  for (int i = 0; i < kLogitsPacks; ++i) {
    const int at = first_class + (i * team.width + team.member) * kLogitsPack;
    if (at >= classes) break;
    const auto occupancy = LoadAligned<kLogitsPack>(bins + (at - first_class));
    Real values[kLogitsPack];
    MIOPS_UNROLL
    for (int k = 0; k < kLogitsPack; ++k) {
      const Real probability = has_softmax ? frame.softmax.Probability(Widen(logits[i][k])) : 0;
      values[k] = (probability - FixedPoint<Real>::To(occupancy[k])) * gradient.scale;
    }
    Store(gradient.values + at, -at, classes - at, NarrowPack<T>(values));
  }
}

template <class T>
void LaunchGradient(Device device, const GradientProblem& p) {
  const Logits& logits = p.batch.logits;
  const int labels = p.batch.MostLabels();
  const int classes = PackedClasses<T>(logits.classes, p.gradient);
  // The narrowest team that we consider reads the labels' occupancy in two rounds, or in four if
  // the frames then still fill the chip. Padded labels make wider teams idle.
  const auto width_for = [&](int rounds) { return CeilDiv(labels, rounds * kLabelsPerThread); };
  const int least_bits = TeamBitsPreferring(logits, width_for(2), width_for(4));
  const int bits = TeamBitsForStretches(classes, labels, 1 << least_bits);
  const int64_t stretches = Stretches(classes, bits);
  const int64_t blocks_per_row = CeilDiv(logits.frames * stretches, kBlockThreads >> bits);
  const Arguments arguments{.team_bits = bits,
                            .stretches = Divisor::Of(stretches),
                            .blocks_per_row = Divisor::Of(blocks_per_row),
                            .problem = p};
  Launch<GradientKernel<T>>(device, logits.rows * blocks_per_row, kBlockThreads, arguments);
}

}  // namespace

void ComputeGradient(Device device, const GradientProblem& p) {
  DispatchFloat(p.batch.logits.dtype,
                [&](auto logit) { LaunchGradient<decltype(logit)>(device, p); });
}

}  // namespace miops::ctc
