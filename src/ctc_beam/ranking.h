// The order of a frame's candidates, on every platform.
#pragma once

#include "ctc_beam/beam.h"

namespace miops::ctc_beam {

// A candidate as one number, of which the least is the best. From the top, its bits say whether it
// is dominated, its score, its serial number, and whether it can finish.
//
// Serial numbers break ties. They count the unextended hypotheses first, and then the extensions by
// token, by cuts and by slot.
struct Rank {
  static constexpr int kSerialBits = 21;
  static_assert((1 + (kMaxBeam << kMaxCuts)) * kMaxBeam < 1 << kSerialBits);
  static constexpr int kScoreShift = kSerialBits + 1;
  static constexpr int64_t kDominated = int64_t{1} << (kScoreShift + 32);
  static constexpr int64_t kAfterAll = 2 * kDominated;

  static MIOPS_INLINE int64_t Of(float score, int serial, bool can_finish) {
    // Adding 0 turns -0 into 0.
    return int64_t{Reversed(BitCast<uint32_t>(score + 0.0f))} << kScoreShift | serial << 1 |
           can_finish;
  }
  // No candidate with that score has a higher rank, unless it is dominated.
  static MIOPS_INLINE int64_t Last(float score) { return Of(score, LowBits(kSerialBits), true); }
  static MIOPS_INLINE float Score(int64_t rank) {
    return BitCast<float>(Reversed(static_cast<uint32_t>(rank >> kScoreShift)));
  }
  static MIOPS_INLINE int Serial(int64_t rank) { return rank >> 1 & LowBits(kSerialBits); }
  static MIOPS_INLINE bool CanFinish(int64_t rank) { return rank & 1; }

 private:
  // Between a float's bits and a number that falls as the float rises. It is its own inverse.
  static MIOPS_INLINE uint32_t Reversed(uint32_t bits) {
    return bits >> 31 ? bits : bits ^ 0x7fffffff;
  }
};

// Equal for two candidates to which any further frames add the same, so that one is dominated.
MIOPS_INLINE uint64_t MergeKey(const ClosedWords& closed, const OpenWord& open, int last_label) {
  return FollowedBy(Scorer::KeyOf(closed, open), static_cast<uint32_t>(last_label));
}

}  // namespace miops::ctc_beam
