// Makes one word of those that fold together, such as "The" and "the".
//
// The likeliest spelling keeps its id and gets the n-grams of the others. Where two n-grams then
// meet, the likelier stays. The other ids remain, since a probing binary's keys are made of them,
// but their words become empty, so nothing leads to them.
#pragma once

#include "language_model/model_file.h"

namespace miops::language_model {

class Merger {
 public:
  // Folds and merges the model's words, which must all have been read.
  Merger(ModelFile& model, const Fold& fold, bool may_have_copies = false);

  bool HasMerged() const { return !merged_ids_.empty(); }

  // The id that takes the place of one in the file, if any words have merged.
  uint32_t MergedId(uint32_t id) const { return merged_ids_[id]; }

  // Notes the key that one of the model's n-grams has with merged ids.
  void Rekey(size_t ngram, uint64_t key) {
    if (key != model_.ngrams[ngram].key) moves_.push_back({key, static_cast<uint32_t>(ngram)});
  }

  // Gives the n-grams those keys.
  void Finish();

 private:
  struct Move {
    uint64_t key;
    uint32_t ngram;
  };

  ModelFile& model_;
  std::vector<uint32_t> merged_ids_;
  LargeVector<Move> moves_;
};

}  // namespace miops::language_model
