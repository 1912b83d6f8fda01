// Stage 3 on the GPU. A team takes a stretch of one frame's classes, with a bin for each in shared
// memory. Occupancy is added to the bins in fixed point, where the order of the atomics cannot
// change the sum, so results repeat bit for bit at any vocabulary size.
#include "ctc/gpu.h"
#include "elementwise/tile.h"

namespace miops::ctc {
namespace {

constexpr int kLabelsPerThread = 8;

struct Arguments {
  GradientProblem problem;
  int team_width;
  int stretches;  // For each frame.
  uint32_t blocks_per_row;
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

// Adds one thread's part of the frame's occupancy to the bins of `size` classes from `first_class`.
template <class T, class Bin>
MIOPS_DEVICE void FillBins(const FrameGradient<T>& frame, int member, int width, int first_class,
                           unsigned size, Bin* bins) {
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

template <class T, int kSize>
__global__ __launch_bounds__(kBlockThreads) void GradientKernel(MIOPS_ARGUMENTS Arguments a) {
  using Real = RealOf<T>;
  using Bin = typename FixedPoint<Real>::Bin;
  using Shared = Pack<Bin, kBlockThreads * kLogitsPerThread>;
  constexpr int kPacks = kLogitsPerThread / kSize;
  MIOPS_SHARED(Shared, shared);
  const GradientProblem& p = a.problem;
  const int width = a.team_width;
  const int member = threadIdx.x & (width - 1);
  const uint32_t team = (blockIdx.x % a.blocks_per_row * kBlockThreads + threadIdx.x) / width;
  const int frame_index = team / a.stretches;
  const int first_class = team % a.stretches * width * kLogitsPerThread;
  const int size =
      frame_index < p.frames ? Min(width * kLogitsPerThread, p.classes - first_class) : 0;
  const FrameGradient<T> frame(p, blockIdx.x / a.blocks_per_row, Min(frame_index, p.frames - 1));
  const bool has_softmax = frame.is_live && p.apply_softmax;
  Bin* bins = shared.at + (threadIdx.x - member) * kLogitsPerThread;

  Pack<T, kSize> logits[kPacks] = {};
  MIOPS_UNROLL
  for (int i = 0; i < kPacks; ++i) {
    const int at = (i * width + member) * kSize;
    if (at < size) StoreAligned(bins + at, Pack<Bin, kSize>{});
    if (at < size && has_softmax) logits[i] = LoadAligned<kSize>(frame.logits + first_class + at);
  }
  __syncthreads();
  if (frame.is_live && size > 0) FillBins(frame, member, width, first_class, size, bins);
  __syncthreads();

  const Real scale = frame.is_live ? frame.cotangent : frame.Filler();
  MIOPS_UNROLL
  for (int i = 0; i < kPacks; ++i) {
    const int at = (i * width + member) * kSize;
    if (at >= size) break;
    const auto occupancy = LoadAligned<kSize>(bins + at);
    Real values[kSize];
    MIOPS_UNROLL
    for (int k = 0; k < kSize; ++k) {
      const Real softmax = has_softmax ? frame.Softmax(logits[i].at[k]) : 0;
      values[k] = (softmax - FixedPoint<Real>::To(occupancy.at[k])) * scale;
    }
    StoreAligned(frame.gradient + first_class + at, NarrowPack<T>(values));
  }
}

}  // namespace

void ComputeGradient(Device device, const GradientProblem& p) {
  // Wider teams would leave more lanes idle in a frame's last stretch. Only labels call for them,
  // since each stretch reads all of the frame's occupancy.
  const int64_t for_classes = Min<int64_t>(CeilDiv(p.classes, kLogitsPerThread), kWidestWave);
  const int width = TeamWidth(Max(for_classes, CeilDiv(p.label_width, 2 * kLabelsPerThread)));
  const int64_t stretches = CeilDiv(p.classes, width * kLogitsPerThread);
  const int64_t blocks_per_row = CeilDiv(p.frames * stretches, kBlockThreads / width);
  const Arguments a{p, width, static_cast<int>(stretches), static_cast<uint32_t>(blocks_per_row)};
  DispatchLogits(p, p.gradient, [&](auto logit, auto pack_size) {
    Launch<GradientKernel<decltype(logit), decltype(pack_size)::value>>(
        device, p.rows * blocks_per_row, kBlockThreads, a);
  });
}

}  // namespace miops::ctc
