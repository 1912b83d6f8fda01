// Soft margin on the CPU. Broadcast operands are expanded a short stretch at a time, so that the
// arithmetic is always a plain loop over dense arrays, which vectorises. A mask is applied after
// it.
#include <algorithm>
#include <numeric>

#include "platform/threads.h"
#include "soft_margin/arithmetic.h"
#include "soft_margin/soft_margin.h"

namespace miops::soft_margin {
namespace {

// Stays in the first-level cache, and is short enough to sum in float32.
constexpr int kStretch = 256;
// Shorter runs of a broadcast operand are not worth a vectorised loop each.
constexpr int kShortestRun = 16;

// Reads a broadcast operand's values for `count` elements, from element `first` on.
template <class Value, class Convert, class Converted>
void Expand(const Value* operand, const Layout& layout, int64_t first, int count, Convert convert,
            Converted* __restrict values) {
  Place place = layout.Locate(first);
  if (layout.IsMatrix() && layout.WholeRun() < kShortestRun) {
    // A loop for each run would take longer to start than to finish, so this goes down the columns.
    const int width = static_cast<int>(layout.WholeRun());
    const int64_t row_step = layout.StepBetweenRuns() + (width - 1) * place.step;
    for (int column = 0; column < Min(width, count); ++column) {
      const Value* from = operand + layout.Locate(first + column).offset;
      for (int i = column; i < count; i += width, from += row_step) values[i] = convert(*from);
    }
    return;
  }
  while (true) {
    const Value* from = operand + place.offset;
    const int run = static_cast<int>(Min<int64_t>(place.run, count));
    if (place.step == 1) {
      for (int i = 0; i < run; ++i) values[i] = convert(from[i]);
    } else if (place.step == 0) {
      std::fill_n(values, run, convert(*from));
    } else {
      for (int i = 0; i < run; ++i) values[i] = convert(from[i * place.step]);
    }
    if (run == count) return;
    first += run;
    values += run;
    count -= run;
    place = layout.Locate(first);
  }
}

template <class T>
void ExpandFloats(const void* operand, const Layout& layout, int64_t first, int count,
                  RealOf<T>* values) {
  const auto widen = [](T value) { return Widen(value); };
  Expand(static_cast<const T*>(operand), layout, first, count, widen, values);
}

// Sets to 0 the values of those of `count` elements, from element `first` on, that are masked.
template <class T>
void ClearMasked(const Mask& where, int64_t first, int count, T* __restrict values) {
  uint8_t flags[kStretch];
  Expand(where.flags, where.layout, first, count, std::identity(), flags);
  for (int i = 0; i < count; ++i) values[i] = Select(flags[i] != 0, values[i], T{});
}

// Calls visit(first, count, x, y) on stretches of [first, end).
template <class T, class Y, class Visit>
void ForEachStretch(const Problem& p, int64_t first, int64_t end, Visit visit) {
  RealOf<T> y[kStretch];
  for (; first < end; first += kStretch) {
    const int count = static_cast<int>(Min<int64_t>(kStretch, end - first));
    ExpandFloats<Y>(p.y, p.y_layout, first, count, y);
    visit(first, count, static_cast<const T*>(p.x) + first, y);
  }
}

// Calls fill(first, count, x, y, result) on stretches of all the elements.
template <class T, class Y, class Fill>
void FillResult(Device device, const Problem& p, const std::optional<Mask>& where, Fill fill) {
  PreferHugePages(p.result, p.size * sizeof(T));
  ParallelFor(device, p.size, kTaskElements, [&](int64_t first, int64_t end) {
    ForEachStretch<T, Y>(p, first, end, [&](int64_t at, int count, const T* x, const auto* y) {
      T* result = static_cast<T*>(p.result) + at;
      fill(at, count, x, y, result);
      if (where) ClearMasked(*where, at, count, result);
    });
  });
}

// Adds up elements [first, end) of one example, and writes their gradient if that is wanted.
template <class T, class Y>
double SumRange(const SumProblem& p, const std::optional<Mask>& where, int64_t example,
                int64_t first, int64_t end) {
  using Real = RealOf<T>;
  const bool padded = p.shard.HasPadding();
  double sum = 0;
  const auto add_stretch = [&](int64_t at, int count, const T* x, const Real* y) {
    Real losses[kStretch];
    if (p.elements.result) {
      const Real scale = p.ScaleOf<Real>(example);
      T* gradient = static_cast<T*>(p.elements.result) + at;
      for (int i = 0; i < count; ++i) {
        const Real score = Widen(x[i]);
        losses[i] = LossOf(score, y[i]);
        gradient[i] = Narrow<T>(GradientOf(score, y[i], scale));
      }
      if (where) ClearMasked(*where, at, count, gradient);
    } else {
      for (int i = 0; i < count; ++i) losses[i] = LossOf(Widen(x[i]), y[i]);
    }
    if (where) ClearMasked(*where, at, count, losses);
    for (int i = 0; padded && i < count; ++i) {
      if (p.shard.IsPadding(at + i)) losses[i] = 0;
    }
    sum += ReduceInLanes(count, 0.0, [&](int i) { return double{losses[i]}; }, std::plus<>());
  };
  ForEachStretch<T, Y>(p.elements, first, end, add_stretch);
  return sum;
}

}  // namespace

void ComputeLosses(Device device, const Problem& p, const std::optional<Mask>& where) {
  DispatchTypes(p, [&](auto x_type, auto y_type) {
    using T = decltype(x_type);
    const auto fill = [](int64_t, int count, const T* x, const RealOf<T>* y, T* losses) {
      for (int i = 0; i < count; ++i) losses[i] = Narrow<T>(LossOf(Widen(x[i]), y[i]));
    };
    FillResult<T, decltype(y_type)>(device, p, where, fill);
  });
}

void ComputeSums(Device device, const SumProblem& p, const std::optional<Mask>& where) {
  DispatchTypes(p.elements, [&](auto x_type, auto y_type) {
    using T = decltype(x_type);
    // Each example is cut into parts of one task's size, whose sums are then added in order.
    const int64_t parts = CeilDiv(p.example_size, kTaskElements);
    std::vector<double> partial_sums(p.examples * parts);
    const auto sum_parts = [&](int64_t first_part, int64_t end_part) {
      for (int64_t part = first_part; part < end_part; ++part) {
        const int64_t example = part / parts;
        const int64_t example_start = example * p.example_size;
        const int64_t first = example_start + part % parts * kTaskElements;
        const int64_t end = Min(first + kTaskElements, example_start + p.example_size);
        partial_sums[part] = SumRange<T, decltype(y_type)>(p, where, example, first, end);
      }
    };
    if (p.elements.result) PreferHugePages(p.elements.result, p.elements.size * sizeof(T));
    ParallelFor(device, p.examples * parts, ItemsPerTask(p.example_size), sum_parts);

    auto* sums = static_cast<RealOf<T>*>(p.sums);
    std::fill_n(sums, p.examples * p.cells, 0);
    for (int64_t example = 0; example < p.examples; ++example) {
      const auto first = partial_sums.begin() + example * parts;
      sums[example * p.cells] = std::accumulate(first, first + parts, 0.0) * p.elements.weight;
    }
  });
}

void ComputeGradient(Device device, const GradientProblem& p, const std::optional<Mask>& where) {
  DispatchTypes(p.elements, [&](auto x_type, auto y_type) {
    using T = decltype(x_type);
    using Real = RealOf<T>;
    const auto fill = [&](int64_t first, int count, const T* x, const Real* y, T* gradient) {
      Real cotangent[kStretch];
      if (p.elements.reduces) {
        ExpandFloats<Real>(p.cotangent, p.cotangent_layout, first, count, cotangent);
      } else {
        ExpandFloats<T>(p.cotangent, p.cotangent_layout, first, count, cotangent);
      }
      const Real weight = static_cast<Real>(p.elements.weight);
      for (int i = 0; i < count; ++i) {
        gradient[i] = Narrow<T>(GradientOf(Widen(x[i]), y[i], cotangent[i] * weight));
      }
    };
    FillResult<T, decltype(y_type)>(device, p.elements, where, fill);
  });
}

}  // namespace miops::soft_margin
