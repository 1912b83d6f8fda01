// Dropout on the CPU. Drawing and applying are separate loops over a short stretch, so that each
// vectorises.
#include "dropout/counter_generators.h"
#include "platform/threads.h"

namespace miops::dropout {
namespace {

constexpr int kStretch = 1024;  // Elements whose flags stay in the first-level cache.
// An example with more draws than this fills the vectors by itself.
constexpr int kGroupsInShortExample = 12;

// Elements from `first` on, and for each of them `width` flags. They are all of one example, or are
// the whole of several.
struct Stretch {
  int64_t first, example;
  int count, examples;
  const uint32_t* keep;
};

// Takes [first, end) one run at a time.
template <class Engine, class Visit>
void DrawAlongRuns(const Draws& draws, int width, int64_t first, int64_t end, Visit visit) {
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
    visit(Stretch{.first = first,
                  .example = run.example,
                  .count = count,
                  .examples = 1,
                  .keep = keep + skipped});
    first += count;
  }
}

// Takes examples [first, end), each of `size` elements, with a vector's lanes in different ones.
template <class Engine, class Visit>
void DrawAcrossExamples(const Draws& draws, int width, int size, int64_t first, int64_t end,
                        Visit visit) {
  constexpr int kGroup = Engine::kGroup;
  const int flags = size * width;
  uint32_t bits[kStretch], keep[kStretch];
  while (first < end) {
    const int examples = static_cast<int>(Min<int64_t>(end - first, kStretch / flags));
    for (int flag = 0; flag < flags; ++flag) {
      if (flag % kGroup == 0) {
        for (int i = 0; i < examples; ++i) bits[i] = Engine(draws, first + i).Draw(flag / kGroup);
      }
      for (int i = 0; i < examples; ++i) keep[i * flags + flag] = HasBit(bits[i], flag % kGroup);
    }
    visit(Stretch{.first = first * size,
                  .example = first,
                  .count = examples * size,
                  .examples = examples,
                  .keep = keep});
    first += examples;
  }
}

// The size of an example, if each is whole and their keys lie in order. Otherwise 0.
int64_t WholeExampleSize(const Draws& draws) {
  if (draws.size == 0 || draws.shard.FirstIndex() != 0) return 0;
  const int64_t examples = draws.example_layout.Locate(draws.size - 1).offset + 1;
  const Shape shape = {examples, draws.size / examples};
  const bool are_rows = draws.example_layout == Layout::Of(shape, {1, 0}) &&
                        draws.index_layout == Layout::Of(shape, {0, 1});
  return are_rows ? shape[1] : 0;
}

// Calls visit(stretch) on all the elements.
template <class Visit>
void ForEachStretch(Device device, const Draws& draws, int width, Visit visit) {
  const int64_t size = WholeExampleSize(draws);
  DispatchEngine(draws, [&](auto engine) {
    using Engine = typename decltype(engine)::Type;
    if (0 < size && size * width <= kGroupsInShortExample * Engine::kGroup) {
      ParallelFor(device, draws.size / size, ItemsPerTask(size * width),
                  [&](int64_t first, int64_t end) {
                    DrawAcrossExamples<Engine>(draws, width, size, first, end, visit);
                  });
    } else {
      ParallelFor(device, draws.size, ItemsPerTask(width), [&](int64_t first, int64_t end) {
        DrawAlongRuns<Engine>(draws, width, first, end, visit);
      });
    }
  });
}

template <class T>
void Apply(const ApplyProblem& p, const Stretch& stretch) {
  using Real = RealOf<T>;
  const T* x = static_cast<const T*>(p.x) + stretch.first;
  T* y = static_cast<T*>(p.y) + stretch.first;
  const Real* scales = static_cast<const Real*>(p.scales) + stretch.example;
  const auto apply = [=, count = stretch.count, keep = stretch.keep](auto scale_of) {
    for (int i = 0; i < count; ++i) {
      const Real scaled = Widen(x[i]) * scale_of(i);
      y[i] = Narrow<T>(keep[i] ? scaled : 0);
    }
  };
  if (stretch.examples == 1) return apply([scale = *scales](int) { return scale; });
  Real by_element[kStretch];
  RepeatEach(scales, stretch.examples, stretch.count / stretch.examples, by_element);
  apply([&](int i) { return by_element[i]; });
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
    ForEachStretch(device, p.draws, /*width=*/1,
                   [&](const Stretch& stretch) { Apply<T>(p, stretch); });
  });
}

void ComputeMask(Device device, const MaskProblem& p) {
  const int width = p.bits_per_byte;
  ForEachStretch(device, p.draws, width, [&](const Stretch& stretch) {
    uint8_t* bytes = p.bytes + stretch.first;
    if (width == 8) {
      PackBits(stretch.keep, 8, stretch.count, bytes);  // A constant width vectorises.
    } else {
      PackBits(stretch.keep, width, stretch.count, bytes);
    }
  });
}

}  // namespace miops::dropout
