// One row's beam on the CPU, which takes steps 2 to 4 of a frame.
//
// Which candidates count is close to random, and scoring one is a long chain of dependent steps. So
// the work is done in short loops with no branch, whose rounds a processor can overlap. A list is
// built by writing every item to its end, and counting only those that belong.
#pragma once

#include <memory>

#include "ctc_beam/extensions_cpu.h"
#include "ctc_beam/selection_cpu.h"

namespace miops::ctc_beam {

template <class Real>
class Beam {
 public:
  Beam(const Problem& problem, int64_t row)
      : problem_(problem),
        weights_(problem.WeightsOf<Real>(row)),
        reserves_a_slot_(problem.ReservesASlot(weights_)),
        links_(problem.LinksOf(row)),
        storage_(new Slot[2 * weights_.beam_size]),
        unextended_(problem.logits.classes, weights_.beam_size * problem.most_tokens),
        extensions_(problem.logits.classes, MostCandidates()),
        scores_(new float[MostCandidates()]),
        selection_(MostCandidates()) {
    for (int i = 0; i < 2 * weights_.beam_size; ++i) free_[free_count_++] = &storage_[i];
  }

  int size() const { return size_; }
  const Hypothesis& operator[](int slot) const { return *slots_[slot]; }

  void Clear() { size_ = 0; }

  void Add(const Hypothesis& hypothesis, const Scorer& scorer) {
    Slot& self = *(slots_[size_++] = free_[--free_count_]);
    static_cast<Hypothesis&>(self) = hypothesis;
    self.Describe(scorer, weights_.score.lm);
    // An earlier call may have had other tables, so its words must stay out of the cache.
    self.takes_plain_letters = !scorer.tables().Exist();
  }

  void Step(const Frame<Real>& frame) {
    const Slots beam(slots_, size_);
    if (beam.empty() || frame.tokens.empty()) {
      for (Slot* self : beam) TakeBlank(*self, frame.blank_score);
      return;
    }
    // Unlike the problem, a local copy need not be read again after each store.
    const Tables tables = problem_.tables;
    const Scorer scorer(tables, weights_.score);
    const Pruning pruning(*beam[0], beam[0]->text_total,
                          Max<double>(frame.blank_score, frame.tokens[0].score),
                          weights_.threshold);
    unextended_.Sum(beam, frame);
    const double score_to_beat = Max(WorstOfFullBeam(), pruning.UnderCutoff(UnextendedScore(0)));
    const std::span<const Extension> extensions =
        extensions_.List(beam, frame, unextended_, pruning, score_to_beat, scorer);
    Refill(Choose(frame, extensions, pruning, scorer), frame, extensions, scorer);
  }

 private:
  int MostCandidates() const {
    return weights_.beam_size * (1 + (problem_.most_tokens << problem_.tables.cuts));
  }

  double UnextendedScore(int slot) const {
    return unextended_[slot].total + slots_[slot]->text_total;
  }

  // See bound.h.
  double WorstOfFullBeam() const {
    if (size_ < weights_.beam_size || may_hold_dominated_ || reserves_a_slot_) return kImpossible;
    double worst = kInfinity<double>;
    for (int slot = 0; slot < size_; ++slot) worst = Min(worst, UnextendedScore(slot));
    return worst;
  }

  // Returns the next beam's serial numbers, which count the slots and then the extensions.
  std::span<const int> Choose(const Frame<Real>& frame, std::span<const Extension> extensions,
                              const Pruning& pruning, const Scorer& scorer) {
    const int size = size_;
    float* next = scores_.get();
    for (int slot = 0; slot < size; ++slot) *next++ = pruning.Relative(UnextendedScore(slot));
    for (const Extension& each : extensions) {
      *next++ = pruning.Relative(each.total + scorer.Total(*each.closed, *each.open));
    }
    const float cutoff = pruning.Cutoff(scores_[0], scores_[size]);
    if (HasBit(unextended_.MergedCuts(/*token=*/0)[0], 0)) scores_[size] = kImpossible;
    selection_.Take({scores_.get(), next}, cutoff);

    const auto can_finish = [&](int serial) {
      if (serial < size) {
        return scorer.CanFinish(slots_[serial]->text.closed, slots_[serial]->text.open);
      }
      return scorer.CanFinish(*extensions[serial - size].closed, *extensions[serial - size].open);
    };
    const int reserved = reserves_a_slot_ ? selection_.BestThat(can_finish) : -1;

    const bool is_crowded = selection_.size() > weights_.beam_size;
    if (is_crowded && scorer.tables().Exist()) {
      selection_.MarkDominated([&](int serial) {
        if (serial < size) return slots_[serial]->MergeKey();
        const Extension& each = extensions[serial - size];
        return MergeKey(*each.closed, *each.open, frame.tokens[each.token].label);
      });
    }
    const std::span<int> best = selection_.Best(weights_.beam_size);
    if (reserved >= 0 && std::ranges::count(best, reserved) == 0) best.back() = reserved;
    if (is_crowded) {
      may_hold_dominated_ = selection_.HasDominatedAmongBest(weights_.beam_size);
    } else {
      may_hold_dominated_ |= std::ranges::any_of(best, [&](int serial) { return serial >= size; });
    }
    return best;
  }

  // An unextended hypothesis is not copied, and only changes its slot.
  void Refill(std::span<const int> serials, const Frame<Real>& frame,
              std::span<const Extension> extensions, const Scorer& scorer) {
    // Entry `size` of these two stands for every extension.
    const int size = size_;
    Slot* old[kMaxBeam + 1];
    bool is_kept[kMaxBeam + 1];
    std::copy_n(slots_, size, old);
    std::fill_n(is_kept, size, false);
    old[size] = nullptr;

    int extended[kMaxBeam], extended_count = 0;
    for (int slot = 0; slot < std::ssize(serials); ++slot) {
      const int source = Min(serials[slot], size);
      slots_[slot] = old[source];
      is_kept[source] = true;
      extended[extended_count] = slot;
      extended_count += source == size;
    }
    size_ = serials.size();

    // Children are made before their parents move on.
    for (const int slot : std::span(extended, extended_count)) {
      const Extension& extension = extensions[serials[slot] - size];
      Slot& child = *(slots_[slot] = free_[--free_count_]);
      memcpy(static_cast<Hypothesis*>(&child), old[extension.slot], offsetof(Hypothesis, text));
      Extend(child, frame.tokens[extension.token], extension.cuts, links_, link_count_++);
      child.text = {*extension.closed, *extension.open};
      child.Describe(scorer, weights_.score.lm);
    }
    int free_count = free_count_;
    for (int slot = 0; slot < size; ++slot) {
      unextended_[slot].ApplyTo(*old[slot], frame.blank_score);
      free_[free_count] = old[slot];
      free_count += !is_kept[slot];
    }
    free_count_ = free_count;
  }

  const Problem& problem_;
  const Weights weights_;
  const bool reserves_a_slot_;
  Link* const links_;
  int link_count_ = 0;

  std::unique_ptr<Slot[]> storage_;  // Room for the beam and for as many children.
  Slot* slots_[kMaxBeam];
  Slot* free_[2 * kMaxBeam];
  int size_ = 0, free_count_ = 0;
  bool may_hold_dominated_ = true;

  // Of a frame.
  UnextendedBeam<Real> unextended_;
  Extensions<Real> extensions_;
  std::unique_ptr<float[]> scores_;  // Relative, by serial number.
  Selection selection_;
};

}  // namespace miops::ctc_beam
