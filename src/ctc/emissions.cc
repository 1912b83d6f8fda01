// Stage 1 on the CPU, which treats each frame by itself.
#include <span>
#include <utility>

#include "ctc/emissions_cpu.h"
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

// Turns scores into emissions a stretch at a time, since a frame may not fill the vectors.
template <class Real>
class Emitter {
 public:
  explicit Emitter(int most_scores)
      : scores_(kCpuStretch + most_scores), shifts_(kCpuStretch + most_scores) {}

  // The emissions of the frames since the last Flush must follow each other in memory.
  template <class T>
  void Add(const T* logits, std::span<const int> classes, Real shift, Emissions<Real> emissions) {
    if (count_ == 0) emissions_ = emissions;
    Real* const scores = &scores_[count_];
    Real* const shifts = &shifts_[count_];
    ForEachInLanes(0, classes.size(), [&](int i) {
      scores[i] = Widen(logits[classes[i]]);
      shifts[i] = shift;
    });
    count_ += classes.size();
    if (count_ >= kCpuStretch) Flush();
  }

  void Flush() {
    const Real* const scores = scores_.data();
    const Real* const shifts = shifts_.data();
    const Emissions<Real> emissions = emissions_;
    ForEachInLanes(0, std::exchange(count_, 0),
                   [&](int i) { emissions.Set(i, Scaled<Real>::Exp(scores[i], shifts[i])); });
  }

 private:
  std::vector<Real> scores_, shifts_;
  Emissions<Real> emissions_{};
  int count_ = 0;
};

// Up to kFramesAtOnce frames of one row.
template <class T>
void EmitSomeFrames(const LossProblem& p, int64_t row_index, int first, int end,
                    std::span<const int> classes, Emitter<RealOf<T>>& emitter) {
  using Real = RealOf<T>;
  const auto row = Row<Real>::InScratch(p, row_index);
  const int real_frames = p.saved.row_stats[row_index].real_frames;
  SumOfExponentials<Real> sums[kFramesAtOnce];
  for (int frame = first; frame < end; ++frame) {
    auto& [softmax, slot] = row.stats[frame];
    if (slot < 0) continue;
    const T* logits = p.batch.logits.Frame<T>(row_index, frame);
    if (p.batch.apply_softmax) {
      sums[frame - first] = SumOfExponentials<Real>::Of(logits, p.batch.logits.classes);
      softmax.shift = sums[frame - first].shift;
    } else {
      softmax = ScanRawScores(logits, Labels(p.batch, row_index));
    }
    emitter.Add(logits, classes, softmax.shift, Emissions<Real>::Of(row, real_frames, slot));
  }
  for (int frame = first; frame < end && p.batch.apply_softmax; ++frame) {
    if (row.stats[frame].slot >= 0) row.stats[frame].softmax = sums[frame - first].Finish();
  }
}

template <class T>
void EmitFramesOfRow(const LossProblem& p, int64_t row_index, int first, int end,
                     Emitter<RealOf<T>>& emitter, std::vector<int>& classes) {
  const auto row = Row<RealOf<T>>::InScratch(p, row_index);
  classes.resize(row.columns);
  for (int column = 0; column < row.columns; ++column) classes[column] = row.ClassOf(column);
  for (; first < end; first += kFramesAtOnce) {
    EmitSomeFrames<T>(p, row_index, first, Min(end, first + kFramesAtOnce), classes, emitter);
  }
  emitter.Flush();
}

template <class T>
void EmitFrames(Device device, const LossProblem& p) {
  const Logits& logits = p.batch.logits;
  for (int64_t row = 0; row < logits.rows; ++row) NumberFrames<RealOf<T>>(p, row);
  const auto take_frames = [&](int64_t first, int64_t end) {
    Emitter<RealOf<T>> emitter(p.batch.MostScores());
    std::vector<int> classes;  // By column.
    ForEachRowIn(first, end, logits.frames, [&](int64_t row, int first_frame, int end_frame) {
      EmitFramesOfRow<T>(p, row, first_frame, end_frame, emitter, classes);
    });
  };
  ParallelFor(device, logits.rows * logits.frames, ItemsPerTask(logits.classes), take_frames);
}

}  // namespace

void ComputeEmissions(Device device, const LossProblem& p) {
  DispatchFloat(p.batch.logits.dtype, [&](auto logit) { EmitFrames<decltype(logit)>(device, p); });
}

}  // namespace miops::ctc
