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

// keep_bits(i) has a bit for each element of this thread's pack number i.
template <class T, class Bits>
MIOPS_DEVICE void WriteTile(const ApplyProblem& p, int64_t first, Run run,
                            const Pack<T, kPackSize<T>>* x, Bits keep_bits) {
  constexpr int kSize = kPackSize<T>;
  const RealOf<T> scale = static_cast<const RealOf<T>*>(p.scales)[run.example];
  MIOPS_UNROLL
  for (int i = 0; i < kPacksPerThread; ++i) {
    const uint32_t bits = keep_bits(i);
    RealOf<T> y[kSize];
    MIOPS_UNROLL
    for (int k = 0; k < kSize; ++k) y[k] = HasBit(bits, k) ? Widen(x[i][k]) * scale : 0;
    StoreAligned(static_cast<T*>(p.y) + first + PackOffset<T>(i), NarrowPack<T>(y));
  }
}

// For a whole tile that lies in one run. All of the block must call this.
template <class T, class Engine>
MIOPS_DEVICE void ApplyToWholeTile(const ApplyProblem& p, int64_t first, Run run,
                                   const Pack<T, kPackSize<T>>* x) {
  constexpr int kSize = kPackSize<T>;
  constexpr int kGroup = Engine::kGroup;
  const Engine engine(p.draws, run.example);
  const auto of_groups = [&](int i) {
    return KeepBitsOfGroups<kSize>(engine, (run.index + PackOffset<T>(i)) / kGroup);
  };
  const int skipped = run.index % kGroup;
  if constexpr (kSize % kGroup != 0) {
    WriteTile(p, first, run, x,
              [&](int i) { return KeepBits<kSize>(engine, run.index + PackOffset<T>(i)); });
  } else if (skipped == 0) {
    WriteTile(p, first, run, x, of_groups);
  } else {
    // Each pack ends in the first group of the next. Sharing that one saves drawing it twice.
    constexpr int kPacks = kPacksPerThread * kBlockThreads;
    using Shared = uint32_t[kPacks + 1];
    MIOPS_SHARED(Shared, drawn);
    MIOPS_UNROLL
    for (int i = 0; i < kPacksPerThread; ++i) drawn[PackOffset<T>(i) / kSize] = of_groups(i);
    if (threadIdx.x == 0) drawn[kPacks] = engine.Draw((run.index + kTileSize<T>) / kGroup);
    __syncthreads();
    WriteTile(p, first, run, x, [&](int i) {
      const int pack = PackOffset<T>(i) / kSize;
      return (drawn[pack] | (drawn[pack + 1] << kSize)) >> skipped;
    });
  }
}

template <class T, class Engine>
MIOPS_DEVICE void ApplyToPack(const ApplyProblem& p, int64_t first, int count) {
  constexpr int kSize = kPackSize<T>;
  const auto x = Load<kSize>(static_cast<const T*>(p.x) + first, 0, count);
  RealOf<T> y[kSize] = {};
  // Each run that the pack meets fills in its own kept elements.
  MIOPS_NO_UNROLL
  for (int done = 0; done < count;) {
    const Run run = RunAt(p.draws, first + done);
    const int length = static_cast<int>(Min<int64_t>(run.length, count - done));
    const uint32_t drawn = KeepBits<kSize>(Engine(p.draws, run.example), run.index);
    const uint32_t bits = (drawn & LowBits(length)) << done;
    const RealOf<T> scale = static_cast<const RealOf<T>*>(p.scales)[run.example];
    MIOPS_UNROLL
    for (int k = 0; k < kSize; ++k) y[k] = HasBit(bits, k) ? Widen(x[k]) * scale : y[k];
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
    if (run.length >= kTileSize<T>) return ApplyToWholeTile<T, Engine>(p, first, run, x);
  }
  MIOPS_NO_UNROLL
  for (int i = 0; i < kPacksPerThread; ++i) {
    const int64_t element = first + PackOffset<T>(i);
    const int64_t count = Min<int64_t>(kPackSize<T>, p.draws.size - element);
    if (count > 0) ApplyToPack<T, Engine>(p, element, static_cast<int>(count));
  }
}

// A thread writes bytes that lie a block apart, and finds the run again only when it leaves one.
template <class Engine>
__global__ __launch_bounds__(kBlockThreads) void MaskKernel(MIOPS_ARGUMENTS MaskProblem p) {
  int64_t byte = int64_t{blockIdx.x} * kMaskBytesPerBlock + threadIdx.x;
  const int64_t end = Min<int64_t>(p.draws.size, byte + kMaskBytesPerBlock);
  const uint32_t used_bits = LowBits(p.bits_per_byte);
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

// The mask is a matrix with a column for each subsequence, and is cut into chunks of rows. A thread
// takes one column of one chunk.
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
  const int64_t chunk = thread / a.columns % a.chunks;
  const int64_t first = chunk * kChunk + thread % a.columns;
  const int64_t offset = p.draws.example_layout.Locate(example * p.example_size).offset;
  Xorwow engine(p.draws, offset, p.draws.shard.FirstIndex() + first, a.jumps);
  FillColumn(p, example, engine, first, Min(first + kChunk, p.index_extent));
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
  const XorwowArguments a{.problem = p,
                          .jumps = Jumps(),
                          .columns = Min<int64_t>(p.index_extent, kSubsequences),
                          .chunks = CeilDiv(p.index_extent, kDrawsPerThread * kSubsequences)};
  const int64_t threads = p.examples * a.chunks * a.columns;
  Launch<XorwowKernel>(device, CeilDiv(threads, kBlockThreads), kBlockThreads, a);
}

}  // namespace miops::dropout
