// What comes before either pass: the weights go into the order in which threads hold them, and the
// rings start as zeros.
#include "recurrent/variants.h"

namespace miops::recurrent {
namespace {

struct Packing {
  Layer layer;
  Pass pass;
  Partition partition;
  int units, team_size;
};

// The weights of one block of a team.
struct BlockWeights {
  const Packing& packing;
  int block;  // Of [direction, rank].

  // Those from four neighbouring inputs to an output.
  template <class T>
  MIOPS_DEVICE Four FourOf(int first_input, int output) const {
    const Layer& layer = packing.layer;
    const int direction = block / packing.team_size, rank = block % packing.team_size;
    const int gates = GateCount(layer.cell);
    const bool is_forward = packing.pass == Pass::kForward;
    Four four = {};
    MIOPS_UNROLL
    for (int i = 0; i < 4; ++i) {
      const unsigned own_gate = is_forward ? output : first_input + i;
      const int source = is_forward ? first_input + i : output;
      const int gate = own_gate % kMostGates, unit = rank * packing.units + own_gate / kMostGates;
      const int index = ((direction * layer.width + source) * gates + gate) * layer.width + unit;
      // A load that needs no branch can overlap the next one.
      const bool exists = source < layer.width && unit < layer.width && gate < gates;
      const float weight = Widen(static_cast<const T*>(layer.weights)[exists ? index : 0]);
      four.at[i] = exists ? weight : 0;
    }
    return four;
  }

  // Where a thread's `i`th load comes from.
  MIOPS_DEVICE uint4& Packed(int thread, int i) const {
    return PackedWeights(packing.layer, packing.partition, block)[i * kProductThreads + thread];
  }
};

// A block packs one load of each thread.
__global__ void __launch_bounds__(kProductThreads)
    PackPlainKernel(MIOPS_ARGUMENTS Packing packing) {
  const Partition& partition = packing.partition;
  const int block = blockIdx.x, load = block % partition.Loads(), fours = partition.OwnFours();
  const BlockWeights weights = {packing, block / partition.Loads()};
  const int input = partition.InputOf(threadIdx.x, load % fours);
  const int output = partition.FirstOutputOf(threadIdx.x) + load / fours;
  WithElementType(packing.layer.dtype, [&]<class T>(T) {
    weights.Packed(threadIdx.x, load) = BitCast<uint4>(weights.FourOf<T>(input, output));
  });
}

constexpr int kWaves = kProductThreads / 32;

struct Magnitudes {
  int at[kWaves][32][2];
};

// A block packs one tile of outputs for one wave, and its own waves share out the tiles of inputs.
template <int kEach>
__global__ void __launch_bounds__(kProductThreads)
    PackMatrixKernel(MIOPS_ARGUMENTS Packing packing) {
  MIOPS_SHARED(Magnitudes, magnitudes);
  const Partition& partition = packing.partition;
  const int lane = threadIdx.x % 32, wave = threadIdx.x / 32, depth = partition.Depth();
  const int thread = blockIdx.x % kWaves * 32 + lane, block = blockIdx.x / kWaves;
  const int tile = block % partition.OwnTiles();
  const BlockWeights weights = {packing, block / partition.OwnTiles()};

  Four fours[kEach][2] = {};
  WithElementType(packing.layer.dtype, [&]<class T>(T) {
    MIOPS_UNROLL
    for (int i = 0; i < 2 * kEach; ++i) {
      const int k = i / 2 * kWaves + wave,
                output = partition.FirstOutputOf(thread) + tile * 16 + i % 2;
      if (k < depth) fours[i / 2][i % 2] = weights.FourOf<T>(partition.InputOf(thread, k), output);
    }
  });
  MIOPS_UNROLL
  for (int j = 0; j < 2; ++j) {
    int largest = 0;
    MIOPS_UNROLL
    for (int i = 0; i < 4 * kEach; ++i)
      largest = Max(largest, Scale::Magnitude(fours[i / 4][j].at[i % 4]));
    magnitudes.at[wave][lane][j] = LargestInLanes<4>(largest);
  }
  __syncthreads();
  const auto scale_of = [&](int j) {
    int largest = 0;
    for (const auto& each : magnitudes.at) largest = Max(largest, each[lane][j]);
    return Scale(largest);
  };
  const Scale scales[] = {scale_of(0), scale_of(1)};

  const int first = tile * (depth + 1);
  MIOPS_UNROLL
  for (int i = 0; i < kEach; ++i) {
    const uint2 upper = scales[0].ToFloat16(fours[i][0]), lower = scales[1].ToFloat16(fours[i][1]);
    const int k = i * kWaves + wave;
    if (k < depth) weights.Packed(thread, first + k) = {upper.x, lower.x, upper.y, lower.y};
  }
  const Four inverses = {scales[0].Inverse(), scales[1].Inverse(), 0, 0};
  if (wave == 0) weights.Packed(thread, first + depth) = BitCast<uint4>(inverses);
}

struct Clearing {
  uint32_t* ticket;
  uint4* rings;
  int64_t count;
};

__global__ void __launch_bounds__(kBlockThreads) ClearKernel(MIOPS_ARGUMENTS Clearing clearing) {
  const int64_t index = int64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
  if (index == 0) *clearing.ticket = 0;
  if (index < clearing.count) clearing.rings[index] = {};
}

// As a template, this leaves the matrix cores' kernel out of a build that has none.
template <bool kMayUseMatrixCores>
void LaunchPacking(Device device, const Packing& packing) {
  const Partition& partition = packing.partition;
  const int blocks = packing.layer.directions * packing.team_size;
  if constexpr (kMayUseMatrixCores) {
    if (partition.on_matrix_cores) {
      return Launch<PackMatrixKernel<CeilDiv(kMayUseMatrixCores ? kMostDepth : 0, kWaves)>>(
          device, blocks * partition.OwnTiles() * kWaves, kProductThreads, packing);
    }
  }
  Launch<PackPlainKernel>(device, blocks * partition.Loads(), kProductThreads, packing);
}

}  // namespace

void PackWeights(Device device, const Layer& layer, Pass pass, Partition partition, int units) {
  const int team_size = CeilDiv(layer.width, units);
  LaunchPacking<kHasMatrixCores>(device, {layer, pass, partition, units, team_size});
}

void ClearTicketsAndRings(Device device, const Layer& layer, int64_t ring_words) {
  const Clearing clearing = {layer.packed, reinterpret_cast<uint4*>(layer.rings), ring_words / 4};
  Launch<ClearKernel>(device, CeilDiv(clearing.count, kBlockThreads), kBlockThreads, clearing);
}

}  // namespace miops::recurrent
