#include "language_model/merging.h"

#include <algorithm>
#include <utility>

#include "language_model/key_index.h"

namespace miops::language_model {
namespace {

using std::string_view;

// A tie goes by the back-off weight, so that the order of a file does not matter.
bool IsLikelier(Weights one, Weights other) {
  return std::pair(one.score, one.back_off) > std::pair(other.score, other.back_off);
}

void KeepLikelier(Entry& kept, const Entry& other) {
  const auto weights_of = [](const Entry& entry) {
    return Weights{BitCast<float>(entry.first), BitCast<float>(entry.second)};
  };
  if (IsLikelier(weights_of(other), weights_of(kept))) kept = other;
}

// True if each folded byte tells which byte it was, as with a model of one case. Then no words can
// have met, and this is several times quicker than hashing them to find that out.
bool CanBeUnfolded(string_view words, string_view folded) {
  if (words.size() != folded.size()) return false;
  char sources[256];
  for (size_t i = 0; i < words.size(); ++i) sources[uint8_t(folded[i])] = words[i];
  for (size_t i = 0; i < words.size(); ++i) {
    if (sources[uint8_t(folded[i])] != words[i]) return false;
  }
  return true;
}

std::vector<uint64_t> KeysOf(string_view words) {
  std::vector<uint64_t> keys;
  uint64_t key = 0;
  for (const char byte : words) {
    if (byte == '\0') keys.push_back(key);
    key = byte == '\0' ? 0 : WithByte(key, byte);
  }
  return keys;
}

// For each word, the first id that has the same. An empty word is like no other.
std::vector<uint32_t> FirstIdsOf(string_view words) {
  constexpr size_t kAhead = 16;  // Words whose slots are on their way from memory.
  const std::vector<uint64_t> keys = KeysOf(words);
  std::vector<uint32_t> first_ids(keys.size());
  KeyIndex index(keys.size());
  for (uint32_t id = 0; id < keys.size(); ++id) {
    if (id + kAhead < keys.size()) index.Prefetch(keys[id + kAhead]);
    first_ids[id] = keys[id] == 0 ? id : index.FindOrAdd(keys[id], id);
  }
  return first_ids;
}

bool AreAllDistinct(const std::vector<uint32_t>& first_ids) {
  uint32_t id = 0;
  return std::ranges::all_of(first_ids, [&](uint32_t first) { return first == id++; });
}

// For each word, the id of the likeliest that folds as it does. `groups` has the first such id.
std::vector<uint32_t> LikeliestIds(const std::vector<uint32_t>& groups, const ModelFile& model) {
  const std::vector<uint32_t> first_copies = FirstIdsOf(model.words);
  std::vector<uint32_t> likeliest = groups;
  for (uint32_t id = 0; id < groups.size(); ++id) {
    uint32_t& best = likeliest[groups[id]];
    // KenLM never reaches the second copy of a word, and the unknown word's id is fixed.
    if (first_copies[id] != id || best == kUnknown) continue;
    if (IsLikelier(model.unigrams[id], model.unigrams[best])) best = id;
  }
  for (uint32_t id = 0; id < groups.size(); ++id) likeliest[id] = likeliest[groups[id]];
  return likeliest;
}

}  // namespace

Merger::Merger(ModelFile& model, const Fold& fold, bool may_have_copies) : model_(model) {
  std::string folded = fold(model.words);
  std::vector<uint32_t> groups;
  if (may_have_copies || !CanBeUnfolded(model.words, folded)) {
    groups = FirstIdsOf(folded);
    if (groups.size() != model.unigrams.size()) throw BadFile("folding lost or made a word");
  }
  if (AreAllDistinct(groups)) {
    model.words = std::move(folded);
    return;
  }
  merged_ids_ = LikeliestIds(groups, model);
  model.words.clear();
  const char* word = folded.c_str();
  for (uint32_t id = 0; id < groups.size(); ++id, word += strlen(word) + 1) {
    if (merged_ids_[id] == id) model.words += word;
    model.words += '\0';
  }
}

void Merger::Finish() {
  if (moves_.empty()) return;
  LargeVector<Entry>& ngrams = model_.ngrams;

  // Take out the n-grams that move, and keep the likeliest for each new key.
  LargeVector<Entry> moved;
  KeyIndex first_copies(moves_.size()), places(moves_.size());
  for (const Move& move : moves_) {
    Entry entry = ngrams[move.ngram];
    ngrams[move.ngram].key = 0;
    if (first_copies.FindOrAdd(entry.key, move.ngram) != move.ngram) continue;
    entry.key = move.key;
    const uint32_t place = places.FindOrAdd(entry.key, moved.size());
    if (place == moved.size()) moved.push_back(entry);
    KeepLikelier(moved[place], entry);
  }
  const auto is_taken = [](const Entry& entry) { return entry.key == 0; };
  std::erase_if(ngrams, is_taken);

  // Each meets an n-gram that has its key, or goes at the end.
  for (Entry& entry : ngrams) {
    const uint32_t place = places.Find(entry.key);
    if (place == KeyIndex::kAbsent || is_taken(moved[place])) continue;
    KeepLikelier(entry, moved[place]);
    moved[place].key = 0;
  }
  std::ranges::remove_copy_if(moved, std::back_inserter(ngrams), is_taken);
}

}  // namespace miops::language_model
