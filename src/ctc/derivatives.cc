// Stage 3 on the CPU, which treats each frame by itself.
#include <algorithm>

#include "ctc/saved_frame.h"
#include "sequence/softmax_cpu.h"

namespace miops::ctc {
namespace {

// Calls visit(class, occupancy) for each label that has some, and then for the blank.
template <class T, class Visit>
void VisitOccupancy(const SavedFrame<T>& frame, Visit visit) {
  using Real = RealOf<T>;
  double blank = 1;
  const int32_t* const labels = frame.labels.values;
  const uint32_t last_class = frame.labels.classes - 1;
  const Real* const shares = frame.occupancy;
  const auto has_some = [=](int position) { return !(shares[position] < kNegligibleShare<Real>); };
  ForEachThat(frame.band.first, frame.band.end, has_some, [&](int position) {
    const Real share = shares[position];
    visit(Min<uint32_t>(labels[position], last_class), share);
    blank -= share;
  });
  if (frame.CanEmitBlank()) visit(frame.labels.blank, static_cast<Real>(blank));
}

// `occupancy` has a zero for each class, and is left so.
template <class T>
void WriteGradient(const GradientProblem& p, int64_t row, int frame_index, RealOf<T>* occupancy) {
  using Real = RealOf<T>;
  const SavedFrame<T> frame(p.batch, p.saved, row, frame_index);
  const FrameGradient<T> gradient(p, frame, row, frame_index);
  const int classes = p.batch.logits.classes;
  T* __restrict values = gradient.values;
  if (!gradient.is_live) {
    std::fill_n(values, classes, Narrow<T>(gradient.scale));
    return;
  }
  VisitOccupancy(frame, [=](int i, Real share) { occupancy[i] += share; });
  const bool apply_softmax = p.batch.apply_softmax;
  for (int i = 0; i < classes; ++i) {
    const Real probability = frame.softmax.Probability(Widen(frame.logits[i]));
    values[i] = Narrow<T>(((apply_softmax ? probability : 0) - occupancy[i]) * gradient.scale);
    occupancy[i] = 0;
  }
}

// The direction's mean under the frame's softmax.
template <class T>
double SoftmaxMean(const SavedFrame<T>& frame, const T* direction, int classes) {
  double sum = 0;
  for (int first = 0; first < classes; first += kCpuStretch) {
    const int count = Min(kCpuStretch, classes - first);
    RealOf<T> terms[kCpuStretch];
    for (int i = 0; i < count; ++i) {
      const auto probability = frame.softmax.Probability(Widen(frame.logits[first + i]));
      terms[i] = Weighted(probability, Widen(direction[first + i]));
    }
    sum += SumInDouble(terms, count);
  }
  return sum;
}

template <class T>
RealOf<T> FrameTangent(const TangentProblem& p, int64_t row, int frame_index) {
  using Real = RealOf<T>;
  const Logits& logits = p.batch.logits;
  const SavedFrame<T> frame(p.batch, p.saved, row, frame_index);
  if (!frame.HasOccupancy()) return frame.outcome == Outcome::kNan ? kNan<Real> : 0;
  const T* direction = p.Direction<T>(row, frame_index);
  double tangent = p.batch.apply_softmax ? SoftmaxMean(frame, direction, logits.classes) : 0;
  VisitOccupancy(frame,
                 [&](int i, Real share) { tangent -= Weighted(share, Widen(direction[i])); });
  return static_cast<Real>(tangent);
}

int64_t FramesPerTask(const Batch& batch) {
  return ItemsPerTask(batch.logits.classes + batch.label_width);
}

template <class T>
void WriteGradients(Device device, const GradientProblem& p) {
  const Logits& logits = p.batch.logits;
  const int64_t frames = logits.rows * logits.frames;
  PreferHugePages(p.gradient, frames * logits.classes * sizeof(T));
  ParallelFor(device, frames, FramesPerTask(p.batch), [&](int64_t first, int64_t end) {
    std::vector<RealOf<T>> occupancy(logits.classes);
    const GradientProblem copy = p;  // Which no store can seem to change.
    ForEachRowIn(first, end, logits.frames, [&](int64_t row, int frame, int end_frame) {
      for (; frame < end_frame; ++frame) WriteGradient<T>(copy, row, frame, occupancy.data());
    });
  });
}

template <class T>
void WriteTangents(Device device, const TangentProblem& p) {
  const Logits& logits = p.batch.logits;
  const int64_t frames = logits.rows * logits.frames;
  auto* tangents = static_cast<RealOf<T>*>(p.frame_tangents);
  ParallelFor(device, frames, FramesPerTask(p.batch), [&](int64_t first, int64_t end) {
    for (int64_t i = first; i < end; ++i) {
      tangents[i] = FrameTangent<T>(p, i / logits.frames, i % logits.frames);
    }
  });
}

}  // namespace

void ComputeGradient(Device device, const GradientProblem& p) {
  DispatchFloat(p.batch.logits.dtype,
                [&](auto logit) { WriteGradients<decltype(logit)>(device, p); });
}

void ComputeTangent(Device device, const TangentProblem& p) {
  DispatchFloat(p.batch.logits.dtype,
                [&](auto logit) { WriteTangents<decltype(logit)>(device, p); });
}

}  // namespace miops::ctc
