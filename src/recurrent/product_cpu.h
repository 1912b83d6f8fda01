// Multiplies a few rows by a layer's recurrent weights, on the CPU.
#pragma once

#include <cstring>
#include <vector>

#include "platform/lanes.h"

namespace miops::recurrent {

// A matrix as panels of columns, each of which lies in one piece, in the order of its use.
class Panels {
 public:
  // With a panel's three vectors, so many rows' sums fill 12 of AVX2's 16 registers.
  static constexpr int kMostRows = 4;

  // `at(input, output)` gives an element.
  template <class At>
  Panels(int inputs, int outputs, At at)
      : inputs_(inputs), outputs_(outputs), values_(inputs * RoomFor(outputs)) {
    for (int first = 0; first < outputs; first += kColumns) {
      const int columns = Min(kColumns, outputs - first);
      for (int i = 0; i < inputs; ++i) {
        float* const row = &values_[first * inputs + i * kColumns];
        for (int j = 0; j < columns; ++j) row[j] = at(i, first + j);
      }
    }
  }

  // The length of a row of sums.
  static int RoomFor(int outputs) { return CeilDiv(outputs, kColumns) * kColumns; }

  // sums[row] += vectors[row] matrix
  void AddProducts(int rows, const float* const* vectors, float* const* sums) const {
    if (rows == kMostRows) return Add<kMostRows, 1>(vectors, sums, 0);
    // A lone row takes more panels at once, to have enough sums under way.
    for (int row = 0; row < rows; ++row) Add<1, 3>(vectors + row, sums + row, 0);
  }

 private:
  static constexpr int kVectors = 3, kColumns = kVectors * kCpuLanes;
  // The compiler's own vector type, since it would keep an array of sums in memory.
  typedef float Lanes __attribute__((vector_size(kCpuLanes * sizeof(float))));

  // For the outputs from `first` on.
  template <int kRows, int kPanels>
  void Add(const float* const* vectors, float* const* sums, int first) const {
    for (; first + (kPanels - 1) * kColumns < outputs_; first += kPanels * kColumns) {
      const float* panels = &values_[first * inputs_];
      constexpr int kWidth = kPanels * kVectors;
      Lanes own[kRows][kWidth] = {};
      for (int i = 0; i < inputs_; ++i) {
#pragma GCC unroll 9
        for (int k = 0; k < kWidth; ++k) {
          const float* in_panel = panels + (k / kVectors * inputs_ + i) * kColumns;
          Lanes weights;
          memcpy(&weights, in_panel + k % kVectors * kCpuLanes, sizeof(weights));
#pragma GCC unroll 4
          for (int row = 0; row < kRows; ++row) own[row][k] += vectors[row][i] * weights;
        }
      }
#pragma GCC unroll 12
      for (int tile = 0; tile < kRows * kWidth; ++tile) {
        float* const to = sums[tile / kWidth] + first + tile % kWidth * kCpuLanes;
        Lanes sum;
        memcpy(&sum, to, sizeof(sum));
        sum += own[tile / kWidth][tile % kWidth];
        memcpy(to, &sum, sizeof(sum));
      }
    }
    if constexpr (kPanels > 1) Add<kRows, 1>(vectors, sums, first);
  }

  const int inputs_, outputs_;
  std::vector<float> values_;  // [panel, input, column]
};

}  // namespace miops::recurrent
