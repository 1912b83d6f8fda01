// Builds a model's table of words and their prefixes, which ops/ctc_beam/tables.py describes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "language_model/model_file.h"

namespace miops::language_model {

// All text is UTF-8.
struct Spelling {
  std::string_view words;            // Folded, and laid out as in a ModelFile.
  std::string_view characters;       // Those that the vocabulary can put in a word.
  std::vector<std::string> markers;  // Words that those characters do not spell.
};

struct WordTable {
  Table table;
  size_t spellable_words;
};

// An entry that starts no spellable word has a score of -inf.
WordTable BuildWordTable(const Spelling& spelling, std::span<const Weights> unigrams);

}  // namespace miops::language_model
