// A growing map from 64-bit keys to indices, for use while loading.
#pragma once

#include <bit>
#include <random>

#include "language_model/hash_table.h"
#include "language_model/memory.h"

namespace miops::language_model {

class KeyIndex {
 public:
  static constexpr uint32_t kAbsent = UINT32_MAX;

  // It has room for `expected` keys before it grows.
  explicit KeyIndex(size_t expected = 0)
      : slots_(std::bit_ceil(2 * expected + 2)), shift_(64 - std::countr_zero(slots_.size())) {}

  uint32_t Find(uint64_t key) const { return slots_[SlotOf(key)].index; }

  // The key's index, which becomes `index` if the key is new.
  uint32_t FindOrAdd(uint64_t key, uint32_t index) {
    if (2 * filled_ >= slots_.size()) Grow();
    Slot& slot = slots_[SlotOf(key)];
    if (slot.index == kAbsent) {
      slot = {key, index};
      ++filled_;
    }
    return slot.index;
  }

  [[gnu::always_inline]] void Prefetch(uint64_t key) const {
    __builtin_prefetch(&slots_[FirstSlotOf(key)]);
  }

 private:
  struct Slot {
    uint64_t key = 0;
    uint32_t index = kAbsent;
  };

  size_t FirstSlotOf(uint64_t key) const { return Mix(key * salt_) >> shift_; }

  size_t SlotOf(uint64_t key) const {
    size_t slot = FirstSlotOf(key);
    while (slots_[slot].index != kAbsent && slots_[slot].key != key) {
      slot = (slot + 1) & (slots_.size() - 1);
    }
    return slot;
  }

  void Grow() {
    LargeVector<Slot> old(2 * slots_.size());
    old.swap(slots_);
    --shift_;
    for (const Slot& slot : old) {
      if (slot.index != kAbsent) slots_[SlotOf(slot.key)] = slot;
    }
  }

  LargeVector<Slot> slots_;
  int shift_;  // Leaves the bits that number a slot.
  size_t filled_ = 0;
  // So that no file can crowd its keys into one run of slots. No result depends on it.
  uint64_t salt_ = Mix(std::random_device()()) | 1;
};

}  // namespace miops::language_model
