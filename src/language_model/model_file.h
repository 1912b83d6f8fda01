// An n-gram model as a file gives it, and the readers of each format.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "language_model/input.h"
#include "language_model/model.h"
#include "language_model/table.h"

namespace miops::language_model {

// Of all orders together. Their table then has fewer than 2^31 elements.
constexpr uint64_t kMaxNgrams = 400'000'000;
constexpr size_t kMaxLineBytes = 1 << 20;

// Stands for a word, as a 64-bit hash does in KenLM. `key` is that of any text before this.
inline uint64_t KeyOf(std::string_view text, uint64_t key = 0) {
  for (const char byte : text) key = WithByte(key, byte);
  return key;
}

// Natural logs.
struct Weights {
  float score, back_off;
};

// From a file's, which are log10. Refuses NaN, and any infinity but a score of -inf.
Weights FromLog10(float score, float back_off);

// Takes words that are each followed by a NUL, and gives them as the search spells them.
using Fold = std::function<std::string(std::string_view)>;

struct ModelFile {
  int order() const { return counts.size(); }

  // Adds the next order's count from a header, if the model stays within the limits.
  void Announce(uint64_t count);

  void AddWord(std::string_view word);

  void AddNgram(uint64_t key, Weights weights) {
    if (ngrams.size() == ngrams.capacity()) MakeRoom();
    ngrams.push_back({key, BitCast<uint32_t>(weights.score), BitCast<uint32_t>(weights.back_off)});
  }

  std::vector<uint64_t> counts;  // Of each order, as the header has them.
  std::string words;  // In the order of their ids, each followed by a NUL. See merging.h.
  LargeVector<Weights> unigrams;  // By id.
  LargeVector<Entry> ngrams;      // The longer ones.

 private:
  void MakeRoom();

  size_t long_word_bytes_ = 0;
};

ModelFile ReadArpa(Input& input, const Fold& fold);

}  // namespace miops::language_model
