// Greedy decoding on the CPU.
#include <algorithm>

#include "ctc_greedy/greedy.h"
#include "platform/math.h"
#include "platform/threads.h"

namespace miops::ctc_greedy {
namespace {

// Finding the best score first lets the longer of the two loops vectorise.
template <class T>
int WinnerOf(const T* logits, int classes) {
  using Real = RealOf<T>;
  const auto score = [&](int i) { return Widen(logits[i]); };
  const auto larger_or_nan = [](Real a, Real b) { return b != b ? b : Max(a, b); };
  const Real top = ReduceInLanes(classes, -kInfinity<Real>, score, larger_or_nan);
  if (top != top) return kNanWinner;
  int winner = 0;
  while (winner < classes - 1 && score(winner) != top) ++winner;
  return winner;
}

template <class T>
void FindWinners(Device device, const Problem& problem) {
  const sequence::Logits& logits = problem.logits;
  const int64_t all_frames = logits.rows * logits.frames;
  ParallelFor(device, all_frames, ItemsPerTask(logits.classes), [&](int64_t first, int64_t end) {
    for (int64_t row = first / logits.frames; row * logits.frames < end; ++row) {
      const int64_t row_start = row * logits.frames;
      const int end_frame = Min<int64_t>(logits.Length(row), end - row_start);
      for (int frame = Max<int64_t>(0, first - row_start); frame < end_frame; ++frame) {
        problem.winners[row_start + frame] = WinnerOf(logits.Frame<T>(row, frame), logits.classes);
      }
    }
  });
}

void PackLabels(const Problem& problem, int64_t row) {
  const sequence::Logits& logits = problem.logits;
  const int32_t* winners = problem.winners + row * logits.frames;
  int32_t* labels = problem.labels + row * logits.frames;
  const int length = logits.Length(row);
  const bool has_nan = std::count(winners, winners + length, kNanWinner) > 0;
  const bool is_valid = logits.HasValidLength(row) && !has_nan;
  int count = 0;
  for (int frame = 0; is_valid && frame < length; ++frame) {
    labels[count] = winners[frame];  // Overwritten unless it counts, which saves a branch.
    count += StartsLabel(winners, frame, problem.blank);
  }
  std::fill(labels + count, labels + logits.frames, -1);
  problem.counts[row] = is_valid ? count : -1;
}

}  // namespace

void Decode(Device device, const Problem& problem) {
  const sequence::Logits& logits = problem.logits;
  DispatchFloat(logits.dtype, [&](auto logit) { FindWinners<decltype(logit)>(device, problem); });
  ParallelFor(device, logits.rows, ItemsPerTask(logits.frames), [&](int64_t first, int64_t end) {
    for (int64_t row = first; row < end; ++row) PackLabels(problem, row);
  });
}

}  // namespace miops::ctc_greedy
