// One row's beam on the CPU, which takes steps 2 to 4 of a frame.
//
// Which candidates count is close to random, and scoring one is a long chain of dependent steps. So
// the work is done in short loops with no branch, whose rounds a processor can overlap. A list is
// built by writing every item to its end, and counting only those that belong.
#pragma once

#include <memory>

#include "ctc_beam/growths_cpu.h"
#include "ctc_beam/selection.h"

namespace miops::ctc_beam {

template <class Real>
class Beam {
 public:
  Beam(const Problem& problem, int64_t row)
      : problem_(problem),
        weights_(problem.WeightsOf<Real>(row)),
        links_(problem.LinksOf(row)),
        storage_(new Held[2 * problem.beam_size]),
        stays_(problem.logits.classes, MostCandidates()),
        growths_(MostCandidates()),
        gaps_(new float[MostCandidates()]),
        selection_(MostCandidates()) {
    for (int i = 0; i < 2 * problem.beam_size; ++i) free_[free_count_++] = &storage_[i];
  }

  int size() const { return size_; }
  const Hypothesis& operator[](int place) const { return *places_[place]; }

  void Clear() { size_ = 0; }

  void Add(const Hypothesis& hypothesis, const Scorer& scorer) {
    Held* held = places_[size_++] = free_[--free_count_];
    *held = {hypothesis, scorer.Total(hypothesis.language),
             scorer.KeyOf(hypothesis.language.closed),
             Prospects::Of(hypothesis.language, scorer, weights_)};
  }

  void Step(const Frame<Real>& frame) {
    const Places beam(places_, size_);
    if (beam.empty() || frame.tokens.empty()) {
      for (Held* self : beam) TakeBlank(*self, frame.blank_score);
      return;
    }
    // Unlike the problem, a local copy need not be read again after each store.
    const Tables tables = problem_.tables;
    const Scorer scorer(tables, weights_);
    const Gaps gaps(*beam[0], beam[0]->language_total,
                    Max<double>(frame.blank_score, frame.tokens[0].score), weights_.threshold);
    stays_.Gather(beam, frame);
    stays_.Sum();
    const std::span<const Growth> growths =
        growths_.List(beam, frame, stays_, gaps, RankToBeat(), scorer);
    Refill(Choose(frame, growths, gaps, scorer), frame, growths, scorer);
  }

 private:
  int MostCandidates() const { return problem_.beam_size * (1 + problem_.most_tokens); }

  // If the stays fill the beam and none dominates another, a growth must beat the worst of them.
  double RankToBeat() const {
    if (size_ < problem_.beam_size || may_hold_dominated_) return kImpossible;
    double worst = kInfinity<double>;
    for (int place = 0; place < size_; ++place) {
      worst = Min(worst, stays_[place].total + places_[place]->language_total);
    }
    return worst;
  }

  // Returns the next beam's serial numbers. They count the stays by place, and then the growths.
  std::span<const int> Choose(const Frame<Real>& frame, std::span<const Growth> growths,
                              const Gaps& gaps, const Scorer& scorer) {
    const int size = size_;
    float* next = gaps_.get();
    for (int place = 0; place < size; ++place) {
      *next++ = gaps.Of(stays_[place].total + places_[place]->language_total);
    }
    for (const Growth& growth : growths) {
      *next++ = gaps.Of(growth.total + scorer.Total(*growth.closed, *growth.open));
    }
    float& leader_grows = gaps_[size];
    const float floor = gaps.FloorBelow(Max(gaps_[0], leader_grows));
    if (stays_.AreTaken(/*move=*/1)[0]) leader_grows = kImpossible;

    selection_.Take({gaps_.get(), next}, floor);
    const bool is_crowded = selection_.size() > problem_.beam_size;
    if (is_crowded && scorer.tables().Exist()) {
      selection_.MarkDominated([&](int serial) {
        if (serial < size) {
          const Held& self = *places_[serial];
          return Scorer::FutureOf(self.closed_key, self.language.open, self.last);
        }
        const Growth& growth = growths[serial - size];
        return Scorer::FutureOf(growth.closed_key, *growth.open, frame.TokenOf(growth.move).label);
      });
    }
    const std::span<const int> best = selection_.Best(problem_.beam_size);
    if (is_crowded) {
      may_hold_dominated_ = selection_.HasDominatedAmongBest(problem_.beam_size);
    } else {
      may_hold_dominated_ |= std::ranges::any_of(best, [&](int serial) { return serial >= size; });
    }
    return best;
  }

  // A hypothesis that stays is not copied, and only changes its place.
  void Refill(std::span<const int> serials, const Frame<Real>& frame,
              std::span<const Growth> growths, const Scorer& scorer) {
    // Entry `size` of these two stands for every growth.
    const int size = size_;
    Held* old[kMaxBeam + 1];
    bool stays[kMaxBeam + 1];
    std::copy_n(places_, size, old);
    std::fill_n(stays, size, false);
    old[size] = nullptr;

    int growers[kMaxBeam], grower_count = 0;
    for (int place = 0; place < std::ssize(serials); ++place) {
      const int source = Min(serials[place], size);
      places_[place] = old[source];
      stays[source] = true;
      growers[grower_count] = place;
      grower_count += source == size;
    }
    size_ = serials.size();

    // Children are copied before their parents move on.
    for (const int place : std::span(growers, grower_count)) {
      const Growth& growth = growths[serials[place] - size];
      Held& child = *(places_[place] = free_[--free_count_]);
      child = *old[growth.place];
      Grow(child, frame.TokenOf(growth.move), links_, link_count_++);
      child.language.closed = *growth.closed;
      child.language.open = *growth.open;
      child.language_total = scorer.Total(*growth.closed, *growth.open);
      child.closed_key = growth.closed_key;
      // They repay their look-up only while RankToBeat has an answer.
      child.prospects = may_hold_dominated_ ? Prospects::Unknown(child.language)
                                            : Prospects::Of(child.language, scorer, weights_);
    }
    int free_count = free_count_;
    for (int place = 0; place < size; ++place) {
      stays_[place].ApplyTo(*old[place], frame.blank_score);
      free_[free_count] = old[place];
      free_count += !stays[place];
    }
    free_count_ = free_count;
  }

  const Problem& problem_;
  const ScoreWeights weights_;
  Link* const links_;
  int link_count_ = 0;

  std::unique_ptr<Held[]> storage_;  // Room for the beam and for as many children.
  Held* places_[kMaxBeam];
  Held* free_[2 * kMaxBeam];
  int size_ = 0, free_count_ = 0;
  bool may_hold_dominated_ = true;

  // Of a frame.
  Stays<Real> stays_;
  Growths<Real> growths_;
  std::unique_ptr<float[]> gaps_;  // By serial number.
  Selection selection_;
};

}  // namespace miops::ctc_beam
