// The growing of a frame's hypotheses on the CPU.
#pragma once

#include <memory>

#include "ctc_beam/stays_cpu.h"
#include "ctc_beam/word_cache.h"

namespace miops::ctc_beam {

// A candidate that grows. Most labels only spell, and then it shares its parent's closed words.
struct Growth {
  const ClosedWords* closed;
  const OpenWord* open;
  uint64_t closed_key;
  double total;
  int move, place;
};

template <class Real>
class Growths {
 public:
  explicit Growths(int most_candidates)
      : growths_(new Growth[most_candidates]),
        languages_(new Language[most_candidates]),
        words_(most_candidates) {}

  // Lists those that are within reach and may beat that rank, in the order that ties take. The
  // first is the leader's by the first token, even if that is taken, since it may set the floor.
  std::span<const Growth> List(Places beam, const Frame<Real>& frame, const Stays<Real>& stays,
                               const Gaps& gaps, double rank_to_beat, const Scorer& scorer) {
    const bool has_words = scorer.tables().Exist();
    words_.StartFrame();
    Growth* next = growths_.get();
    Language* next_language = languages_.get();
    int end = beam.size();  // Each token is within reach of fewer places than the one before.
    for (int move = 1; move < frame.Moves() && end > 0; ++move) {
      const auto token = frame.TokenOf(move);
      const int label = static_cast<int>(token.label);
      const uint8_t* const is_taken = stays.AreTaken(move);
      const auto is_within_reach = [&](int place) {
        const double rank = beam[place]->total + beam[place]->language_total;
        return gaps.IsWithinReach(rank + token.score, move, place);
      };
      while (end > 0 && !is_within_reach(end - 1)) --end;

      const Piece piece = scorer.FirstPieceOf(label);
      const bool only_spells = !has_words || scorer.OnlySpells(piece);
      const bool has_ceiling = only_spells && Prospects::CeilingHoldsFor(piece, scorer.tables());
      const double least = has_ceiling ? rank_to_beat : kImpossible;
      int parents[kMaxBeam], parent_count = 0;
      for (int place = 0; place < end; ++place) {
        const Held& parent = *beam[place];
        const bool is_first = (move == 1) & (place == 0), is_near = is_within_reach(place);
        const bool is_hopeless = parent.total + token.score + parent.prospects.ceiling < least;
        parents[parent_count] = place;
        parent_count += is_first | (is_near & !is_taken[place] & !is_hopeless);
      }

      for (const int place : std::span(parents, parent_count)) {
        const Held& parent = *beam[place];
        const double total = Growing(parent, label, token.score);
        if (only_spells) {
          const auto& [closed, open] = parent.language;
          const OpenWord* longer =
              has_words ? words_.Request(piece.After(open.key), parent.prospects.match) : &open;
          *next++ = {&closed, longer, parent.closed_key, total, move, place};
        } else {
          Language& language = *next_language++ = parent.language;
          scorer.Append(language, label);
          *next++ = {
              &language.closed, &language.open, scorer.KeyOf(language.closed), total, move, place};
        }
      }
    }
    words_.LookUpNew(scorer);
    return {growths_.get(), next};
  }

 private:
  std::unique_ptr<Growth[]> growths_;
  std::unique_ptr<Language[]> languages_;  // Of those whose label does more than spell.
  WordCache words_;
};

}  // namespace miops::ctc_beam
