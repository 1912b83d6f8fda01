// Soft margin on the GPU. A block takes a tile. Where the tile is whole and aligned, all its loads
// are issued at once; other tiles go a pack at a time.
// A sum has no atomics: blocks write partial sums, and a second kernel adds them in a fixed order.
#include "elementwise/tile.h"
#include "platform/wave.h"
#include "soft_margin/arithmetic.h"
#include "soft_margin/soft_margin.h"

namespace miops::soft_margin {
namespace {

// Enough blocks to even out the tail on any chip, and few enough for one block to add quickly.
constexpr int64_t kMaxPartialSums = 8192;
constexpr int kFinishThreads = 1024;

// Calls visit(index, count, x, y, fetch(index, count)) on this thread's packs of the tile at
// `first`.
template <class T, class Y, class Fetch, class Visit>
MIOPS_DEVICE void ForEachPack(const Problem& p, int64_t first, int64_t end, bool allow_fast,
                              Fetch fetch, Visit visit) {
  constexpr int kSize = kPackSize<T>;
  const T* x = static_cast<const T*>(p.x);
  const Y* y = static_cast<const Y*>(p.y);
  if (allow_fast && end - first >= kTileSize<T> && IsAligned(x + first, 16)) {
    Pack<T, kSize> xs[kPacksPerThread];
    Pack<Y, kSize> ys[kPacksPerThread];
    decltype(fetch(first, kSize)) fetched[kPacksPerThread];
    MIOPS_UNROLL
    for (int i = 0; i < kPacksPerThread; ++i) {
      xs[i] = LoadAligned<kSize>(x + first + PackOffset<T>(i));
      fetched[i] = fetch(first + PackOffset<T>(i), kSize);
    }
    const Place place = p.y_layout.Locate(first);
    if (place.run >= kTileSize<T> && place.step == 1 && IsAligned(y + place.offset, 16)) {
      MIOPS_UNROLL
      for (int i = 0; i < kPacksPerThread; ++i) {
        ys[i] = LoadAligned<kSize>(y + place.offset + PackOffset<T>(i));
      }
    } else if (place.step == 0 && (place.run | p.y_layout.WholeRun()) % kSize == 0) {
      // Each pack has one label. Gather would wait for each before it looked for the next.
      Y labels[kPacksPerThread];
      MIOPS_UNROLL
      for (int i = 0; i < kPacksPerThread; ++i) {
        labels[i] = y[p.y_layout.Locate(first + PackOffset<T>(i)).offset];
      }
      MIOPS_UNROLL
      for (int i = 0; i < kPacksPerThread; ++i) {
        ys[i] = Pack<Y, kSize>::Of([&](int) { return labels[i]; });
      }
    } else {
      MIOPS_UNROLL
      for (int i = 0; i < kPacksPerThread; ++i) {
        ys[i] = Gather<kSize>(y, p.y_layout, first + PackOffset<T>(i), kSize);
      }
    }
    MIOPS_UNROLL
    for (int i = 0; i < kPacksPerThread; ++i) {
      visit(first + PackOffset<T>(i), kSize, xs[i], ys[i], fetched[i]);
    }
    return;
  }
  MIOPS_NO_UNROLL
  for (int i = 0; i < kPacksPerThread && first + PackOffset<T>(i) < end; ++i) {
    const int64_t index = first + PackOffset<T>(i);
    const int count = static_cast<int>(Min<int64_t>(kSize, end - index));
    const auto xs = Load<kSize>(x + index, 0, count);
    const auto fetched = fetch(index, count);
    visit(index, count, xs, Gather<kSize>(y, p.y_layout, index, count), fetched);
  }
}

struct FetchNothing {
  MIOPS_DEVICE int operator()(int64_t, int) const { return 0; }
};

// Writes formula(x, y, fetched, position in the pack) over this block's tile.
template <class T, class Y, class Fetch, class Formula>
MIOPS_DEVICE void MapTile(const Problem& p, Fetch fetch, Formula formula) {
  ForEachPack<T, Y>(p, int64_t{blockIdx.x} * kTileSize<T>, p.size, true, fetch,
                    [&](int64_t index, int count, auto x, auto y, auto fetched) {
                      RealOf<T> values[kPackSize<T>];
                      MIOPS_UNROLL
                      for (int i = 0; i < kPackSize<T>; ++i) {
                        values[i] = formula(Widen(x[i]), Widen(y[i]), fetched, i);
                      }
                      Store(static_cast<T*>(p.result) + index, 0, count, NarrowPack<T>(values));
                    });
}

template <class T, class Y>
__global__ __launch_bounds__(kBlockThreads) void LossKernel(MIOPS_ARGUMENTS Problem p) {
  MapTile<T, Y>(p, FetchNothing{}, [](auto x, auto y, int, int) { return LossOf(x, y); });
}

template <class T, class Y>
__global__ __launch_bounds__(kBlockThreads) void GradientKernel(MIOPS_ARGUMENTS GradientProblem p) {
  const T* cotangent = static_cast<const T*>(p.cotangent);
  MapTile<T, Y>(
      p, [&](int64_t index, int count) { return Load<kPackSize<T>>(cotangent + index, 0, count); },
      [](auto x, auto y, const auto& pack, int i) { return GradientOf(x, y, Widen(pack[i])); });
}

template <class T, class Y>
__global__ __launch_bounds__(kBlockThreads) void SumGradientKernel(
    MIOPS_ARGUMENTS GradientProblem p) {
  using Real = RealOf<T>;
  const Real* cotangent = static_cast<const Real*>(p.cotangent);
  const Real weight = static_cast<Real>(p.weight);
  const int64_t first = int64_t{blockIdx.x} * kTileSize<T>;
  const Place place = p.cotangent_layout.Locate(first);
  if (place.step == 0 && place.run >= Min<int64_t>(kTileSize<T>, p.size - first)) {
    const Real scale = cotangent[place.offset] * weight;
    MapTile<T, Y>(p, FetchNothing{},
                  [=](Real x, Real y, int, int) { return GradientOf(x, y, scale); });
    return;
  }
  // The tile spans several examples of a vmap.
  const int64_t end = Min(p.size, first + kTileSize<T>);
  for (int64_t i = first + threadIdx.x; i < end; i += kBlockThreads) {
    const Real x = Widen(static_cast<const T*>(p.x)[i]);
    const Real y = Widen(static_cast<const Y*>(p.y)[p.y_layout.Locate(i).offset]);
    const Real scale = cotangent[p.cotangent_layout.Locate(i).offset] * weight;
    static_cast<T*>(p.result)[i] = Narrow<T>(GradientOf(x, y, scale));
  }
}

struct SumArguments {
  SumProblem problem;
  int parts;  // Blocks for each example.
};

template <int kMaxThreads>
MIOPS_DEVICE double BlockSum(double value) {
  using Shared = PerWave<double, kMaxThreads>;
  MIOPS_SHARED(Shared, shared);
  return TeamReduce(value, blockDim.x, shared, Sum{});
}

template <class Real>
MIOPS_DEVICE void WriteSum(const SumProblem& p, int64_t example, double sum) {
  Real* cells = static_cast<Real*>(p.result) + example * p.cells;
  for (int64_t i = threadIdx.x; i < p.cells; i += blockDim.x) {
    cells[i] = i == 0 ? static_cast<Real>(sum * p.weight) : 0;
  }
}

template <class T, class Y>
__global__ __launch_bounds__(kBlockThreads) void SumKernel(MIOPS_ARGUMENTS SumArguments a) {
  using Real = RealOf<T>;
  const SumProblem& p = a.problem;
  const int64_t example = blockIdx.x / a.parts;
  const int64_t end = (example + 1) * p.example_size;
  const bool padded = p.shard.HasPadding();
  double sum = 0;
  for (int64_t first = example * p.example_size + int64_t{blockIdx.x % a.parts} * kTileSize<T>;
       first < end; first += int64_t{a.parts} * kTileSize<T>) {
    Real tile_sum = 0;
    ForEachPack<T, Y>(p, first, end, !padded, FetchNothing{},
                      [&](int64_t index, int count, auto x, auto y, int) {
                        uint32_t counted = (1u << count) - 1;
                        MIOPS_NO_UNROLL
                        for (int i = 0; padded && i < count; ++i) {
                          if (p.shard.IsPadding(index + i)) counted &= ~(1u << i);
                        }
                        Real pack_sum = 0;
                        MIOPS_UNROLL
                        for (int i = 0; i < kPackSize<T>; ++i) {
                          const Real loss = LossOf(Widen(x[i]), Widen(y[i]));
                          pack_sum += counted >> i & 1 ? loss : 0;
                        }
                        tile_sum += pack_sum;
                      });
    sum += tile_sum;
  }
  sum = BlockSum<kBlockThreads>(sum);
  if (a.parts == 1) {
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

void ComputeLosses(Device device, const Problem& p) {
  DispatchTypes(p, [&](auto x, auto y) {
    using T = decltype(x);
    Launch<LossKernel<T, decltype(y)>>(device, CeilDiv(p.size, kTileSize<T>), kBlockThreads, p);
  });
}

void ComputeSums(Device device, const SumProblem& p) {
  DispatchTypes(p, [&](auto x, auto y) {
    using T = decltype(x);
    const int64_t tiles = CeilDiv(p.example_size, kTileSize<T>);
    // Every block gets the same number of tiles, as nearly as can be.
    const int64_t parts = CeilDiv(tiles, CeilDiv(tiles, Min(p.slots, kMaxPartialSums)));
    const SumArguments a{p, static_cast<int>(parts)};
    Launch<SumKernel<T, decltype(y)>>(device, p.examples * parts, kBlockThreads, a);
    if (parts == 1) return;
    Launch<FinishSumKernel<RealOf<T>>>(device, p.examples, Min(WholeWaves(a.parts), kFinishThreads),
                                       a);
  });
}

void ComputeGradient(Device device, const GradientProblem& p) {
  DispatchTypes(p, [&](auto x, auto y) {
    using T = decltype(x);
    using Y = decltype(y);
    const int64_t tiles = CeilDiv(p.size, kTileSize<T>);
    p.reduces ? Launch<SumGradientKernel<T, Y>>(device, tiles, kBlockThreads, p)
              : Launch<GradientKernel<T, Y>>(device, tiles, kBlockThreads, p);
  });
}

}  // namespace miops::soft_margin
