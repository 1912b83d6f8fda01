// Writes a row's next state and its best hypotheses on the GPU. Thread `slot` owns that slot of
// the beam, and all of the block must call each function.
#pragma once

#include "ctc_beam/gpu.h"
#include "ctc_beam/labels.h"
#include "ctc_beam/results.h"
#include "ctc_beam/state.h"

namespace miops::ctc_beam {

struct LastBeam {
  const Hypothesis* hypotheses;
  int size;
  bool is_valid;
  Weights weights;
};

// In shared memory.
struct ResultMemory {
  Ending endings[kMaxBeam];
  Ancestor ancestors[kMaxBeam];  // By slot, and then of the n best.
  bool is_listed[kMaxBeam];
};

MIOPS_DEVICE void WriteState(const Problem& problem, LastBeam beam, ResultMemory& shared) {
  const int64_t row = blockIdx.x;
  const int own = threadIdx.x;
  if (own < beam.size) {
    WriteHypothesis(problem, row, own, beam.hypotheses[own]);
    shared.ancestors[own] =
        WriteNewLabels(problem, row, beam.hypotheses[own], problem.NextLabelsOf(row, own));
  } else if (own < problem.next.slots) {
    WriteNoHypothesis(problem, row, own, beam.is_valid);
  }
  __syncthreads();
  for (int slot = 0; slot < problem.next.slots; ++slot) {
    const Ancestor ancestor = slot < beam.size ? shared.ancestors[slot] : Ancestor{};
    WriteOtherLabels(problem, row, ancestor, problem.NextLabelsOf(row, slot), own, kSearchThreads);
  }
}

template <class Real>
MIOPS_DEVICE void WriteBest(const Problem& problem, LastBeam beam, ResultMemory& shared) {
  const int64_t row = blockIdx.x;
  const int own = threadIdx.x;
  const Scorer scorer(problem.tables, beam.weights.score);
  Ending* endings = shared.endings;
  if (own < beam.size) endings[own] = Ending::Of(beam.hypotheses[own], scorer);
  __syncthreads();
  if (own < beam.size) shared.is_listed[own] = IsListed(endings, beam.size, own);
  __syncthreads();
  int listed = 0, better = 0;
  for (int other = 0; other < beam.size; ++other) {
    listed += shared.is_listed[other];
    better += own < beam.size && shared.is_listed[other] && EndsBetter(endings, other, own);
  }
  if (own < beam.size && shared.is_listed[own] && better < problem.nbest) {
    shared.ancestors[better] =
        WriteNewLabels(problem, row, beam.hypotheses[own], problem.LabelsOfNth(row, better));
    WriteScores<Real>(problem, row, better, beam.hypotheses[own].length, endings[own].score,
                      beam.hypotheses[own].total, endings[own].lm_score);
  }
  if (listed <= own && own < problem.nbest) WriteNoScores<Real>(problem, row, own, beam.is_valid);
  __syncthreads();

  for (int nth = 0; nth < problem.nbest; ++nth) {
    const Ancestor ancestor = nth < listed ? shared.ancestors[nth] : Ancestor{};
    WriteOtherLabels(problem, row, ancestor, problem.LabelsOfNth(row, nth), own, kSearchThreads);
  }
}

}  // namespace miops::ctc_beam
