// Stage 1 on the GPU, spread over the chip with a team of 4 to 256 threads for each frame.
#include "ctc/emissions.h"

namespace miops::ctc {
namespace {

constexpr int kSlotThreads = 1024;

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

template <class T>
__global__ __launch_bounds__(kBlockThreads) void EmissionKernel(MIOPS_ARGUMENTS Arguments a) {
  using Real = RealOf<T>;
  const LossProblem& p = a.problem;
  const int width = 1 << a.team_bits;
  const int member = threadIdx.x & (width - 1);
  // Last block first: whatever wrote or read the logits before has left their end in the cache.
  const uint32_t block = gridDim.x - 1 - blockIdx.x;
  const int64_t row_index = block / a.blocks_per_row;
  const int frame = (block % a.blocks_per_row * kBlockThreads + threadIdx.x) >> a.team_bits;
  const Row<Real> row(p, row_index);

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

  EmitFrame<T, kBlockThreads>(p, row_index, row, frame, slot, member, width);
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
  const int64_t useful = UsefulTeamWidth<T>(p);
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
