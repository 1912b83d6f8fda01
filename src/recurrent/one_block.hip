// Both passes of a narrow layer. A block has all of W, and one direction of one row.
//
// A step is a product by the whole block, and then a cell for each unit, which needs few threads.
// Loads and stores would take longer than both, so they are done for several steps at once: thread
// (k, unit) has the kth step of each chunk, and the carry passes between threads in shared memory.
#include "recurrent/elements.h"
#include "recurrent/variants.h"

namespace miops::recurrent {
namespace {

// A thread's place.
template <class V>
struct Place {
  static constexpr int kChunkSteps = kProductThreads / V::kUnits;

  int row, direction, length, step_in_chunk, unit;
  bool has_unit, backwards;

  MIOPS_DEVICE Place(const Layer& layer, Pass pass)
      : row(blockIdx.x / layer.directions),
        direction(blockIdx.x % layer.directions),
        length(layer.LengthOf(row)),
        step_in_chunk(threadIdx.x / V::kUnits),
        unit(threadIdx.x % V::kUnits),
        has_unit(unit < layer.width),
        backwards(layer.RunsBackwards(pass, direction)) {}

  // Its cell in the chunk that starts at a step.
  MIOPS_DEVICE Visit In(const Layer& layer, int chunk) const {
    const int step = chunk + step_in_chunk;
    const unsigned position = layer.Position(row, direction, step, length, backwards);
    return {position, length, has_unit && step < layer.steps, has_unit && step < length};
  }

  MIOPS_DEVICE int RealStepsIn(int chunk) const { return Min(length - chunk, int{kChunkSteps}); }

  MIOPS_DEVICE Carry FirstCarry(const Layer& layer) const {
    return has_unit ? layer.LoadCarry(layer.carry_in, row, direction, unit) : Carry{};
  }
};

template <class V>
struct ForwardMemory {
  typename V::Forward::Operand h;
  PartialSums<typename V::Forward, 1> products;
  float c[V::kUnits];
};

template <class V>
__global__ void MIOPS_BOUNDS(kProductThreads, V::kBlocksWanted)
    OneBlockForwardKernel(MIOPS_ARGUMENTS ForwardProblem problem) {
  MIOPS_SHARED(ForwardMemory<V>, memory);
  const Layer& layer = problem.layer;
  const Place<V> place(layer, Pass::kForward);
  typename V::Forward product;
  product.Load(PackedWeights(layer, product.Dealt(), place.direction), memory.h);
  const Gates bias = place.has_unit ? LoadBias(problem, place.direction, place.unit) : Gates{};
  float& c = memory.c[place.unit];
  float& h = memory.h.rows[0][place.unit / 4].at[place.unit % 4];
  if (place.step_in_chunk == 0) {
    const Carry first = place.FirstCarry(layer);
    c = first.c, h = first.h;
  }
  __syncthreads();

  ForwardInputs inputs;
  inputs.Load(problem, place.In(layer, 0), place.unit);
  for (int chunk = 0; chunk < layer.steps; chunk += place.kChunkSteps) {
    const Gates x = inputs.X(layer);
    inputs.Load(problem, place.In(layer, chunk + place.kChunkSteps), place.unit);
    ForwardOutputs outputs = {};
    MIOPS_NO_UNROLL
    for (int k = 0; k < place.RealStepsIn(chunk); ++k) {
      product.Multiply(memory.h, 1, memory.products.Outputs());
      __syncthreads();
      if (k == place.step_in_chunk && place.has_unit) {
        const auto p = memory.products.template Totals<kMostGates>(0, kMostGates * place.unit);
        Carry carry = {c, h};
        outputs.previous = carry.h;
        outputs.factors = StepForward(layer.cell, carry, x, bias, BitCast<Gates>(p));
        c = carry.c, h = outputs.y = carry.h;
      }
      __syncthreads();
    }
    StoreOutputs(problem, place.In(layer, chunk), place.unit, outputs);
  }
  if (place.step_in_chunk == 0 && place.has_unit) {
    layer.StoreCarry({c, h}, place.row, place.direction, place.unit);
  }
}

template <class V>
struct BackwardMemory {
  typename V::Backward::Operand dz;
  PartialSums<typename V::Backward, 1> dh;
  Carry gradients[V::kUnits];
};

template <class V>
__global__ void MIOPS_BOUNDS(kProductThreads, V::kBlocksWanted)
    OneBlockBackwardKernel(MIOPS_ARGUMENTS BackwardProblem problem) {
  MIOPS_SHARED(BackwardMemory<V>, memory);
  const Layer& layer = problem.layer;
  const Place<V> place(layer, Pass::kBackward);
  typename V::Backward product;
  product.Load(PackedWeights(layer, product.Dealt(), place.direction), memory.dz);
  if (place.step_in_chunk == 0) {
    memory.gradients[place.unit] = place.FirstCarry(layer);
    memory.dz.rows[0][place.unit] = {};
  }
  __syncthreads();
  const auto gradient_after = [&](int steps) {
    Carry gradient = memory.gradients[place.unit];
    const float through_weights = memory.dh.template Totals<1>(0, place.unit)[0];
    gradient.h += steps > 0 ? through_weights : 0;
    return gradient;
  };

  BackwardInputs inputs;
  inputs.Load(problem, place.In(layer, 0), place.unit);
  for (int chunk = 0; chunk < layer.steps; chunk += place.kChunkSteps) {
    const float dy = inputs.Dy(layer);
    const Factors factors = inputs.SavedFactors(layer);
    inputs.Load(problem, place.In(layer, chunk + place.kChunkSteps), place.unit);
    GateGradients outputs = {};
    MIOPS_NO_UNROLL
    for (int k = 0; k < place.RealStepsIn(chunk); ++k) {
      if (k == place.step_in_chunk && place.has_unit) {
        Carry gradient = gradient_after(chunk + k);
        gradient.h += dy;
        outputs = StepBackward(layer.cell, gradient, factors);
        memory.dz.rows[0][place.unit] = outputs.p;
        memory.gradients[place.unit] = gradient;
      }
      __syncthreads();
      product.Multiply(memory.dz, 1, memory.dh.Outputs());
      __syncthreads();
    }
    StoreOutputs(problem, place.In(layer, chunk), place.unit, outputs);
  }
  if (place.step_in_chunk == 0 && place.has_unit) {
    layer.StoreCarry(gradient_after(place.length), place.row, place.direction, place.unit);
  }
}

}  // namespace

void RunInOneBlock(Device device, const ForwardProblem& problem) {
  const int blocks = problem.layer.rows * problem.layer.directions;
  WithOneBlockVariant(problem.layer.width, [&]<class V>(V) {
    Launch<OneBlockForwardKernel<V>>(device, blocks, kProductThreads, problem);
  });
}

void RunInOneBlock(Device device, const BackwardProblem& problem) {
  const int blocks = problem.layer.rows * problem.layer.directions;
  WithOneBlockVariant(problem.layer.width, [&]<class V>(V) {
    Launch<OneBlockBackwardKernel<V>>(device, blocks, kProductThreads, problem);
  });
}

}  // namespace miops::recurrent
