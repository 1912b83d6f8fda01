// Beam search on the CPU, with a task for each row. beam.h describes the steps.
#include <algorithm>
#include <vector>

#include "ctc_beam/results.h"
#include "ctc_beam/selection.h"
#include "sequence/softmax_cpu.h"

namespace miops::ctc_beam {
namespace {

template <class T>
class RowSearch {
  using Real = RealOf<T>;
  using Token = sequence::ScoredClass<Real>;

 public:
  RowSearch(const Problem& problem, int64_t row)
      : problem_(problem),
        row_(row),
        weights_(problem.WeightsOf<Real>(row)),
        scorer_(problem.tables, weights_),
        beam_(problem.beam_size),
        next_beam_(problem.beam_size),
        tokens_(problem.logits.classes),
        move_of_class_(problem.logits.classes),
        is_taken_(problem.beam_size * (problem.most_tokens + 1)),
        selection_(problem.beam_size * (problem.most_tokens + 1)) {}

  void Run() {
    bool is_valid = ReadBeam() && weights_.AreValid() && problem_.logits.HasValidLength(row_);
    const int frames = problem_.logits.Length(row_);
    for (int frame = 0; is_valid && frame < frames; ++frame) {
      is_valid = FindTokens(frame);
      if (is_valid && size_ > 0) Step(frame);
    }
    if (!is_valid) size_ = 0;
    WriteState(is_valid);
    WriteBest(is_valid);
  }

 private:
  bool ReadBeam() {
    for (; size_ < problem_.given.places; ++size_) {
      ReadHypothesis(problem_, scorer_, row_, size_, beam_[size_]);
      if (!(beam_[size_].total > kImpossible)) break;
    }
    return !std::isnan(beam_[0].total);
  }

  // Returns false for a frame with NaN or +inf.
  bool FindTokens(int frame) {
    const int classes = problem_.logits.classes;
    const T* logits = problem_.logits.template Frame<T>(row_, frame);
    const auto softmax = sequence::SoftmaxOf(logits, classes);
    if (softmax.IsNan()) return false;
    const Real threshold = weights_.threshold;
    int count = 0;
    for (int label = 0; label < classes; ++label) {
      const Real logit = Widen(logits[label]);
      tokens_[count] = {logit, label};  // Overwritten unless it counts, which saves a branch.
      count += IsLive(logit, softmax.shift, threshold) & (label != problem_.blank);
    }
    token_count_ = Min(count, problem_.most_tokens);
    const auto first = tokens_.begin(), last = first + token_count_;
    const auto is_better = [](const Token& a, const Token& b) { return a.IsBetterThan(b); };
    if (count > token_count_) std::nth_element(first, last, first + count, is_better);
    std::sort(first, last, is_better);

    const auto score_of = [&](Real logit) {
      return problem_.apply_softmax ? softmax.LogProbability(logit) : logit;
    };
    for (int i = 0; i < token_count_; ++i) tokens_[i].score = score_of(tokens_[i].score);
    blank_score_ = score_of(Widen(logits[problem_.blank]));
    return true;
  }

  void Step(int frame) {
    if (token_count_ == 0) {
      for (int place = 0; place < size_; ++place) TakeBlank(beam_[place], blank_score_);
      return;
    }
    FindStays();
    OfferCandidates();
    size_ = selection_.KeepBest(problem_.beam_size, problem_.tables.Exist());
    for (int place = 0; place < size_; ++place) Fill(frame, place, selection_.Kept(place));
    beam_.swap(next_beam_);
  }

  // Also marks the growing that leads to a hypothesis of the beam as taken.
  void FindStays() {
    for (int i = 0; i < token_count_; ++i) move_of_class_[tokens_[i].label] = 1 + i;
    std::fill_n(is_taken_.begin(), size_ * (token_count_ + 1), 0);
    for (int place = 0; place < size_; ++place) keys_[place] = beam_[place].key;
    for (int place = 0; place < size_; ++place) {
      const Hypothesis& self = beam_[place];
      const bool has_last = 0 <= self.last && self.last < problem_.logits.classes;
      const int move = has_last ? move_of_class_[self.last] : 0;
      const int parent = move > 0 ? PlaceOf(self.parent_key) : -1;
      if (parent >= 0) is_taken_[move * size_ + parent] = true;
      stays_[place] = Stay::Of<Real>(self, parent >= 0 ? &beam_[parent] : nullptr, blank_score_,
                                     move > 0 ? tokens_[move - 1].score : kImpossible);
    }
    for (int i = 0; i < token_count_; ++i) move_of_class_[tokens_[i].label] = 0;
  }

  // Returns -1 if there is none. With no early exit, the loop vectorises.
  int PlaceOf(uint64_t key) const {
    int64_t found = 0;
    for (int64_t place = 0; place < size_; ++place) found += keys_[place] == key ? place + 1 : 0;
    return Min<int64_t>(found, size_) - 1;
  }

  void OfferCandidates() {
    const double leader_language = scorer_.Total(beam_[0].language);
    const Gaps gaps(beam_[0], leader_language, Max<double>(blank_score_, tokens_[0].score),
                    weights_.threshold);
    const auto grown = [&](const Hypothesis& parent, const Token& token) {
      Language language = parent.language;
      scorer_.Append(language, token.label);
      const double rank = Growing(parent, token.label, token.score) + scorer_.Total(language);
      return std::pair(gaps.Of(rank), scorer_.FutureOf(language, token.label));
    };
    const float leader_stays = gaps.Of(stays_[0].total + leader_language);
    selection_.Start(gaps.FloorBelow(Max(leader_stays, grown(beam_[0], tokens_[0]).first)));

    for (int place = 0; place < size_; ++place) {
      const Hypothesis& self = beam_[place];
      const double language = scorer_.Total(self.language);
      selection_.Offer(gaps.Of(stays_[place].total + language), 0, place,
                       scorer_.FutureOf(self.language, self.last));
      for (int move = 1; move <= token_count_; ++move) {
        const Token& token = tokens_[move - 1];
        if (!gaps.IsWithinReach(self.total + token.score + language, move, place)) break;
        if (is_taken_[move * size_ + place]) continue;
        const auto [gap, future] = grown(self, token);
        selection_.Offer(gap, move, place, future);
      }
    }
  }

  void Fill(int frame, int place, int64_t standing) {
    const int source = Standing::Place(standing), move = Standing::Move(standing);
    Hypothesis& self = next_beam_[place] = beam_[source];
    if (move == 0) {
      stays_[source].ApplyTo(self, blank_score_);
    } else {
      Grow(self, tokens_[move - 1], scorer_, problem_.LinksOf(row_),
           frame * problem_.beam_size + place);
    }
  }

  void WriteState(bool is_valid) const {
    for (int place = 0; place < problem_.beam_size; ++place) {
      const Heritage heritage = place < size_ ? WriteHypothesis(problem_, row_, place, beam_[place])
                                              : WriteNoHypothesis(problem_, row_, place, is_valid);
      CompleteLabels(problem_, row_, place, heritage, /*first=*/0, /*step=*/1);
    }
  }

  void WriteBest(bool is_valid) const {
    Ending endings[kMaxBeam];
    for (int place = 0; place < size_; ++place) {
      endings[place] = Ending::Of(beam_[place], scorer_, problem_.tables.Exist());
    }
    std::vector<int> listed;
    for (int place = 0; place < size_; ++place) {
      if (IsListed(endings, size_, place)) listed.push_back(place);
    }
    std::ranges::sort(listed, [&](int a, int b) { return EndsBetter(endings, a, b); });

    const int max_labels = problem_.next.max_labels;
    for (int nth = 0; nth < problem_.nbest; ++nth) {
      int32_t* labels = problem_.labels + (row_ * problem_.nbest + nth) * max_labels;
      if (nth >= std::ssize(listed)) {
        WriteNoScores<Real>(problem_, row_, nth, is_valid);
        std::fill_n(labels, max_labels, -1);
        continue;
      }
      const int place = listed[nth];
      WriteScores<Real>(problem_, row_, nth, beam_[place].length, endings[place].score,
                        beam_[place].total, endings[place].lm_score);
      std::copy_n(problem_.next.LabelsAt(row_, place), max_labels, labels);
    }
  }

  const Problem& problem_;
  const int64_t row_;
  const Weights weights_;
  const Scorer scorer_;
  std::vector<Hypothesis> beam_, next_beam_;
  int size_ = 0;

  // Of the frame.
  std::vector<Token> tokens_;
  int token_count_ = 0;
  double blank_score_ = 0;
  std::vector<uint16_t> move_of_class_;  // 0 unless it is a token.
  std::vector<uint8_t> is_taken_;        // [move, place]
  uint64_t keys_[kMaxBeam];
  Stay stays_[kMaxBeam];
  Selection selection_;
};

}  // namespace

void Search(Device device, const Problem& problem) {
  DispatchFloat(problem.logits.dtype, [&](auto logit) {
    ParallelFor(device, problem.logits.rows, 1,
                [&](int64_t row, int64_t) { RowSearch<decltype(logit)>(problem, row).Run(); });
  });
}

}  // namespace miops::ctc_beam
