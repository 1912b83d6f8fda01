// CTC prefix beam search on the GPU. beam.h has the equations and a frame's four steps, of which
// tokens.hip has taken the first.
//
// One block searches one row, frame by frame, with the beam in shared memory if it fits:
//
//   Score   All threads share out the candidates, and add each to the selection.
//   Select  The selection orders the best `beam_size` of them.
//   Fill    Thread s rebuilds the s-th best from its serial number, and writes it to slot s.
//
// A candidate is a slot and a choice. Choice 0 leaves the hypothesis unextended, and the others
// count the tokens with each way to cut them. Candidates are shared out slot by slot, so the lanes
// of a wave mostly hold one token, and take the same branches.
#include "ctc_beam/gpu.h"
#include "ctc_beam/results_gpu.h"
#include "ctc_beam/selection_gpu.h"
#include "platform/hints.h"

namespace miops::ctc_beam {
namespace {

// Frames are copied to shared memory several at a time, so that few wait for global memory.
template <class Real>
constexpr int kStagedTokens = 4224 / sizeof(sequence::ScoredClass<Real>);
static_assert(kStagedTokens<double> >= 1 + kMaxBeam, "the widest frame fits");

// What a block keeps in shared memory while it takes the frames.
template <class Real>
struct SearchMemory {
  sequence::ScoredClass<Real> staged[kStagedTokens<Real>];  // As gpu.h has them.

  // Of the beam, by slot.
  Chains<kMaxBeam / 2, kMaxBeam> slots_by_key;
  double text_totals[kMaxBeam];

  // Of one frame.
  Unextended unextended[kMaxBeam];
  float scores_of_slot_0[2];  // By choice. They set the cutoff.
  int next_candidate;         // In the batch, the first that no thread has taken.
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
      : problem_(problem),
        memory_(shared.search),
        row_(blockIdx.x),
        own_slot_(threadIdx.x),
        weights_(problem.WeightsOf<Real>(row_)) {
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
    if (is_nan || !weights_.AreValid() || !problem_.logits.HasValidLength(row_)) size_ = kInvalid;
    __syncthreads();
  }

  MIOPS_DEVICE void TakeFrames() {
    const int frames = problem_.logits.Length(row_), frame_size = 1 + problem_.most_tokens;
    memory_.slots_by_key.Clear();
    memory_.selection.Clear();
    if (own_slot_ == 0) memory_.next_candidate = kSearchThreads;
    __syncthreads();
    if (own_slot_ < size_) IndexOwnSlot(beam_[own_slot_]);
    int at = kStagedTokens<Real>;  // Where the frame is staged. None is yet.
    for (int frame = 0; frame < frames; ++frame, at += frame_size) {
      if (at + frame_size > kStagedTokens<Real>) {
        Stage(frame, Min(frames - frame, kStagedTokens<Real> / frame_size));
        at = 0;
      }
      tokens_ = memory_.staged + at + 1;
      token_count_ = memory_.staged[at].label;
      blank_score_ = memory_.staged[at].score;
      if (token_count_ == kInvalidFrame) size_ = kInvalid;
      if (token_count_ == 0 && own_slot_ < size_) TakeBlank(beam_[own_slot_], blank_score_);
      if (token_count_ > 0 && size_ > 0) {
        __syncthreads();
        size_ = ScoreAndSelect();
        Fill(frame);
      }
    }
    __syncthreads();
  }

  MIOPS_DEVICE LastBeam Last() const {
    return {.hypotheses = beam_,
            .size = Max(size_, 0),
            .is_valid = size_ != kInvalid,
            .weights = weights_};
  }

 private:
  // Kept across frames, its tables and its tests of them would not fit AMD's scalar registers.
  MIOPS_DEVICE Scorer NewScorer() const {
    ScoreWeights weights = weights_.score;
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
      if (nth == 0 || nth <= from[i - nth].label) memory_.staged[i] = from[i];
    }
    __syncthreads();
  }

  // Notes what every candidate of this thread's slot will need.
  MIOPS_DEVICE void IndexOwnSlot(const Hypothesis& self) const {
    memory_.slots_by_key.Add(self.key, own_slot_);
    memory_.text_totals[own_slot_] = NewScorer().Total(self.text);
  }

  // Returns -1 if there is none.
  MIOPS_DEVICE int SlotOf(uint64_t key) const {
    int found = -1;
    memory_.slots_by_key.ForEachIn(key, [&](int slot) {
      if (beam_[slot].key == key) found = Max(found, slot);
    });
    return found;
  }

  // For a choice above 0.
  MIOPS_DEVICE Token TokenOf(int choice) const {
    return tokens_[(choice - 1) >> problem_.tables.cuts];
  }
  MIOPS_DEVICE uint32_t CutsOf(int choice) const {
    return (choice - 1) & LowBits(problem_.tables.cuts);
  }

  // Returns the size of the next beam.
  MIOPS_DEVICE int ScoreAndSelect() {
    const Pruning pruning(beam_[0], memory_.text_totals[0],
                          Max<double>(blank_score_, tokens_[0].score), weights_.threshold);
    const int candidates = (1 + (token_count_ << problem_.tables.cuts)) * size_;
    for (int first = 0, kept = 0;;) {
      const int end = Min(candidates, first + Selection::kCapacity - kept);
      // Closing a word takes far longer than spelling, so whoever is free takes the next.
      MIOPS_NO_UNROLL
      for (int i = first + threadIdx.x; i < end;
           i = first + atomicAdd(&memory_.next_candidate, 1)) {
        const int choice = static_cast<uint32_t>(i) / size_, slot = i - choice * size_;
        if (choice == 0) {
          ScoreUnextended(pruning, slot);
        } else {
          ScoreExtension(pruning, slot, choice);
        }
      }
      __syncthreads();
      if (ThreadAfresh() == 0) memory_.next_candidate = kSearchThreads;
      if (end == candidates) memory_.slots_by_key.Clear();
      const Problem& problem = ReadAfresh(problem_);
      const float cutoff = pruning.Cutoff(memory_.scores_of_slot_0[0], memory_.scores_of_slot_0[1]);
      const int survivors =
          memory_.selection.KeepBest(cutoff, problem.beam_size, problem.tables.Exist(),
                                     problem.ReservesASlot(weights_.threshold));
      kept = Min(survivors, problem.beam_size);
      if (end == candidates) return kept;
      memory_.selection.Refill(kept, survivors - kept);
      first = end;
    }
  }

  MIOPS_DEVICE void ScoreUnextended(const Pruning& pruning, int slot) const {
    const Hypothesis& self = beam_[slot];
    const int last = self.last;
    double last_score = kImpossible;
    for (int i = 0; i < token_count_; ++i) {
      if (tokens_[i].label == last) last_score = tokens_[i].score;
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
    memory_.selection.Add({.merge_key = MergeKey(closed, open, last),
                           .rank = Rank::Of(score, slot, CanFinish(NewScorer(), closed, open))});
  }

  MIOPS_DEVICE void ScoreExtension(const Pruning& pruning, int slot, int choice) const {
    const Hypothesis& parent = beam_[slot];
    const Token token = TokenOf(choice);
    const uint32_t cuts = CutsOf(choice);
    const bool sets_cutoff = slot == 0 && choice == 1;
    const double before_scorer = parent.total + token.score + memory_.text_totals[slot];
    if (!sets_cutoff && !pruning.IsWorthScoring(before_scorer)) return;

    const ScoredText text = ScoreText(parent.text, token.label, cuts);
    if (!text.exists) return;
    const double paths = ExtendedPaths(parent, token.label, token.score);
    const float score = pruning.Relative(paths + text.total);
    if (sets_cutoff) memory_.scores_of_slot_0[1] = score;
    if (SlotOf(ExtendedKey(parent, token.label, cuts)) >= 0) return;
    memory_.selection.Add({.merge_key = text.merge_key,
                           .rank = Rank::Of(score, choice * kMaxBeam + slot, text.can_finish)});
  }

  struct ScoredText {
    bool exists;  // False if the token has no place for those cuts.
    bool can_finish;
    double total;
    uint64_t merge_key;
  };

  MIOPS_DEVICE ScoredText ScoreText(const TextState& before, int label, uint32_t cuts) const {
    const Scorer scorer = NewScorer();
    const auto scored = [&](const ClosedWords& closed, const OpenWord& open) {
      return ScoredText{.exists = true,
                        .can_finish = CanFinish(scorer, closed, open),
                        .total = scorer.Total(closed, open),
                        .merge_key = MergeKey(closed, open, label)};
    };
    const Piece piece = scorer.FirstPieceOf(label);
    if (cuts >> Min<int>(piece.cuts, kMaxCuts) != 0) return {};
    // Most labels only spell, and so need no copy of the closed words.
    if (scorer.OnlySpells(piece) && Scorer::TakesPlainLetters(before.open)) {
      if (cuts != 0) return {};
      OpenWord open = before.open;
      scorer.Spell(open, before.closed, piece);
      return scored(before.closed, open);
    }
    TextState after = before;
    return scorer.Append(after, label, cuts) ? scored(after.closed, after.open) : ScoredText{};
  }

  // Few searches need the answer.
  MIOPS_DEVICE bool CanFinish(const Scorer& scorer, const ClosedWords& closed,
                              const OpenWord& open) const {
    return weights_.threshold >= kThresholdForRules && scorer.CanFinish(closed, open);
  }

  // All of the block must call this. Every parent is read before any slot is overwritten.
  MIOPS_DEVICE void Fill(int frame) const {
    const bool has_slot = own_slot_ < size_;
    const int serial = has_slot ? Rank::Serial(memory_.selection.Kept(own_slot_).rank) : 0;
    const int choice = serial / kMaxBeam, source = serial % kMaxBeam;
    Hypothesis self;
    if (has_slot) self = beam_[source];
    __syncthreads();
    if (!has_slot) return;
    if (choice == 0) {
      memory_.unextended[source].ApplyTo(self, blank_score_);
    } else {
      const Token token = TokenOf(choice);
      const int link = frame * problem_.beam_size + own_slot_;
      Extend(self, token, CutsOf(choice), problem_.LinksOf(row_), link);
    }
    memcpy(&beam_[own_slot_], &self, offsetof(Hypothesis, text));  // This frees their registers.
    if (choice != 0) NewScorer().Append(self.text, self.last, self.last_cuts);
    beam_[own_slot_].text = self.text;
    IndexOwnSlot(self);
  }

  const Problem& problem_;
  SearchMemory<Real>& memory_;
  const int64_t row_;
  const int own_slot_;
  const Weights weights_;
  Hypothesis* beam_;
  int size_ = 0;  // Or kInvalid.

  // Of the frame.
  const Token* tokens_ = nullptr;
  int token_count_ = 0;
  double blank_score_ = 0;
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
