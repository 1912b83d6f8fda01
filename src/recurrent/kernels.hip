// Chooses a variant, prepares its scratch, and runs it.
#include "recurrent/ring.h"
#include "recurrent/variants.h"

namespace miops::recurrent {
namespace {

template <class Problem>
void Run(Device device, const Problem& problem, Pass pass) {
  const Layer& layer = problem.layer;
  WithVariant(layer.width, layer.exact, [&]<class V>(V) {
    PackWeights(device, layer, pass, V::PartitionOf(pass), V::kUnits);
  });
  if (layer.width <= kMostUnitsInOneBlock) return RunInOneBlock(device, problem);
  const ScratchSizes words = ScratchSizesOf(pass, layer.width, layer.directions, layer.exact);
  ClearTicketsAndRings(device, layer, layer.rows * words.rings);
  RunInTeams(device, problem);
}

}  // namespace

ScratchSizes ScratchSizesOf(Pass pass, int width, int directions, bool exact) {
  return WithVariant(width, exact, [&]<class V>(V) {
    const int64_t blocks = directions * CeilDiv(width, V::kUnits);
    return ScratchSizes{
        .packed = kTicketWords + blocks * V::PartitionOf(pass).Loads() * kProductThreads * 4,
        .rings = directions * kRingSlots * V::MessageWords(pass)};
  });
}

bool UsesMatrixCores(int width, bool exact) {
  return WithVariant(width, exact, []<class V>(V) { return V::Forward::Dealt().on_matrix_cores; });
}

void RunForward(Device device, const ForwardProblem& problem) {
  Run(device, problem, Pass::kForward);
}

void RunBackward(Device device, const BackwardProblem& problem) {
  Run(device, problem, Pass::kBackward);
}

}  // namespace miops::recurrent
