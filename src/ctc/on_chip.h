// Stages 1 and 2 in one GPU kernel, for rows small enough to stay in shared memory.
#pragma once

#include "ctc/ctc.h"

namespace miops::ctc {

bool FitsOnChip(const Batch& batch);
void ComputeLossOnChip(Device device, const LossProblem& problem);

}  // namespace miops::ctc
