// Sorts numbered items into buckets in shared memory, with a linked list for each bucket.
#pragma once

#include "platform/hints.h"

namespace miops::ctc_beam {

// A barrier must part each use of Clear, Add and ForEachIn from the next kind of use. Threads add
// in any order, so nothing may depend on the order of a bucket's items.
template <int kBuckets, int kItems>
class Chains {
 public:
  // All of the block must call this.
  MIOPS_DEVICE void Clear() {
    if (ThreadAfresh() < kBuckets) firsts_[threadIdx.x] = kEnd;
  }

  // The bucket is the key's remainder.
  MIOPS_DEVICE void Add(uint32_t key, int item) {
    nexts_[item] = static_cast<int16_t>(atomicExch(&firsts_[key % kBuckets], item));
  }

  // Calls body(item) for the items of the key's bucket.
  template <class Body>
  MIOPS_DEVICE void ForEachIn(uint32_t key, Body body) const {
    for (int item = firsts_[key % kBuckets]; item != kEnd; item = nexts_[item]) body(item);
  }

 private:
  static constexpr int kEnd = -1;

  int firsts_[kBuckets];
  int16_t nexts_[kItems];
};

}  // namespace miops::ctc_beam
