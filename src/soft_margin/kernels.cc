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
constexpr int kLongestShortExample = kStretch / 4;

// Room for a stretch's values, and for what RepeatInRuns writes past them.
template <class T>
using Stretch = T[kStretch + kShortestRun];

// Gives each of a matrix's short rows one value. A store of fixed length is a single instruction,
// and the next row's covers what was too much.
template <int kLength, class Value, class Convert, class Converted>
void RepeatInRuns(const Value* from, const Layout& layout, int first_run, int count,
                  Convert convert, Converted* __restrict values) {
  const int width = static_cast<int>(layout.WholeRun());
  const int64_t step = layout.StepBetweenRuns();
  const int rows = 1 + CeilDiv(Max(count - first_run, 0), width);
  Converted by_row[kStretch];
  for (int row = 0; row < rows; ++row) by_row[row] = convert(from[row * step]);
  std::fill_n(values, kLength, by_row[0]);
  for (int row = 1; row < rows; ++row) {
    std::fill_n(values + first_run + (row - 1) * width, kLength, by_row[row]);
  }
}

// Reads a broadcast operand's values for `count` elements, from element `first` on.
template <class Value, class Convert, class Converted>
void Expand(const Value* operand, const Layout& layout, int64_t first, int count, Convert convert,
            Converted* __restrict values) {
  Place place = layout.Locate(first);
  if (layout.IsMatrix() && layout.WholeRun() < kShortestRun) {
    // A loop for each run would take longer to start than to finish.
    const int width = static_cast<int>(layout.WholeRun());
    if (place.step == 0) {
      const Value* from = operand + place.offset;
      if (width <= 4) return RepeatInRuns<4>(from, layout, place.run, count, convert, values);
      return RepeatInRuns<kShortestRun>(from, layout, place.run, count, convert, values);
    }
    if (layout.StepBetweenRuns() + (width - 1) * place.step == 0) {  // All rows are the same.
      int done = Min(width, count);
      for (int i = 0; i < done; ++i) values[i] = convert(operand[layout.Locate(first + i).offset]);
      for (; done < count; done *= 2) std::copy_n(values, Min(done, count - done), values + done);
      return;
    }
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

template <class Y>
void ExpandLabels(const Problem& p, int64_t first, int count, RealOf<Y>* labels) {
  const auto label_of = [zero = p.zero_label](Y y) { return LabelOf(Widen(y), zero); };
  Expand(static_cast<const Y*>(p.y), p.y_layout, first, count, label_of, labels);
}

// Sets to 0 the values of those of `count` elements, from element `first` on, that are masked.
template <class T>
void ClearMasked(const Mask& where, int64_t first, int count, T* __restrict values) {
  Stretch<uint8_t> flags;
  Expand(where.flags, where.layout, first, count, std::identity(), flags);
  for (int i = 0; i < count; ++i) values[i] = Select(flags[i] != 0, values[i], T{});
}

// Calls fill(first, count, x, y, result) on stretches of all the elements.
template <class T, class Y, class Fill>
void FillResult(Device device, const Problem& p, const std::optional<Mask>& where, Fill fill) {
  PreferHugePages(p.result, p.size * sizeof(T));
  ParallelFor(device, p.size, kTaskElements, [&](int64_t first, int64_t end) {
    for (; first < end; first += kStretch) {
      const int count = static_cast<int>(Min<int64_t>(kStretch, end - first));
      Stretch<RealOf<T>> y;
      ExpandLabels<Y>(p, first, count, y);
      T* result = static_cast<T*>(p.result) + first;
      fill(first, count, static_cast<const T*>(p.x) + first, y, result);
      if (where) ClearMasked(*where, first, count, result);
    }
  });
}

// Writes the losses of a stretch that count in its sum, and its gradient if that is wanted.
template <class T, class Y, class ScaleOf>
void ComputeTerms(const SumProblem& p, const std::optional<Mask>& where, int64_t first, int count,
                  ScaleOf scale_of, RealOf<T>* __restrict losses) {
  using Real = RealOf<T>;
  const T* x = static_cast<const T*>(p.elements.x) + first;
  Stretch<Real> y;
  ExpandLabels<Y>(p.elements, first, count, y);
  if (p.elements.result) {
    T* gradient = static_cast<T*>(p.elements.result) + first;
    for (int i = 0; i < count; ++i) {
      const Real score = Widen(x[i]);
      losses[i] = LossOf(score, y[i]);
      gradient[i] = Narrow<T>(GradientOf(score, y[i], scale_of(i)));
    }
    if (where) ClearMasked(*where, first, count, gradient);
  } else {
    for (int i = 0; i < count; ++i) losses[i] = LossOf(Widen(x[i]), y[i]);
  }
  if (where) ClearMasked(*where, first, count, losses);
  if (!p.shard.HasPadding()) return;
  for (int i = 0; i < count; ++i) {
    if (p.shard.IsPadding(first + i)) losses[i] = 0;
  }
}

template <class Real>
Real GradientScale(const SumProblem& p, int64_t example) {
  return p.elements.result ? p.ScaleOf<Real>(example) : 0;
}

template <class Real>
void WriteSum(const SumProblem& p, int64_t example, double sum) {
  Real* cells = static_cast<Real*>(p.sums) + example * p.cells;
  cells[0] = sum * p.elements.weight;
  std::fill_n(cells + 1, p.cells - 1, 0);
}

// Each example is cut into parts of one task's size, whose sums are then added in order.
template <class T, class Y>
void SumLongExamples(Device device, const SumProblem& p, const std::optional<Mask>& where) {
  using Real = RealOf<T>;
  const int64_t parts = CeilDiv(p.example_size, kTaskElements);
  std::vector<double> partial_sums(p.examples * parts);
  const auto sum_parts = [&](int64_t first_part, int64_t end_part) {
    for (int64_t part = first_part; part < end_part; ++part) {
      const int64_t example = part / parts;
      const int64_t example_start = example * p.example_size;
      const int64_t first = example_start + part % parts * kTaskElements;
      const int64_t end = Min(first + kTaskElements, example_start + p.example_size);
      const auto scale_of = [scale = GradientScale<Real>(p, example)](int) { return scale; };
      double sum = 0;
      for (int64_t at = first; at < end; at += kStretch) {
        const int count = static_cast<int>(Min<int64_t>(kStretch, end - at));
        Real losses[kStretch];
        ComputeTerms<T, Y>(p, where, at, count, scale_of, losses);
        sum += SumInDouble(losses, count);
      }
      partial_sums[part] = sum;
    }
  };
  ParallelFor(device, p.examples * parts, ItemsPerTask(p.example_size), sum_parts);
  for (int64_t example = 0; example < p.examples; ++example) {
    const auto first = partial_sums.begin() + example * parts;
    WriteSum<Real>(p, example, std::accumulate(first, first + parts, 0.0));
  }
}

// A stretch holds several whole examples, which alone would not fill the vectors.
template <class T, class Y>
void SumShortExamples(Device device, const SumProblem& p, const std::optional<Mask>& where) {
  using Real = RealOf<T>;
  const int size = static_cast<int>(p.example_size);
  ParallelFor(device, p.examples, ItemsPerTask(size), [&](int64_t first, int64_t end) {
    while (first < end) {
      const int examples = static_cast<int>(Min<int64_t>(kStretch / size, end - first));
      Real by_example[kStretch], by_element[kStretch], losses[kStretch];
      for (int i = 0; i < examples; ++i) by_example[i] = GradientScale<Real>(p, first + i);
      RepeatEach(by_example, examples, size, by_element);
      const auto scale_of = [&](int i) { return by_element[i]; };
      ComputeTerms<T, Y>(p, where, first * size, examples * size, scale_of, losses);
      for (int i = 0; i < examples; ++i)
        WriteSum<Real>(p, first + i, SumInDouble(losses + i * size, size));
      first += examples;
    }
  });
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
    using Y = decltype(y_type);
    if (p.elements.result) PreferHugePages(p.elements.result, p.elements.size * sizeof(T));
    if (0 < p.example_size && p.example_size <= kLongestShortExample) {
      SumShortExamples<T, Y>(device, p, where);
    } else {
      SumLongExamples<T, Y>(device, p, where);
    }
  });
}

void ComputeGradient(Device device, const GradientProblem& p, const std::optional<Mask>& where) {
  DispatchTypes(p.elements, [&](auto x_type, auto y_type) {
    using T = decltype(x_type);
    using Real = RealOf<T>;
    const auto fill = [&](int64_t first, int count, const T* x, const Real* y, T* gradient) {
      const Real weight = static_cast<Real>(p.elements.weight);
      const auto write = [&](auto cotangent_of) {
        for (int i = 0; i < count; ++i) {
          gradient[i] = Narrow<T>(GradientOf(Widen(x[i]), y[i], cotangent_of(i) * weight));
        }
      };
      const Place place = p.cotangent_layout.Locate(first);
      if (p.elements.reduces && place.step == 0 && place.run >= count) {
        const Real of_example = static_cast<const Real*>(p.cotangent)[place.offset];
        return write([=](int) { return of_example; });
      }
      Stretch<Real> cotangent;
      if (p.elements.reduces) {
        ExpandFloats<Real>(p.cotangent, p.cotangent_layout, first, count, cotangent);
      } else {
        ExpandFloats<T>(p.cotangent, p.cotangent_layout, first, count, cotangent);
      }
      write([&](int i) { return cotangent[i]; });
    };
    FillResult<T, decltype(y_type)>(device, p.elements, where, fill);
  });
}

}  // namespace miops::soft_margin
