// Walks through global memory with a stride, in as few instructions as a GPU can.
#pragma once

#include "platform/hints.h"

namespace miops::ctc {

template <class T>
struct Cursor {
  using Byte = std::conditional_t<std::is_const_v<T>, const char, char>;

  T* current;
  int stride;  // From one step to the next. It may be negative.

  MIOPS_DEVICE T& operator[](int step) const {
    // In bytes, an unrolled step's address is a single multiply-add.
    const int64_t offset = int64_t{stride} * (step * static_cast<int>(sizeof(T)));
    return *InGlobalMemory(reinterpret_cast<T*>(reinterpret_cast<Byte*>(current) + offset));
  }
  MIOPS_DEVICE void Advance(int steps) {
    current = &(*this)[steps];
    KeepInRegister(current);
    KeepInRegister(stride);
  }
};

}  // namespace miops::ctc
