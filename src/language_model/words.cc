#include "language_model/words.h"

#include <cmath>

#include "language_model/key_index.h"

namespace miops::language_model {
namespace {

using std::string_view;

string_view PopCharacter(string_view& text) {
  size_t size = 1;
  while (size < text.size() && (text[size] & 0xc0) == 0x80) ++size;
  const string_view character = text.substr(0, size);
  text.remove_prefix(size);
  return character;
}

class WordEntries {
 public:
  WordEntries(const Spelling& spelling, std::span<const Weights> unigrams) : unigrams_(unigrams) {
    for (string_view rest = spelling.characters; !rest.empty();) {
      characters_.FindOrAdd(KeyOf(PopCharacter(rest)), 0);
    }
    for (const std::string& marker : spelling.markers) markers_.FindOrAdd(KeyOf(marker), 0);
  }

  // Returns whether the word can be spelt.
  bool Add(string_view word, uint32_t id) {
    const float score = unigrams_[id].score;
    const uint64_t key = KeyOf(word);
    uint32_t& owner = EntryOf(key).second;
    if (owner == kUnknown || score > unigrams_[owner].score) owner = id;

    if (markers_.Find(key) != KeyIndex::kAbsent || !FindPrefixes(word)) return false;
    for (auto prefix = prefixes_.rbegin(); prefix != prefixes_.rend(); ++prefix) {
      uint32_t& best = EntryOf(*prefix).first;
      // A shorter prefix's best is at least as good. At -inf it may have no entry yet.
      if (BitCast<float>(best) >= score && score > -INFINITY) break;
      best = BitCast<uint32_t>(Max(BitCast<float>(best), score));
    }
    return true;
  }

  LargeVector<Entry> Finish() { return std::move(entries_); }

 private:
  // Lists the key after each character, unless the vocabulary lacks one.
  bool FindPrefixes(string_view word) {
    prefixes_.clear();
    uint64_t key = 0;
    while (!word.empty()) {
      const string_view character = PopCharacter(word);
      if (characters_.Find(KeyOf(character)) == KeyIndex::kAbsent) return false;
      // The scorer may be given the longest characters a byte at a time.
      const size_t step = character.size() == 4 ? 1 : character.size();
      for (size_t start = 0; start < character.size(); start += step) {
        key = KeyOf(character.substr(start, step), key);
        prefixes_.push_back(key);
      }
    }
    return !prefixes_.empty();
  }

  Entry& EntryOf(uint64_t key) {
    const uint32_t place = places_.FindOrAdd(key, entries_.size());
    if (place == entries_.size()) {
      if (place == kMaxNgrams) throw BadFile("its words have too many prefixes");
      entries_.push_back({key, BitCast<uint32_t>(-INFINITY), kUnknown});
    }
    return entries_[place];
  }

  std::span<const Weights> unigrams_;
  KeyIndex characters_, markers_, places_;
  std::vector<uint64_t> prefixes_;
  LargeVector<Entry> entries_;
};

}  // namespace

WordTable BuildWordTable(const Spelling& spelling, std::span<const Weights> unigrams) {
  WordEntries entries(spelling, unigrams);
  size_t spellable_words = 0;
  string_view rest = spelling.words;
  for (uint32_t id = 0; id < unigrams.size(); ++id) {
    const size_t end = rest.find('\0');
    if (end == rest.npos) throw std::invalid_argument("each unigram needs a word");
    spellable_words += entries.Add(rest.substr(0, end), id);
    rest.remove_prefix(end + 1);
  }
  return {BuildHashTable(entries.Finish()), spellable_words};
}

}  // namespace miops::language_model
