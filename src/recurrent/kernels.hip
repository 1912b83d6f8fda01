// Chooses a variant, prepares its scratch, and runs it.
#include "recurrent/ring.h"
#include "recurrent/variants.h"

namespace miops::recurrent {
namespace {

template <class V>
ScratchSizes SizesOf(Pass pass, int width, int directions) {
  const int64_t blocks = directions * CeilDiv(width, V::kUnits);
  return {.packed = kTicketWords + blocks * V::PartitionOf(pass).Loads() * kProductThreads * 4,
          .rings = directions * kRingSlots * V::MessageWords(pass)};
}

template <class Problem>
void Run(Device device, const Problem& problem, Pass pass) {
  const Layer& layer = problem.layer;
  const ScratchSizes words =
      WithVariant(layer.width, layer.exact, CurrentChip().shared_bytes, [&]<class V>(V) {
        PackWeights(device, layer, pass, V::PartitionOf(pass), V::kUnits);
        return SizesOf<V>(pass, layer.width, layer.directions);
      });
  if (layer.width <= kMostUnitsInOneBlock) return RunInOneBlock(device, problem);
  ClearTicketsAndRings(device, layer, layer.rows * words.rings);
  RunInTeams(device, problem);
}

}  // namespace

ScratchSizes ScratchSizesOf(Pass pass, int width, int directions, bool exact) {
  // The chip is not known yet. One with more shared memory needs less scratch.
  return WithVariant(width, exact, /*shared_bytes=*/0,
                     [&]<class V>(V) { return SizesOf<V>(pass, width, directions); });
}

bool UsesMatrixCores(int width, bool exact) {
  return WithVariant(width, exact, /*shared_bytes=*/0,
                     []<class V>(V) { return V::Forward::Dealt().on_matrix_cores; });
}

void RunForward(Device device, const ForwardProblem& problem) {
  Run(device, problem, Pass::kForward);
}

void RunBackward(Device device, const BackwardProblem& problem) {
  Run(device, problem, Pass::kBackward);
}

}  // namespace miops::recurrent
