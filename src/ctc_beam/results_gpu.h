// Writes a row's next state and its best hypotheses on the GPU. Thread `slot` owns that slot of
// the beam, and all of the block must call each function.
#pragma once

#include "ctc_beam/gpu.h"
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
  Ancestor ancestors[kMaxBeam];
  bool is_listed[kMaxBeam];
  int slot_of_nth[kMaxBeam];
};

MIOPS_DEVICE void WriteState(const Problem& problem, LastBeam beam, ResultMemory& shared) {
  const int64_t row = blockIdx.x;
  const int own = threadIdx.x;
  if (own < problem.beam_size) {
    shared.ancestors[own] = own < beam.size
                                ? WriteHypothesis(problem, row, own, beam.hypotheses[own])
                                : WriteNoHypothesis(problem, row, own, beam.is_valid);
  }
  __syncthreads();
  for (int slot = 0; slot < problem.beam_size; ++slot) {
    CopyOlderLabels(problem, row, slot, shared.ancestors[slot], own, kSearchThreads);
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
    shared.slot_of_nth[better] = own;
    WriteScores<Real>(problem, row, better, beam.hypotheses[own].length, endings[own].score,
                      beam.hypotheses[own].total, endings[own].lm_score);
  }
  if (listed <= own && own < problem.nbest) WriteNoScores<Real>(problem, row, own, beam.is_valid);
  __syncthreads();

  const int max_labels = problem.next.max_labels;
  for (int nth = 0; nth < problem.nbest; ++nth) {
    int32_t* labels = problem.labels + (row * problem.nbest + nth) * max_labels;
    for (int i = own; i < max_labels; i += kSearchThreads) {
      labels[i] = nth < listed ? problem.next.LabelsAt(row, shared.slot_of_nth[nth])[i] : -1;
    }
  }
}

}  // namespace miops::ctc_beam
