// A team's backward pass. A block has the same columns of W as in the forward pass, and in each
// turn it
//
//   1. adds up its own units' dh from what each block of the team has sent,
//   2. steps its cells back, which gives the dz of its own gates,
//   3. multiplies: its share of dh = dz W^T for all units, and sends each block that block's part.
//
// Sending dz instead would be four times as much to read. The last turn only adds up the gradient
// of the initial h. Sums are in a fixed order, so results repeat to the bit.
#include "recurrent/team.h"

namespace miops::recurrent {
namespace {

template <class V>
struct Memory {
  typename V::Backward::Operand dz;
  TeamMemory<V> team;
};

// Each kind of message has two functions. `Outputs` gives Multiply the argument that sends its
// sums. `Total` adds up this thread's unit from `senders` blocks, and every lane of a wave must
// call it.

// [sending block, unit], in float32.
template <class V>
struct FloatMessages {
  static MIOPS_DEVICE auto Outputs(const Member<V>& member, int team_size, int tile, int step) {
    return [=, &member](int row, int /*part*/, int first) {
      uint32_t* to = member.Slot(Pass::kBackward, tile, row, step, member.rank * V::kWidth + first);
      KeepInRegister(to);
      const int wanted = step < member.Length(tile, row) ? team_size * V::kUnits - first : 0;
      return [=](int offset, const auto& sums) { Send(to + offset, step, sums, offset < wanted); };
    };
  }

  static MIOPS_DEVICE float Total(const Member<V>& member, int senders, int tile, int step,
                                  Receiver& receiver) {
    // As many as the registers can hold beside the weights.
    constexpr int kAtOnce = Min(V::kLargestTeam, V::Backward::Dealt().on_matrix_cores ? 64 : 32);
    const uint32_t* from =
        member.Slot(Pass::kBackward, tile, member.row_in_tile, step, member.unit);
    float totals[4] = {};
    MIOPS_NO_UNROLL
    for (int sender = 0; sender < senders; sender += kAtOnce) {
      float shares[kAtOnce];
      receiver.Receive<1, V::kWidth>(from + sender * V::kWidth, senders - sender, step, shares);
      MIOPS_UNROLL
      for (int i = 0; i < kAtOnce; ++i) totals[i % 4] += shares[i];
      if (kAtOnce == V::kLargestTeam) break;
    }
    return (totals[0] + totals[1]) + (totals[2] + totals[3]);
  }
};

// [receiving block, sending block, unit], in bfloat16, where the tag takes a bit from every other
// value. This is for the largest teams in bfloat16, whose rings would otherwise overflow the L2
// cache.
template <class V>
struct Bfloat16Messages {
  static constexpr int kWords = V::kUnits / 2;  // From one block to another.
  static constexpr int kInboxWords = V::kLargestTeam * kWords;

  static MIOPS_DEVICE auto Outputs(const Member<V>& member, int team_size, int tile, int step) {
    return [=, &member](int row, int /*part*/, unsigned first) {
      const unsigned word =
          first / V::kUnits * kInboxWords + member.rank * kWords + first / 2 % kWords;
      uint32_t* to = member.Slot(Pass::kBackward, tile, row, step, word);
      KeepInRegister(to);
      const int wanted = step < member.Length(tile, row) ? team_size * V::kUnits - first : 0;
      return [=](int offset, const float (&sums)[2]) {
        // The tag's bit is dropped, not rounded. On average this makes up for that.
        constexpr float kHalfOfDroppedBit = 0x1.7p-9f;
        const auto pair = NarrowPack<Bfloat16>({sums[0] + sums[0] * kHalfOfDroppedBit, sums[1]});
        Send(to + offset / V::kUnits * kInboxWords, step, {BitCast<float>(pair)}, offset < wanted);
      };
    };
  }

  // Eight lanes share eight units. Each reads those from every eighth sender.
  static MIOPS_DEVICE float Total(const Member<V>& member, int senders, int tile, int step,
                                  Receiver& receiver) {
    const int lane = member.unit_in_block % 8;
    const unsigned word = member.rank * kInboxWords + lane * kWords + member.unit_in_block / 8 * 4;
    float pairs[V::kLargestTeam / 2];
    receiver.Receive<4, 8 * kWords>(
        member.Slot(Pass::kBackward, tile, member.row_in_tile, step, word),
        (senders + 7u - lane) / 8, step, pairs);
    float totals[8] = {};
    MIOPS_UNROLL
    for (int i = 0; i < V::kLargestTeam; ++i) {
      totals[i % 8] += Widen(BitCast<Pack<Bfloat16, 2>>(pairs[i / 2])[i % 2]);
    }
    // In each round a lane keeps half of its units, and hands over the rest.
    MIOPS_UNROLL
    for (int half = 4; half >= 1; half /= 2) {
      const bool is_upper = lane & half;
      MIOPS_UNROLL
      for (int i = 0; i < 4; ++i) {
        if (i >= half) continue;
        const float lower = totals[i], upper = totals[i + half];
        totals[i] =
            Select(is_upper, upper, lower) + ShuffleXor(Select(is_upper, lower, upper), half);
      }
    }
    return totals[0];
  }
};

template <class V, class Messages>
__global__ void MIOPS_BOUNDS(kProductThreads, V::kBlocksWanted)
    TeamBackwardKernel(MIOPS_ARGUMENTS Arguments<BackwardProblem> arguments) {
  MIOPS_DYNAMIC_SHARED(Memory<V>, memory);
  const BackwardProblem& problem = arguments.problem;
  const Schedule& schedule = arguments.schedule;
  const Layer& layer = problem.layer;
  Member<V> member(layer, Pass::kBackward, schedule, memory->team);
  typename V::Backward product;
  product.Load(
      PackedWeights(layer, product.Dealt(), member.direction * schedule.team_size + member.rank),
      memory->dz);

  Receiver receiver;
  BackwardInputs inputs;
  int tile = 0, step = schedule.first_turn;
  Visit visit = member.Start(problem, tile, step, inputs);
  while (step < schedule.end_turn) {
    GateGradients outputs = {};
    if (member.has_cell) {
      Carry gradient = member.CarryIn(tile);
      const int senders = 0 < step && step <= visit.length ? schedule.team_size : 0;
      gradient.h += Messages::Total(member, senders, tile, step - 1, receiver);
      if (visit.is_real) {
        gradient.h += inputs.Dy(layer);
        outputs = StepBackward(layer.cell, gradient, inputs.SavedFactors(layer));
      }
      // A thread that has given up must not let its block send numbers, even if it has no unit.
      if (receiver.HasGivenUp()) outputs.p.at[0] = kNan<float>;
      V::Backward::template Stage<V::kUnits>(memory->dz, member.row_in_tile, member.unit_in_block,
                                             {outputs.p});
      member.CarryIn(tile) = gradient;
    }
    __syncthreads();
    product.Multiply(memory->dz, member.RowsIn(tile),
                     Messages::Outputs(member, schedule.team_size, tile, step));

    // These overlap the message's journey.
    const Visit done = visit;
    member.Advance(tile, step);
    visit = member.Start(problem, tile, step, inputs);
    StoreOutputs(problem, done, member.unit, outputs);
    __syncthreads();
  }
  member.StoreCarries(layer);
}

}  // namespace

void RunInTeams(Device device, const BackwardProblem& problem) {
  const Layer& layer = problem.layer;
  WithTeamVariant(layer.width, layer.exact, CurrentChip().shared_bytes, [&]<class V>(V) {
    static_assert(sizeof(Memory<V>) <= kMostSharedBytes<V>);
    static_assert(V::Backward::kParts == 1);
    if constexpr (V::Backward::Dealt().on_matrix_cores && V::kLargestTeam > 32) {
      if (layer.dtype == DType::kBfloat16) {
        return LaunchTeams<V, TeamBackwardKernel<V, Bfloat16Messages<V>>>(device, problem,
                                                                          sizeof(Memory<V>));
      }
    }
    LaunchTeams<V, TeamBackwardKernel<V, FloatMessages<V>>>(device, problem, sizeof(Memory<V>));
  });
}

}  // namespace miops::recurrent
