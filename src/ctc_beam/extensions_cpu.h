// Lists and scores a frame's extensions on the CPU.
#pragma once

#include <memory>

#include "ctc_beam/unextended_cpu.h"
#include "ctc_beam/word_cache_cpu.h"

namespace miops::ctc_beam {

// With a plain token, an extension's two parts are shared with others.
struct Extension {
  const ClosedWords* closed;
  const OpenWord* open;
  double total;
  int16_t token, slot;
  uint32_t cuts;
};

template <class Real>
class Extensions {
 public:
  Extensions(int classes, int most_extensions)
      : is_small_(classes <= kMaxBeam),
        extensions_(new Extension[most_extensions]),
        texts_(new TextState[most_extensions]),
        words_(most_extensions) {}

  // Lists those that pass step 2 and may beat that score, in the order of ranking.h. The first is
  // slot 0's by the first token, even if that is merged, since it may set the cutoff.
  std::span<const Extension> List(Slots beam, const Frame<Real>& frame,
                                  const UnextendedBeam<Real>& unextended, const Pruning& pruning,
                                  double score_to_beat, const Scorer& scorer) {
    // The second bound is for a repeat of the last label, which extends only paths in a blank.
    double scores[kMaxBeam], bounds[kMaxBeam][2];
    int lasts[kMaxBeam];
    for (int slot = 0; slot < std::ssize(beam); ++slot) {
      const Slot& self = *beam[slot];
      scores[slot] = self.total + self.text_total;
      bounds[slot][0] = scores[slot] + self.most_gain;
      bounds[slot][1] = self.in_blank + self.text_total + self.most_gain;
      lasts[slot] = self.last;
    }
    words_.StartFrame();
    Extension* next = extensions_.get();
    TextState* next_text = texts_.get();
    int end = beam.size();  // Each token is worth scoring for fewer slots than the one before.
    for (int16_t token = 0; token < std::ssize(frame.tokens); ++token) {
      const double score = frame.tokens[token].score;
      const int label = static_cast<int>(frame.tokens[token].label);
      const int always = token == 0;  // The slots that are listed whatever their score.
      while (end > always && !pruning.IsWorthScoring(scores[end - 1] + score)) --end;
      if (end == 0) break;

      const uint16_t* const merged_cuts = unextended.MergedCuts(token);
      const auto& [shape, is_bounded, choices, _] = Describe(token, label, scorer);
      const auto& [piece, starts_word, is_plain] = shape;
      const bool has_letters = !piece.IsEmpty();
      const double least = is_bounded ? score_to_beat - score : kImpossible;
      for (uint32_t cuts = 0; cuts < choices; ++cuts) {
        int16_t parents[kMaxBeam];
        parents[0] = 0;
        int parent_count = cuts == 0 ? always : 0;
        for (int slot = parent_count; slot < end; ++slot) {
          parents[parent_count] = slot;
          const double bound = bounds[slot][lasts[slot] == label];
          parent_count += pruning.IsWorthScoring(scores[slot] + score) & (bound >= least) &
                          !HasBit(merged_cuts[slot], cuts);
        }

        for (const int16_t slot : std::span(parents, parent_count)) {
          Slot& parent = *beam[slot];
          const double total = ExtendedPaths(parent, label, score);
          if (is_plain & parent.takes_plain_letters) {
            if (starts_word && !parent.has_spaced) parent.AddSpace(scorer);
            const TextState& text = starts_word ? parent.spaced : parent.text;
            const uint64_t key = starts_word ? parent.spaced_cache_key : parent.cache_key;
            const OpenWord* open = has_letters ? words_.Spelt(text, key, piece) : &text.open;
            *next = {&text.closed, open, total, token, slot, cuts};
            next += cuts == 0;  // It has no place for a cut.
            continue;
          }
          TextState& text = *next_text = parent.text;
          if (!scorer.Append(text, label, cuts)) continue;
          *next++ = {&text.closed, &text.open, total, token, slot, cuts};
          ++next_text;
        }
      }
    }
    words_.LookUpNew(scorer);
    return {extensions_.get(), next};
  }

 private:
  struct TokenFacts {
    Scorer::TokenShape shape;
    bool is_bounded;
    uint32_t choices;  // Of cuts.
    int label = -1;
  };

  // They last until the next frame. A small vocabulary has room for each class's, found only once.
  const TokenFacts& Describe(int token, int label, const Scorer& scorer) {
    TokenFacts& facts = facts_[is_small_ ? label : token];
    if (facts.label == label) return facts;
    facts.label = label;
    facts.shape = scorer.ShapeOf(label);
    facts.is_bounded = IsBounded(facts.shape, scorer.tables());
    facts.choices = 1u << Min<int>(scorer.FirstPieceOf(label).cuts, scorer.tables().cuts);
    return facts;
  }

  const bool is_small_;
  std::unique_ptr<Extension[]> extensions_;
  std::unique_ptr<TextState[]> texts_;  // Of those whose token is not plain.
  TokenFacts facts_[kMaxBeam];
  WordCache words_;
};

}  // namespace miops::ctc_beam
