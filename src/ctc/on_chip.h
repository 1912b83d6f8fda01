// Stages 1 and 2 in one GPU kernel, for rows small enough to stay in shared memory.
#pragma once

#include "ctc/ctc.h"

namespace miops::ctc {

// A row fits if it has fewer labels than this. It is 0 if a size is symbolic.
int OnChipLabelLimit(const RowSizes& sizes);
// Finishes the rows that fit, and does stage 1 for the others.
void ComputeLossOnChip(Device device, const LossProblem& problem, int label_limit);

}  // namespace miops::ctc
