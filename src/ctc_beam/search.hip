// Beam search on the GPU, with a block for each row. beam.h describes the steps.
//
// Thread `place` owns that place of the beam. For candidates, thread `move * size + place` takes
// that move, so the lanes of a wave mostly hold one token, and take the same branches.
#include "ctc_beam/gpu.h"
#include "ctc_beam/pool.h"
#include "ctc_beam/results.h"
#include "platform/hints.h"

namespace miops::ctc_beam {
namespace {

template <class Real>
struct Shared {
  Hypothesis beams[2 * kMaxSharedBeam];

  // Of a frame.
  sequence::ScoredClass<Real> tokens[kMaxBeam];
  uint64_t keys[kMaxBeam];
  Stay stays[kMaxBeam];
  float leader_gaps[2];  // By move.
  Pool pool;

  // Of the results.
  Ending endings[kMaxBeam];
  Heritage heritages[kMaxBeam];
  bool is_listed[kMaxBeam];
  int place_of_nth[kMaxBeam];
};

struct Candidate {
  float gap;
  bool is_offered;
  uint64_t future;
};

// Every thread of a block has the same members, and calls the same public methods.
template <class Real>
class RowSearch {
  using Token = sequence::ScoredClass<Real>;

 public:
  MIOPS_DEVICE RowSearch(const Problem& problem, Shared<Real>& shared)
      : problem_(problem),
        shared_(shared),
        row_(blockIdx.x),
        own_(threadIdx.x),
        weights_(problem.WeightsOf<Real>(row_)),
        scorer_(problem.tables, weights_) {
    const bool fits = problem.beam_size <= kMaxSharedBeam;
    beam_ = fits ? shared.beams : problem.beams + row_ * 2 * problem.beam_size;
    next_beam_ = beam_ + problem.beam_size;
  }

  MIOPS_DEVICE void ReadBeam() {
    if (own_ < problem_.given.places) ReadHypothesis(problem_, scorer_, row_, own_, beam_[own_]);
    __syncthreads();
    while (size_ < problem_.given.places && beam_[size_].total > kImpossible) ++size_;
    is_valid_ = beam_[0].total == beam_[0].total && weights_.AreValid() &&
                problem_.logits.HasValidLength(row_);
    __syncthreads();
  }

  MIOPS_DEVICE void TakeFrames() {
    const int frames = problem_.logits.Length(row_);
    const auto load_summary = [&](int frame) {
      return frame < frames ? *SummaryOf<Real>(problem_, row_, frame) : Token{};
    };
    const auto load_token = [&](int frame, Token summary) {
      return own_ < summary.label ? SummaryOf<Real>(problem_, row_, frame)[1 + own_] : Token{};
    };
    // Each load starts a frame before it is needed.
    Token summary = load_summary(0), next_summary = load_summary(1);
    Token token = load_token(0, summary);
    for (int frame = 0; is_valid_ && frame < frames; ++frame) {
      const Token next_token = load_token(frame + 1, next_summary);
      const Token later_summary = load_summary(frame + 2);
      token_count_ = summary.label;
      blank_score_ = summary.score;
      is_valid_ = token_count_ != kInvalidFrame;
      if (token_count_ == 0 && own_ < size_) TakeBlank(beam_[own_], blank_score_);
      if (token_count_ > 0 && size_ > 0) Step(frame, token);
      summary = next_summary;
      next_summary = later_summary;
      token = next_token;
    }
    if (!is_valid_) size_ = 0;
  }

  MIOPS_DEVICE void WriteState() {
    if (own_ < problem_.beam_size) {
      shared_.heritages[own_] = own_ < size_ ? WriteHypothesis(problem_, row_, own_, beam_[own_])
                                             : WriteNoHypothesis(problem_, row_, own_, is_valid_);
    }
    __syncthreads();
    for (int place = 0; place < problem_.beam_size; ++place) {
      CompleteLabels(problem_, row_, place, shared_.heritages[place], own_, kSearchThreads);
    }
  }

  MIOPS_DEVICE void WriteBest() {
    Ending* endings = shared_.endings;
    if (own_ < size_) endings[own_] = Ending::Of(beam_[own_], scorer_, problem_.tables.Exist());
    __syncthreads();
    if (own_ < size_) shared_.is_listed[own_] = IsListed(endings, size_, own_);
    __syncthreads();
    int listed = 0, better = 0;
    for (int other = 0; other < size_; ++other) {
      listed += shared_.is_listed[other];
      better += own_ < size_ && shared_.is_listed[other] && EndsBetter(endings, other, own_);
    }
    if (own_ < size_ && shared_.is_listed[own_] && better < problem_.nbest) {
      shared_.place_of_nth[better] = own_;
      WriteScores<Real>(problem_, row_, better, beam_[own_].length, endings[own_].score,
                        beam_[own_].total, endings[own_].lm_score);
    }
    if (listed <= own_ && own_ < problem_.nbest)
      WriteNoScores<Real>(problem_, row_, own_, is_valid_);
    __syncthreads();

    const int max_labels = problem_.next.max_labels;
    for (int nth = 0; nth < problem_.nbest; ++nth) {
      int32_t* labels = problem_.labels + (row_ * problem_.nbest + nth) * max_labels;
      for (int i = own_; i < max_labels; i += kSearchThreads) {
        labels[i] = nth < listed ? problem_.next.LabelsAt(row_, shared_.place_of_nth[nth])[i] : -1;
      }
    }
  }

 private:
  MIOPS_DEVICE void Step(int frame, Token own_token) {
    if (own_ < token_count_) shared_.tokens[own_] = own_token;
    if (own_ < size_) shared_.keys[own_] = beam_[own_].key;
    if (own_ == 0) shared_.pool.Clear();
    __syncthreads();
    size_ = ChooseCandidates();
    if (own_ < size_) Fill(frame, shared_.pool.Kept(own_));
    __syncthreads();
    Hypothesis* const filled = next_beam_;
    next_beam_ = beam_;
    beam_ = filled;
  }

  // Leaves the best in the pool, and returns how many they are.
  MIOPS_DEVICE int ChooseCandidates() {
    Pool& pool = shared_.pool;
    const Gaps gaps(beam_[0], scorer_.Total(beam_[0].language),
                    Max<double>(blank_score_, shared_.tokens[0].score), weights_.threshold);
    const int candidates = (1 + token_count_) * size_;
    int64_t to_beat = Standing::kAfterAll;
    int kept = 0;
    for (int first = 0; first < candidates; first += kSearchThreads) {
      const int move = (first + own_) / size_, place = (first + own_) % size_;
      Candidate candidate{};
      if (move == 0) {
        candidate = Staying(gaps, place);
      } else if (move <= token_count_) {
        candidate = GrowingBy(gaps, place, move);
      }
      if (place == 0 && move < 2) shared_.leader_gaps[move] = candidate.gap;
      __syncthreads();

      const float floor = gaps.FloorBelow(Max(shared_.leader_gaps[0], shared_.leader_gaps[1]));
      if (candidate.is_offered && candidate.gap >= floor) {
        const int64_t standing = Standing::Of(candidate.gap, move * kMaxBeam + place);
        if (standing < to_beat) pool.Add(standing, candidate.future);
      }
      __syncthreads();

      if (first + kSearchThreads >= candidates || !pool.HasRoomForRound()) {
        kept = pool.KeepBest(problem_.beam_size, problem_.tables.Exist());
        if (kept == problem_.beam_size) to_beat = pool.Kept(kept - 1);
      }
    }
    return kept;
  }

  MIOPS_DEVICE Candidate Staying(const Gaps& gaps, int place) const {
    const Hypothesis& self = beam_[place];
    const int last = self.last;
    double last_score = kImpossible;
    for (int i = 0; i < token_count_; ++i) {
      if (shared_.tokens[i].label == last) last_score = shared_.tokens[i].score;
    }
    const int parent = PlaceOf(self.parent_key);
    const double from_parent = parent >= 0 ? Growing(beam_[parent], last, last_score) : kImpossible;
    const Stay stay =
        Stay::Of<Real>(self.total + blank_score_, self.in_label + last_score, from_parent);
    shared_.stays[place] = stay;
    return {.gap = gaps.Of(stay.total + scorer_.Total(self.language)),
            .is_offered = true,
            .future = scorer_.FutureOf(self.language, last)};
  }

  MIOPS_DEVICE Candidate GrowingBy(const Gaps& gaps, int place, int move) const {
    const Hypothesis& parent = beam_[place];
    const Token token = shared_.tokens[move - 1];
    const double before_model = parent.total + token.score + scorer_.Total(parent.language);
    if (!gaps.IsWithinReach(before_model, move, place)) return {};
    Language language = parent.language;
    scorer_.Append(language, token.label);
    return {.gap = gaps.Of(Growing(parent, token.label, token.score) + scorer_.Total(language)),
            .is_offered = PlaceOf(FollowedBy(parent.key, token.label)) < 0,
            .future = scorer_.FutureOf(language, token.label)};
  }

  // Returns -1 if there is none.
  MIOPS_DEVICE int PlaceOf(uint64_t key) const {
    int found = -1;
    for (int place = 0; place < size_; ++place) {
      if (shared_.keys[place] == key) found = place;
    }
    return found;
  }

  MIOPS_DEVICE void Fill(int frame, int64_t standing) const {
    const int serial = Standing::Serial(standing);
    const int move = serial / kMaxBeam, source = serial % kMaxBeam;
    Hypothesis self = beam_[source];
    if (move == 0) {
      shared_.stays[source].ApplyTo(self, blank_score_);
    } else {
      const Token token = shared_.tokens[move - 1];
      Grow(self, token, problem_.LinksOf(row_), frame * problem_.beam_size + own_);
      scorer_.Append(self.language, token.label);
    }
    next_beam_[own_] = self;
  }

  const Problem& problem_;
  Shared<Real>& shared_;
  const int64_t row_;
  const int own_;
  const Weights weights_;
  const Scorer scorer_;
  Hypothesis *beam_, *next_beam_;
  int size_ = 0;
  bool is_valid_ = true;

  // Of the frame.
  int token_count_ = 0;
  double blank_score_ = 0;
};

template <class Real>
__global__ MIOPS_BOUNDS(kSearchThreads, 2) void SearchKernel(MIOPS_ARGUMENTS Problem problem) {
  MIOPS_SHARED(Shared<Real>, shared);
  RowSearch<Real> search(InArgumentMemory(problem), shared);
  search.ReadBeam();
  search.TakeFrames();
  search.WriteState();
  search.WriteBest();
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
