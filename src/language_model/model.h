// An n-gram model as a file gives it, and the readers of each format.
#pragma once

#include <string>
#include <vector>

#include "language_model/input.h"
#include "language_model/table.h"

namespace miops::language_model {

constexpr int kMaxOrder = 10;
// Of all orders together. Their table then has fewer than 2^31 elements.
constexpr uint64_t kMaxNgrams = 400'000'000;
constexpr size_t kMaxLineBytes = 1 << 20;
constexpr uint32_t kUnknown = 0;

// Natural logs.
struct Weights {
  float score, back_off;
};

// From a file's, which are log10. Refuses NaN, and any infinity but a score of -inf.
Weights FromLog10(float score, float back_off);

struct Model {
  int order() const { return counts.size(); }

  // Adds the next order's count from a header, if the model stays within the limits.
  void Announce(uint64_t count);

  void AddNgram(uint64_t key, Weights weights) {
    if (ngrams.size() == ngrams.capacity()) MakeRoom();
    ngrams.push_back({key, BitCast<uint32_t>(weights.score), BitCast<uint32_t>(weights.back_off)});
  }

  std::vector<uint64_t> counts;   // Of each order, as the header has them.
  std::string words;              // In the order of their ids, each followed by a NUL.
  LargeVector<Weights> unigrams;  // By id.
  LargeVector<Entry> ngrams;      // The longer ones.

 private:
  void MakeRoom();
};

Model ReadArpa(Input& input);

}  // namespace miops::language_model
