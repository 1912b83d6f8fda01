// Greedy decoding on the CPU.
#include <algorithm>

#include "ctc_greedy/greedy.h"
#include "platform/math.h"
#include "platform/threads.h"

namespace miops::ctc_greedy {
namespace {

constexpr int kFewClasses = 31;  // More fill the vectors of one frame.
constexpr int kStretch = 128;    // Frames whose logits stay in the first-level cache.

// Finding the best score first lets both loops vectorise.
template <class T>
int WinnerOf(const T* logits, int classes) {
  using Real = RealOf<T>;
  const auto score = [&](int i) { return Widen(logits[i]); };
  const auto larger_or_nan = [](Real a, Real b) { return b != b ? b : Max(a, b); };
  const Real top = ReduceInLanes(classes, -kInfinity<Real>, score, larger_or_nan);
  if (top != top) return kNanWinner;
  int winner = classes - 1;
  for (int i = 0; i < classes; ++i) winner = Min(winner, score(i) == top ? i : classes);
  return winner;
}

// Takes one class at a time, so that a vector's lanes are in different frames.
template <class T>
void WinnersAcrossFrames(const T* logits, int classes, int frames, int32_t* __restrict winners) {
  using Real = RealOf<T>;
  Real tops[kStretch], scores[kStretch];
  std::fill_n(tops, frames, -kInfinity<Real>);
  std::fill_n(winners, frames, 0);
  for (int label = 0; label < classes; ++label) {
    for (int i = 0; i < frames; ++i) scores[i] = Widen(logits[i * classes + label]);
    for (int i = 0; i < frames; ++i) {
      const bool is_nan = scores[i] != scores[i];
      winners[i] = is_nan ? kNanWinner : scores[i] > tops[i] ? label : winners[i];
      tops[i] = is_nan ? kInfinity<Real> : Max(tops[i], scores[i]);  // Nothing beats a NaN.
    }
  }
}

// Padded frames get winners too, which nothing reads.
template <class T>
void FindWinnersOfFewClasses(Device device, const Problem& problem) {
  const sequence::Logits& logits = problem.logits;
  const int64_t all_frames = logits.rows * logits.frames;
  ParallelFor(device, all_frames, ItemsPerTask(logits.classes), [&](int64_t first, int64_t end) {
    for (; first < end; first += kStretch) {
      const T* frames = static_cast<const T*>(logits.data) + first * logits.classes;
      const int count = static_cast<int>(Min<int64_t>(kStretch, end - first));
      WinnersAcrossFrames(frames, logits.classes, count, problem.winners + first);
    }
  });
}

template <class T>
void FindWinners(Device device, const Problem& problem) {
  const sequence::Logits& logits = problem.logits;
  const bool is_batch_major = !logits.sharing.is_used && logits.strides.frame == logits.classes;
  if (logits.classes <= kFewClasses && is_batch_major) {
    return FindWinnersOfFewClasses<T>(device, problem);
  }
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
  bool is_valid = logits.HasValidLength(row);
  int count = 0, previous = problem.blank;
  for (int frame = 0; frame < length; ++frame) {
    const int winner = winners[frame];
    is_valid &= winner != kNanWinner;
    labels[count] = winner;  // Overwritten unless it counts, which saves a branch.
    count += (winner != problem.blank) & (winner != previous);
    previous = winner;
  }
  std::fill(labels + (is_valid ? count : 0), labels + logits.frames, -1);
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
