// Greedy decoding on the GPU. A team finds a frame's winner, and a block packs a row's labels.
#include "ctc_greedy/greedy.h"
#include "sequence/rounds.h"

namespace miops::ctc_greedy {
namespace {

using namespace sequence;

// The best of this member's part of a frame.
template <class T>
MIOPS_DEVICE ScoredClass<RealOf<T>> ScanFrame(const T* logits, int classes, Team team) {
  using Real = RealOf<T>;
  ScoredClass<Real> best{.score = -kInfinity<Real>, .label = 0};
  bool has_nan = false;
  ForOwnClasses(logits, classes, team, [&](ScoredClass<Real> next) {
    has_nan |= next.score != next.score;
    if (next.score > best.score) best = next;
  });
  // No class is better than this, since it also wins a tie.
  if (has_nan) best = {.score = kInfinity<Real>, .label = kNanWinner};
  return best;
}

struct WinnerArguments {
  int team_bits;
  Divisor frames;
  Problem problem;
};

template <class T>
__global__ __launch_bounds__(kBlockThreads) void WinnerKernel(MIOPS_ARGUMENTS WinnerArguments a) {
  using Real = RealOf<T>;
  using Shared = PerWave<ScoredClass<Real>, kBlockThreads>;
  MIOPS_SHARED(Shared, shared);
  const Logits& logits = a.problem.logits;
  const Team team = Team::OfThisThread(a.team_bits);
  // A block can span many short rows.
  const int64_t index = (int64_t{FrameGrid::Block()} * kBlockThreads + threadIdx.x) >> a.team_bits;
  const int64_t row = a.frames.Divide(index);
  const int frame = static_cast<int>(index - row * logits.frames);
  const bool is_real = row < logits.rows && frame < logits.Length(row);
  ScoredClass<Real> best{};
  if (is_real) best = ScanFrame(logits.Frame<T>(row, frame), logits.classes, team);
  best = TeamReduce(best, team.width, shared, Better{});
  if (is_real && team.member == 0) a.problem.winners[index] = best.label;
}

constexpr int kMaxPackThreads = 1024;
// Each step over a row costs two barriers, so a thread takes several neighbouring frames.
constexpr int kFramesPerThread = 4;

MIOPS_INLINE bool StartsLabel(const int32_t* winners, int frame, int blank) {
  return winners[frame] != blank && (frame == 0 || winners[frame] != winners[frame - 1]);
}

__global__ __launch_bounds__(kMaxPackThreads) void PackKernel(MIOPS_ARGUMENTS Problem problem) {
  using Shared = PerWave<int, kMaxPackThreads>;
  MIOPS_SHARED(Shared, shared);
  const int64_t row = blockIdx.x;
  const int frames = problem.logits.frames, length = problem.logits.Length(row);
  const int32_t* winners = problem.winners + row * frames;
  int32_t* labels = problem.labels + row * frames;

  int count = 0;
  bool has_nan = false;
  for (int step_start = 0; step_start < length; step_start += blockDim.x * kFramesPerThread) {
    const int first = step_start + threadIdx.x * kFramesPerThread;
    int started[kFramesPerThread];  // The label that each frame starts, or the blank.
    int own_count = 0;
    MIOPS_UNROLL
    for (int i = 0; i < kFramesPerThread; ++i) {
      const bool starts = first + i < length && StartsLabel(winners, first + i, problem.blank);
      started[i] = starts ? winners[first + i] : problem.blank;
      own_count += starts;
      has_nan |= started[i] == kNanWinner;
    }
    const Prefix prefix = BlockPrefixSum(own_count, shared);
    int place = count + prefix.before;
    MIOPS_UNROLL
    for (const int label : started) {
      if (label != problem.blank) labels[place++] = label;
    }
    count += prefix.total;
  }

  // This sum's barriers also put the stores above before those below.
  const int threads_with_nan = BlockPrefixSum(has_nan, shared).total;
  const bool is_valid = threads_with_nan == 0 && problem.logits.HasValidLength(row);
  for (int place = (is_valid ? count : 0) + threadIdx.x; place < frames; place += blockDim.x) {
    labels[place] = -1;
  }
  if (threadIdx.x == 0) problem.counts[row] = is_valid ? count : -1;
}

template <class T>
void FindWinners(Device device, const Problem& problem) {
  const Logits& logits = problem.logits;
  const int team_bits = TeamBitsForOneValue(logits, UsefulTeamWidth<T>(logits, /*gathers=*/0));
  const int64_t blocks = CeilDiv(logits.rows * logits.frames, kBlockThreads >> team_bits);
  const WinnerArguments arguments{
      .team_bits = team_bits, .frames = Divisor::Of(Max(1, logits.frames)), .problem = problem};
  Launch<WinnerKernel<T>>(device, blocks, kBlockThreads, arguments);
}

}  // namespace

void Decode(Device device, const Problem& problem) {
  const Logits& logits = problem.logits;
  DispatchFloat(logits.dtype, [&](auto logit) { FindWinners<decltype(logit)>(device, problem); });
  const int threads = Clamp<int>(CeilDiv(logits.frames, kFramesPerThread), 1, kMaxPackThreads);
  Launch<PackKernel>(device, logits.rows, WholeWaves(threads), problem);
}

}  // namespace miops::ctc_greedy
