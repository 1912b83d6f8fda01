// Scores a frame's candidates on the GPU, and selects the best: steps 2 to 4 of beam.h.
//
// A frame takes as long as its slowest wave, and a wave takes each branch that any lane takes. So
// the three kinds of work go to different waves: leaving a hypothesis unextended, closing a word,
// and spelling on. With few tokens, serial numbers do that by themselves. With more candidates than
// threads, a filter first lists those that are worth scoring, by kind.
#pragma once

#include "ctc_beam/beam_gpu.h"

namespace miops::ctc_beam {

// In shared memory.
struct CandidateMemory {
  float scores_of_slot_0[2];  // Unextended, and by the first token. They set the cutoff.
  // Extensions that spell are listed from the front, and those that close a word from the back.
  int16_t listed[Selection::kCapacity];
  int spelling_count, closing_count;
  Selection selection;

  // All of the block must call this.
  MIOPS_DEVICE void Clear() {
    selection.Clear();
    if (threadIdx.x == 0) spelling_count = closing_count = 0;
  }
};

template <class Real>
class Candidates {
 public:
  MIOPS_DEVICE Candidates(const Beam& beam, const Frame<Real>& frame, CandidateMemory& memory)
      : beam_(beam),
        frame_(frame),
        memory_(memory),
        pruning_(beam.slots[0], beam.memory.text_totals[0],
                 Max<double>(frame.blank_score, frame.TokenAt(0).score),
                 beam.memory.weights.threshold),
        score_to_beat_(ScoreToBeat()) {}

  // All of the block must call this. It takes as many batches as the selection needs.
  MIOPS_DEVICE Selected Select() {
    Selection& selection = memory_.selection;
    for (int first = 0, kept = 0;;) {
      first = ScoreBatch(first, /*room=*/Selection::kCapacity - kept);
      __syncthreads();
      if (ThreadAfresh() == 0) memory_.spelling_count = memory_.closing_count = 0;
      const bool is_last = first == frame_.EndOfSerials();
      if (is_last) beam_.memory.slots_by_key.Clear();
      const float cutoff =
          pruning_.Cutoff(memory_.scores_of_slot_0[0], memory_.scores_of_slot_0[1]);
      const int survivors =
          selection.KeepBest(cutoff, beam_.MostSlots(), ReadAfresh(beam_.problem).tables.Exist(),
                             beam_.memory.reserves_a_slot);
      if (is_last) return {selection, survivors, saved_texts_};
      kept = Min(survivors, beam_.MostSlots());
      // If none that fill the beam is dominated, they can only give way to better ones.
      const bool is_settled =
          survivors > kept && !selection.IsKeptDominated(kept - 1) && !beam_.memory.reserves_a_slot;
      const float least = is_settled ? Rank::Score(selection.Kept(kept - 1).rank) : cutoff;
      score_to_beat_ = Max(score_to_beat_, pruning_.Under(least) - kForRounding);
      selection.PutBack(kept, survivors - kept);
    }
  }

 private:
  // See bound.h. With nothing dominated the last slot is the worst, and it has the blank's paths.
  MIOPS_DEVICE double ScoreToBeat() const {
    const double worst = beam_.ScoreOf(beam_.size - 1) + frame_.blank_score;
    const bool has_bound = beam_.size == beam_.MostSlots() && !beam_.memory.may_hold_dominated &&
                           !beam_.memory.reserves_a_slot;
    return has_bound ? worst - kForRounding : kImpossible;
  }

  // Scores candidates from serial number `first`, and returns where the next batch starts.
  MIOPS_DEVICE int ScoreBatch(int first, int room) {
    const int serials = frame_.EndOfSerials();
    const bool filters = serials - first > kSearchThreads;
    const int end = filters ? Filter(first, room) : serials;
    // Threads take the unextended, the closing and the spelling, each from a new group of lanes.
    constexpr int kGroup = 32;
    const int first_closing = first == 0 ? frame_.FirstExtension() : 0;
    const int end_of_closing = first_closing + memory_.closing_count;
    const int first_spelling = (end_of_closing + kGroup - 1) / kGroup * kGroup;
    const int count = filters ? first_spelling + memory_.spelling_count : end - first;
    const bool is_only_batch = end - first == serials;
    saved_texts_ = is_only_batch && count <= kSearchThreads ? Selection::kTexts : 0;
    MIOPS_NO_UNROLL
    for (int i = threadIdx.x; i < count; i += kSearchThreads) {
      int serial = first + i;
      if (i < first_closing) {
        if (i < beam_.size) ScoreUnextended(i);
        continue;
      }
      if (!filters) {
        if (!IsWorthScoring(serial, ParentScoreOf(serial))) continue;
      } else if (i < end_of_closing) {
        serial = first + memory_.listed[Selection::kCapacity - 1 - (i - first_closing)];
      } else if (i >= first_spelling) {
        serial = first + memory_.listed[i - first_spelling];
      } else {
        continue;
      }
      ScoreExtension(serial);
    }
    return end;
  }

  // Lists extensions until the room is nearly taken, and returns where it stopped.
  MIOPS_DEVICE int Filter(int first, int room) const {
    constexpr int kMostSerials = 1 << 15;  // As offsets in the list.
    const int limit = Min(frame_.EndOfSerials(), first + kMostSerials);
    int from = Max(first, frame_.FirstExtension());
    room -= from - first;  // For the unextended.
    // In whole rounds of the block, a thread's candidates all have one parent.
    const double parent_score = ParentScoreOf(from + threadIdx.x);
    for (int rounds = room / kSearchThreads;;) {
      const int end = Min(limit, from + rounds * kSearchThreads);
      MIOPS_NO_UNROLL
      for (int serial = from + threadIdx.x; serial < end; serial += kSearchThreads) {
        if (!IsWorthScoring(serial, parent_score)) continue;
        const int at = frame_.KindOf(serial).closes_word
                           ? Selection::kCapacity - 1 - atomicAdd(&memory_.closing_count, 1)
                           : atomicAdd(&memory_.spelling_count, 1);
        memory_.listed[at] = static_cast<int16_t>(serial - first);
      }
      __syncthreads();
      if (end == limit) return end;
      rounds = (room - memory_.closing_count - memory_.spelling_count) / kSearchThreads;
      if (rounds == 0) return end;
      from = end;
      __syncthreads();
    }
  }

  MIOPS_DEVICE int ParentOf(int serial) const { return Min(frame_.SlotOf(serial), beam_.size - 1); }
  MIOPS_DEVICE double ParentScoreOf(int serial) const { return beam_.ScoreOf(ParentOf(serial)); }

  MIOPS_DEVICE bool SetsCutoff(int serial) const { return serial == frame_.FirstExtension(); }

  // Of an extension: step 2's test, and that of bound.h.
  MIOPS_DEVICE bool IsWorthScoring(int serial, double parent_score) const {
    const int slot = ParentOf(serial);
    const TokenKind kind = frame_.KindOf(serial);
    const double score = parent_score + frame_.TokenOf(serial).score;
    const double most = score + beam_.memory.most_gains[slot];
    const bool is_hopeless = kind.is_bounded & (most < score_to_beat_);
    const bool exists = slot == frame_.SlotOf(serial) && frame_.CutsOf(serial) >> kind.cuts == 0;
    return SetsCutoff(serial) || (exists && !is_hopeless && pruning_.IsWorthScoring(score));
  }

  MIOPS_DEVICE void ScoreUnextended(int slot) const {
    const Hypothesis& self = beam_.slots[slot];
    const int last = self.last;
    double last_score = kImpossible;
    for (int i = 0; i < frame_.token_count; ++i) {
      if (frame_.TokenAt(i).label == last) last_score = frame_.TokenAt(i).score;
    }
    const int parent = beam_.Find(self.parent_key);
    const double from_parent =
        parent >= 0 ? ExtendedPaths(beam_.slots[parent], last, last_score) : kImpossible;
    const auto sums = Unextended::Of<Real>(self.total + frame_.blank_score,
                                           self.in_label + last_score, from_parent);
    beam_.memory.unextended[slot] = sums;
    const float relative = pruning_.Relative(sums.total + beam_.memory.text_totals[slot]);
    if (slot == 0) memory_.scores_of_slot_0[0] = relative;
    Add(self.text, last, relative, /*serial=*/slot);
  }

  MIOPS_DEVICE void ScoreExtension(int serial) const {
    const Hypothesis& parent = beam_.slots[frame_.SlotOf(serial)];
    const auto token = frame_.TokenOf(serial);
    const uint32_t cuts = frame_.CutsOf(serial);
    const Scorer scorer = beam_.NewScorer();
    TextState text = parent.text;
    if (!Append(scorer, text, token.label, cuts)) return;
    const double score = ExtendedPaths(parent, token.label, token.score) + scorer.Total(text);
    const float relative = pruning_.Relative(score);
    if (SetsCutoff(serial)) memory_.scores_of_slot_0[1] = relative;
    if (score < score_to_beat_ || beam_.Find(ExtendedKey(parent, token.label, cuts)) >= 0) return;
    const int index = Add(text, token.label, relative, serial);
    if (index < saved_texts_) memory_.selection.TextAt(index) = text;
  }

  MIOPS_DEVICE int Add(const TextState& text, int last_label, float relative, int serial) const {
    const bool can_finish =
        beam_.memory.reserves_a_slot && beam_.NewScorer().CanFinish(text.closed, text.open);
    return memory_.selection.Add({.merge_key = MergeKey(text.closed, text.open, last_label),
                                  .rank = Rank::Of(relative, serial, can_finish)});
  }

  const Beam& beam_;
  const Frame<Real>& frame_;
  CandidateMemory& memory_;
  const Pruning pruning_;
  double score_to_beat_;
  int saved_texts_ = 0;
};

}  // namespace miops::ctc_beam
