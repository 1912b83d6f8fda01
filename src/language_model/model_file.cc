#include "language_model/model_file.h"

#include <cmath>
#include <numbers>
#include <numeric>

namespace miops::language_model {
namespace {

BadFile TooMany() {
  return BadFile("a model may have at most " + std::to_string(kMaxNgrams / 1'000'000) +
                 " million n-grams, and this has more. Prune it");
}

}  // namespace

Weights FromLog10(float score, float back_off) {
  const Weights weights{static_cast<float>(score * std::numbers::ln10),
                        static_cast<float>(back_off * std::numbers::ln10)};
  if (!(weights.score < INFINITY)) throw BadFile("a log probability is NaN or +inf");
  if (!std::isfinite(weights.back_off)) throw BadFile("a back-off weight is NaN or infinite");
  return weights;
}

void ModelFile::Announce(uint64_t count) {
  if (order() == kMaxOrder) {
    throw BadFile("a model's order may be at most " + std::to_string(kMaxOrder));
  }
  if (count > kMaxNgrams - std::reduce(counts.begin(), counts.end())) throw TooMany();
  counts.push_back(count);
}

// Each byte of a word may become an entry in the table of prefixes, and take 60 bytes to build.
// A model of the web has a few absurd words, but only a hostile one has many.
void ModelFile::AddWord(std::string_view word) {
  constexpr size_t kMostOrdinaryBytes = 1 << 10;
  if (word.size() > kMostOrdinaryBytes) long_word_bytes_ += word.size();
  if (long_word_bytes_ > kMaxLineBytes) {
    throw BadFile("words of over 1 KiB may have at most 1 MiB in all");
  }
  words.append(word).push_back('\0');
}

// Each growth copies the n-grams, so the steps are long and the last ends at the header's count.
// That count alone gets no memory: a step is a multiple of what the file has really held.
void ModelFile::MakeRoom() {
  constexpr uint64_t kLongestStep = 8, kFirstRoom = 1024;
  if (ngrams.size() >= kMaxNgrams) throw TooMany();
  uint64_t room = std::reduce(counts.begin() + 1, counts.end());
  room += room / 64;  // For the suffixes that a probing binary adds and does not count.
  if (room <= ngrams.size()) room = 2 * ngrams.size() + 1;
  while (room > kLongestStep * Max<uint64_t>(ngrams.size(), kFirstRoom)) {
    room = CeilDiv(room, kLongestStep);
  }
  ngrams.reserve(Min(room, kMaxNgrams));
}

}  // namespace miops::language_model
