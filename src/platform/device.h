// Where a module's kernels run. device.cc answers for the CPU, and device.hip for a GPU.
#pragma once

namespace miops {

// A stream on a GPU, and XLA's thread pool on the CPU.
struct Device {
  void* handle;
};

bool RunsOnGpu();

// The chips that the kernels were built for, between commas. It is empty on the CPU.
const char* BuiltArchitectures();

}  // namespace miops
