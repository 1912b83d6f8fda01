// Dropout on the GPU. A block takes a tile, issues its loads, and draws while they are in flight.
// Tiles that are cut short, misaligned, or cross an example or a shard's row go a run at a time.
#include "dropout/counter_generators.h"
#include "dropout/xorwow.h"
#include "elementwise/tile.h"

namespace miops::dropout {
namespace {

// Spreads the cost of finding the run and expanding the key over 128 elements.
constexpr int kMaskBytesPerBlock = 16 * kBlockThreads;
// A XORWOW thread makes this many draws, which cost about as much as its jumps.
constexpr int64_t kDrawsPerThread = 1024;

// With kOnGroups, every pack starts one of the generator's groups.
template <class T, class Engine, bool kOnGroups>
MIOPS_DEVICE void ApplyToWholeTile(const ApplyProblem& p, int64_t first, Run run,
                                   const Pack<T, kPackSize<T>>* x) {
  constexpr int kSize = kPackSize<T>;
  const Engine engine(p.draws, run.example);
  const RealOf<T> scale = static_cast<const RealOf<T>*>(p.scales)[run.example];
  MIOPS_UNROLL
  for (int i = 0; i < kPacksPerThread; ++i) {
    const uint64_t index = run.index + PackOffset<T>(i);
    const uint32_t bits = kOnGroups ? KeepBitsOfGroups<kSize>(engine, index / Engine::kGroup)
                                    : KeepBits<kSize>(engine, index);
    RealOf<T> y[kSize];
    MIOPS_UNROLL
    for (int k = 0; k < kSize; ++k) y[k] = bits >> k & 1 ? Widen(x[i][k]) * scale : 0;
    StoreAligned(static_cast<T*>(p.y) + first + PackOffset<T>(i), NarrowPack<T>(y));
  }
}

template <class T, class Engine>
MIOPS_DEVICE void ApplyToPack(const ApplyProblem& p, int64_t first, int count) {
  constexpr int kSize = kPackSize<T>;
  const auto x = Load<kSize>(static_cast<const T*>(p.x) + first, 0, count);
  RealOf<T> y[kSize] = {};
  MIOPS_NO_UNROLL
  for (int done = 0; done < count;) {
    const Run run = RunAt(p.draws, first + done);
    const int length = static_cast<int>(Min<int64_t>(run.length, count - done));
    const uint32_t drawn = KeepBits<kSize>(Engine(p.draws, run.example), run.index);
    const uint32_t bits = (drawn & ((1u << length) - 1)) << done;
    const RealOf<T> scale = static_cast<const RealOf<T>*>(p.scales)[run.example];
    MIOPS_UNROLL
    for (int k = 0; k < kSize; ++k) y[k] = bits >> k & 1 ? Widen(x[k]) * scale : y[k];
    done += length;
  }
  Store(static_cast<T*>(p.y) + first, 0, count, NarrowPack<T>(y));
}

template <class T, class Engine>
__global__ __launch_bounds__(kBlockThreads) void ApplyKernel(MIOPS_ARGUMENTS ApplyProblem p) {
  const int64_t first = int64_t{blockIdx.x} * kTileSize<T>;
  if (p.draws.size - first >= kTileSize<T> && IsAligned(p.x, 16) && IsAligned(p.y, 16)) {
    // Ahead of RunAt's loops, the compiler cannot delay these loads until after the draws.
    Pack<T, kPackSize<T>> x[kPacksPerThread];
    MIOPS_UNROLL
    for (int i = 0; i < kPacksPerThread; ++i) {
      x[i] = LoadAligned<kPackSize<T>>(static_cast<const T*>(p.x) + first + PackOffset<T>(i));
    }
    const Run run = RunAt(p.draws, first);
    if (run.length >= kTileSize<T>) {
      return kPackSize<T> % Engine::kGroup == 0 && run.index % Engine::kGroup == 0
                 ? ApplyToWholeTile<T, Engine, true>(p, first, run, x)
                 : ApplyToWholeTile<T, Engine, false>(p, first, run, x);
    }
  }
  MIOPS_NO_UNROLL
  for (int i = 0; i < kPacksPerThread; ++i) {
    const int64_t element = first + PackOffset<T>(i);
    const int64_t count = Min<int64_t>(kPackSize<T>, p.draws.size - element);
    if (count > 0) ApplyToPack<T, Engine>(p, element, static_cast<int>(count));
  }
}

template <class Engine>
__global__ __launch_bounds__(kBlockThreads) void MaskKernel(MIOPS_ARGUMENTS MaskProblem p) {
  int64_t byte = int64_t{blockIdx.x} * kMaskBytesPerBlock + threadIdx.x;
  const int64_t end = Min<int64_t>(p.draws.size, byte + kMaskBytesPerBlock);
  const uint32_t used_bits = (1u << p.bits_per_byte) - 1;
  while (byte < end) {
    const Run run = RunAt(p.draws, byte);
    const Engine engine(p.draws, run.example);
    const int length = static_cast<int>(Min(run.length, end - byte));
    int step = 0;
    if (p.bits_per_byte == 8 && length == kMaskBytesPerBlock) {
      constexpr int kGroups = 8 / Engine::kGroup;
      MIOPS_NO_UNROLL
      for (; step < length; step += 2 * kBlockThreads) {
        // Two bytes at once give the multiplier independent work.
        const uint64_t group = (run.index + step) * kGroups;
        const uint32_t later = KeepBitsOfGroups<8>(engine, group + kBlockThreads * kGroups);
        p.bytes[byte + step] = KeepBitsOfGroups<8>(engine, group);
        p.bytes[byte + step + kBlockThreads] = later;
      }
    }
    MIOPS_NO_UNROLL
    for (; step < length; step += kBlockThreads) {
      p.bytes[byte + step] = KeepBits<8>(engine, (run.index + step) * p.bits_per_byte) & used_bits;
    }
    byte += step;
  }
}

struct XorwowArguments {
  XorwowProblem problem;
  JumpTable jumps;
  int64_t columns, chunks;
};

__global__ __launch_bounds__(kBlockThreads) void XorwowKernel(MIOPS_ARGUMENTS XorwowArguments a) {
  constexpr int64_t kChunk = kDrawsPerThread * kSubsequences;
  const XorwowProblem& p = a.problem;
  const int64_t thread = int64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
  const int64_t example = thread / (a.columns * a.chunks);
  if (example >= p.examples) return;
  const int64_t first = thread / a.columns % a.chunks * kChunk + thread % a.columns;
  Xorwow engine(p.draws, p.draws.example_layout.Locate(example * p.example_size).offset,
                p.draws.shard.FirstIndex() + first, a.jumps);
  FillColumn(p, example, engine, first, Min(first + kChunk, p.index_span));
}

}  // namespace

void ComputeApply(Device device, const ApplyProblem& p) {
  DispatchFloat(p.dtype, [&](auto x) {
    using T = decltype(x);
    DispatchEngine(p.draws, [&](auto engine) {
      Launch<ApplyKernel<T, typename decltype(engine)::Type>>(
          device, CeilDiv(p.draws.size, kTileSize<T>), kBlockThreads, p);
    });
  });
}

void ComputeMask(Device device, const MaskProblem& p) {
  DispatchEngine(p.draws, [&](auto engine) {
    Launch<MaskKernel<typename decltype(engine)::Type>>(
        device, CeilDiv(p.draws.size, kMaskBytesPerBlock), kBlockThreads, p);
  });
}

void ComputeXorwowMask(Device device, const XorwowProblem& p) {
  const XorwowArguments a{p, Jumps(), Min<int64_t>(p.index_span, kSubsequences),
                          CeilDiv(p.index_span, kDrawsPerThread * kSubsequences)};
  Launch<XorwowKernel>(device, CeilDiv(p.examples * a.chunks * a.columns, kBlockThreads),
                       kBlockThreads, a);
}

}  // namespace miops::dropout
