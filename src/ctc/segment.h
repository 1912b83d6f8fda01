// The parts of large_batch.hip. A block takes a row a segment of eight slots at a time, with a
// thread for each pair and a barrier for each step. That has fewer instructions than sweep.h, and
// other blocks hide the waiting.
#pragma once

#include "ctc/cursor.h"
#include "ctc/row.h"
#include "platform/pack.h"

namespace miops::ctc {

constexpr int kSegment = kFrameMultiple;
constexpr int kMostSegmentPairs = 384;
constexpr int kMostSegmentClasses = 128;

// A checkpoint is a pair's state before a segment. It needs no room of its own, since it fits in
// the label's occupancy on that segment. `words` walks over that, in the direction's own order.
template <class Real>
MIOPS_DEVICE void StoreCheckpoint(Cursor<Real> words, Pair<Real> state) {
  words[0] = state.blank.mantissa;
  words[1] = BitCast<Real>(state.blank.exponent);
  words[2] = state.label.mantissa;
  words[3] = BitCast<Real>(state.label.exponent);
}

// The other direction's, which starts at the far end.
template <class Real>
MIOPS_DEVICE Pair<Real> LoadOppositeCheckpoint(Cursor<Real> words) {
  using Int = typename Scaled<Real>::Int;
  return {.blank = {words[kSegment - 1], BitCast<Int>(words[kSegment - 2])},
          .label = {words[kSegment - 3], BitCast<Int>(words[kSegment - 4])}};
}

// A thread's pair in one direction. Threads go by label position in both directions, and the one
// after the last label has the pair that is only a blank.
template <class Real>
class ThreadPair {
  static constexpr int kHalf = kMostSegmentPairs + 1;
  static constexpr int kNobody = kMostSegmentPairs;  // Its label stays zero.

 public:
  // Each thread's label, for its neighbour. Steps use the two halves in turn.
  struct Shared {
    Scaled<Real> labels[2 * kHalf];
  };

  Pair<Real> state;

  MIOPS_DEVICE ThreadPair(const Labels& labels, bool backward, Shared& shared) {
    const int position = threadIdx.x;
    int previous = position - 1;
    if (backward) previous = position == labels.count ? 0 : position + 1;
    const bool is_first = previous < 0 || previous >= labels.count;
    state = Pair<Real>::Start(is_first);
    own_ = &shared.labels[position];
    previous_ = &shared.labels[is_first ? kNobody : previous];
    labels_differ_ = labels.Differ(previous, position);
    KeepInRegister(labels_differ_);
    if (position < 2) shared.labels[position * kHalf + kNobody] = Scaled<Real>::Zero();
  }

  // A barrier must come between this and the same step's Step.
  MIOPS_DEVICE void Publish(int step) const { own_[step % 2 * kHalf] = state.label; }

  // Returns the label's inflow.
  MIOPS_DEVICE Scaled<Real> Step(int step, Scaled<Real> of_blank, Scaled<Real> of_label) {
    const Pair<Real> inflow = state.Inflow(previous_[step % 2 * kHalf], labels_differ_);
    state = inflow.Emitting(of_blank, of_label);
    return inflow.label;
  }

 private:
  SharedPointer<Scaled<Real>> own_, previous_;
  int labels_differ_;
};

// The emissions of one segment after another, in one direction's order. A team works out those of
// each slot, and a member those of four classes at a time.
template <class T, class Real = RealOf<T>>
class SegmentEmissions {
  using Value = Scaled<Real>;
  static constexpr int kPack = 4;
  static constexpr int kStride = kMostSegmentClasses + 2;  // Padded against bank conflicts.

 public:
  struct alignas(16) Shared {
    Value values[kSegment * kStride];  // [step, class]
  };

  MIOPS_DEVICE SegmentEmissions(const Batch& batch, int64_t row_index, const Row<Real>& row,
                                int real_frames, int first_slot, int direction, Shared& shared)
      : batch_(batch),
        logits_(batch.logits.Frame<T>(row_index, 0)),
        sources_(row.Sources()),
        real_frames_(real_frames),
        slot_stride_(direction * kSegment) {
    const int classes = batch.logits.classes;
    const int team_width = Min<int>(blockDim.x / kSegment, (classes + kPack - 1) / kPack);
    const int step = threadIdx.x / team_width;
    first_class_ = step < kSegment ? threadIdx.x % team_width * kPack : classes;
    class_stride_ = team_width * kPack;
    slot_ = first_slot + direction * step;
    written_ = &shared.values[step % kSegment * kStride];
    of_blank_ = &shared.values[batch.blank];
    of_label_ = &shared.values[row.labels.ClassAt(threadIdx.x)];
    KeepInRegister(first_class_);
    KeepInRegister(class_stride_);
    KeepInRegister(logits_);
    KeepInRegister(sources_);
    LoadSource();
  }

  // All of the block must call this. A barrier must have come since the last emission was read.
  MIOPS_DEVICE void Advance() {
    const int classes = batch_.logits.classes;
    if (first_class_ < classes) {
      const EmissionSource<Real> source = source_;
      slot_ += slot_stride_;
      LoadSource();
      MIOPS_NO_UNROLL
      for (int first = first_class_; first < classes; first += class_stride_) {
        WritePack(source, first);
        if (source_.frame >= 0) Prefetch(Frame(source_) + first);
      }
    }
    __syncthreads();
  }

  MIOPS_DEVICE Value OfBlank(int step) const { return of_blank_[step * kStride]; }
  MIOPS_DEVICE Value OfOwnLabel(int step) const { return of_label_[step * kStride]; }

 private:
  MIOPS_DEVICE void LoadSource() {
    source_ = {.shift = 0, .frame = -1};
    if (0 <= slot_ && slot_ < real_frames_) source_ = InGlobalMemory(sources_)[slot_];
  }

  MIOPS_DEVICE const T* Frame(EmissionSource<Real> source) const {
    return InGlobalMemory(logits_) + source.frame * batch_.logits.strides.frame;
  }

  MIOPS_DEVICE void WritePack(EmissionSource<Real> source, int first) const {
    if (source.frame < 0) {  // A slot that only rounds the row up is certain to be blank.
      MIOPS_UNROLL
      for (int i = first; i < first + kPack; ++i) {
        written_[i] = Select(i == batch_.blank, Value::One(), Value::Zero());
      }
      return;
    }
    const auto scores = Load<kPack>(Frame(source) + first, 0, batch_.logits.classes - first);
    MIOPS_UNROLL
    for (int i = 0; i < kPack; ++i) {
      written_[first + i] = Value::Exp(Widen(scores[i]), source.shift);
    }
  }

  const Batch& batch_;
  const T* logits_;  // The row's first frame.
  const EmissionSource<Real>* sources_;
  const int real_frames_, slot_stride_;
  int first_class_, class_stride_;
  int slot_;                     // This team's in the next segment.
  EmissionSource<Real> source_;  // That slot's.
  SharedPointer<Value> written_, of_blank_, of_label_;
};

}  // namespace miops::ctc
