// Dropout on the CPU. Drawing and applying are separate loops over a short stretch, so that each
// vectorises.
#include "dropout/counter_generators.h"
#include "platform/threads.h"

namespace miops::dropout {
namespace {

constexpr int kStretch = 1024;  // Elements whose flags stay in the first-level cache.

// Calls visit(element, count, example, keep) on stretches of [first, end), where `keep` has
// `width` flags for each element.
template <class Engine, class Visit>
void ForEachStretch(const Draws& draws, int width, int64_t first, int64_t end, Visit visit) {
  constexpr int kGroup = Engine::kGroup;
  uint32_t keep[kStretch + 2 * kGroup];
  while (first < end) {
    const Run run = RunAt(draws, first);
    const int count =
        static_cast<int>(Min<int64_t>(Min(run.length, end - first), kStretch / width));
    const Engine engine(draws, run.example);
    const uint64_t group = run.index * width / kGroup;
    const int skipped = run.index * width % kGroup;
    const int groups = static_cast<int>(CeilDiv(skipped + count * width, kGroup));
    for (int i = 0; i < groups; ++i) {
      const uint32_t bits = engine.Draw(group + i);
      for (int k = 0; k < kGroup; ++k) keep[i * kGroup + k] = HasBit(bits, k);
    }
    visit(first, count, run.example, keep + skipped);
    first += count;
  }
}

template <class T, class Engine>
void ApplyToRange(const ApplyProblem& p, int64_t first, int64_t end) {
  const auto apply = [&](int64_t at, int count, int64_t example, const uint32_t* keep) {
    const T* x = static_cast<const T*>(p.x) + at;
    T* y = static_cast<T*>(p.y) + at;
    const RealOf<T> scale = static_cast<const RealOf<T>*>(p.scales)[example];
    for (int i = 0; i < count; ++i) {
      const RealOf<T> scaled = Widen(x[i]) * scale;
      y[i] = Narrow<T>(keep[i] ? scaled : 0);
    }
  };
  ForEachStretch<Engine>(p.draws, /*width=*/1, first, end, apply);
}

inline void PackBits(const uint32_t* keep, int width, int count, uint8_t* __restrict bytes) {
  for (int i = 0; i < count; ++i) {
    uint32_t byte = 0;
    for (int bit = 0; bit < width; ++bit) byte |= keep[i * width + bit] << bit;
    bytes[i] = byte;
  }
}

}  // namespace

void ComputeApply(Device device, const ApplyProblem& p) {
  DispatchFloat(p.dtype, [&](auto x) {
    using T = decltype(x);
    PreferHugePages(p.y, p.draws.size * sizeof(T));
    DispatchEngine(p.draws, [&](auto engine) {
      ParallelFor(device, p.draws.size, kTaskElements, [&](int64_t first, int64_t end) {
        ApplyToRange<T, typename decltype(engine)::Type>(p, first, end);
      });
    });
  });
}

void ComputeMask(Device device, const MaskProblem& p) {
  const int width = p.bits_per_byte;
  const auto pack = [&](int64_t at, int count, int64_t, const uint32_t* keep) {
    if (width == 8) {
      PackBits(keep, 8, count, p.bytes + at);  // A constant width vectorises.
    } else {
      PackBits(keep, width, count, p.bytes + at);
    }
  };
  DispatchEngine(p.draws, [&](auto engine) {
    ParallelFor(device, p.draws.size, ItemsPerTask(width), [&](int64_t first, int64_t end) {
      ForEachStretch<typename decltype(engine)::Type>(p.draws, width, first, end, pack);
    });
  });
}

}  // namespace miops::dropout
