// Soft margin on the CPU. Broadcast operands are expanded a short stretch at a time, so that the
// arithmetic is always a plain loop over dense arrays, which vectorises.
#include "platform/threads.h"
#include "soft_margin/arithmetic.h"
#include "soft_margin/soft_margin.h"

namespace miops::soft_margin {
namespace {

// Stays in the first-level cache, and is short enough to sum in float32.
constexpr int kStretch = 256;

template <class T>
void Expand(const void* operand, const Layout& layout, int64_t first, int count,
            RealOf<T>* __restrict values) {
  while (count > 0) {
    const Place place = layout.Locate(first);
    const T* from = static_cast<const T*>(operand) + place.offset;
    const int run = static_cast<int>(Min<int64_t>(place.run, count));
    if (place.step == 1) {
      for (int i = 0; i < run; ++i) values[i] = Widen(from[i]);
    } else {
      for (int i = 0; i < run; ++i) values[i] = Widen(from[i * place.step]);
    }
    first += run, values += run, count -= run;
  }
}

// Calls visit(first, count, x, y) on stretches of [first, end).
template <class T, class Y, class Visit>
void ForEachStretch(const Problem& p, int64_t first, int64_t end, Visit visit) {
  RealOf<T> y[kStretch];
  for (; first < end; first += kStretch) {
    const int count = static_cast<int>(Min<int64_t>(kStretch, end - first));
    Expand<Y>(p.y, p.y_layout, first, count, y);
    visit(first, count, static_cast<const T*>(p.x) + first, y);
  }
}

template <class T, class Y, class Fill>
void FillResult(Device device, const Problem& p, Fill fill) {
  PreferHugePages(p.result, p.size * sizeof(T));
  ParallelFor(device, p.size, kTaskElements, [&](int64_t first, int64_t end) {
    ForEachStretch<T, Y>(p, first, end, [&](int64_t at, int count, const T* x, const auto* y) {
      fill(at, count, x, y, static_cast<T*>(p.result) + at);
    });
  });
}

template <class T, class Y>
double SumRange(const SumProblem& p, int64_t first, int64_t end) {
  using Real = RealOf<T>;
  const bool padded = p.shard.HasPadding();
  double sum = 0;
  ForEachStretch<T, Y>(p, first, end, [&](int64_t at, int count, const T* x, const Real* y) {
    Real losses[kStretch];
    for (int i = 0; i < count; ++i) losses[i] = LossOf(Widen(x[i]), y[i]);
    for (int i = 0; padded && i < count; ++i) {
      if (p.shard.IsPadding(at + i)) losses[i] = 0;
    }
    sum += ReduceInLanes(count, 0.0, [&](int i) { return double{losses[i]}; }, std::plus<>());
  });
  return sum;
}

}  // namespace

void ComputeLosses(Device device, const Problem& p) {
  DispatchTypes(p, [&](auto x_type, auto y_type) {
    using T = decltype(x_type);
    FillResult<T, decltype(y_type)>(
        device, p, [](int64_t, int count, const T* x, const RealOf<T>* y, T* losses) {
          for (int i = 0; i < count; ++i) losses[i] = Narrow<T>(LossOf(Widen(x[i]), y[i]));
        });
  });
}

void ComputeSums(Device device, const SumProblem& p) {
  DispatchTypes(p, [&](auto x_type, auto y_type) {
    using T = decltype(x_type);
    const int64_t parts = CeilDiv(p.example_size, kTaskElements);
    std::vector<double> partial(p.examples * parts);
    ParallelFor(device, partial.size(), ItemsPerTask(p.example_size), [&](int64_t i, int64_t end) {
      for (; i < end; ++i) {
        const int64_t start = i / parts * p.example_size;
        const int64_t first = start + i % parts * kTaskElements;
        partial[i] = SumRange<T, decltype(y_type)>(
            p, first, Min(first + kTaskElements, start + p.example_size));
      }
    });
    auto* cells = static_cast<RealOf<T>*>(p.result);
    std::fill_n(cells, p.examples * p.cells, 0);
    for (int64_t example = 0; example < p.examples; ++example) {
      const double* first = &partial[example * parts];
      cells[example * p.cells] = std::accumulate(first, first + parts, 0.0) * p.weight;
    }
  });
}

void ComputeGradient(Device device, const GradientProblem& p) {
  DispatchTypes(p, [&](auto x_type, auto y_type) {
    using T = decltype(x_type);
    using Real = RealOf<T>;
    FillResult<T, decltype(y_type)>(
        device, p, [&](int64_t first, int count, const T* x, const Real* y, T* gradient) {
          Real cotangent[kStretch];
          p.reduces ? Expand<Real>(p.cotangent, p.cotangent_layout, first, count, cotangent)
                    : Expand<T>(p.cotangent, p.cotangent_layout, first, count, cotangent);
          const Real weight = static_cast<Real>(p.weight);
          for (int i = 0; i < count; ++i) {
            gradient[i] = Narrow<T>(GradientOf(Widen(x[i]), y[i], cotangent[i] * weight));
          }
        });
  });
}

}  // namespace miops::soft_margin
