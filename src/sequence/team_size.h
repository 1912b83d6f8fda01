// How wide a frame's team is. Every kernel that gives frames to teams chooses here, on the host.
//
// Where a kernel spreads the frames over the chip, three widths decide it:
//
//   useful     With more, some members would have nothing to load.
//   preferred  The kernel's best on a full chip. A wave's fixed work is most of a narrow frame's,
//              which favours narrow teams. But then so many frames are in flight that wide ones
//              leave the cache before their scores are gathered.
//   filling    With fewer, the batch's frames would not fill the chip.
//
// The team has min(useful, max(preferred, filling)) members, rounded up to a power of two.
#pragma once

#include "platform/pack.h"
#include "sequence/logits.h"

namespace miops::sequence {

// In one round, a member loads this many logits and then uses them. Packs follow the alignment of
// memory, so a frame's first and last may be partial.
constexpr int kLogitsPack = 4;
constexpr int kLogitsPacks = 4;
constexpr int kLogitsPerThread = kLogitsPack * kLogitsPacks;
// Likewise for scores that it gathers one by one.
constexpr int kGathersPerThread = 4;

// The most elements that the packs of one frame cover, in an array that starts at `base`.
template <class T>
int PackedClasses(int classes, const void* base) {
  const bool aligned = classes % kLogitsPack == 0 && IsAligned(base, kLogitsPack * sizeof(T));
  return aligned ? classes : classes + kLogitsPack - 1;
}

// Fewer than 4 members would waste memory sectors.
constexpr int kLeastTeamBits = 2;

// The narrowest team that has this many threads, if a block does.
inline int TeamBits(int64_t threads, int block_threads = kBlockThreads) {
  int bits = kLeastTeamBits;
  while ((1 << bits) < Min<int64_t>(threads, block_threads)) ++bits;
  return bits;
}

// A team this wide reads a frame in one round, and gathers some of its scores in another.
template <class T>
int64_t UsefulTeamWidth(const Logits& logits, int gathers) {
  return Max(CeilDiv(PackedClasses<T>(logits.classes, logits.data), kLogitsPerThread),
             CeilDiv(gathers, kGathersPerThread));
}

// The rule at the top of this file.
inline int TeamBitsPreferring(const Logits& logits, int64_t useful_width, int64_t preferred_width,
                              int block_threads = kBlockThreads) {
  constexpr int64_t kThreadsToFillChip = 1 << 17;  // For a large GPU.
  const int64_t filling_width = kThreadsToFillChip / Max<int64_t>(1, logits.rows * logits.frames);
  return TeamBits(Min(useful_width, Max(preferred_width, filling_width)), block_threads);
}

// For a kernel that only reads its frames.
inline int TeamBitsAcrossChip(const Logits& logits, int64_t useful_width) {
  // A narrow team that takes several rounds leaves fewer lanes idle in the last one.
  constexpr int kMostRounds = 8;
  constexpr int64_t kLeastPreferred = 32;  // For the cache.
  const int64_t preferred = Max(kLeastPreferred, CeilDiv(useful_width, kMostRounds));
  return TeamBitsPreferring(logits, useful_width, preferred);
}

// For one that also gathers `scores` of each frame, and writes them out.
template <class T>
int TeamBitsForWriting(const Logits& logits, int scores, int block_threads) {
  constexpr int kLogitsPerMember = sizeof(T) == 2 ? 80 : 40, kScoresPerMember = 10;
  constexpr int64_t kLeastPreferred = 8;  // Fewer would write parts of memory sectors.
  const int64_t for_work =
      Max(CeilDiv(logits.classes, kLogitsPerMember), CeilDiv(scores, kScoresPerMember));
  const int64_t preferred = Clamp<int64_t>(for_work, kLeastPreferred, kBlockThreads);
  return TeamBitsPreferring(logits, UsefulTeamWidth<T>(logits, scores), preferred, block_threads);
}

// For one that keeps a single value of each frame, and so may have teams of 1 or 2. With so few
// classes, the idle lanes of the usual narrowest team would cost more than the loads.
inline int TeamBitsForOneValue(const Logits& logits, int64_t useful_width) {
  return useful_width <= 2 ? useful_width - 1 : TeamBitsAcrossChip(logits, useful_width);
}

// For one that has all of a row's frames in one block. It may go below the usual narrowest.
inline int TeamBitsInOneBlock(int frames, int64_t useful_width, int block_threads) {
  int bits = TeamBits(useful_width);
  while ((frames << bits) > block_threads) --bits;
  return bits;
}

// For one that gives a team a stretch of a frame: as many classes as it writes in one round. Wide
// teams leave lanes idle in a frame's last stretch. Narrow ones have more stretches, and each reads
// the frame's `rereads` other values again.
inline int64_t Stretches(int classes, int bits) {
  return CeilDiv(classes, kLogitsPerThread << bits);
}
inline int TeamBitsForStretches(int classes, int rereads, int64_t least_width) {
  const auto cost = [&](int bits) {
    return Stretches(classes, bits) * ((kLogitsPerThread << bits) + rereads);
  };
  int best = TeamBits(least_width);
  for (int wider = best + 1; (1 << wider) <= kBlockThreads; ++wider) {
    if (cost(wider) <= cost(best)) best = wider;
  }
  return best;
}

}  // namespace miops::sequence
