// Threads for the CPU kernels.
#pragma once

#include <functional>

#include "platform/call.h"
#include "platform/huge_pages.h"
#include "platform/lanes.h"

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

// Calls body(row, first column, end column) for each row that elements [first, end) of a matrix
// reach into.
template <class Body>
void ForEachRowIn(int64_t first, int64_t end, int columns, Body body) {
  for (int64_t row = first / columns; row * columns < end; ++row) {
    const int64_t start = row * columns;
    body(row, Max<int64_t>(first - start, 0), Min<int64_t>(end - start, columns));
  }
}

// How many items of a given cost in elements make up a task.
inline int64_t ItemsPerTask(int64_t elements_per_item) {
  return Max<int64_t>(1, kTaskElements / Max<int64_t>(1, elements_per_item));
}

}  // namespace miops
