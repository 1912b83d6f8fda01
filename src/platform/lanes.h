// Loops that a CPU's compiler turns into vector instructions.
#pragma once

#include <bit>
#include <functional>

#include "platform/portable.h"

// Tells the compiler that the next loop's arrays do not overlap.
#if defined(__clang__)
#define MIOPS_INDEPENDENT_ITERATIONS _Pragma("clang loop vectorize(assume_safety)")
#else
#define MIOPS_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#endif

namespace miops {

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

// Calls body(i), in order, for the few i in [first, end) that pass a test. The tests vectorise.
template <class Test, class Body>
inline void ForEachThat(int first, int end, Test passes, Body body) {
  for (; first + 32 <= end; first += 32) {
    uint32_t bits = 0;
#pragma GCC unroll 1
    for (int i = 0; i < 32; ++i) bits |= uint32_t{passes(first + i)} << i;
    for (; bits != 0; bits &= bits - 1) body(first + std::countr_zero(bits));
  }
  for (; first < end; ++first) {
    if (passes(first)) body(first);
  }
}

// The values of a type that fill a vector register, and at least kCpuLanes.
template <class T>
constexpr int kLanesOf = Max<int>(kCpuLanes, 32 / sizeof(T));

// Calls body(i) for each i in [first, end), in whole vectors. The last vector overlaps the one
// before it, which is quicker than a scalar tail, so the body must not read what it writes.
template <int kLanes = kCpuLanes, class Body>
inline void ForEachInLanes(int first, int end, Body body) {
  if (end - first < kLanes) {
    MIOPS_INDEPENDENT_ITERATIONS
    for (int i = first; i < end; ++i) body(i);
    return;
  }
  const auto take_vector = [&](int start) {
    MIOPS_INDEPENDENT_ITERATIONS
#pragma GCC unroll 1
    for (int lane = 0; lane < kLanes; ++lane) body(start + lane);
  };
  for (; first < end - kLanes; first += kLanes) take_vector(first);
  take_vector(end - kLanes);
}

}  // namespace miops
