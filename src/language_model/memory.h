// Memory for arrays that may be far larger than the caches.
#pragma once

#include <cstdlib>
#include <new>
#include <string>
#include <vector>

#include "platform/huge_pages.h"

namespace miops::language_model {

// Aligns as XLA does, so that a JAX array on the CPU needs no copy. A large array gets huge pages,
// which spare most page faults, and a miss in the page tables at each random access.
template <class T>
struct HugePageAllocator {
  using value_type = T;

  HugePageAllocator() = default;
  template <class Other>
  HugePageAllocator(const HugePageAllocator<Other>&) {}

  T* allocate(size_t size) {
    constexpr size_t kXlaAlignment = 64;
    const size_t bytes = size * sizeof(T);
    void* memory = nullptr;
    if (posix_memalign(&memory, bytes < kHugePage ? kXlaAlignment : kHugePage, bytes) != 0) {
      throw std::bad_alloc();
    }
    PreferHugePages(memory, bytes);
    return static_cast<T*>(memory);
  }

  void deallocate(T* memory, size_t) { std::free(memory); }

  bool operator==(const HugePageAllocator&) const = default;
};

template <class T>
using LargeVector = std::vector<T, HugePageAllocator<T>>;
using LargeString = std::basic_string<char, std::char_traits<char>, HugePageAllocator<char>>;

}  // namespace miops::language_model
