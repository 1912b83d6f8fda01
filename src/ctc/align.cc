// Forced alignment on the CPU. A thread takes a row, and each frame is one loop over its pairs.
#include "ctc/align.h"

#include "platform/threads.h"

namespace miops::ctc {
namespace {

template <class T>
void AlignRow(const AlignProblem& p, int64_t row) {
  const Labels labels(p, row);
  const int frames = InputLength(p, row);
  const int pairs = labels.count + 1;
  // Label i is at index i + 1, so that the first has a neighbour.
  std::vector<double> blanks(pairs, kNoPath), best(pairs + 1, kNoPath), next = best, scores(pairs);
  std::vector<int> differ(pairs);
  for (int i = 0; i < pairs; ++i) differ[i] = labels.Differ(i - 1, i);
  blanks[0] = 0;
  for (int frame = 0; frame < frames; ++frame) {
    const T* logits = static_cast<const T*>(p.logits) + (row * p.frames + frame) * p.classes;
    for (int i = 0; i < pairs; ++i) scores[i] = Widen(logits[labels.ClassAt(i)]);
    const double blank_score = scores.back();
    uint32_t* decisions = p.Decisions(row, frame);
    const int shift = 4 * (frame % kFramesPerWord);
    if (shift == 0) std::fill_n(decisions, pairs, 0);
    MIOPS_INDEPENDENT_ITERATIONS
    for (int i = 0; i < pairs; ++i) {
      BestPair pair{blanks[i], best[i + 1]};
      decisions[i] |= pair.Advance(best[i], differ[i] != 0, blank_score, scores[i]) << shift;
      blanks[i] = pair.blank;
      next[i + 1] = pair.label;
    }
    best.swap(next);
  }
  const Outcome outcome =
      TraceBack(p, row, Tally<RealOf<T>>::Of(p, row, 0, 1), best[labels.count], blanks.back());
  for (int frame = 0; frame < p.frames; ++frame) FinishFrame<T>(p, row, frame, outcome);
}

}  // namespace

void ComputeAlignment(Device device, const AlignProblem& p) {
  ComputeEmissions(device, StatsOnly(p));
  DispatchFloat(p.dtype, [&](auto logit) {
    ParallelFor(device, p.rows, ItemsPerTask(int64_t{p.frames} * (p.label_width + 1)),
                [&](int64_t row, int64_t end) {
                  for (; row < end; ++row) AlignRow<decltype(logit)>(p, row);
                });
  });
}

}  // namespace miops::ctc
