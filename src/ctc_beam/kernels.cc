// Beam search on the CPU, with a task for each row. beam.h describes the steps.
#include <algorithm>
#include <vector>

#include "ctc_beam/beam_cpu.h"
#include "ctc_beam/labels.h"
#include "ctc_beam/results.h"
#include "ctc_beam/state.h"

namespace miops::ctc_beam {
namespace {

template <class T>
class RowSearch {
  using Real = RealOf<T>;

 public:
  RowSearch(const Problem& problem, int64_t row)
      : problem_(problem),
        row_(row),
        weights_(problem.WeightsOf<Real>(row)),
        scorer_(problem.tables, weights_.score),
        beam_(problem, row) {}

  void Run() {
    const bool is_valid =
        ReadBeam() && weights_.AreValid() && problem_.logits.HasValidLength(row_) && TakeFrames();
    if (!is_valid) beam_.Clear();
    WriteState(is_valid);
    WriteBest(is_valid);
  }

 private:
  // These two return false for an invalid row.
  bool ReadBeam() {
    for (int slot = 0; slot < Min(problem_.given.slots, weights_.beam_size); ++slot) {
      Hypothesis self;
      ReadHypothesis(problem_, scorer_, row_, slot, self);
      if (!(self.total > kImpossible)) return slot > 0 || !std::isnan(self.total);
      beam_.Add(self, scorer_);
    }
    return true;
  }

  bool TakeFrames() {
    FrameReader<T> reader(problem_, row_);
    const int frames = problem_.logits.Length(row_);
    for (int index = 0; index < frames; ++index) {
      const Frame<Real> frame = reader.Read(index);
      if (!frame.is_valid) return false;
      beam_.Step(frame);
    }
    return true;
  }

  // With no hypothesis, the labels are all padding.
  void WriteLabels(const Hypothesis* self, Labels labels) const {
    const Ancestor ancestor = self ? WriteNewLabels(problem_, row_, *self, labels) : Ancestor{};
    WriteOtherLabels(problem_, row_, ancestor, labels, /*first=*/0, /*step=*/1);
  }

  void WriteState(bool is_valid) const {
    for (int slot = 0; slot < beam_.size(); ++slot) {
      WriteHypothesis(problem_, row_, slot, beam_[slot]);
      WriteLabels(&beam_[slot], problem_.NextLabelsOf(row_, slot));
    }
    for (int slot = beam_.size(); slot < problem_.next.slots; ++slot) {
      WriteNoHypothesis(problem_, row_, slot, is_valid);
      WriteLabels(nullptr, problem_.NextLabelsOf(row_, slot));
    }
  }

  void WriteBest(bool is_valid) const {
    Ending endings[kMaxBeam];
    for (int slot = 0; slot < beam_.size(); ++slot) {
      endings[slot] = Ending::Of(beam_[slot], scorer_);
    }
    std::vector<int> listed;
    for (int slot = 0; slot < beam_.size(); ++slot) {
      if (IsListed(endings, beam_.size(), slot)) listed.push_back(slot);
    }
    std::ranges::sort(listed, [&](int a, int b) { return EndsBetter(endings, a, b); });

    for (int nth = 0; nth < problem_.nbest; ++nth) {
      const Labels labels = problem_.LabelsOfNth(row_, nth);
      if (nth >= std::ssize(listed)) {
        WriteNoScores<Real>(problem_, row_, nth, is_valid);
        WriteLabels(nullptr, labels);
        continue;
      }
      const int slot = listed[nth];
      WriteScores<Real>(problem_, row_, nth, beam_[slot].length, endings[slot].score,
                        beam_[slot].total, endings[slot].lm_score);
      WriteLabels(&beam_[slot], labels);
    }
  }

  const Problem& problem_;
  const int64_t row_;
  const Weights weights_;
  const Scorer scorer_;
  Beam<Real> beam_;
};

}  // namespace

void Search(Device device, const Problem& problem) {
  const int64_t state_words = problem.next.At(problem.logits.rows, 0) - problem.next.words;
  PreferHugePages(problem.next.words, state_words * sizeof(int32_t));
  DispatchFloat(problem.logits.dtype, [&](auto logit) {
    ParallelFor(device, problem.logits.rows, 1,
                [&](int64_t row, int64_t) { RowSearch<decltype(logit)>(problem, row).Run(); });
  });
}

}  // namespace miops::ctc_beam
