// Stage 1 on the GPU. A team of 4 to 256 threads reads a frame once, with a running maximum, and
// writes its emissions at the frame's slot. So the lattice never sees a padded frame, or the dtype.
#include "ctc/gpu.h"

namespace miops::ctc {
namespace {

constexpr int kSlotThreads = 1024;
constexpr int kColumnsPerThread = 4;

struct Arguments {
  LossProblem problem;
  int team_bits;
  uint32_t blocks_per_row;
};

template <class Real>
__global__ __launch_bounds__(kSlotThreads) void NumberFramesKernel(MIOPS_ARGUMENTS LossProblem p) {
  using Shared = PerWave<int, kSlotThreads>;
  MIOPS_SHARED(Shared, shared);
  const int64_t row = blockIdx.x;
  auto* stats = static_cast<FrameStats<Real>*>(p.frame_stats) + row * p.frames;
  int count = 0;
  for (int first = 0; first < p.frames; first += blockDim.x) {
    const int frame = first + threadIdx.x;
    const bool is_real = frame < p.frames && p.frame_mask[row * p.frames + frame];
    const Prefix prefix = BlockPrefixSum(is_real, shared);
    if (frame < p.frames)
      stats[frame] = {0, 0, static_cast<Real>(is_real ? count + prefix.before : -1)};
    count += prefix.total;
  }
  if (threadIdx.x == 0) p.row_stats[row].real_frames = count;
}

// The sum of exp(logit - top) is `ties` + `rest`. Kept apart, a confident frame's tiny terms are
// not rounded away against the 1 of its best class.
template <class Real>
struct ExpSum {
  Real ties, rest;

  MIOPS_DEVICE void Rebase(Real old_top, Real top) {
    if (top > old_top)
      *this = {0, (ties + rest) * Exp2((old_top - top) * static_cast<Real>(kLog2E))};
  }
};

template <class Real>
struct Shared {
  PerWave<Real, kBlockThreads> tops;
  PerWave<ExpSum<Real>, kBlockThreads> sums;
};

// One thread's part of the softmax statistics.
template <int kPacks, class T, class Real>
MIOPS_DEVICE void ScanClasses(const T* logits, int classes, int member, int width, Real& top,
                              ExpSum<Real>& sum) {
  for (int first = member * kLogitsPack - Lead<kLogitsPack>(logits); first < classes;
       first += width * kPacks * kLogitsPack) {
    Pack<T, kLogitsPack> packs[kPacks];
    if (first >= 0 && first + ((kPacks - 1) * width + 1) * kLogitsPack <= classes) {
      MIOPS_UNROLL
      for (int i = 0; i < kPacks; ++i)
        packs[i] = LoadAligned<kLogitsPack>(logits + first + i * width * kLogitsPack);
    } else {
      MIOPS_UNROLL
      for (int i = 0; i < kPacks; ++i) {
        const int at = first + i * width * kLogitsPack;
        packs[i] = Load<kLogitsPack>(logits + at, -at, classes - at, Narrow<T>(-kInfinity<Real>));
      }
    }
    const Real old_top = top;
    MIOPS_UNROLL
    for (int i = 0; i < kPacks * kLogitsPack; ++i) {
      top = ::fmax(top, Widen(packs[i / kLogitsPack][i % kLogitsPack]));
    }
    sum.Rebase(old_top, top);
    Real rest = 0;
    MIOPS_UNROLL
    for (int i = 0; i < kPacks * kLogitsPack; ++i) {
      const Real below = Widen(packs[i / kLogitsPack][i % kLogitsPack]) - top;
      const Real term = Exp2(below * static_cast<Real>(kLog2E));
      below == 0 ? sum.ties += 1 : rest += term;
    }
    sum.rest += rest;
  }
}

template <class T>
__global__ __launch_bounds__(kBlockThreads) void EmissionKernel(MIOPS_ARGUMENTS Arguments a) {
  using Real = RealOf<T>;
  MIOPS_SHARED(Shared<Real>, shared);
  const LossProblem& p = a.problem;
  const int width = 1 << a.team_bits;
  const int member = threadIdx.x & (width - 1);
  // Last block first: whatever wrote or read the logits before has left their end in the cache.
  const uint32_t block = gridDim.x - 1 - blockIdx.x;
  const int64_t row_index = block / a.blocks_per_row;
  const int frame = (block % a.blocks_per_row * kBlockThreads + threadIdx.x) >> a.team_bits;
  const Row<Real> row(p, row_index);
  const T* logits = static_cast<const T*>(p.logits) + (row_index * p.frames + frame) * p.classes;

  const int real_frames =
      p.frame_mask ? p.row_stats[row_index].real_frames : InputLength(p, row_index);
  int slot = frame < real_frames ? frame : -1;
  if (p.frame_mask) {
    slot = frame < p.frames ? static_cast<int>(row.stats[frame].slot) : -1;
  } else if (frame == 0 && member == 0) {
    p.row_stats[row_index].real_frames = real_frames;
  }
  if (row.emissions && real_frames <= frame && frame < PaddedFrames(real_frames)) {
    MIOPS_NO_UNROLL
    for (int column = member; column < row.columns; column += width) {
      row.emissions[int64_t{frame} * row.columns + column] = Select(
          column == row.ColumnAt(row.labels.count), Scaled<Real>::One(), Scaled<Real>::Zero());
    }
  }

  Real own_top = kLowest<Real>;
  ExpSum<Real> sum{0, 0};
  if (slot >= 0 && p.apply_softmax) {
    p.classes < width* kLogitsPack
        ? ScanClasses<1>(logits, p.classes, member, width, own_top, sum)
        : ScanClasses<kLogitsPacks>(logits, p.classes, member, width, own_top, sum);
  } else if (slot >= 0) {
    MIOPS_NO_UNROLL
    for (int position = member; position <= row.labels.count; position += width) {
      const Real score = Widen(logits[row.labels.ClassAt(position)]);
      own_top = Max(own_top, score);
      if (!(score < kInfinity<Real>)) sum.rest = kNan<Real>;
    }
  }
  const Real top =
      TeamReduce(own_top, width, shared.tops, [](Real x, Real y) { return ::fmax(x, y); });
  sum.Rebase(own_top, top);
  sum = TeamReduce(sum, width, shared.sums, [](ExpSum<Real> x, ExpSum<Real> y) {
    return ExpSum<Real>{x.ties + y.ties, x.rest + y.rest};
  });
  if (member == 0 && frame < p.frames) {
    const Real log_sum = Log1p(Max<Real>(sum.ties - 1, 0) + sum.rest);
    row.stats[frame] = {top, log_sum * static_cast<Real>(kLog2E), static_cast<Real>(slot)};
  }
  if (slot < 0 || !row.emissions) return;

  Scaled<Real>* emissions = row.emissions + int64_t{slot} * row.columns;
  for (int first = member; first < row.columns; first += width * kColumnsPerThread) {
    // Separate loops keep all of a round's loads in flight together.
    int classes[kColumnsPerThread];
    T scores[kColumnsPerThread];
    MIOPS_UNROLL
    for (int i = 0; i < kColumnsPerThread; ++i) {
      const int column = first + i * width;
      classes[i] = row.by_class ? column : p.blank;
      if (!row.by_class && column < row.labels.count) classes[i] = row.labels.values[column];
    }
    MIOPS_UNROLL
    for (int i = 0; i < kColumnsPerThread; ++i)
      scores[i] = logits[Clamp(classes[i], 0, p.classes - 1)];
    MIOPS_UNROLL
    for (int i = 0; i < kColumnsPerThread; ++i) {
      if (first + i * width < row.columns)
        emissions[first + i * width] = Scaled<Real>::Exp(Widen(scores[i]), top);
    }
  }
}

template <class T>
void LaunchEmissions(Device device, const LossProblem& p) {
  // A narrow team that takes several rounds leaves fewer lanes idle in the last one.
  constexpr int kMostRounds = 8;
  // With narrower teams, so many frames are in flight that they leave the cache before their labels
  // are gathered.
  constexpr int64_t kLeastWanted = 32;
  constexpr int64_t kEnoughThreads = 1 << 17;  // To fill a large GPU.
  const int64_t frames = Max<int64_t>(1, p.rows * p.frames);
  const int64_t useful = Max(CeilDiv(PackedClasses(p, p.logits, sizeof(T)), kLogitsPerThread),
                             CeilDiv(Min(p.classes, p.label_width + 1), kColumnsPerThread));
  const int64_t wanted =
      Max(Max(kLeastWanted, CeilDiv(useful, kMostRounds)), kEnoughThreads / frames);
  const int bits = TeamBits(Min(useful, wanted));
  const int64_t blocks_per_row = CeilDiv(Max(1, PaddedFrames(p.frames)), kBlockThreads >> bits);
  if (p.frame_mask) {
    Launch<NumberFramesKernel<RealOf<T>>>(device, p.rows,
                                          WholeWaves(Clamp(p.frames, 1, kSlotThreads)), p);
  }
  Launch<EmissionKernel<T>>(device, p.rows * blocks_per_row, kBlockThreads,
                            Arguments{p, bits, static_cast<uint32_t>(blocks_per_row)});
}

}  // namespace

void ComputeEmissions(Device device, const LossProblem& p) {
  DispatchFloat(p.dtype, [&](auto logit) { LaunchEmissions<decltype(logit)>(device, p); });
}

}  // namespace miops::ctc
