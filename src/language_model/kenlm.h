// KenLM's binaries, format version 5: a header, the n-grams as hash tables or as a trie, and then
// the words. Numbers are in the writer's byte order, and weights are log10.
#pragma once

#include "language_model/model_file.h"

namespace miops::language_model {

constexpr std::string_view kKenlmMagic = "mmap lm http://kheafield.com/code ";

ModelFile ReadKenlm(Input& input, const Fold& fold);

// Reads what follows a trie's header, into a model that has its counts.
void ReadKenlmTrie(Input& input, bool is_quantized, bool is_compressed, const Fold& fold,
                   ModelFile& model);

// Reads the words that end a binary. Those of the `unreachable` ids, which ascend, become empty.
void ReadKenlmWords(Input& input, std::span<const uint32_t> unreachable, ModelFile& model);

inline void Require(bool is_sound, const char* part) {
  if (!is_sound) throw BadFile(std::string("the KenLM binary is corrupt in its ") + part);
}

}  // namespace miops::language_model
