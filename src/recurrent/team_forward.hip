// A team's forward pass. A block has the columns of W for its own units' gates, and in each turn it
//
//   1. receives all of h from its team,
//   2. multiplies: p = h W,
//   3. steps its cells, and sends their new h to the team.
//
// Turn 0 only sends the initial h, and turn t takes step t - 1.
#include "recurrent/team.h"

namespace miops::recurrent {
namespace {

template <class V>
struct Memory {
  typename V::Forward::Operand h;
  PartialSums<typename V::Forward, V::kRows> products;
  TeamMemory<V> team;
};

template <class V>
MIOPS_DEVICE void ReceiveH(const Member<V>& member, int team_size, int tile, int step,
                           Receiver& receiver, Memory<V>& memory) {
  constexpr int kLanes = kProductThreads / V::kRows, kFours = V::kWidth / 4 / kLanes;
  const int row = threadIdx.x / kLanes, lane = threadIdx.x % kLanes;
  const int sent_fours = step < member.Length(tile, row) ? team_size * (V::kUnits / 4) : 0;
  float h[4 * kFours];
  receiver.Receive<4, 4 * kLanes>(member.Slot(Pass::kForward, tile, row, step, 4 * lane),
                                  (sent_fours + kLanes - 1u - lane) / kLanes, step, h);
  Four fours[kFours];
  MIOPS_UNROLL
  for (int i = 0; i < 4 * kFours; ++i) fours[i / 4].at[i % 4] = h[i];
  V::Forward::template Stage<kLanes>(memory.h, row, lane, fours);
}

template <class V>
__global__ void MIOPS_BOUNDS(kProductThreads, V::kBlocksWanted)
    TeamForwardKernel(MIOPS_ARGUMENTS Arguments<ForwardProblem> arguments) {
  MIOPS_DYNAMIC_SHARED(Memory<V>, memory);
  const ForwardProblem& problem = arguments.problem;
  const Schedule& schedule = arguments.schedule;
  const Layer& layer = problem.layer;
  Member<V> member(layer, Pass::kForward, schedule, memory->team);
  typename V::Forward product;
  product.Load(
      PackedWeights(layer, product.Dealt(), member.direction * schedule.team_size + member.rank),
      memory->h);
  const Gates bias =
      member.unit < layer.width ? LoadBias(problem, member.direction, member.unit) : Gates{};

  Receiver receiver;
  ForwardInputs inputs;
  int tile = 0, step = schedule.first_turn - 1;
  Visit visit = member.Start(problem, tile, step, inputs);
  while (step < schedule.end_turn - 1) {
    if (step >= 0) {
      ReceiveH(member, schedule.team_size, tile, step, receiver, *memory);
      __syncthreads();
      product.Multiply(memory->h, member.RowsIn(tile), memory->products.Outputs());
    }
    const Gates x = inputs.X(layer);
    __syncthreads();

    ForwardOutputs outputs = {};
    if (member.has_cell) {
      Carry carry = member.CarryIn(tile);
      if (visit.is_real) {
        const auto p = memory->products.template Totals<kMostGates>(
            member.row_in_tile, kMostGates * member.unit_in_block);
        outputs.previous = carry.h;
        outputs.factors = StepForward(layer.cell, carry, x, bias, BitCast<Gates>(p));
        outputs.y = carry.h;
      }
      uint32_t* to = member.Slot(Pass::kForward, tile, member.row_in_tile, step + 1, member.unit);
      Send(to, step + 1, {carry.h}, step + 1 < visit.length);
      member.CarryIn(tile) = carry;
    }

    // These overlap the message's journey.
    const Visit done = visit;
    member.Advance(tile, step);
    visit = member.Start(problem, tile, step, inputs);
    StoreOutputs(problem, done, member.unit, outputs);
  }
  member.StoreCarries(layer);
}

}  // namespace

void RunInTeams(Device device, const ForwardProblem& problem) {
  const Layer& layer = problem.layer;
  WithTeamVariant(layer.width, layer.exact, CurrentChip().shared_bytes, [&]<class V>(V) {
    static_assert(sizeof(Memory<V>) <= kMostSharedBytes<V>);
    LaunchTeams<V, TeamForwardKernel<V>>(device, problem, sizeof(Memory<V>));
  });
}

}  // namespace miops::recurrent
