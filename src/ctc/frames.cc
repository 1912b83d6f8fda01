// Stages 1 and 3 on the CPU, which treat each frame by itself.
#include <algorithm>

#include "ctc/row.h"
#include "platform/threads.h"

namespace miops::ctc {
namespace {

template <class Real>
void NumberFrames(const LossProblem& p, int64_t row) {
  auto* stats = static_cast<FrameStats<Real>*>(p.frame_stats) + row * p.frames;
  const int length = InputLength(p, row);
  int count = 0;
  for (int frame = 0; frame < p.frames; ++frame) {
    const bool is_real = p.frame_mask ? p.frame_mask[row * p.frames + frame] : frame < length;
    stats[frame] = {0, 0, static_cast<Real>(is_real ? count++ : -1)};
  }
  p.row_stats[row].real_frames = count;
}

// The largest logit, and the logarithm of the sum of exp(logit - largest).
template <class Real>
struct LogSumExp {
  Real top, log_sum;
};

template <class T>
LogSumExp<RealOf<T>> ScanClasses(const T* logits, int classes) {
  using Real = RealOf<T>;
  constexpr int kStretch = 512;  // Stays in the first-level cache.
  const Real top = ReduceInLanes(
      classes, kLowest<Real>, [&](int i) { return Widen(logits[i]); },
      [](Real a, Real b) { return Max(a, b); });
  // In float32, a confident frame's tiny terms would be rounded away against its best class's 1.
  double sum = 0;
  for (int first = 0; first < classes; first += kStretch) {
    const int count = Min(kStretch, classes - first);
    Real terms[kStretch];
    for (int i = 0; i < count; ++i) {
      terms[i] = Exp2((Widen(logits[first + i]) - top) * static_cast<Real>(kLog2E));
    }
    sum += ReduceInLanes(count, 0.0, [&](int i) { return double{terms[i]}; }, std::plus<>());
  }
  return {top, sum == 0 ? 0 : static_cast<Real>(std::log(sum))};
}

// `scores` is room for one value a column.
template <class T, class Real>
void EmitFrame(const LossProblem& p, int64_t row_index, const T* logits, FrameStats<Real>& stats,
               Real* scores) {
  const Row<Real> row(p, row_index);
  LogSumExp<Real> scan{kLowest<Real>, 0};
  if (p.apply_softmax) {
    scan = ScanClasses(logits, p.classes);
  } else {
    const Labels labels(p, row_index);
    for (int position = 0; position <= labels.count; ++position) {
      const Real score = Widen(logits[labels.ClassAt(position)]);
      scan.top = Max(scan.top, score);
      if (!(score < kInfinity<Real>)) scan.log_sum = kNan<Real>;
    }
  }
  stats.shift = scan.top;
  stats.log2_sum = scan.log_sum * static_cast<Real>(kLog2E);
  if (!row.emissions) return;
  const int columns = row.columns;
  Scaled<Real>* emissions = row.emissions + static_cast<int64_t>(stats.slot) * columns;
  for (int i = 0; i < columns; ++i) scores[i] = Widen(logits[row.ClassOf(i)]);
  for (int i = 0; i < columns; ++i) {
    const auto [mantissa, exponent] = Scaled<Real>::Exp(scores[i], scan.top);
    emissions[i].mantissa = mantissa;
    emissions[i].exponent = exponent;
  }
}

// `occupancy` has a zero for each class, and is left so.
template <class T, class Real>
void WriteFrameGradient(const GradientProblem& p, const FrameGradient<T> frame, Real* occupancy) {
  // Most shares are far smaller, and all of those together are under the dtype's precision.
  constexpr Real kNegligible = std::numeric_limits<Real>::epsilon() / kMaxLabels;
  const int classes = p.classes;
  T* __restrict gradient = frame.gradient;
  if (!frame.is_live) {
    std::fill_n(gradient, classes, Narrow<T>(frame.Filler()));
    return;
  }
  double blank = 1;
  for (int position = frame.band.first; position < frame.band.end; ++position) {
    const Real share = frame.occupancy[position];
    if (share < kNegligible) continue;
    occupancy[frame.labels.ClassAt(position)] += share;
    blank -= share;
  }
  if (frame.CanEmitBlank()) occupancy[p.blank] = static_cast<Real>(blank);
  const bool apply_softmax = p.apply_softmax;
  for (int i = 0; i < classes; ++i) {
    const Real softmax = frame.Softmax(frame.logits[i]);
    gradient[i] = Narrow<T>(((apply_softmax ? softmax : 0) - occupancy[i]) * frame.cotangent);
    occupancy[i] = 0;
  }
}

}  // namespace

void ComputeEmissions(Device device, const LossProblem& p) {
  DispatchFloat(p.dtype, [&](auto logit) {
    using T = decltype(logit);
    using Real = RealOf<T>;
    for (int64_t row = 0; row < p.rows; ++row) NumberFrames<Real>(p, row);
    ParallelFor(device, p.rows * p.frames, ItemsPerTask(p.classes), [&](int64_t i, int64_t end) {
      std::vector<Real> scores(Min(p.classes, p.label_width + 1));
      for (; i < end; ++i) {
        auto& stats = static_cast<FrameStats<Real>*>(p.frame_stats)[i];
        if (stats.slot < 0) continue;
        EmitFrame(p, i / p.frames, static_cast<const T*>(p.logits) + i * p.classes, stats,
                  scores.data());
      }
    });
  });
}

void ComputeGradient(Device device, const GradientProblem& p) {
  DispatchFloat(p.dtype, [&](auto logit) {
    using T = decltype(logit);
    PreferHugePages(p.gradient, p.rows * p.frames * p.classes * sizeof(T));
    ParallelFor(device, p.rows * p.frames, ItemsPerTask(p.classes + p.label_width),
                [&](int64_t i, int64_t end) {
                  std::vector<RealOf<T>> occupancy(p.classes);
                  for (; i < end; ++i) {
                    WriteFrameGradient(p, FrameGradient<T>(p, i / p.frames, i % p.frames),
                                       occupancy.data());
                  }
                });
  });
}

}  // namespace miops::ctc
