// What the GPU kernels that work on single frames share.
#pragma once

#include "ctc/row.h"
#include "platform/wave.h"

namespace miops::ctc {

// A team of threads takes a frame, and each thread loads this many logits at once.
constexpr int kLogitsPerThread = 16;
// Logits are loaded in packs of this many where every frame is aligned for it, and else one by one.
constexpr int kLogitsPack = 4;

// The narrowest team, a power of two up to a block, that has `threads` threads.
inline int TeamWidth(int64_t threads) {
  int width = 4;  // Fewer would waste memory sectors.
  while (width < Min<int64_t>(threads, kBlockThreads)) width *= 2;
  return width;
}

// Calls `body` with a value of the logits' type, and the pack size as a std::integral_constant.
template <class Body>
void DispatchLogits(const Batch& batch, const void* other, Body body) {
  DispatchFloat(batch.dtype, [&](auto logit) {
    constexpr int kAlignment = alignof(Pack<decltype(logit), kLogitsPack>);
    const bool packs = batch.classes % kLogitsPack == 0 && IsAligned(batch.logits, kAlignment) &&
                       IsAligned(other, kAlignment);
    packs ? body(logit, std::integral_constant<int, kLogitsPack>{})
          : body(logit, std::integral_constant<int, 1>{});
  });
}

}  // namespace miops::ctc
