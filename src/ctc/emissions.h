// Stage 1 for one frame, on the GPU. A team finds its softmax, and writes its emissions at its
// slot. So the lattice never sees a padded frame, or the dtype.
#pragma once

#include "ctc/row.h"
#include "platform/hints.h"
#include "sequence/softmax_gpu.h"

namespace miops::ctc {

// One member's part of what stands for the softmax with raw scores: see FrameStats.
template <class T>
MIOPS_DEVICE void ScanRawScores(const T* logits, const Labels& labels, Team team,
                                RunningSoftmax<RealOf<T>>& running) {
  using Real = RealOf<T>;
  MIOPS_NO_UNROLL
  for (int position = team.member; position <= labels.count; position += team.width) {
    const Real score = Widen(logits[labels.ClassAt(position)]);
    running.top = Max(running.top, score);
    if (!(score < kInfinity<Real>)) running.sum.rest = kNan<Real>;
  }
}

template <class T, class Real>
MIOPS_DEVICE void WriteEmissions(const Row<Real>& row, const T* logits, Real shift, int slot,
                                 Team team) {
  const Labels& labels = row.labels;
  Scaled<Real>* emissions = row.emissions + int64_t{slot} * row.columns;
  // Otherwise the compiler works this address out again for every column.
  const int32_t* label_values = labels.values;
  KeepInRegister(label_values);
  for (int first = team.member; first < row.columns; first += team.width * kGathersPerThread) {
    // Separate loops keep all of a round's loads in flight together.
    int classes[kGathersPerThread];
    T scores[kGathersPerThread];
    MIOPS_UNROLL
    for (int i = 0; i < kGathersPerThread; ++i) {
      const int column = first + i * team.width;
      classes[i] = row.by_class ? column : labels.blank;
      if (!row.by_class && column < labels.count) classes[i] = InGlobalMemory(label_values)[column];
    }
    MIOPS_UNROLL
    for (int i = 0; i < kGathersPerThread; ++i) {
      scores[i] = logits[Clamp(classes[i], 0, labels.classes - 1)];
    }
    MIOPS_UNROLL
    for (int i = 0; i < kGathersPerThread; ++i) {
      const int column = first + i * team.width;
      if (column < row.columns) emissions[column] = Scaled<Real>::Exp(Widen(scores[i]), shift);
    }
  }
}

// Fills a slot that only rounds the row up to whole chunks.
template <class Real>
MIOPS_DEVICE void EmitCertainBlank(const Row<Real>& row, int slot, Team team) {
  MIOPS_NO_UNROLL
  for (int column = team.member; column < row.columns; column += team.width) {
    row.emissions[int64_t{slot} * row.columns + column] =
        Select(column == row.BlankColumn(), Scaled<Real>::One(), Scaled<Real>::Zero());
  }
}

// Writes a frame's stats, and returns its shift. All of the block must call this. A frame that is
// padding, or past the row's end, has slot -1.
template <class T, int kMaxThreads, class Real>
MIOPS_DEVICE Real ReadFrame(const Batch& batch, int64_t row_index, const Row<Real>& row,
                            const T* logits, int frame, int slot, Team team) {
  const bool is_real = slot >= 0;
  RunningSoftmax<Real> running;
  if (is_real && batch.apply_softmax) {
    running.Scan(logits, batch.logits.classes, team);
  } else if (is_real) {
    ScanRawScores(logits, Labels(batch, row_index), team, running);
  }
  running.template Join<kMaxThreads>(team);
  if (team.member == 0 && frame < batch.logits.frames) {
    row.stats[frame] = {.softmax = running.Finish(), .slot = static_cast<Real>(slot)};
  }
  return running.top;
}

// The same, and then the frame's emissions.
template <class T, int kMaxThreads, class Real>
MIOPS_DEVICE void EmitFrame(const Batch& batch, int64_t row_index, const Row<Real>& row,
                            const T* logits, int frame, int slot, Team team) {
  const Real shift = ReadFrame<T, kMaxThreads>(batch, row_index, row, logits, frame, slot, team);
  if (slot >= 0) WriteEmissions(row, logits, shift, slot, team);
}

}  // namespace miops::ctc
