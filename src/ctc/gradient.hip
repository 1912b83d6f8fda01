// Stage 3 on the GPU. A team takes a stretch of one frame's classes, with a bin for each in shared
// memory. Occupancy is added to the bins in fixed point, where the order of the atomics cannot
// change the sum, so results repeat bit for bit at any vocabulary size.
#include "ctc/gpu.h"

namespace miops::ctc {
namespace {

constexpr int kLabelsPerThread = 8;

struct Arguments {
  GradientProblem problem;
  int team_bits;
  Divisor stretches;  // For each frame.
  Divisor blocks_per_row;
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

// Adds one thread's part of the frame's occupancy to the bins of the stretch from `first_class`.
template <class T, class Bin>
MIOPS_DEVICE void FillBins(const FrameGradient<T>& frame, int member, int width, int first_class,
                           Bin* bins) {
  const unsigned size = width * kLogitsPerThread;
  using Fixed = FixedPoint<RealOf<T>>;
  const unsigned blank_bin = frame.labels.blank - first_class;
  const bool has_blank = blank_bin < size && frame.CanEmitBlank();
  Bin blank = member == 0 ? Fixed::kOne : 0;
  for (int first = frame.band.first + member; first < frame.band.end;
       first += width * kLabelsPerThread) {
    RealOf<T> shares[kLabelsPerThread];
    int labels[kLabelsPerThread];
    MIOPS_UNROLL
    for (int i = 0; i < kLabelsPerThread; ++i) {
      const int position = first + i * width;
      shares[i] = position < frame.band.end ? frame.occupancy[position] : 0;
      labels[i] = position < frame.band.end ? frame.labels.values[position] : 0;
    }
    MIOPS_UNROLL
    for (int i = 0; i < kLabelsPerThread; ++i) {
      const Bin share = Fixed::From(shares[i]);
      const unsigned bin = labels[i] - first_class;
      if (share != 0 && bin < size) atomicAdd(&bins[bin], share);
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
  const int width = 1 << a.team_bits;
  const int member = threadIdx.x & (width - 1);
  const int64_t row = a.blocks_per_row.Divide(blockIdx.x);
  const int64_t team =
      ((blockIdx.x - row * a.blocks_per_row.value) * kBlockThreads + threadIdx.x) >> a.team_bits;
  const int frame_index = static_cast<int>(a.stretches.Divide(team));
  const FrameGradient<T> frame(p, row, Min(frame_index, p.frames - 1));
  const int classes = frame_index < p.frames ? p.classes : -kLogitsPack;
  const int stretch = static_cast<int>(team - frame_index * a.stretches.value);
  const int first_class = stretch * width * kLogitsPerThread - Lead<kLogitsPack>(frame.gradient);
  const bool has_softmax = frame.is_live && p.apply_softmax;
  Bin* bins = shared.words + (threadIdx.x - member) * kLogitsPerThread;

  Pack<T, kLogitsPack> logits[kLogitsPacks] = {};
  MIOPS_UNROLL
  for (int i = 0; i < kLogitsPacks; ++i) {
    const int at = first_class + (i * width + member) * kLogitsPack;
    if (at >= classes) break;
    StoreAligned(bins + (at - first_class), Pack<Bin, kLogitsPack>{});
    if (has_softmax) logits[i] = Load<kLogitsPack>(frame.logits + at, -at, classes - at);
  }
  __syncthreads();
  if (frame.is_live && first_class < classes) FillBins(frame, member, width, first_class, bins);
  __syncthreads();

  const Real scale = frame.is_live ? frame.cotangent : frame.Filler();
  MIOPS_UNROLL
  for (int i = 0; i < kLogitsPacks; ++i) {
    const int at = first_class + (i * width + member) * kLogitsPack;
    if (at >= classes) break;
    const auto occupancy = LoadAligned<kLogitsPack>(bins + (at - first_class));
    Real values[kLogitsPack];
    MIOPS_UNROLL
    for (int k = 0; k < kLogitsPack; ++k) {
      const Real softmax = has_softmax ? frame.Softmax(logits[i][k]) : 0;
      values[k] = (softmax - FixedPoint<Real>::To(occupancy[k])) * scale;
    }
    Store(frame.gradient + at, -at, classes - at, NarrowPack<T>(values));
  }
}

template <class T>
void LaunchGradient(Device device, const GradientProblem& p) {
  const int classes = PackedClasses(p, p.gradient, sizeof(T));
  const auto stretches = [&](int bits) { return CeilDiv(classes, kLogitsPerThread << bits); };
  // Wide teams leave lanes idle in a frame's last stretch, and narrow ones read its occupancy again
  // for each stretch.
  const auto cost = [&](int bits) {
    return stretches(bits) * ((kLogitsPerThread << bits) + p.MostLabels());
  };
  int bits = TeamBits(CeilDiv(p.MostLabels(), 2 * kLabelsPerThread));
  for (int wider = bits + 1; 1 << wider <= kBlockThreads; ++wider) {
    if (cost(wider) <= cost(bits)) bits = wider;
  }
  const int64_t blocks_per_row = CeilDiv(p.frames * stretches(bits), kBlockThreads >> bits);
  Launch<GradientKernel<T>>(
      device, p.rows * blocks_per_row, kBlockThreads,
      Arguments{p, bits, Divisor::Of(stretches(bits)), Divisor::Of(blocks_per_row)});
}

}  // namespace

void ComputeGradient(Device device, const GradientProblem& p) {
  DispatchFloat(p.dtype, [&](auto logit) { LaunchGradient<decltype(logit)>(device, p); });
}

}  // namespace miops::ctc
