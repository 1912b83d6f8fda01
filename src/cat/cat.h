// Concatenation and its transpose. Whatever the rank and dtype, each part is a matrix of bytes, and
// the parts lie side by side in the joined matrix.
#pragma once

#include <cstdint>
#include <vector>

#include "platform/device.h"

namespace miops::cat {

enum class Direction { kJoin, kSplit };

struct Part {
  char* data;
  int64_t column;  // Where it starts in a joined row.
  int64_t width;   // Never 0.
};

struct Problem {
  Direction direction;
  char* joined;
  int64_t rows, width;
  std::vector<Part> parts;
};

// Each platform implements this.
void Copy(Device device, const Problem& problem);

}  // namespace miops::cat
