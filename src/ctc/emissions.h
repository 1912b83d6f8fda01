// Stage 1 for one frame. A team of GPU threads reads it once, with a running maximum, and writes
// its emissions at the frame's slot. So the lattice never sees a padded frame, or the dtype.
#pragma once

#include "ctc/gpu.h"

namespace miops::ctc {

constexpr int kColumnsPerThread = 4;

// A team this wide takes a frame in one round.
template <class T>
int64_t UsefulTeamWidth(const Batch& batch) {
  return Max(CeilDiv(PackedClasses(batch, batch.logits, sizeof(T)), kLogitsPerThread),
             CeilDiv(Min(batch.classes, batch.MostLabels() + 1), kColumnsPerThread));
}

// The sum of exp(logit - top) is `ties` + `rest`. Kept apart, a confident frame's tiny terms are
// not rounded away against the 1 of its best class.
template <class Real>
struct ExpSum {
  Real ties, rest;

  MIOPS_DEVICE void Rebase(Real old_top, Real top) {
    if (top > old_top)
      *this = {0, (ties + rest) * Exp2((old_top - top) * static_cast<Real>(kLog2E))};
  }
  friend MIOPS_DEVICE ExpSum operator+(ExpSum a, ExpSum b) {
    return {a.ties + b.ties, a.rest + b.rest};
  }
};

// One thread's part of the softmax statistics.
template <int kPacks, class T, class Real>
MIOPS_DEVICE void ScanClasses(const T* logits, int classes, int member, int width, Real& top,
                              ExpSum<Real>& sum) {
  for (int first = member * kLogitsPack - Lead<kLogitsPack>(logits); first < classes;
       first += width * kPacks * kLogitsPack) {
    Pack<T, kLogitsPack> packs[kPacks];
    if (first >= 0 && first + ((kPacks - 1) * width + 1) * kLogitsPack <= classes) {
      MIOPS_UNROLL
      for (int i = 0; i < kPacks; ++i)
        packs[i] = LoadAligned<kLogitsPack>(logits + first + i * width * kLogitsPack);
    } else {
      MIOPS_UNROLL
      for (int i = 0; i < kPacks; ++i) {
        const int at = first + i * width * kLogitsPack;
        packs[i] = Load<kLogitsPack>(logits + at, -at, classes - at, Narrow<T>(-kInfinity<Real>));
      }
    }
    const Real old_top = top;
    MIOPS_UNROLL
    for (int i = 0; i < kPacks * kLogitsPack; ++i) {
      top = ::fmax(top, Widen(packs[i / kLogitsPack][i % kLogitsPack]));
    }
    sum.Rebase(old_top, top);
    Real rest = 0;
    MIOPS_UNROLL
    for (int i = 0; i < kPacks * kLogitsPack; ++i) {
      const Real below = Widen(packs[i / kLogitsPack][i % kLogitsPack]) - top;
      const Real term = Exp2(below * static_cast<Real>(kLog2E));
      below == 0 ? sum.ties += 1 : rest += term;
    }
    sum.rest += rest;
  }
}

// All of the block must call this. A frame that does not count has slot -1.
template <class T, int kMaxThreads, class Real>
MIOPS_DEVICE void EmitFrame(const LossProblem& p, int64_t row_index, const Row<Real>& row,
                            int frame, int slot, int member, int width) {
  struct Shared {
    PerWave<Real, kMaxThreads> tops;
    PerWave<ExpSum<Real>, kMaxThreads> sums;
  };
  MIOPS_SHARED(Shared, shared);
  const T* logits = static_cast<const T*>(p.logits) + (row_index * p.frames + frame) * p.classes;
  Real own_top = kLowest<Real>;
  ExpSum<Real> sum{0, 0};
  if (slot >= 0 && p.apply_softmax) {
    (p.classes < kLogitsPack * width)
        ? ScanClasses<1>(logits, p.classes, member, width, own_top, sum)
        : ScanClasses<kLogitsPacks>(logits, p.classes, member, width, own_top, sum);
  } else if (slot >= 0) {
    const Labels labels(p, row_index);
    MIOPS_NO_UNROLL
    for (int position = member; position <= labels.count; position += width) {
      const Real score = Widen(logits[labels.ClassAt(position)]);
      own_top = Max(own_top, score);
      if (!(score < kInfinity<Real>)) sum.rest = kNan<Real>;
    }
  }
  const Real top =
      TeamReduce(own_top, width, shared.tops, [](Real x, Real y) { return ::fmax(x, y); });
  sum.Rebase(own_top, top);
  sum = TeamReduce(sum, width, shared.sums, Sum{});
  if (member == 0 && frame < p.frames) {
    const Real log_sum = Log1p(Max<Real>(sum.ties - 1, 0) + sum.rest);
    row.stats[frame] = {top, log_sum * static_cast<Real>(kLog2E), static_cast<Real>(slot)};
  }
  if (slot < 0 || !row.emissions) return;

  Scaled<Real>* emissions = row.emissions + int64_t{slot} * row.columns;
  for (int first = member; first < row.columns; first += width * kColumnsPerThread) {
    // Separate loops keep all of a round's loads in flight together.
    int classes[kColumnsPerThread];
    T scores[kColumnsPerThread];
    MIOPS_UNROLL
    for (int i = 0; i < kColumnsPerThread; ++i) {
      const int column = first + i * width;
      classes[i] = row.by_class ? column : p.blank;
      if (!row.by_class && column < row.labels.count) classes[i] = row.labels.values[column];
    }
    MIOPS_UNROLL
    for (int i = 0; i < kColumnsPerThread; ++i)
      scores[i] = logits[Clamp(classes[i], 0, p.classes - 1)];
    MIOPS_UNROLL
    for (int i = 0; i < kColumnsPerThread; ++i) {
      if (first + i * width < row.columns)
        emissions[first + i * width] = Scaled<Real>::Exp(Widen(scores[i]), top);
    }
  }
}

}  // namespace miops::ctc
