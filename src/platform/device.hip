#include <atomic>

#include "platform/device.h"
#include "platform/gpu.h"

// No function here runs at import: if HIP starts before JAX's plugin, JAX's profiler sees no GPU.
namespace miops {
namespace {

// A GPU with a higher number than this works too, but is asked for the kernel at every launch.
constexpr int kRememberedGpus = 256;

#if defined(__CUDACC__)
constexpr char kArchitecturesOption[] = "MIOPS_CUDA_ARCHITECTURES";
constexpr char kOtherAdvice[] = "";
constexpr auto kSharedBytesAttribute = cudaDevAttrMaxSharedMemoryPerBlockOptin;
constexpr int kMostTrustedOccupancy = INT32_MAX;
#else
constexpr char kArchitecturesOption[] = "MIOPS_ROCM_ARCHITECTURES";
// One GPU with no code, often an integrated one, can stop HIP from loading code for the others.
constexpr char kOtherAdvice[] = ", or hide the GPUs that you do not use with ROCR_VISIBLE_DEVICES";
constexpr auto kSharedBytesAttribute = hipDeviceAttributeMaxSharedMemoryPerBlock;
// HIP's count of blocks on a multiprocessor has been wrong (ROCm/rocm-systems#9571), so we take
// from it only that one fits.
constexpr int kMostTrustedOccupancy = 1;
#endif

// JAX's own kernels would take an error that is left behind for theirs.
void ClearLastError() { static_cast<void>(hipGetLastError()); }

void Check(hipError_t status, const char* what) {
  if (status == hipSuccess) return;
  ClearLastError();
  throw std::runtime_error(std::string(what) + ": " + hipGetErrorString(status));
}

int CurrentGpu() {
  int gpu = 0;
  Check(hipGetDevice(&gpu), "cannot tell which GPU is current");
  return gpu;
}

// As the build option spells it: "gfx942" or "90".
std::string ArchitectureOf(int gpu) {
  hipDeviceProp_t properties;
  Check(hipGetDeviceProperties(&properties, gpu), "cannot ask a GPU for its architecture");
#if defined(__CUDACC__)
  return std::to_string(properties.major) + std::to_string(properties.minor);
#else
  const std::string name = properties.gcnArchName;  // For example "gfx942:sramecc+:xnack-".
  return name.substr(0, name.find(':'));
#endif
}

std::string ArchitecturesOfAllGpus() {
  int count = 0;
  Check(hipGetDeviceCount(&count), "cannot count the GPUs");
  std::string list = ",";
  for (int gpu = 0; gpu < count; ++gpu) {
    const std::string entry = ArchitectureOf(gpu) + ",";
    if (list.find("," + entry) == std::string::npos) list += entry;
  }
  return list.substr(1, list.size() - 2);
}

// hipLaunchKernel crashes if the module has no code for the chip (ROCm/rocm-systems#2805), whereas
// asking about a kernel gives an error. All our kernels are built for the same chips, so one
// answers for the rest. The question touches no stream, and so is safe while a graph is being
// captured.
void RequireCodeForCurrentGpu(const void* kernel) {
  static std::atomic<bool> has_code[kRememberedGpus];
  const int gpu = CurrentGpu();
  if (gpu < kRememberedGpus && has_code[gpu]) return;

  hipFuncAttributes attributes;
  const hipError_t status = hipFuncGetAttributes(&attributes, kernel);
  if (status != hipSuccess) {
    ClearLastError();
    throw std::runtime_error("cannot load the kernels on GPU " + std::to_string(gpu) + " (" +
                             hipGetErrorString(status) + "). Its architecture is " +
                             ArchitectureOf(gpu) + ", and they were built for " +
                             BuiltArchitectures() + ". To rebuild them, run `" +
                             kArchitecturesOption + "=" + ArchitecturesOfAllGpus() +
                             " pip install --force-reinstall --no-deps --no-cache-dir .` in the "
                             "jax_miops source folder" +
                             kOtherAdvice + ".");
  }
  if (gpu < kRememberedGpus) has_code[gpu] = true;
}

// Returns whether the chip has that much, beside the kernel's static shared memory.
bool AllowDynamicShared(const void* kernel, int bytes) {
  if (bytes == 0) return true;
  hipFuncAttributes attributes;
  Check(hipFuncGetAttributes(&attributes, kernel), "cannot ask for a kernel's shared memory");
  const int room = CurrentChip().shared_bytes - static_cast<int>(attributes.sharedSizeBytes);
  if (bytes < 0 || bytes > room) return false;
#if defined(__CUDACC__)
  // CUDA gives more than 48 KiB only on request. Every thread asks for all of it, so none can
  // lower the limit under another's launch. HIP needs no request (ROCm/hip#3122).
  Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, room),
        "cannot raise a kernel's shared memory");
#endif
  return true;
}

}  // namespace

bool RunsOnGpu() { return true; }

const char* BuiltArchitectures() { return MIOPS_ARCHITECTURES; }

Chip CurrentChip() {
  const auto ask = [gpu = CurrentGpu()](auto attribute) {
    int value = 0;
    Check(hipDeviceGetAttribute(&value, attribute, gpu), "cannot ask a GPU for its limits");
    return value;
  };
  return {.multiprocessors = ask(hipDeviceAttributeMultiprocessorCount),
          .shared_bytes = ask(kSharedBytesAttribute)};
}

int64_t ResidentBlocksByAddress(const void* kernel, int threads, int dynamic_shared_bytes) {
  RequireCodeForCurrentGpu(kernel);
  if (!AllowDynamicShared(kernel, dynamic_shared_bytes)) return 0;
  int each = 0;
  Check(hipOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, threads, dynamic_shared_bytes),
        "cannot ask how many blocks fit on a GPU");
  return int64_t{Min(each, kMostTrustedOccupancy)} * CurrentChip().multiprocessors;
}

void LaunchByAddress(Device device, const void* kernel, int64_t blocks, int threads,
                     void* arguments, int dynamic_shared_bytes) {
  if (blocks == 0) return;  // An empty grid is an error in HIP.
  // HIP cuts a larger grid short, and reports nothing.
  Require(blocks <= UINT32_MAX / threads, "the input needs more than 2^32 GPU threads");
  RequireCodeForCurrentGpu(kernel);
  Require(AllowDynamicShared(kernel, dynamic_shared_bytes),
          "a kernel needs more shared memory than this GPU has");
  Check(hipLaunchKernel(kernel, dim3(blocks), dim3(threads), &arguments, dynamic_shared_bytes,
                        static_cast<hipStream_t>(device.handle)),
        "a kernel did not launch");
}

}  // namespace miops
