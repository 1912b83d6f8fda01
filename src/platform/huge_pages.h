// Huge pages for the host's large buffers.
#pragma once

#include <sys/mman.h>

#include <cstdint>

namespace miops {

constexpr uintptr_t kHugePage = 2 << 20;

// Call this before filling a large buffer. One that is fresh from the system, as XLA's are, takes
// its page faults 4 KiB at a time, which costs more than most kernels do.
inline void PreferHugePages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#if defined(MADV_HUGEPAGE)
  const auto start = reinterpret_cast<uintptr_t>(data);
  const uintptr_t first = (start + kHugePage - 1) / kHugePage * kHugePage;
  const uintptr_t end = (start + bytes) / kHugePage * kHugePage;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

}  // namespace miops
