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

  // Lists those within reach, in the order that ties take. The first is the leader's by the first
  // token, even if that is taken, since it may set the floor. They are whole after LookUpWords.
  std::span<const Growth> List(Places beam, const Frame<Real>& frame, const Stays<Real>& stays,
                               const Gaps& gaps, const Scorer& scorer) {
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
      const auto counts = [&](int place) {
        const bool is_first = next == growths_.get(), is_near = is_within_reach(place);
        return is_first | (is_near & !is_taken[place]);
      };
      while (end > 0 && !is_within_reach(end - 1)) --end;

      if (const std::optional<Piece> piece = scorer.OnlyPieceOf(label)) {
        for (int place = 0; place < end; ++place) {
          const Held& parent = *beam[place];
          const auto& [closed, open] = parent.language;
          const OpenWord* longer =
              has_words ? words_.Request(piece->After(open.key), parent.live_match) : &open;
          const double total = Growing(parent, label, token.score);
          *next = {&closed, longer, parent.closed_key, total, move, place};
          next += counts(place);
        }
      } else {
        for (int place = 0; place < end; ++place) {
          if (!counts(place)) continue;
          Language& language = *next_language++ = beam[place]->language;
          scorer.Append(language, label);
          const double total = Growing(*beam[place], label, token.score);
          *next++ = {
              &language.closed, &language.open, scorer.KeyOf(language.closed), total, move, place};
        }
      }
    }
    words_.PrefetchNew(scorer.tables());
    return {growths_.get(), next};
  }

  void LookUpWords(const Scorer& scorer) { words_.LookUpNew(scorer); }

 private:
  std::unique_ptr<Growth[]> growths_;
  std::unique_ptr<Language[]> languages_;  // Of those whose label does more than spell.
  WordCache words_;
};

}  // namespace miops::ctc_beam
