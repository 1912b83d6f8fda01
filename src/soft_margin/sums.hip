// Soft margin's sums and means on the GPU. They use no atomics: each example is shared between
// `parts` blocks, which write partial sums, and a second kernel adds those in a fixed order.
// The blocks can write the gradient as they go.
#include "platform/hints.h"
#include "platform/wave.h"
#include "soft_margin/arithmetic.h"
#include "soft_margin/packs.h"

namespace miops::soft_margin {
namespace {

// The largest block, so that each thread adds only a few partial sums.
constexpr int kFinishThreads = 1024;

struct SumArguments {
  SumProblem problem;
  int parts;
};

template <int kMaxThreads>
MIOPS_DEVICE double BlockSum(double value) {
  using Shared = PerWave<double, kMaxThreads>;
  MIOPS_SHARED(Shared, shared);
  return TeamReduce(value, blockDim.x, shared, Sum{});
}

template <class Real>
MIOPS_DEVICE void WriteSum(const SumProblem& p, int64_t example, double sum) {
  Real* sums = static_cast<Real*>(p.sums) + example * p.cells;
  for (int64_t cell = threadIdx.x; cell < p.cells; cell += blockDim.x) {
    sums[cell] = cell == 0 ? static_cast<Real>(sum * p.elements.weight) : 0;
  }
}

// This thread's share of the tile at `first`, as far as element `end`.
template <class T, class Y, bool kWritesGradient, class Where>
MIOPS_DEVICE RealOf<T> SumTile(const WithMask<SumArguments, Where>& a, int64_t first, int64_t end,
                               bool padded, RealOf<T> scale) {
  using Real = RealOf<T>;
  const SumProblem& p = a.arguments.problem;
  Real sum = 0;
  const auto add_pack = [&](const auto& pack, int) {
    uint32_t counted = LowBits(pack.count);
    MIOPS_NO_UNROLL
    for (int i = 0; padded && i < pack.count; ++i) {
      if (p.shard.IsPadding(pack.index + i)) counted &= ~(1u << i);
    }
    Real pack_sum = 0;
    MIOPS_UNROLL
    for (int i = 0; i < kPackSize<T>; ++i) {
      const Real loss = pack.UnlessMasked(i, LossOf(pack.x(i), pack.y(i)));
      pack_sum += HasBit(counted, i) ? loss : 0;
    }
    sum += pack_sum;
    if constexpr (kWritesGradient) {
      ComputeNow(sum);
      pack.Write(p.elements.result, [&](int i) { return GradientOf(pack.x(i), pack.y(i), scale); });
    }
  };
  ForEachPack<T, Y>(p.elements, a.where, first, end, !padded, FetchNothing{}, add_pack);
  return sum;
}

template <class T, class Y, class Where, bool kWritesGradient>
__global__ __launch_bounds__(kBlockThreads) void SumKernel(
    MIOPS_ARGUMENTS WithMask<SumArguments, Where> a) {
  using Real = RealOf<T>;
  const SumProblem& p = a.arguments.problem;
  const int parts = a.arguments.parts;
  const int64_t example = blockIdx.x / parts;
  const int64_t end = (example + 1) * p.example_size;
  const bool padded = p.shard.HasPadding();
  const Real scale = kWritesGradient ? p.ScaleOf<Real>(example) : 0;
  double sum = 0;
  const int64_t start = example * p.example_size + int64_t{blockIdx.x % parts} * kTileSize<T>;
  for (int64_t first = start; first < end; first += int64_t{parts} * kTileSize<T>) {
    sum += SumTile<T, Y, kWritesGradient>(ReadAfresh(a), first, end, padded, scale);
  }
  sum = BlockSum<kBlockThreads>(sum);
  if (parts == 1) {
    WriteSum<Real>(p, example, sum);
  } else if (threadIdx.x == 0) {
    static_cast<Real*>(p.scratch)[blockIdx.x] = static_cast<Real>(sum);
  }
}

template <class Real>
__global__ __launch_bounds__(kFinishThreads) void FinishSumKernel(MIOPS_ARGUMENTS SumArguments a) {
  const Real* partial = static_cast<const Real*>(a.problem.scratch) + int64_t{blockIdx.x} * a.parts;
  double sum = 0;
  MIOPS_UNROLL
  for (int round = 0; round < kMaxPartialSums / kFinishThreads; ++round) {
    const int part = round * kFinishThreads + threadIdx.x;
    sum += part < a.parts ? partial[part] : 0;
  }
  WriteSum<Real>(a.problem, blockIdx.x, BlockSum<kFinishThreads>(sum));
}

}  // namespace

void ComputeSums(Device device, const SumProblem& p, const std::optional<Mask>& mask) {
  DispatchInputs(p.elements, mask, [&]<class T, class Y, class Where>(T, Y, const Where& where) {
    // An empty example still needs a block, to write its sum.
    const int64_t tiles = Max<int64_t>(1, CeilDiv(p.example_size, kTileSize<T>));
    // Every block gets the same number of tiles, as nearly as can be.
    const int64_t tiles_per_part = CeilDiv(tiles, Min(p.scratch_per_example, kMaxPartialSums));
    const SumArguments a{.problem = p, .parts = static_cast<int>(CeilDiv(tiles, tiles_per_part))};
    const int64_t blocks = p.examples * a.parts;
    const WithMask<SumArguments, Where> masked{a, where};
    if (p.elements.result) {
      Launch<SumKernel<T, Y, Where, true>>(device, blocks, kBlockThreads, masked);
    } else {
      Launch<SumKernel<T, Y, Where, false>>(device, blocks, kBlockThreads, masked);
    }
    if (a.parts == 1) return;
    const int threads = Min(WholeWaves(a.parts), kFinishThreads);
    Launch<FinishSumKernel<RealOf<T>>>(device, p.examples, threads, a);
  });
}

}  // namespace miops::soft_margin
