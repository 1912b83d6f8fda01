// The emulator's controls, for the test module.
#pragma once

#include <map>
#include <string>

namespace emulator {

// Run the last block and the last wave first. A missing barrier shows in one order or the other.
extern bool run_in_reverse;

// How many threads have run each kernel.
std::map<std::string, long>& KernelRuns();

// Launches one of a few small kernels that hardware would refuse, and returns the error.
std::string Misbehave(const std::string& fault);

}  // namespace emulator
