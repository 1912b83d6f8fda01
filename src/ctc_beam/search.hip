// CTC prefix beam search on the GPU. beam.h has the equations and a frame's four steps, of which
// tokens.hip has taken the first.
//
// One block searches one row, frame by frame, with the beam in shared memory if it fits:
//
//   Filter  If there are more candidates than threads, those that are worth scoring are listed.
//   Score   A thread scores each, and adds it to the selection.
//   Select  The selection orders the best `beam_size` of them.
//   Fill    Slot s copies the parent of the s-th best, and extends it. The new text is mostly saved
//   from Score, and otherwise appended again.
//
// A candidate is a slot and a choice. Choice 0 leaves the hypothesis unextended, and the others
// count the tokens with each way to cut them. A frame takes as long as its slowest wave, and a wave
// takes each branch that any lane takes. So the three kinds of work go to different waves: leaving
// a hypothesis unextended, spelling on, and closing a word.
#include "ctc_beam/bound.h"
#include "ctc_beam/gpu.h"
#include "ctc_beam/results_gpu.h"
#include "ctc_beam/selection_gpu.h"
#include "platform/hints.h"

namespace miops::ctc_beam {
namespace {

// What the filter needs of a token, so that it reads no table.
struct TokenKind {
  uint8_t is_bounded : 1;
  uint8_t closes_word : 1;  // Or may.
  uint8_t cuts : 3;

  static MIOPS_DEVICE TokenKind Of(const Scorer& scorer, int label) {
    const Scorer::TokenShape shape = scorer.ShapeOf(label);
    return {.is_bounded = IsBounded(shape, scorer.tables()),
            .closes_word = shape.starts_word || !shape.is_plain,
            .cuts = static_cast<uint8_t>(Min<int>(scorer.FirstPieceOf(label).cuts, kMaxCuts))};
  }
};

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

// Frames are copied to shared memory several at a time, so that few wait for global memory.
template <class Real>
constexpr int kStagedTokens = 4224 / sizeof(sequence::ScoredClass<Real>);
static_assert(kStagedTokens<double> >= 1 + kMaxBeam, "the widest frame fits");

// What a block keeps in shared memory while it takes the frames.
template <class Real>
struct SearchMemory {
  sequence::ScoredClass<Real> staged[kStagedTokens<Real>];  // As gpu.h has them.
  TokenKind kinds[kStagedTokens<Real>];

  // Of the row. They would take registers from the scorer.
  Weights weights;
  bool reserves_a_slot;

  // Of the beam, by slot.
  Chains<kMaxBeam / 2, kMaxBeam> slots_by_key;
  double text_totals[kMaxBeam];
  float most_gains[kMaxBeam];
  int may_hold_dominated;

  // Of one frame.
  Unextended unextended[kMaxBeam];
  float scores_of_slot_0[2];  // By choice. They set the cutoff.
  // The filter lists extensions that spell from the front, and those that close from the back.
  int16_t listed[Selection::kCapacity];
  int spelling_count, closing_count;
  Selection selection;
};

// Under the 48 KiB that every chip gives a block.
template <class Real>
struct Shared {
  Hypothesis beam[kMaxSharedBeam];
  union {
    SearchMemory<Real> search;
    ResultMemory results;
  };
};

// Every thread of a block has the same members, and calls the same public methods.
template <class Real>
class RowSearch {
  using Token = sequence::ScoredClass<Real>;
  static constexpr int kInvalid = -1;

 public:
  MIOPS_DEVICE RowSearch(const Problem& problem, Shared<Real>& shared)
      : problem_(problem), memory_(shared.search), row_(blockIdx.x), own_slot_(threadIdx.x) {
    if (own_slot_ == 0) {
      memory_.weights = problem.WeightsOf<Real>(row_);
      memory_.reserves_a_slot = problem.ReservesASlot(memory_.weights.threshold);
    }
    __syncthreads();
    const bool fits = problem.beam_size <= kMaxSharedBeam;
    beam_ = fits ? shared.beam : problem.beams + row_ * problem.beam_size;
  }

  MIOPS_DEVICE void ReadBeam() {
    if (own_slot_ < problem_.given.slots) {
      ReadHypothesis(problem_, NewScorer(), row_, own_slot_, beam_[own_slot_]);
    }
    __syncthreads();
    while (size_ < problem_.given.slots && beam_[size_].total > kImpossible) ++size_;
    const bool is_nan = beam_[0].total != beam_[0].total;
    if (is_nan || !memory_.weights.AreValid() || !problem_.logits.HasValidLength(row_))
      size_ = kInvalid;
    __syncthreads();
  }

  MIOPS_DEVICE void TakeFrames() {
    const int frames = problem_.logits.Length(row_), frame_size = 1 + problem_.most_tokens;
    memory_.slots_by_key.Clear();
    memory_.selection.Clear();
    if (own_slot_ == 0) {
      memory_.spelling_count = memory_.closing_count = 0;
      memory_.may_hold_dominated = true;
    }
    __syncthreads();
    if (own_slot_ < size_) {
      memory_.slots_by_key.Add(beam_[own_slot_].key, own_slot_);
      NoteText(own_slot_);
    }
    int at = kStagedTokens<Real>;  // Where the frame is staged. None is yet.
    for (int frame = 0; frame < frames; ++frame, at += frame_size) {
      if (at + frame_size > kStagedTokens<Real>) {
        Stage(frame, Min(frames - frame, kStagedTokens<Real> / frame_size));
        at = 0;
      }
      first_token_ = at + 1;
      token_count_ = memory_.staged[at].label;
      blank_score_ = memory_.staged[at].score;
      if (token_count_ == kInvalidFrame) size_ = kInvalid;
      if (token_count_ == 0 && own_slot_ < size_) TakeBlank(beam_[own_slot_], blank_score_);
      if (token_count_ > 0 && size_ > 0) {
        __syncthreads();
        const int survivors = ScoreAndSelect();
        size_ = Min(survivors, problem_.beam_size);
        Fill(frame, /*is_crowded=*/survivors > size_);
      }
    }
    __syncthreads();
  }

  MIOPS_DEVICE LastBeam Last() const {
    return {.hypotheses = beam_,
            .size = Max(size_, 0),
            .is_valid = size_ != kInvalid,
            .weights = problem_.WeightsOf<Real>(row_)};
  }

 private:
  // Kept across frames, its tables and its tests of them would not fit AMD's scalar registers.
  MIOPS_DEVICE Scorer NewScorer() const {
    ScoreWeights weights = memory_.weights.score;
    ComputeNow(weights.lm);
    return {ReadAfresh(problem_).tables, weights};
  }

  // Leaves out what the first kernel did not write.
  MIOPS_DEVICE void Stage(int first_frame, int frames) {
    const Problem& problem = ReadAfresh(problem_);
    const int frame_size = 1 + problem.most_tokens;
    const Token* from = SummaryOf<Real>(problem, row_, first_frame);
    __syncthreads();
    for (int i = threadIdx.x; i < frames * frame_size; i += kSearchThreads) {
      const int nth = i % frame_size;
      if (nth > 0 && nth > from[i - nth].label) continue;
      memory_.staged[i] = from[i];
      if (nth > 0) memory_.kinds[i] = TokenKind::Of(NewScorer(), from[i].label);
    }
    __syncthreads();
  }

  // Returns -1 if there is none.
  MIOPS_DEVICE int SlotOf(uint64_t key) const {
    int found = -1;
    memory_.slots_by_key.ForEachIn(key, [&](int slot) {
      if (beam_[slot].key == key) found = Max(found, slot);
    });
    return found;
  }

  MIOPS_DEVICE void NoteText(int slot) const {
    const Scorer scorer = NewScorer();
    const TextState& text = beam_[slot].text;
    memory_.text_totals[slot] = scorer.Total(text);
    memory_.most_gains[slot] = MostGain(text.open, scorer.tables(), memory_.weights.score.lm);
  }

  MIOPS_DEVICE Token TokenAt(int nth) const { return memory_.staged[first_token_ + nth]; }

  // These three are for a choice above 0.
  MIOPS_DEVICE Token TokenOf(int choice) const {
    return TokenAt((choice - 1) >> problem_.tables.cuts);
  }
  MIOPS_DEVICE TokenKind KindOf(int choice) const {
    return memory_.kinds[first_token_ + ((choice - 1) >> problem_.tables.cuts)];
  }
  MIOPS_DEVICE uint32_t CutsOf(int choice) const {
    return (choice - 1) & LowBits(problem_.tables.cuts);
  }

  // A candidate's serial number is its choice and then its slot, which has this many bits.
  MIOPS_DEVICE int SlotBits() const { return problem_.slot_bits; }
  MIOPS_DEVICE int ChoiceIn(int serial) const { return serial >> SlotBits(); }
  MIOPS_DEVICE int SlotIn(int serial) const { return serial & LowBits(SlotBits()); }

  struct Limits {
    Pruning pruning;
    double to_beat;  // See bound.h.
  };

  MIOPS_DEVICE Limits LimitsOfFrame() const {
    const double best_class_score = Max<double>(blank_score_, TokenAt(0).score);
    // With nothing dominated the last slot is the worst, and unextended it has at least the blank.
    const double worst = beam_[size_ - 1].total + memory_.text_totals[size_ - 1] + blank_score_;
    const bool has_bound =
        size_ == problem_.beam_size && !memory_.may_hold_dominated && !memory_.reserves_a_slot;
    return {
        .pruning = {beam_[0], memory_.text_totals[0], best_class_score, memory_.weights.threshold},
        .to_beat = has_bound ? worst - kForRounding : kImpossible};
  }

  // Returns how many candidates have reached the cutoff.
  MIOPS_DEVICE int ScoreAndSelect() {
    const Limits limits = LimitsOfFrame();
    const int serials = (1 + (token_count_ << problem_.tables.cuts)) << SlotBits();
    for (int first = 0, kept = 0;;) {
      const int end = Min(serials, first + Selection::kCapacity - kept);
      ScoreBatch(limits, first, end, /*is_only_batch=*/end - first == serials);
      __syncthreads();
      if (ThreadAfresh() == 0) memory_.spelling_count = memory_.closing_count = 0;
      if (end == serials) memory_.slots_by_key.Clear();
      const Problem& problem = ReadAfresh(problem_);
      const float cutoff =
          limits.pruning.Cutoff(memory_.scores_of_slot_0[0], memory_.scores_of_slot_0[1]);
      const int survivors = memory_.selection.KeepBest(
          cutoff, problem.beam_size, problem.tables.Exist(), memory_.reserves_a_slot);
      if (end == serials) return survivors;
      kept = Min(survivors, problem.beam_size);
      memory_.selection.Refill(kept, survivors - kept);
      first = end;
    }
  }

  // Scores the candidates from serial number `first` up to `end`.
  MIOPS_DEVICE void ScoreBatch(const Limits& limits, int first, int end, bool is_only_batch) {
    const bool filters = end - first > kSearchThreads;
    if (filters) Filter(limits, first, end);
    // The work is then three lists, and each starts a new group of lanes.
    constexpr int kGroup = 32;
    const int first_closing = first == 0 ? 1 << SlotBits() : 0;
    const int end_of_closing = first_closing + memory_.closing_count;
    const int first_spelling = (end_of_closing + kGroup - 1) / kGroup * kGroup;
    const int count = filters ? first_spelling + memory_.spelling_count : end - first;
    saved_texts_ = is_only_batch && count <= kSearchThreads ? Selection::kTexts : 0;
    MIOPS_NO_UNROLL
    for (int i = threadIdx.x; i < count; i += kSearchThreads) {
      int serial = first + i;
      if (i < first_closing) {
        if (i < size_) ScoreUnextended(limits.pruning, i);
        continue;
      }
      if (!filters) {
        if (!IsWorthScoring(limits, serial)) continue;
      } else if (i < end_of_closing) {
        serial = first + memory_.listed[Selection::kCapacity - 1 - (i - first_closing)];
      } else if (i >= first_spelling) {
        serial = first + memory_.listed[i - first_spelling];
      } else {
        continue;
      }
      ScoreExtension(limits, serial);
    }
  }

  // All of the block must call this.
  MIOPS_DEVICE void Filter(const Limits& limits, int first, int end) const {
    MIOPS_NO_UNROLL
    for (int serial = Max(first, 1 << SlotBits()) + threadIdx.x; serial < end;
         serial += kSearchThreads) {
      if (!IsWorthScoring(limits, serial)) continue;
      const int at = KindOf(ChoiceIn(serial)).closes_word
                         ? Selection::kCapacity - 1 - atomicAdd(&memory_.closing_count, 1)
                         : atomicAdd(&memory_.spelling_count, 1);
      memory_.listed[at] = static_cast<int16_t>(serial - first);
    }
    __syncthreads();
  }

  MIOPS_DEVICE bool SetsCutoff(int serial) const { return serial == 1 << SlotBits(); }

  // Of an extension: step 2's test, and that of bound.h.
  MIOPS_DEVICE bool IsWorthScoring(const Limits& limits, int serial) const {
    const int choice = ChoiceIn(serial), slot = Min(SlotIn(serial), size_ - 1);
    const TokenKind kind = KindOf(choice);
    const double score = beam_[slot].total + memory_.text_totals[slot] + TokenOf(choice).score;
    const bool is_hopeless = kind.is_bounded & (score + memory_.most_gains[slot] < limits.to_beat);
    const bool exists = slot == SlotIn(serial) && CutsOf(choice) >> kind.cuts == 0;
    return SetsCutoff(serial) || (exists && !is_hopeless && limits.pruning.IsWorthScoring(score));
  }

  MIOPS_DEVICE void ScoreUnextended(const Pruning& pruning, int slot) const {
    const Hypothesis& self = beam_[slot];
    const int last = self.last;
    double last_score = kImpossible;
    for (int i = 0; i < token_count_; ++i) {
      if (TokenAt(i).label == last) last_score = TokenAt(i).score;
    }
    const int parent = SlotOf(self.parent_key);
    const double from_parent =
        parent >= 0 ? ExtendedPaths(beam_[parent], last, last_score) : kImpossible;
    const auto sums =
        Unextended::Of<Real>(self.total + blank_score_, self.in_label + last_score, from_parent);
    memory_.unextended[slot] = sums;
    const float score = pruning.Relative(sums.total + memory_.text_totals[slot]);
    if (slot == 0) memory_.scores_of_slot_0[0] = score;
    const auto& [closed, open] = self.text;
    const bool can_finish = memory_.reserves_a_slot && NewScorer().CanFinish(closed, open);
    memory_.selection.Add(
        {.merge_key = MergeKey(closed, open, last), .rank = Rank::Of(score, slot, can_finish)});
  }

  MIOPS_DEVICE void ScoreExtension(const Limits& limits, int serial) const {
    const Hypothesis& parent = beam_[SlotIn(serial)];
    const Token token = TokenOf(ChoiceIn(serial));
    const uint32_t cuts = CutsOf(ChoiceIn(serial));
    const Scorer scorer = NewScorer();
    TextState text = parent.text;
    if (!Append(scorer, text, token.label, cuts)) return;
    const double score = ExtendedPaths(parent, token.label, token.score) + scorer.Total(text);
    const float relative = limits.pruning.Relative(score);
    if (SetsCutoff(serial)) memory_.scores_of_slot_0[1] = relative;
    if (score < limits.to_beat || SlotOf(ExtendedKey(parent, token.label, cuts)) >= 0) return;

    const bool can_finish = memory_.reserves_a_slot && scorer.CanFinish(text.closed, text.open);
    const int index =
        memory_.selection.Add({.merge_key = MergeKey(text.closed, text.open, token.label),
                               .rank = Rank::Of(relative, serial, can_finish)});
    if (index < saved_texts_) memory_.selection.TextOf(index) = text;
  }

  // All of the block must call this. With a narrow beam, paths and texts go to different waves.
  MIOPS_DEVICE void Fill(int frame, bool is_crowded) const {
    CopyParents();
    MIOPS_NO_UNROLL
    for (int i = threadIdx.x; i < 2 << SlotBits(); i += kSearchThreads) {
      const int slot = SlotIn(i);
      if (slot >= size_) continue;
      const int serial = SerialOfKept(slot), choice = ChoiceIn(serial);
      if (i == slot) {
        UpdatePaths(frame, slot, serial);
        // A crowded frame puts the dominated last. In any other, an extension may be one unseen.
        if (is_crowded && slot == size_ - 1) {
          memory_.may_hold_dominated = memory_.selection.IsKeptDominated(slot);
        }
        if (!is_crowded && choice != 0) atomicExch(&memory_.may_hold_dominated, true);
        continue;
      }
      if (choice != 0 && !HasSavedText(slot)) {
        Append(NewScorer(), beam_[slot].text, TokenOf(choice).label, CutsOf(choice));
      }
      NoteText(slot);
    }
  }

  MIOPS_DEVICE bool HasSavedText(int slot) const {
    return ChoiceIn(SerialOfKept(slot)) != 0 && memory_.selection.IndexOfKept(slot) < saved_texts_;
  }

  MIOPS_DEVICE void UpdatePaths(int frame, int slot, int serial) const {
    Hypothesis& self = beam_[slot];
    if (const int choice = ChoiceIn(serial); choice == 0) {
      memory_.unextended[SlotIn(serial)].ApplyTo(self, blank_score_);
    } else {
      const int link = frame * problem_.beam_size + slot;
      Extend(self, TokenOf(choice), CutsOf(choice), problem_.LinksOf(row_), link);
    }
    memory_.slots_by_key.Add(self.key, slot);
  }

  MIOPS_DEVICE int SerialOfKept(int slot) const {
    return Rank::Serial(memory_.selection.Kept(slot).rank);
  }

  // Gives each slot its parent's hypothesis with any saved text, in place. It moves a few words at
  // a time, each read in all slots before it is written. A narrow beam moves all at once.
  MIOPS_DEVICE void CopyParents() const {
    using Word = uint64_t;
    constexpr int kWords = sizeof(Hypothesis) / sizeof(Word), kWordsPerThread = 4;
    constexpr int kFirstOfText = offsetof(Hypothesis, text) / sizeof(Word);
    const int slot = SlotIn(threadIdx.x);
    const bool has_slot = slot < size_;
    const Hypothesis* parent = beam_ + (has_slot ? SlotIn(SerialOfKept(slot)) : 0);
    const TextState* text = &parent->text;
    if (has_slot && HasSavedText(slot)) {
      text = &memory_.selection.TextOf(memory_.selection.IndexOfKept(slot));
    }
    const int words_at_once = (kSearchThreads >> SlotBits()) * kWordsPerThread;
    MIOPS_NO_UNROLL
    for (int done = 0; done < kWords; done += words_at_once) {
      const int first = done + (threadIdx.x >> SlotBits()) * kWordsPerThread;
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
      MIOPS_UNROLL
      for (int i = 0; i < kWordsPerThread; ++i) {
        if (has_slot && first + i < kWords) {
          reinterpret_cast<Word*>(beam_ + slot)[first + i] = words[i];
        }
      }
    }
    __syncthreads();
  }

  const Problem& problem_;
  SearchMemory<Real>& memory_;
  const int64_t row_;
  const int own_slot_;
  Hypothesis* beam_;
  int size_ = 0;  // Or kInvalid.

  // Of the frame.
  int first_token_ = 0;  // Among the staged.
  int token_count_ = 0;
  double blank_score_ = 0;
  int saved_texts_ = 0;  // Extensions below this index in the selection have saved their text.
};

template <class Real>
__global__ MIOPS_BOUNDS(kSearchThreads, 2) void SearchKernel(MIOPS_ARGUMENTS Problem problem) {
  MIOPS_SHARED(Shared<Real>, shared);
  RowSearch<Real> search(InArgumentMemory(problem), shared);
  search.ReadBeam();
  search.TakeFrames();
  const Problem& afresh = ReadAfresh(InArgumentMemory(problem));
  WriteState(afresh, search.Last(), shared.results);
  WriteBest<Real>(afresh, search.Last(), shared.results);
}

}  // namespace

void Search(Device device, const Problem& problem) {
  LaunchTokens(device, problem);
  if (problem.logits.dtype == DType::kFloat64) {
    Launch<SearchKernel<double>>(device, problem.logits.rows, kSearchThreads, problem);
  } else {
    Launch<SearchKernel<float>>(device, problem.logits.rows, kSearchThreads, problem);
  }
}

}  // namespace miops::ctc_beam
