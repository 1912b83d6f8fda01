// Stage 1 on the GPU, spread over the chip with a team for each frame.
#include "ctc/emissions.h"

namespace miops::ctc {
namespace {

// The largest block. One numbers all of a row's frames, or reads one of a few very wide frames.
constexpr int kMostThreads = 1024;

struct Arguments {
  FrameGrid grid;
  LossProblem problem;
};

// Turns a row's mask into slots.
template <class Real>
__global__ __launch_bounds__(kMostThreads) void NumberFramesKernel(MIOPS_ARGUMENTS LossProblem p) {
  using Shared = PerWave<int, kMostThreads>;
  MIOPS_SHARED(Shared, shared);
  const Logits& logits = p.batch.logits;
  const int64_t row = blockIdx.x;
  FrameStats<Real>* stats = p.saved.FrameStatsOf<Real>(p.batch, row);
  int real_frames = 0;
  for (int first = 0; first < logits.frames; first += blockDim.x) {
    const int frame = first + threadIdx.x;
    const bool is_real = frame < logits.frames && logits.IsMarkedReal(row, frame);
    const Prefix prefix = BlockPrefixSum(is_real, shared);
    const int slot = is_real ? real_frames + prefix.before : -1;
    if (frame < logits.frames) stats[frame] = {.softmax = {}, .slot = static_cast<Real>(slot)};
    real_frames += prefix.total;
  }
  if (threadIdx.x == 0) p.saved.row_stats[row].real_frames = real_frames;
}

template <class T, bool kIsLargeBatch>
__global__ __launch_bounds__(kMostThreads) void EmissionKernel(MIOPS_ARGUMENTS Arguments a) {
  using Real = RealOf<T>;
  const LossProblem& p = a.problem;
  const Logits& logits = p.batch.logits;
  const Team team = Team::OfThisThread(a.grid.team_bits);
  const int64_t row_index = a.grid.Row();
  const int frame = a.grid.Frame();
  const T* frame_logits = logits.Frame<T>(row_index, frame);
  const auto row = Row<Real>::InScratch(p, row_index);
  RowStats& row_stats = p.saved.row_stats[row_index];

  const int real_frames = logits.has_mask ? row_stats.real_frames : logits.Length(row_index);
  int slot = frame < real_frames ? frame : -1;
  if (logits.has_mask) {
    slot = frame < logits.frames ? static_cast<int>(row.stats[frame].slot) : -1;
  } else if (frame == 0 && team.member == 0) {
    row_stats.real_frames = real_frames;
  }
  const bool is_all_padding = !logits.has_mask && a.grid.FirstFrame() >= PaddedFrames(real_frames);
  if (is_all_padding) {
    if (team.member == 0 && frame < logits.frames) row.stats[frame] = {.softmax = {}, .slot = -1};
    return;
  }
  if constexpr (kIsLargeBatch) {
    const Real shift =
        ReadFrame<T, kMostThreads>(p.batch, row_index, row, frame_logits, frame, slot, team);
    if (slot >= 0 && team.member == 0) row.Sources()[slot] = {.shift = shift, .frame = frame};
    return;
  }
  // The slots past the real ones go to the teams that have their numbers.
  if (real_frames <= frame && frame < PaddedFrames(real_frames)) EmitCertainBlank(row, frame, team);
  EmitFrame<T, kMostThreads>(p.batch, row_index, row, frame_logits, frame, slot, team);
}

template <class T>
void LaunchEmissions(Device device, const LossProblem& p) {
  const Logits& logits = p.batch.logits;
  if (logits.has_mask) {
    const int threads = WholeWaves(Clamp(logits.frames, 1, kMostThreads));
    Launch<NumberFramesKernel<RealOf<T>>>(device, logits.rows, threads, p);
  }
  const int scores = p.is_large_batch && p.batch.apply_softmax ? 1 : p.batch.MostScores();
  const int team_bits = TeamBitsForWriting<T>(logits, scores, kMostThreads);
  const FrameGrid grid = FrameGrid::Of(PaddedFrames(logits.frames), team_bits);
  const int64_t blocks = logits.rows * grid.blocks_per_row;
  const Arguments arguments{.grid = grid, .problem = p};
  if (p.is_large_batch) {
    Launch<EmissionKernel<T, true>>(device, blocks, grid.BlockThreads(), arguments);
  } else {
    Launch<EmissionKernel<T, false>>(device, blocks, grid.BlockThreads(), arguments);
  }
}

}  // namespace

void ComputeEmissions(Device device, const LossProblem& p) {
  DispatchFloat(p.batch.logits.dtype,
                [&](auto logit) { LaunchEmissions<decltype(logit)>(device, p); });
}

}  // namespace miops::ctc
