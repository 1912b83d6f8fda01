// Beam search on the GPU is two kernels. The first finds the tokens of all frames at once, and the
// second walks each row's frames with one block.
#pragma once

#include "ctc_beam/beam.h"
#include "platform/gpu.h"

namespace miops::ctc_beam {

// In the second kernel. Two such blocks leave a thread 128 registers.
constexpr int kSearchThreads = 256;
static_assert(kSearchThreads >= kMaxBeam, "each slot has a thread");

// What the first kernel leaves of a frame: a summary, and then the tokens, best first. The summary
// has the blank's score, and in place of a label the number of tokens.
template <class Real>
MIOPS_INLINE sequence::ScoredClass<Real>* SummaryOf(const Problem& problem, int64_t row,
                                                    int frame) {
  auto* all = static_cast<sequence::ScoredClass<Real>*>(problem.tokens);
  return all + (row * problem.logits.frames + frame) * (1 + problem.most_tokens);
}

// The number of tokens of a frame with NaN or +inf.
constexpr int kInvalidFrame = -1;

void LaunchTokens(Device device, const Problem& problem);

}  // namespace miops::ctc_beam
