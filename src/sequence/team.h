// A team is the neighbouring GPU threads that take one frame. It has 2^bits members, from 4 to a
// whole block, so that narrow frames leave few lanes idle and wide ones are read quickly.
// team_size.h chooses the width.
#pragma once

#include "platform/math.h"
#include "platform/pack.h"
#include "platform/wave.h"
#include "sequence/logits.h"
#include "sequence/team_size.h"

namespace miops::sequence {

struct Team {
  int member, width;

  static MIOPS_DEVICE Team OfThisThread(int bits) {
    const int width = 1 << bits;
    return {.member = static_cast<int>(threadIdx.x) & (width - 1), .width = width};
  }
};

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
