// One row's beam on the GPU, and how a frame's best candidates become the next, in place.
#pragma once

#include "ctc_beam/frame_gpu.h"
#include "ctc_beam/selection_gpu.h"
#include "ctc_beam/step.h"

namespace miops::ctc_beam {

MIOPS_OUT_OF_LINE bool AppendAnyToken(const Scorer scorer, TextState& text, int label,
                                      uint32_t cuts) {
  return scorer.Append(text, label, cuts);
}

// Scorer::Append, with a short way for plain tokens. Its loop would not fit in the registers.
MIOPS_DEVICE bool Append(const Scorer& scorer, TextState& text, int label, uint32_t cuts) {
  const auto [piece, starts_word, is_plain] = scorer.ShapeOf(label);
  if (!is_plain || !Scorer::TakesPlainLetters(text.open)) {
    TextState copy = text;  // Only this has its address taken, so `text` can stay in registers.
    const bool exists = AppendAnyToken(scorer, copy, label, cuts);
    text = copy;
    return exists;
  }
  if (starts_word) scorer.AppendSpace(text);
  if (!piece.IsEmpty()) scorer.Spell(text.open, text.closed, piece);
  return cuts == 0;
}

// What a block keeps of its beam in shared memory, beside the hypotheses.
struct BeamMemory {
  Weights weights;  // In registers they would crowd out the scorer.
  int slot_bits;    // Enough to number the slots, and at least a narrow beam's.
  bool reserves_a_slot;
  int may_hold_dominated;

  // By slot.
  Chains<kMaxBeam / 2, kMaxBeam> slots_by_key;
  double text_totals[kMaxBeam];
  float most_gains[kMaxBeam];       // See bound.h.
  Unextended unextended[kMaxBeam];  // In this frame.
};

// Every thread of a block has the same one.
struct Beam {
  const Problem& problem;
  BeamMemory& memory;
  Hypothesis* slots;
  int size;

  // Kept across frames, its tables and its tests of them would not fit AMD's scalar registers.
  MIOPS_DEVICE Scorer NewScorer() const {
    ScoreWeights weights = memory.weights.score;
    ComputeNow(weights.lm);
    return {ReadAfresh(problem).tables, weights};
  }

  MIOPS_DEVICE int MostSlots() const { return memory.weights.beam_size; }

  MIOPS_DEVICE double ScoreOf(int slot) const {
    return slots[slot].total + memory.text_totals[slot];
  }

  // The slot of the prefix with that key, or -1.
  MIOPS_DEVICE int Find(uint64_t key) const {
    int found = -1;
    memory.slots_by_key.ForEachIn(key, [&](int slot) {
      if (slots[slot].key == key) found = Max(found, slot);
    });
    return found;
  }

  // Notes what every candidate of the slot will need of its text.
  MIOPS_DEVICE void NoteText(int slot) const {
    const Scorer scorer = NewScorer();
    const TextState& text = slots[slot].text;
    memory.text_totals[slot] = scorer.Total(text);
    memory.most_gains[slot] = MostGain(text.open, scorer.tables(), memory.weights.score.lm);
  }
};

// Gives each slot its candidate's parent, with the candidate's text if that was saved. It moves a
// few words at a time, each read in all slots before it is written. A narrow beam moves at once.
template <class Real>
MIOPS_DEVICE void CopyParents(const Beam& beam, const Frame<Real>& frame, const Selected& best) {
  using Word = uint64_t;
  constexpr int kWords = sizeof(Hypothesis) / sizeof(Word), kWordsPerThread = 4;
  constexpr int kFirstOfText = offsetof(Hypothesis, text) / sizeof(Word);
  const int slot = frame.SlotOf(threadIdx.x), group = threadIdx.x >> beam.memory.slot_bits;
  const int groups = kSearchThreads >> beam.memory.slot_bits;
  const bool has_slot = slot < beam.size;
  const int serial = has_slot ? best.SerialOf(slot) : 0;
  const Hypothesis* parent = beam.slots + frame.SlotOf(serial);
  const bool is_saved = frame.IsExtension(serial) && best.HasText(slot);
  const TextState* text = is_saved ? &best.TextOf(slot) : &parent->text;

  MIOPS_NO_UNROLL
  for (int done = 0; done < kWords; done += groups * kWordsPerThread) {
    const int first = done + group * kWordsPerThread;
    Word words[kWordsPerThread] = {};
    MIOPS_UNROLL
    for (int i = 0; i < kWordsPerThread; ++i) {
      const int at = first + i;
      const Word* from = at < kFirstOfText
                             ? reinterpret_cast<const Word*>(parent) + at
                             : reinterpret_cast<const Word*>(text) + (at - kFirstOfText);
      if (has_slot && at < kWords) words[i] = *from;
    }
    __syncthreads();
    Word* const to = reinterpret_cast<Word*>(beam.slots + (has_slot ? slot : 0));
    MIOPS_UNROLL
    for (int i = 0; i < kWordsPerThread; ++i) {
      if (has_slot && first + i < kWords) to[first + i] = words[i];
    }
  }
  __syncthreads();
}

// These two turn a slot's copy of the parent into the candidate.
template <class Real>
MIOPS_DEVICE void UpdatePaths(const Beam& beam, const Frame<Real>& frame, const Selected& best,
                              int slot, int link) {
  Hypothesis& self = beam.slots[slot];
  const int serial = best.SerialOf(slot);
  if (frame.IsExtension(serial)) {
    Extend(self, frame.TokenOf(serial), frame.CutsOf(serial), beam.problem.LinksOf(blockIdx.x),
           link);
  } else {
    beam.memory.unextended[serial].ApplyTo(self, frame.blank_score);
  }
  beam.memory.slots_by_key.Add(self.key, slot);

  // A crowded frame puts the dominated last. In any other, nobody has checked the extensions.
  const bool is_crowded = best.survivors > beam.size;
  int& may_hold_dominated = beam.memory.may_hold_dominated;
  if (is_crowded && slot == beam.size - 1) may_hold_dominated = best.IsDominated(slot);
  if (!is_crowded && frame.IsExtension(serial)) atomicExch(&may_hold_dominated, true);
}

template <class Real>
MIOPS_DEVICE void UpdateText(const Beam& beam, const Frame<Real>& frame, const Selected& best,
                             int slot) {
  const int serial = best.SerialOf(slot);
  if (frame.IsExtension(serial) && !best.HasText(slot)) {
    Append(beam.NewScorer(), beam.slots[slot].text, frame.TokenOf(serial).label,
           frame.CutsOf(serial));
  }
  beam.NoteText(slot);
}

// All of the block must call this. With a narrow beam, paths and texts go to different waves.
template <class Real>
MIOPS_DEVICE void Refill(Beam& beam, const Frame<Real>& frame, const Selected& best,
                         int frame_number) {
  beam.size = Min(best.survivors, beam.MostSlots());
  CopyParents(beam, frame, best);
  MIOPS_NO_UNROLL
  for (int i = threadIdx.x; i < 2 << beam.memory.slot_bits; i += kSearchThreads) {
    const int slot = frame.SlotOf(i);
    if (slot >= beam.size) continue;
    if (i == slot) {
      UpdatePaths(beam, frame, best, slot, /*link=*/frame_number * beam.MostSlots() + slot);
    } else {
      UpdateText(beam, frame, best, slot);
    }
  }
}

}  // namespace miops::ctc_beam
