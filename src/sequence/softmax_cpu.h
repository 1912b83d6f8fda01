// Computes a frame's softmax on the CPU.
#pragma once

#include "platform/threads.h"
#include "sequence/logits.h"
#include "sequence/softmax.h"

namespace miops::sequence {

// A loop that keeps this many values for the next finds them in the first-level cache.
constexpr int kCpuStretch = 512;

template <class T>
Softmax<RealOf<T>> SoftmaxOf(const T* logits, int classes) {
  using Real = RealOf<T>;
  const Real top = ReduceInLanes(
      classes, kLowest<Real>, [&](int i) { return Widen(logits[i]); },
      [](Real a, Real b) { return Max(a, b); });
  // In float32, a confident frame's tiny terms would be rounded away against its best class's 1.
  double sum = 0;
  for (int first = 0; first < classes; first += kCpuStretch) {
    const int count = Min(kCpuStretch, classes - first);
    Real terms[kCpuStretch];
    for (int i = 0; i < count; ++i) {
      terms[i] = Exp2((Widen(logits[first + i]) - top) * static_cast<Real>(kLog2E));
    }
    sum += SumInDouble(terms, count);
  }
  const Real log_sum = sum == 0 ? 0 : static_cast<Real>(std::log(sum));
  return {.shift = top, .log2_sum = log_sum * static_cast<Real>(kLog2E)};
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
