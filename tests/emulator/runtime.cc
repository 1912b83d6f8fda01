// HIP's host calls, on a machine with two GPUs. The module has code for the first one only.
#include <hip/hip_runtime.h>

#include <csignal>
#include <mutex>
#include <utility>

#include "emulator.h"

namespace emulator {

int current_gpu = 0;
long kernel_queries = 0;

namespace {

std::mutex one_call_at_a_time;
hipError_t last_error = hipSuccess;

bool HasCode(int gpu) { return gpu == 0; }

}  // namespace

std::map<std::string, long>& KernelRuns() {
  static std::map<std::string, long> runs;
  return runs;
}

long* RegisterKernel(const char* name) { return &KernelRuns()[name]; }

}  // namespace emulator

using namespace emulator;

hipError_t hipGetDevice(int* gpu) {
  *gpu = current_gpu;
  return hipSuccess;
}

hipError_t hipGetDeviceCount(int* count) {
  *count = 2;
  return hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int gpu) {
  properties->gcnArchName = HasCode(gpu) ? built_architecture : "gfx90a:sramecc+:xnack-";
  return hipSuccess;
}

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int) {
  *value = attribute == hipDeviceAttributeMultiprocessorCount ? multiprocessors : shared_limit;
  return hipSuccess;
}

hipError_t hipOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int threads,
                                                        size_t) {
  *blocks = kThreadLimit / threads;
  return hipSuccess;
}

hipError_t hipFuncGetAttributes(hipFuncAttributes*, const void*) {
  const std::lock_guard lock(one_call_at_a_time);
  ++kernel_queries;
  if (HasCode(current_gpu)) return hipSuccess;
  last_error = "invalid device function";
  return last_error;
}

hipError_t hipLaunchKernel(const void* address, dim3 blocks, dim3 threads, void** arguments,
                           size_t shared_bytes, hipStream_t) {
  const std::lock_guard lock(one_call_at_a_time);
  if (!HasCode(current_gpu)) raise(SIGSEGV);  // As HIP 7.2 does.
  const Kernel& kernel = *static_cast<const Kernel*>(address);
  return Run(blocks.x, threads.x, shared_bytes, [&] {
    ++*kernel.runs;
    kernel.run_thread(arguments[0]);
  });
}

hipError_t hipGetLastError() {
  const std::lock_guard lock(one_call_at_a_time);
  return std::exchange(last_error, hipSuccess);
}
