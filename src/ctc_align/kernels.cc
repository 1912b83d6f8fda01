// Forced alignment on the CPU. A thread takes a row, and each frame is one loop over its pairs.
#include <algorithm>

#include "ctc_align/viterbi.h"
#include "sequence/softmax_cpu.h"

namespace miops::ctc_align {
namespace {

template <class T>
Outcome FindPath(const Problem& p, int64_t row) {
  if (HasBadInput<RealOf<T>>(p, row, /*first=*/0, /*stride=*/1)) return Outcome::kNan;
  const Labels labels(p.batch, row);
  const int frames = p.batch.logits.Length(row);
  const int pairs = labels.count + 1;
  std::vector<double> best_blanks(pairs, kNoPath);
  // Label i is at index i + 1, so that the first has a neighbour.
  std::vector<double> best_labels(pairs + 1, kNoPath);
  std::vector<double> next_labels = best_labels;
  std::vector<double> scores(pairs);
  std::vector<int> differ(pairs);
  for (int i = 0; i < pairs; ++i) differ[i] = labels.Differ(i - 1, i);
  best_blanks[0] = 0;

  for (int frame = 0; frame < frames; ++frame) {
    const T* logits = p.batch.logits.Frame<T>(row, frame);
    for (int i = 0; i < pairs; ++i) scores[i] = Widen(logits[labels.ClassAt(i)]);
    const double blank_score = scores.back();
    uint32_t* words = p.MoveWords(row, frame);
    const int frame_in_word = frame % kFramesPerWord;
    if (frame_in_word == 0) std::fill_n(words, pairs, 0);
    MIOPS_INDEPENDENT_ITERATIONS
    for (int i = 0; i < pairs; ++i) {
      BestPair pair{.blank = best_blanks[i], .label = best_labels[i + 1]};
      const Moves moves = pair.Advance(best_labels[i], differ[i] != 0, blank_score, scores[i]);
      words[i] |= moves.InWord(frame_in_word);
      best_blanks[i] = pair.blank;
      next_labels[i + 1] = pair.label;
    }
    best_labels.swap(next_labels);
  }

  for (int i = 0; i < pairs; ++i) {
    const BestPair pair{.blank = best_blanks[i], .label = best_labels[i + 1]};
    if (pair.IsSpoilt()) return Outcome::kNan;
  }
  return TraceBack(p, row, best_labels[labels.count], best_blanks.back());
}

template <class T>
void AlignRows(Device device, const Problem& p) {
  const Logits& logits = p.batch.logits;
  if (p.batch.apply_softmax) {
    ComputeSoftmaxes<T>(device, logits, static_cast<Softmax<RealOf<T>>*>(p.softmaxes));
  }
  const int64_t row_cost = int64_t{logits.frames} * (p.batch.label_width + 1);
  ParallelFor(device, logits.rows, ItemsPerTask(row_cost), [&](int64_t first, int64_t end) {
    for (int64_t row = first; row < end; ++row) {
      FinishFrames<T>(p, row, FindPath<T>(p, row), /*first=*/0, /*stride=*/1);
    }
  });
}

}  // namespace

bool MayNeedSeams(const Size&, const Size&) { return false; }

void ComputeAlignment(Device device, const Problem& p) {
  DispatchFloat(p.batch.logits.dtype, [&](auto logit) { AlignRows<decltype(logit)>(device, p); });
}

}  // namespace miops::ctc_align
