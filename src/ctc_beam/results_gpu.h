// Writes a row's next state and its best hypotheses on the GPU. Thread `place` owns that place of
// the beam, and all of the block must call each function.
#pragma once

#include "ctc_beam/gpu.h"
#include "ctc_beam/results.h"

namespace miops::ctc_beam {

struct LastBeam {
  const Hypothesis* hypotheses;
  int size;
  bool is_valid;
  ScoreWeights weights;
};

// In shared memory.
struct OfResults {
  Ending endings[kMaxBeam];
  Heritage heritages[kMaxBeam];
  bool is_listed[kMaxBeam];
  int place_of_nth[kMaxBeam];
};

MIOPS_DEVICE void WriteState(const Problem& problem, LastBeam beam, OfResults& shared) {
  const int64_t row = blockIdx.x;
  const int own = threadIdx.x;
  if (own < problem.beam_size) {
    shared.heritages[own] = own < beam.size
                                ? WriteHypothesis(problem, row, own, beam.hypotheses[own])
                                : WriteNoHypothesis(problem, row, own, beam.is_valid);
  }
  __syncthreads();
  for (int place = 0; place < problem.beam_size; ++place) {
    CompleteLabels(problem, row, place, shared.heritages[place], own, kSearchThreads);
  }
}

template <class Real>
MIOPS_DEVICE void WriteBest(const Problem& problem, LastBeam beam, OfResults& shared) {
  const int64_t row = blockIdx.x;
  const int own = threadIdx.x;
  const Scorer scorer(problem.tables, beam.weights);
  Ending* endings = shared.endings;
  if (own < beam.size)
    endings[own] = Ending::Of(beam.hypotheses[own], scorer, problem.tables.Exist());
  __syncthreads();
  if (own < beam.size) shared.is_listed[own] = IsListed(endings, beam.size, own);
  __syncthreads();
  int listed = 0, better = 0;
  for (int other = 0; other < beam.size; ++other) {
    listed += shared.is_listed[other];
    better += own < beam.size && shared.is_listed[other] && EndsBetter(endings, other, own);
  }
  if (own < beam.size && shared.is_listed[own] && better < problem.nbest) {
    shared.place_of_nth[better] = own;
    WriteScores<Real>(problem, row, better, beam.hypotheses[own].length, endings[own].score,
                      beam.hypotheses[own].total, endings[own].lm_score);
  }
  if (listed <= own && own < problem.nbest) WriteNoScores<Real>(problem, row, own, beam.is_valid);
  __syncthreads();

  const int max_labels = problem.next.max_labels;
  for (int nth = 0; nth < problem.nbest; ++nth) {
    int32_t* labels = problem.labels + (row * problem.nbest + nth) * max_labels;
    for (int i = own; i < max_labels; i += kSearchThreads) {
      labels[i] = nth < listed ? problem.next.LabelsAt(row, shared.place_of_nth[nth])[i] : -1;
    }
  }
}

}  // namespace miops::ctc_beam
