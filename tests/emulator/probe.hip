// Uses the parts of the platform layer that no op does, for test_emulator.py.
#include <nanobind/stl/tuple.h>

#include "platform/gpu.h"
#include "platform/python.h"

namespace miops {
namespace {

constexpr int kThreads = 128;

struct Probe {
  int words;
  int* last_word;
};

// The first thread reads what another has written at the end of the dynamic shared memory.
__global__ void ProbeKernel(MIOPS_ARGUMENTS Probe probe) {
  MIOPS_DYNAMIC_SHARED(int, words);
  for (int i = threadIdx.x; i < probe.words; i += kThreads) words[i] = i;
  __syncthreads();
  if (threadIdx.x == 0) *probe.last_word = words[probe.words - 1];
}

void DefineProbe(nanobind::module_& module) {
  module.def("chip", [] {
    const Chip chip = CurrentChip();
    return std::tuple(chip.multiprocessors, chip.shared_bytes);
  });
  module.def("resident_probes",
             [](int bytes) { return ResidentBlocks<ProbeKernel>(kThreads, bytes); });
  module.def("run_probe", [](int bytes) {
    int last_word = 0;
    Launch<ProbeKernel>(Device{}, 1, kThreads, Probe{bytes / 4, &last_word}, bytes);
    return last_word;
  });
}

MIOPS_BINDINGS(DefineProbe);

}  // namespace
}  // namespace miops
