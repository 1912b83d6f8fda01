// Computes a frame's softmax on the CPU.
#pragma once

#include "platform/threads.h"
#include "sequence/logits.h"
#include "sequence/softmax.h"

namespace miops::sequence {

// A loop that keeps this many values for the next finds them in the first-level cache.
constexpr int kCpuStretch = 512;

// Enough frames for their logarithms to overlap.
constexpr int kFramesAtOnce = 32;

// A frame's softmax but for its logarithm. That is one long chain of dependent steps, so a loop
// over short frames should leave it to a later loop, in which several overlap.
template <class Real>
struct SumOfExponentials {
  Real shift;
  double sum;  // In float32, a confident frame's tiny terms would be rounded away against the 1.

  template <class T>
  static SumOfExponentials Of(const T* logits, int classes) {
    const Real top = ReduceInLanes(
        classes, kLowest<Real>, [&](int i) { return Widen(logits[i]); },
        [](Real a, Real b) { return Max(a, b); });
    double sum = 0;
    for (int first = 0; first < classes; first += kCpuStretch) {
      const int count = Min(kCpuStretch, classes - first);
      Real terms[kCpuStretch];
      ForEachInLanes<kLanesOf<T>>(0, count, [&](int i) {
        terms[i] = Exp2((Widen(logits[first + i]) - top) * static_cast<Real>(kLog2E));
      });
      sum += SumInDouble(terms, count);
    }
    return {.shift = top, .sum = sum};
  }

  Softmax<Real> Finish() const {
    const Real log_sum = sum == 0 ? 0 : static_cast<Real>(std::log(sum));
    return {.shift = shift, .log2_sum = log_sum * static_cast<Real>(kLog2E)};
  }
};

template <class T>
Softmax<RealOf<T>> SoftmaxOf(const T* logits, int classes) {
  return SumOfExponentials<RealOf<T>>::Of(logits, classes).Finish();
}

// Fills `softmaxes`, [row, frame], for the real frames of logits that have lengths.
template <class T>
void ComputeSoftmaxes(Device device, const Logits& logits, Softmax<RealOf<T>>* softmaxes) {
  const auto take_frames = [&](int64_t first, int64_t end) {
    for (int64_t i = first; i < end; ++i) {
      const int64_t row = i / logits.frames;
      const int frame = static_cast<int>(i % logits.frames);
      if (frame >= logits.Length(row)) continue;
      softmaxes[i] = SoftmaxOf(logits.Frame<T>(row, frame), logits.classes);
    }
  };
  ParallelFor(device, logits.rows * logits.frames, ItemsPerTask(logits.classes), take_frames);
}

}  // namespace miops::sequence
