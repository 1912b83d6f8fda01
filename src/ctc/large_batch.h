// The lattice of a large batch with few classes, which stores neither emissions nor exponents.
#pragma once

#include "ctc/ctc.h"

namespace miops::ctc {

bool IsLargeBatch(const RowSizes& sizes, const Size& rows);

// Phases 1 and 3 of lattice.hip.
void SweepLargeBatchToMiddle(Device device, const LossProblem& problem);
void SweepLargeBatchFromMiddle(Device device, const LossProblem& problem);

}  // namespace miops::ctc
