// Stage 1 on the CPU, which treats each frame by itself.
#include "ctc/row.h"
#include "sequence/softmax_cpu.h"

namespace miops::ctc {
namespace {

template <class Real>
void NumberFrames(const LossProblem& p, int64_t row) {
  const Logits& logits = p.batch.logits;
  FrameStats<Real>* stats = p.saved.FrameStatsOf<Real>(p.batch, row);
  const int length = logits.has_mask ? 0 : logits.Length(row);
  int real_frames = 0;
  for (int frame = 0; frame < logits.frames; ++frame) {
    const bool is_real = logits.has_mask ? logits.IsMarkedReal(row, frame) : frame < length;
    stats[frame] = {.softmax = {}, .slot = static_cast<Real>(is_real ? real_frames : -1)};
    real_frames += is_real;
  }
  p.saved.row_stats[row].real_frames = real_frames;
}

// What stands for the softmax with raw scores: see FrameStats.
template <class T>
Softmax<RealOf<T>> ScanRawScores(const T* logits, const Labels& labels) {
  using Real = RealOf<T>;
  Softmax<Real> softmax{.shift = kLowest<Real>, .log2_sum = 0};
  for (int position = 0; position <= labels.count; ++position) {
    const Real score = Widen(logits[labels.ClassAt(position)]);
    softmax.shift = Max(softmax.shift, score);
    if (!(score < kInfinity<Real>)) softmax.log2_sum = kNan<Real>;
  }
  return softmax;
}

// `scores` is room for one value a column.
template <class T>
void EmitFrame(const LossProblem& p, int64_t row_index, int frame, RealOf<T>* scores) {
  using Real = RealOf<T>;
  const auto row = Row<Real>::InScratch(p, row_index);
  FrameStats<Real>& stats = row.stats[frame];
  if (stats.slot < 0) return;
  const T* logits = p.batch.logits.Frame<T>(row_index, frame);
  if (p.batch.apply_softmax) {
    stats.softmax = SoftmaxOf(logits, p.batch.logits.classes);
  } else {
    stats.softmax = ScanRawScores(logits, Labels(p.batch, row_index));
  }
  const Real shift = stats.softmax.shift;
  const int columns = row.columns;
  Scaled<Real>* emissions = row.emissions + static_cast<int64_t>(stats.slot) * columns;
  // Gathering first, and storing field by field, lets the second loop vectorise.
  for (int i = 0; i < columns; ++i) scores[i] = Widen(logits[row.ClassOf(i)]);
  for (int i = 0; i < columns; ++i) {
    const auto [mantissa, exponent] = Scaled<Real>::Exp(scores[i], shift);
    emissions[i].mantissa = mantissa;
    emissions[i].exponent = exponent;
  }
}

template <class T>
void EmitFrames(Device device, const LossProblem& p) {
  const Logits& logits = p.batch.logits;
  for (int64_t row = 0; row < logits.rows; ++row) NumberFrames<RealOf<T>>(p, row);
  const auto take_frames = [&](int64_t first, int64_t end) {
    std::vector<RealOf<T>> scores(p.batch.MostScores());
    for (int64_t i = first; i < end; ++i) {
      EmitFrame<T>(p, i / logits.frames, i % logits.frames, scores.data());
    }
  };
  ParallelFor(device, logits.rows * logits.frames, ItemsPerTask(logits.classes), take_frames);
}

}  // namespace

void ComputeEmissions(Device device, const LossProblem& p) {
  DispatchFloat(p.batch.logits.dtype, [&](auto logit) { EmitFrames<decltype(logit)>(device, p); });
}

}  // namespace miops::ctc
