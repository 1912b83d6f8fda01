// Beam search on the GPU, with a block for each row. beam.h describes the steps.
//
// Thread `place` owns that place of the beam. Candidates are shared out in the order
// `move * size + place`, so the lanes of a wave mostly hold one token, and take the same branches.
#include "ctc_beam/gpu.h"
#include "ctc_beam/pool.h"
#include "ctc_beam/results_gpu.h"
#include "platform/hints.h"

namespace miops::ctc_beam {
namespace {

// Frames are copied to shared memory several at a time, so that few wait for global memory.
template <class Real>
constexpr int kStagedTokens = 4224 / sizeof(sequence::ScoredClass<Real>);
static_assert(kStagedTokens<double> >= 1 + kMaxBeam, "the widest frame fits");

template <class Real>
struct OfFrames {
  sequence::ScoredClass<Real> staged[kStagedTokens<Real>];  // As gpu.h has them.

  // Of the beam, by place.
  Chains<kMaxBeam / 2, kMaxBeam> places_by_key;
  double language_totals[kMaxBeam];
  uint64_t closed_keys[kMaxBeam];

  // Of one frame.
  Stay stays[kMaxBeam];
  float leader_gaps[2];  // By move.
  int next_candidate;    // In the batch, the first that no thread has taken.
  Pool pool;
};

// Just under the 48 KiB that every chip gives a block.
template <class Real>
struct Shared {
  Hypothesis beams[2 * kMaxSharedBeam];
  union {
    OfFrames<Real> frames;
    OfResults results;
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
        frames_(shared.frames),
        row_(blockIdx.x),
        own_(threadIdx.x),
        weights_(problem.WeightsOf<Real>(row_)) {
    const bool fits = problem.beam_size <= kMaxSharedBeam;
    beam_ = fits ? shared.beams : problem.beams + row_ * 2 * problem.beam_size;
    next_beam_ = beam_ + problem.beam_size;
  }

  MIOPS_DEVICE void ReadBeam() {
    if (own_ < problem_.given.places)
      ReadHypothesis(problem_, NewScorer(), row_, own_, beam_[own_]);
    __syncthreads();
    while (size_ < problem_.given.places && beam_[size_].total > kImpossible) ++size_;
    const bool is_nan = beam_[0].total != beam_[0].total;
    if (is_nan || !weights_.AreValid() || !problem_.logits.HasValidLength(row_)) size_ = kInvalid;
    __syncthreads();
  }

  MIOPS_DEVICE void TakeFrames() {
    const int frames = problem_.logits.Length(row_), frame_size = 1 + problem_.most_tokens;
    frames_.places_by_key.Clear();
    frames_.pool.Clear();
    if (own_ == 0) frames_.next_candidate = kSearchThreads;
    __syncthreads();
    if (own_ < size_) Describe(beam_[own_]);
    int at = kStagedTokens<Real>;  // Where the frame is staged. None is yet.
    for (int frame = 0; frame < frames; ++frame, at += frame_size) {
      if (at + frame_size > kStagedTokens<Real>) {
        Stage(frame, Min(frames - frame, kStagedTokens<Real> / frame_size));
        at = 0;
      }
      tokens_ = frames_.staged + at + 1;
      token_count_ = frames_.staged[at].label;
      blank_score_ = frames_.staged[at].score;
      if (token_count_ == kInvalidFrame) size_ = kInvalid;
      if (token_count_ == 0 && own_ < size_) TakeBlank(beam_[own_], blank_score_);
      if (token_count_ > 0 && size_ > 0) Step(frame);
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
    ScoreWeights weights = weights_;
    ComputeNow(weights.lm);
    return {ReadAfresh(problem_).tables, weights};
  }

  // Leaves out what the first kernel did not write.
  MIOPS_DEVICE void Stage(int first_frame, int frames) {
    const Problem& problem = ReadAfresh(problem_);
    const int frame_size = 1 + problem.most_tokens;
    const Token* from = SummaryOf<Real>(problem, row_, first_frame);
    __syncthreads();
    for (int i = own_; i < frames * frame_size; i += kSearchThreads) {
      const int nth = i % frame_size;
      if (nth == 0 || nth <= from[i - nth].label) frames_.staged[i] = from[i];
    }
    __syncthreads();
  }

  // Notes what every candidate of this thread's place will need.
  MIOPS_DEVICE void Describe(const Hypothesis& self) const {
    const Scorer scorer = NewScorer();
    frames_.places_by_key.Add(self.key, own_);
    frames_.language_totals[own_] = scorer.Total(self.language);
    frames_.closed_keys[own_] = scorer.KeyOf(self.language.closed);
  }

  MIOPS_DEVICE void Step(int frame) {
    __syncthreads();
    size_ = ChooseCandidates();
    if (own_ < size_) Fill(frame, frames_.pool.Kept(own_).serial);
    Hypothesis* const filled = next_beam_;
    next_beam_ = beam_;
    beam_ = filled;
  }

  // Leaves the best in the pool, and returns how many they are.
  MIOPS_DEVICE int ChooseCandidates() {
    const Gaps gaps(beam_[0], frames_.language_totals[0],
                    Max<double>(blank_score_, tokens_[0].score), weights_.threshold);
    const int candidates = (1 + token_count_) * size_;
    for (int first = 0, kept = 0;;) {
      const int end = Min(candidates, first + Pool::kCapacity - kept);
      // Closing a word takes far longer than spelling, so whoever is free takes the next.
      MIOPS_NO_UNROLL
      for (int i = first + own_; i < end; i = first + atomicAdd(&frames_.next_candidate, 1)) {
        const int move = static_cast<uint32_t>(i) / size_, place = i - move * size_;
        if (move == 0) {
          OfferStaying(gaps, place);
        } else {
          OfferGrowing(gaps, place, move);
        }
      }
      __syncthreads();
      if (ThreadAfresh() == 0) frames_.next_candidate = kSearchThreads;
      if (end == candidates) frames_.places_by_key.Clear();
      const float floor = gaps.FloorBelow(Max(frames_.leader_gaps[0], frames_.leader_gaps[1]));
      const int survivors =
          frames_.pool.KeepBest(floor, problem_.beam_size, problem_.tables.Exist());
      kept = Min(survivors, problem_.beam_size);
      if (end == candidates) return kept;
      frames_.pool.Refill(kept, survivors - kept);
      first = end;
    }
  }

  MIOPS_DEVICE void OfferStaying(const Gaps& gaps, int place) const {
    const Hypothesis& self = beam_[place];
    const int last = self.last;
    double last_score = kImpossible;
    for (int i = 0; i < token_count_; ++i) {
      if (tokens_[i].label == last) last_score = tokens_[i].score;
    }
    const int parent = PlaceOf(self.parent_key);
    const double from_parent = parent >= 0 ? Growing(beam_[parent], last, last_score) : kImpossible;
    const Stay stay =
        Stay::Of<Real>(self.total + blank_score_, self.in_label + last_score, from_parent);
    frames_.stays[place] = stay;
    const float gap = gaps.Of(stay.total + frames_.language_totals[place]);
    if (place == 0) frames_.leader_gaps[0] = gap;
    const uint64_t future = Scorer::FutureOf(frames_.closed_keys[place], self.language.open, last);
    frames_.pool.Add({.future = future, .gap = gap, .serial = place});
  }

  MIOPS_DEVICE void OfferGrowing(const Gaps& gaps, int place, int move) const {
    const Hypothesis& parent = beam_[place];
    const Token token = tokens_[move - 1];
    const double before_model = parent.total + token.score + frames_.language_totals[place];
    if (!gaps.IsWithinReach(before_model, move, place)) return;
    const auto [language_total, future] = Appending(place, token.label);
    const float gap = gaps.Of(Growing(parent, token.label, token.score) + language_total);
    if (place == 0 && move == 1) frames_.leader_gaps[1] = gap;
    if (PlaceOf(FollowedBy(parent.key, token.label)) >= 0) return;
    frames_.pool.Add({.future = future, .gap = gap, .serial = move * kMaxBeam + place});
  }

  struct Appended {
    double language_total;
    uint64_t future;
  };

  MIOPS_DEVICE Appended Appending(int place, int label) const {
    const Scorer scorer = NewScorer();
    const Language& before = beam_[place].language;
    // Most labels only spell, and need little of the language.
    if (const Piece piece = scorer.FirstPieceOf(label); scorer.OnlySpells(piece)) {
      const OpenWord open = scorer.LookUp(piece.After(before.open.key), before.closed.match);
      return {.language_total = scorer.Total(before.closed, open),
              .future = Scorer::FutureOf(frames_.closed_keys[place], open, label)};
    }
    Language after = before;
    scorer.Append(after, label);
    return {.language_total = scorer.Total(after), .future = scorer.FutureOf(after, label)};
  }

  // Returns -1 if there is none.
  MIOPS_DEVICE int PlaceOf(uint64_t key) const {
    int found = -1;
    frames_.places_by_key.ForEachIn(key, [&](int place) {
      if (beam_[place].key == key) found = Max(found, place);
    });
    return found;
  }

  MIOPS_DEVICE void Fill(int frame, int serial) const {
    const int move = serial / kMaxBeam, source = serial % kMaxBeam;
    Hypothesis self = beam_[source];
    if (move == 0) {
      frames_.stays[source].ApplyTo(self, blank_score_);
    } else {
      const Token token = tokens_[move - 1];
      Grow(self, token, problem_.LinksOf(row_), frame * problem_.beam_size + own_);
      NewScorer().Append(self.language, token.label);
    }
    next_beam_[own_] = self;
    Describe(self);
  }

  const Problem& problem_;
  OfFrames<Real>& frames_;
  const int64_t row_;
  const int own_;
  const ScoreWeights weights_;
  Hypothesis *beam_, *next_beam_;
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
