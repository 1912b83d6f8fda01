// Lists the n-grams of a KenLM trie.
//
// Each order is an array of bit-packed records: a word, the weights, and a link to the first child
// in the next order. A record's children end where those of the next record start, so one more
// record closes the array. A child puts its word before its parent's n-gram, just as a key grows.
//
// A quantized trie holds indices into tables of weights. A compressed one holds only the low bits
// of each link, and for each value of the high bits the first record that reaches it.
//
// The words come last, and their merging changes the keys. So the records wait, still packed.
#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "language_model/kenlm.h"
#include "language_model/merging.h"

namespace miops::language_model {
namespace {

template <class T>
std::vector<T> ReadArray(Input& input, size_t size) {
  std::vector<T> array;
  while (array.size() < size) array.push_back(input.Read<T>());
  return array;
}

LargeString ReadBytes(Input& input, size_t size) {
  constexpr size_t kBytesAtOnce = 1 << 16, kLongestStep = 8;
  LargeString bytes;
  while (bytes.size() < size) {
    const std::string_view piece = input.Take(Min(size - bytes.size(), kBytesAtOnce));
    const size_t needed = bytes.size() + piece.size();
    if (needed > bytes.capacity()) bytes.reserve(Min(size, kLongestStep * needed));
    bytes.append(piece);
  }
  return bytes;
}

// Where KenLM finds a hash among the sorted ones. It interpolates, in float32, so of several equal
// hashes it may land on any.
size_t PlaceFoundByKenlm(const std::vector<uint64_t>& hashes, uint64_t hash) {
  constexpr int kMostSteps = 100;  // Real hashes take a handful.
  size_t first = 0, end = hashes.size();
  for (int step = 0;; ++step) {
    Require(step < kMostSteps, "vocabulary");
    const uint64_t below = first == 0 ? 0 : hashes[first - 1];
    const uint64_t above = end == hashes.size() ? UINT64_MAX : hashes[end];
    const float share = static_cast<float>(hash - below) / static_cast<float>(above - below);
    const size_t place = Min<size_t>(first + size_t(share * float(end - first)), end - 1);
    if (hashes[place] == hash) return place;
    if (hashes[place] < hash) {
      first = place + 1;
    } else {
      end = place;
    }
  }
}

// A word that is listed twice has two ids, of which KenLM uses one. Returns the others.
std::vector<uint32_t> UnreachableIds(const std::vector<uint64_t>& hashes) {
  Require(std::ranges::is_sorted(hashes), "vocabulary");
  std::vector<uint32_t> ids;
  for (size_t i = 0; i < hashes.size(); ++i) {
    const bool has_copy = (i > 0 && hashes[i - 1] == hashes[i]) ||
                          (i + 1 < hashes.size() && hashes[i + 1] == hashes[i]);
    if (has_copy && PlaceFoundByKenlm(hashes, hashes[i]) != i) ids.push_back(i + 1);
  }
  return ids;
}

// Reads fields of up to 32 bits, from the lowest bit. Eight bytes must follow the last field.
class BitFields {
 public:
  explicit BitFields(const char* bytes) : bytes_(bytes) {}

  uint32_t Next(int width) {
    uint64_t window;
    memcpy(&window, &bytes_[position_ / 8], sizeof(window));
    window >>= position_ % 8;
    position_ += width;
    return window & ((uint64_t{1} << width) - 1);
  }

 private:
  const char* bytes_;
  uint64_t position_ = 0;
};

// How one weight of one order is stored.
struct Coding {
  float Next(BitFields& fields) const {
    const uint32_t bits = fields.Next(width);
    if (!quantized.empty()) return quantized[bits];
    return BitCast<float>(width == 31 ? bits | 1u << 31 : bits);
  }

  int width;  // A probability's 31 bits lack its sign. The last order's back-off has none.
  std::vector<float> quantized = {};
};

struct Codings {
  Coding score{31}, back_off{32};
};

struct Links {
  int low_width = 0;
  std::vector<uint64_t> first_records = {0};  // For each value of the high bits.
};

struct PackedOrder {
  Links links;
  LargeString records;
};

class TrieReader {
 public:
  TrieReader(Input& input, bool is_quantized, bool is_compressed, ModelFile& model)
      : input_(input), is_quantized_(is_quantized), is_compressed_(is_compressed), model_(model) {}

  void Read(const Fold& fold) {
    CheckCounts();
    const uint64_t words_but_unknown = input_.Read<uint64_t>();
    Require(words_but_unknown < Count(1), "vocabulary");
    const auto unreachable = UnreachableIds(ReadArray<uint64_t>(input_, words_but_unknown));
    input_.Skip((Count(1) - words_but_unknown) * sizeof(uint64_t));
    const std::vector<Codings> codings = ReadCodings();
    ReadUnigrams(words_but_unknown + 1);
    std::vector<PackedOrder> packed;
    for (int order = 2; order <= model_.order(); ++order) {
      packed.push_back(ReadOrder(order, codings[order - 2]));
    }
    ReadKenlmWords(input_, unreachable, model_);

    Merger merger(model_, fold);
    model_.ngrams.reserve(std::reduce(model_.counts.begin() + 1, model_.counts.end()));
    for (int order = 2; order <= model_.order(); ++order) {
      ListOrder(order, codings[order - 2], std::move(packed[order - 2]), merger);
    }
    merger.Finish();
  }

 private:
  uint64_t Count(int order) const { return model_.counts[order - 1]; }

  int WordWidth() const { return std::bit_width(Count(1)); }

  // A record may take a few bits here, and takes 36 bytes to load.
  void CheckCounts() const {
    for (int order = 2; order <= model_.order(); ++order) {
      if (Count(order) <= Count(1) * Count(order - 1)) continue;
      throw BadFile("the KenLM trie counts " + std::to_string(Count(order)) + " " +
                    std::to_string(order) + "-grams, but its words can make at most " +
                    std::to_string(Count(1) * Count(order - 1)));
    }
  }

  // For each order from 2.
  std::vector<Codings> ReadCodings() {
    constexpr int kMostBits = 25;
    std::vector<Codings> codings(model_.order() - 1);
    codings.back().back_off.width = 0;
    if (!is_quantized_) return codings;

    const auto header = ReadArray<uint8_t>(input_, 8);
    const auto read_table = [&](int width) {
      Require(width >= 1 && width <= kMostBits, "quantization");
      return Coding{width, ReadArray<float>(input_, size_t{1} << width)};
    };
    for (Codings& of_order : codings) {
      of_order.score = read_table(header[1]);
      if (&of_order != &codings.back()) of_order.back_off = read_table(header[2]);
    }
    return codings;
  }

  void ReadUnigrams(uint64_t words) {
    struct Unigram {
      float score, back_off;
      uint64_t link;
    };
    for (uint64_t id = 0; id < Count(1) + 2; ++id) {
      const auto unigram = input_.Read<Unigram>();
      if (id < words) model_.unigrams.push_back(FromLog10(unigram.score, unigram.back_off));
      if (id <= Count(1)) links_.push_back(unigram.link);
    }
  }

  // KenLM takes off as many high bits as saves most room, up to a limit that the file gives.
  int HighWidth(uint64_t records, uint64_t last_link) const {
    const int width = std::bit_width(last_link);
    const auto cost = [&](int high) {
      return static_cast<int64_t>(64 * (last_link >> (width - high)) - records * high);
    };
    int best = 0;
    for (int high = 1; high <= Min(width, most_high_bits_); ++high) {
      if (cost(high) < cost(best)) best = high;
    }
    return best;
  }

  Links ReadLinks(int order) {
    if (order == model_.order()) return {};
    const uint64_t last_link = Count(order + 1);
    Links links{static_cast<int>(std::bit_width(last_link))};
    if (!is_compressed_) return links;

    const size_t padding = -input_.offset() % 8;
    const auto header = ReadArray<uint8_t>(input_, padding + 8);
    if (order == 2) most_high_bits_ = header[1];
    links.low_width -= HighWidth(Count(order) + 1, last_link);
    links.first_records = ReadArray<uint64_t>(input_, (last_link >> links.low_width) + 1);
    input_.Skip(7 - padding);
    return links;
  }

  PackedOrder ReadOrder(int order, const Codings& codings) {
    Links links = ReadLinks(order);
    const int width = WordWidth() + codings.score.width + codings.back_off.width + links.low_width;
    return {std::move(links), ReadBytes(input_, CeilDiv((Count(order) + 1) * width, 8) + 8)};
  }

  void ListOrder(int order, const Codings& codings, PackedOrder packed, Merger& merger) {
    const uint64_t count = Count(order);
    const std::vector<uint64_t> first_children = std::exchange(links_, {});
    Require(first_children.front() == 0 && first_children.back() == count &&
                std::ranges::is_sorted(first_children),
            "links");
    const std::vector<uint64_t> merged_parents = std::exchange(merged_keys_, {});
    if (order < model_.order()) links_.reserve(count + 1);
    const Links& links = packed.links;
    const int word_width = WordWidth();
    BitFields fields(packed.records.data());

    const size_t first_parent = order == 2 ? 0 : model_.ngrams.size() - Count(order - 1);
    uint64_t parent = 0, high_bits = 0;
    for (uint64_t record = 0; record <= count; ++record) {
      const uint32_t word = fields.Next(word_width);
      const auto [score, back_off] = NextWeights(fields, codings);
      if (order < model_.order()) {
        const auto& firsts = links.first_records;
        while (high_bits + 1 < firsts.size() && firsts[high_bits + 1] <= record) ++high_bits;
        links_.push_back(high_bits << links.low_width | fields.Next(links.low_width));
      }
      if (record == count) break;

      Require(word < model_.unigrams.size(), "n-grams");
      while (first_children[parent + 1] <= record) ++parent;
      Require(order > 2 || parent < model_.unigrams.size(), "links");
      const uint64_t key = order == 2 ? parent : model_.ngrams[first_parent + parent].key;
      model_.AddNgram(WithEarlierWord(key, word), FromLog10(score, back_off));

      if (!merger.HasMerged()) continue;
      const uint64_t merged_parent = order == 2 ? merger.MergedId(parent) : merged_parents[parent];
      const uint64_t merged_key = WithEarlierWord(merged_parent, merger.MergedId(word));
      merger.Rekey(model_.ngrams.size() - 1, merged_key);
      if (order < model_.order()) merged_keys_.push_back(merged_key);
    }
  }

  // In log10.
  std::pair<float, float> NextWeights(BitFields& fields, const Codings& codings) const {
    if (is_quantized_) {
      const float back_off = codings.back_off.Next(fields);
      return {codings.score.Next(fields), back_off};
    }
    const float score = codings.score.Next(fields);
    return {score, codings.back_off.Next(fields)};
  }

  Input& input_;
  bool is_quantized_, is_compressed_;
  int most_high_bits_ = 0;
  std::vector<uint64_t> links_, merged_keys_;  // Of the order that was listed last.
  ModelFile& model_;
};

}  // namespace

void ReadKenlmTrie(Input& input, bool is_quantized, bool is_compressed, const Fold& fold,
                   ModelFile& model) {
  TrieReader(input, is_quantized, is_compressed, model).Read(fold);
}

}  // namespace miops::language_model
