// Reads a KenLM binary's header and words, and the hash tables of its probing types.
#include "language_model/kenlm.h"

#include <algorithm>
#include <cmath>

#include "language_model/key_index.h"
#include "language_model/merging.h"

namespace miops::language_model {
namespace {

constexpr size_t kMagicBytes = 56;

// Values that show a writer's byte order and the layout of its numbers.
struct Samples {
  float floats[3] = {0, 1, -0.5};
  uint32_t words[3] = {1, UINT32_MAX, 0};
  uint64_t one = 1;

  bool operator==(const Samples&) const = default;
};

enum Type : uint32_t {
  kProbing,
  kProbingWithRestCosts,
  kTrie,
  kQuantizedTrie,
  kCompressedTrie,
  kQuantizedCompressedTrie,
};

struct Header {
  uint8_t order;
  float buckets_per_entry;
  Type type;
  uint8_t has_words;
  uint32_t search_version;
};
static_assert(sizeof(Samples) == 32 && sizeof(Header) == 20);

Header ReadHeader(Input& input, ModelFile& model) {
  std::string_view version = input.Take(kMagicBytes).substr(kKenlmMagic.size());
  version = version.substr(0, version.find('\n'));
  if (version != "format version 5") {
    throw BadFile("the KenLM binary is marked " + Quoted(version) +
                  ", but must be 'format version 5'. Build it again, or load its ARPA file");
  }
  if (input.Read<Samples>() != Samples()) {
    throw BadFile("the KenLM binary is corrupt, or from a 32-bit or big-endian machine");
  }
  const auto header = input.Read<Header>();
  Require(header.order >= 2 && header.type <= kQuantizedCompressedTrie, "header");
  Require(header.search_version == (header.type >= kTrie), "header");
  if (!header.has_words) {
    throw BadFile(
        "the KenLM binary has no word strings. Build it without -v, or load its ARPA file");
  }
  for (int i = 0; i < header.order; ++i) model.Announce(input.Read<uint64_t>());
  input.Skip(-input.offset() % 8);
  return header;
}

// A probability's sign bit is a flag. Any rest cost follows the two weights.
Weights WeightsAt(const char* bytes, bool has_back_off) {
  float score, back_off = 0;
  memcpy(&score, bytes, sizeof(float));
  if (has_back_off) memcpy(&back_off, bytes + sizeof(float), sizeof(float));
  return FromLog10(-std::abs(score), back_off);
}

void ReadProbing(Input& input, const Header& header, ModelFile& model) {
  constexpr size_t kKeyBytes = sizeof(uint64_t);
  constexpr float kMostBucketsPerEntry = 1e6;  // Only so that sizes cannot overflow.
  Require(header.buckets_per_entry >= 1 && header.buckets_per_entry < kMostBucketsPerEntry,
          "header");
  const auto buckets_for = [&](uint64_t count) {
    return Max<uint64_t>(count + 1, header.buckets_per_entry * static_cast<float>(count));
  };
  const size_t weight_bytes = (header.type == kProbingWithRestCosts ? 3 : 2) * sizeof(float);

  // The header's count leaves out an `<unk>` that KenLM added, so one more always has room.
  const uint64_t unigram_slots = model.counts[0] + 1;
  const auto version = input.Read<uint32_t>();
  const auto words = input.Read<uint32_t>();
  Require(version == 0 && words >= 1 && words <= unigram_slots, "vocabulary");
  input.Skip(buckets_for(model.counts[0]) * (kKeyBytes + sizeof(uint32_t)));
  for (uint32_t id = 0; id < words; ++id) {
    model.unigrams.push_back(WeightsAt(input.Take(weight_bytes).data(), true));
  }
  input.Skip((unigram_slots - words) * weight_bytes);

  // Our keys are KenLM's, so each entry only moves to another table.
  for (int order = 2; order <= model.order(); ++order) {
    const bool has_back_off = order < model.order();
    const size_t bucket_bytes = kKeyBytes + (has_back_off ? weight_bytes : sizeof(float));
    const uint64_t count = model.counts[order - 1];
    const size_t before = model.ngrams.size();
    for (uint64_t left = buckets_for(count); left > 0; --left) {
      const char* const bucket = input.Take(bucket_bytes).data();
      uint64_t key;
      memcpy(&key, bucket, kKeyBytes);
      if (key != 0) model.AddNgram(key, WeightsAt(bucket + kKeyBytes, has_back_off));
    }
    Require(model.ngrams.size() - before >= count, "n-grams");
  }
}

// The id of `<s>`, or kNoWord.
uint32_t BeginOf(std::string_view words) {
  const size_t before = words.find(std::string_view("\0<s>\0", 5));
  return before == words.npos ? kNoWord : std::ranges::count(words.substr(0, before + 1), '\0');
}

// Hashed n-grams cannot be listed, only looked up. So of a merged word's other spellings only the
// bigrams after `<s>` move, which is where most capitals are.
void MergeSentenceStarts(const Fold& fold, ModelFile& model) {
  const uint32_t begin = BeginOf(model.words);
  Merger merger(model, fold, /*may_have_copies=*/true);
  if (!merger.HasMerged() || begin == kNoWord) return;
  KeyIndex starts;
  for (uint32_t id = 0; id < model.unigrams.size(); ++id) {
    if (merger.MergedId(id) != id) starts.FindOrAdd(WithEarlierWord(id, begin), id);
  }
  for (size_t i = 0; i < model.ngrams.size(); ++i) {
    const uint32_t id = starts.Find(model.ngrams[i].key);
    if (id != KeyIndex::kAbsent) merger.Rekey(i, WithEarlierWord(merger.MergedId(id), begin));
  }
  merger.Finish();
}

}  // namespace

void ReadKenlmWords(Input& input, std::span<const uint32_t> unreachable, ModelFile& model) {
  for (uint32_t id = 0; id < model.unigrams.size(); ++id) {
    std::string_view word = input.TakeThrough('\0', kMaxLineBytes);
    if (!word.ends_with('\0')) throw BadFile("the KenLM binary is truncated in its words");
    word.remove_suffix(1);
    Require(id != kUnknown || word == "<unk>", "words");
    model.AddWord(std::ranges::binary_search(unreachable, id) ? "" : word);
  }
  Require(input.Peek(1).empty(), "words");
}

ModelFile ReadKenlm(Input& input, const Fold& fold) {
  ModelFile model;
  const Header header = ReadHeader(input, model);
  if (header.type < kTrie) {
    ReadProbing(input, header, model);
    ReadKenlmWords(input, {}, model);
    MergeSentenceStarts(fold, model);
  } else {
    const bool is_both = header.type == kQuantizedCompressedTrie;
    ReadKenlmTrie(input, is_both || header.type == kQuantizedTrie,
                  is_both || header.type == kCompressedTrie, fold, model);
  }
  return model;
}

}  // namespace miops::language_model
