// How a team reads a frame. In each round a member loads all its packs, and only then uses them.
#pragma once

#include "sequence/scored_class.h"
#include "sequence/team.h"

namespace miops::sequence {

// One member's logits of one round, in rising order of class. Any outside the frame are -inf.
template <class T, int kPacks>
struct Round {
  Pack<T, kLogitsPack> packs[kPacks];
  int first_class, pack_distance;

  static MIOPS_DEVICE constexpr int Size() { return kPacks * kLogitsPack; }
  MIOPS_DEVICE RealOf<T> Score(int i) const {
    return Widen(packs[i / kLogitsPack][i % kLogitsPack]);
  }
  MIOPS_DEVICE int Class(int i) const {
    return first_class + i / kLogitsPack * pack_distance + i % kLogitsPack;
  }
};

template <int kPacks, class T, class Use>
MIOPS_DEVICE void ReadInRoundsOf(const T* logits, int classes, Team team, Use use) {
  const int pack_distance = team.width * kLogitsPack;
  for (int first = team.member * kLogitsPack - Lead<kLogitsPack>(logits); first < classes;
       first += kPacks * pack_distance) {
    Round<T, kPacks> round;
    round.first_class = first;
    round.pack_distance = pack_distance;
    const int end = first + (kPacks - 1) * pack_distance + kLogitsPack;
    if (first >= 0 && end <= classes) {
      MIOPS_UNROLL
      for (int i = 0; i < kPacks; ++i) {
        round.packs[i] = LoadAligned<kLogitsPack>(logits + first + i * pack_distance);
      }
    } else {
      const T fill = Narrow<T>(-kInfinity<RealOf<T>>);
      MIOPS_UNROLL
      for (int i = 0; i < kPacks; ++i) {
        const int at = first + i * pack_distance;
        round.packs[i] = Load<kLogitsPack>(logits + at, -at, classes - at, fill);
      }
    }
    use(round);
  }
}

// Calls use(round) on each of this member's rounds.
template <class T, class Use>
MIOPS_DEVICE void ReadInRounds(const T* logits, int classes, Team team, Use use) {
  if (classes < kLogitsPack * team.width) {
    ReadInRoundsOf<1>(logits, classes, team, use);
  } else {
    ReadInRoundsOf<kLogitsPacks>(logits, classes, team, use);
  }
}

// Calls body(scored class) on this member's part of a frame, in rising order of class.
template <class T, class Body>
MIOPS_DEVICE void ForOwnClasses(const T* logits, int classes, Team team, Body body) {
  ReadInRounds(logits, classes, team, [&](const auto& round) {
    constexpr int kSize = std::decay_t<decltype(round)>::Size();
    MIOPS_UNROLL
    for (int i = 0; i < kSize; ++i) {
      body(ScoredClass<RealOf<T>>{.score = round.Score(i), .label = round.Class(i)});
    }
  });
}

}  // namespace miops::sequence
