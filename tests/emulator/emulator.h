// What the emulator's parts share, and its controls for the test module.
#pragma once

#include <hip/hip_runtime.h>

#include <functional>
#include <map>
#include <string>

namespace emulator {

inline size_t shared_limit = 64 << 10;  // AMD's, unless a test changes it.
constexpr unsigned kThreadLimit = 1024;

// Runs `kernel` for each thread of a grid. Only one grid may run at a time.
hipError_t Run(unsigned blocks, unsigned threads, size_t dynamic_shared_bytes,
               const std::function<void()>& kernel);

// Run the last block and the last wave first. A missing barrier shows in one order or the other.
extern bool run_in_reverse;

// If it is not 0, blocks that wait for each other take turns at random.
extern unsigned schedule_seed;

// Each holds one block. The chip reports them all, although other work may fill some.
extern int multiprocessors, busy_multiprocessors;

// 0, or 1 for a GPU that the module has no code for.
extern int current_gpu;
// How often hipFuncGetAttributes was called.
extern long kernel_queries;

// How many threads have run each kernel.
std::map<std::string, long>& KernelRuns();

// Launches one of a few small kernels that hardware would refuse, and returns the error.
std::string Misbehave(const std::string& fault);

}  // namespace emulator
