// Threads and vector instructions for the CPU kernels.
#pragma once

#include <functional>

#include "platform/call.h"
#include "platform/huge_pages.h"
#include "platform/portable.h"

// Tells the compiler that the next loop's arrays do not overlap.
#if defined(__clang__)
#define MIOPS_INDEPENDENT_ITERATIONS _Pragma("clang loop vectorize(assume_safety)")
#else
#define MIOPS_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#endif

namespace miops {

// Elements in a task of a streaming kernel: tens of microseconds, well above the cost of a
// handover.
constexpr int64_t kTaskElements = 1 << 15;

// Runs task(0) to task(count - 1) on XLA's thread pool and the calling thread, and waits.
void RunTasks(Device device, int64_t count, const std::function<void(int64_t)>& task);

#if defined(__x86_64__)
template <class Body>
[[gnu::target("avx2,fma,bmi2"), gnu::flatten]] void RunWithAvx2(const Body& body, int64_t first,
                                                                int64_t end) {
  body(first, end);
}
#endif

// Calls body(first, end) on pieces of [0, size). The pieces do not depend on the thread count, so
// neither do results. The body is compiled twice on x86-64, and the processor picks.
template <class Body>
void ParallelFor(Device device, int64_t size, int64_t piece, const Body& body) {
  RunTasks(device, CeilDiv(size, piece), [&](int64_t task) {
    const int64_t first = task * piece;
    const int64_t end = Min(size, first + piece);
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
        __builtin_cpu_supports("bmi2")) {
      return RunWithAvx2(body, first, end);
    }
#endif
    body(first, end);
  });
}

// How many items of a given cost in elements make up a task.
inline int64_t ItemsPerTask(int64_t elements_per_item) {
  return Max<int64_t>(1, kTaskElements / Max<int64_t>(1, elements_per_item));
}

// Writes each value `times` times in a row. It goes down the columns, since `times` is small.
template <class T>
void RepeatEach(const T* values, int count, int times, T* __restrict repeated) {
  for (int column = 0; column < times; ++column) {
    for (int i = 0; i < count; ++i) repeated[i * times + column] = values[i];
  }
}

// Independent accumulators let a compiler vectorise a reduction without reordering it.
constexpr int kCpuLanes = 8;

template <class T, class Term, class Combine>
inline T ReduceInLanes(int count, T identity, Term term, Combine combine) {
  T lanes[kCpuLanes];
  for (T& lane : lanes) lane = identity;
  int i = 0;
  for (; i + kCpuLanes <= count; i += kCpuLanes) {
#pragma GCC unroll 1
    for (int lane = 0; lane < kCpuLanes; ++lane) lanes[lane] = combine(lanes[lane], term(i + lane));
  }
  T total = identity;
  for (; i < count; ++i) total = combine(total, term(i));
  if (count < kCpuLanes) return total;
  for (T lane : lanes) total = combine(total, lane);
  return total;
}

template <class Real>
double SumInDouble(const Real* terms, int count) {
  return ReduceInLanes(count, 0.0, [&](int i) { return double{terms[i]}; }, std::plus<>());
}

}  // namespace miops
