// A team is the neighbouring GPU threads that take one frame. It has 2^bits members, from 4 to a
// whole block, so that narrow frames leave few lanes idle and wide ones are read quickly.
#pragma once

#include "platform/math.h"
#include "platform/pack.h"
#include "platform/wave.h"
#include "sequence/logits.h"

namespace miops::sequence {

struct Team {
  int member, width;

  static MIOPS_DEVICE Team OfThisThread(int bits) {
    const int width = 1 << bits;
    return {.member = static_cast<int>(threadIdx.x) & (width - 1), .width = width};
  }
};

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

inline int64_t WidthToFillChip(const Logits& logits) {
  constexpr int64_t kEnoughThreads = 1 << 17;  // For a large GPU.
  return kEnoughThreads / Max<int64_t>(1, logits.rows * logits.frames);
}

// The team for a kernel that spreads all the frames over the chip.
inline int TeamBitsAcrossChip(const Logits& logits, int64_t useful_width) {
  // A narrow team that takes several rounds leaves fewer lanes idle in the last one.
  constexpr int kMostRounds = 8;
  // With narrower teams, so many frames are in flight that they leave the cache before their scores
  // are gathered.
  constexpr int64_t kLeastWanted = 32;
  const int64_t for_few_rounds = CeilDiv(useful_width, kMostRounds);
  const int64_t wanted = Max(kLeastWanted, Max(for_few_rounds, WidthToFillChip(logits)));
  return TeamBits(Min(useful_width, wanted));
}

// Gives each frame of each row a team, in blocks of kBlockThreads, or of one wider team. A row's
// last block may have teams past its last frame.
struct FrameGrid {
  int team_bits;
  uint32_t blocks_per_row;

  static FrameGrid Of(int frames, int team_bits) {
    const int64_t blocks = CeilDiv(Max(1, frames), Max(1, kBlockThreads >> team_bits));
    return {.team_bits = team_bits, .blocks_per_row = static_cast<uint32_t>(blocks)};
  }

  int BlockThreads() const { return Max(kBlockThreads, 1 << team_bits); }

  MIOPS_DEVICE int64_t Row() const { return Block() / blocks_per_row; }
  MIOPS_DEVICE int FirstFrame() const {
    return Block() % blocks_per_row * (blockDim.x >> team_bits);
  }
  MIOPS_DEVICE int Frame() const { return FirstFrame() + (threadIdx.x >> team_bits); }

  // Last block first: whatever wrote or read the logits before has left their end in the cache.
  static MIOPS_DEVICE uint32_t Block() { return gridDim.x - 1 - blockIdx.x; }
};

}  // namespace miops::sequence
