// Lists and scores a frame's extensions on the CPU.
#pragma once

#include <memory>

#include "ctc_beam/unextended_cpu.h"
#include "ctc_beam/word_cache_cpu.h"

namespace miops::ctc_beam {

// Most labels only spell, and then an extension shares its parent's closed words.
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
  explicit Extensions(int most_extensions)
      : extensions_(new Extension[most_extensions]),
        texts_(new TextState[most_extensions]),
        words_(most_extensions) {}

  // Lists those that pass step 2 and may beat that score, in the order of ranking.h. The first is
  // slot 0's by the first token, even if that is merged, since it may set the cutoff.
  std::span<const Extension> List(Slots beam, const Frame<Real>& frame,
                                  const UnextendedBeam<Real>& unextended, const Pruning& pruning,
                                  double score_to_beat, const Scorer& scorer) {
    const bool has_words = scorer.tables().Exist();
    words_.StartFrame();
    Extension* next = extensions_.get();
    TextState* next_text = texts_.get();
    int end = beam.size();  // Each token is worth scoring for fewer slots than the one before.
    for (int16_t token = 0; token < std::ssize(frame.tokens); ++token) {
      const double score = frame.tokens[token].score;
      const int label = static_cast<int>(frame.tokens[token].label);
      const auto sets_cutoff = [&](int slot) { return (token == 0) & (slot == 0); };
      const auto is_worth_scoring = [&](int slot) {
        const double before = beam[slot]->total + beam[slot]->text_total;
        return pruning.IsWorthScoring(before + score) | sets_cutoff(slot);
      };
      while (end > 0 && !is_worth_scoring(end - 1)) --end;
      if (end == 0) break;

      const uint16_t* const merged_cuts = unextended.MergedCuts(token);
      const Piece piece = scorer.FirstPieceOf(label);
      const bool only_spells = !has_words || scorer.OnlySpells(piece);
      const bool is_bounded = only_spells && Slot::BoundHoldsFor(piece, scorer.tables());
      const double least = is_bounded ? score_to_beat : kImpossible;
      const uint32_t choices = 1u << Min<uint32_t>(piece.cuts, scorer.tables().cuts);
      for (uint32_t cuts = 0; cuts < choices; ++cuts) {
        int16_t parents[kMaxBeam];
        int parent_count = 0;
        for (int slot = 0; slot < end; ++slot) {
          const Slot& parent = *beam[slot];
          const bool is_hopeless = parent.total + score + parent.upper_bound < least;
          const bool is_new = !HasBit(merged_cuts[slot], cuts);
          parents[parent_count] = slot;
          parent_count +=
              (sets_cutoff(slot) & (cuts == 0)) | (is_worth_scoring(slot) & is_new & !is_hopeless);
        }

        for (const int16_t slot : std::span(parents, parent_count)) {
          const Slot& parent = *beam[slot];
          const double total = ExtendedPaths(parent, label, score);
          if (only_spells & parent.takes_plain_letters) {
            const OpenWord* open = has_words ? words_.Spelt(parent, label) : &parent.text.open;
            *next = {&parent.text.closed, open, total, token, slot, cuts};
            next += cuts == 0;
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
  std::unique_ptr<Extension[]> extensions_;
  std::unique_ptr<TextState[]> texts_;  // Of those whose label does more than spell.
  WordCache words_;
};

}  // namespace miops::ctc_beam
