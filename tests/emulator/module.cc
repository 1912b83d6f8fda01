// Stands in for jax_miops._cpu. XLA packs its buffers into one allocation, which hides overruns, so
// each call gets buffers of its own, of the exact size, with the results poisoned.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "emulator.h"
#include "platform/python.h"
#include "platform/target.h"
#include "xla/ffi/api/ffi.h"

namespace nb = nanobind;

namespace {

constexpr size_t kMostTargets = 32;
XLA_FFI_Handler* handlers[kMostTargets];

// Moves the operands and the first result one element off their 16-byte alignment.
bool misalign = false;

class PrivateBuffer {
 public:
  PrivateBuffer(void* original, bool is_result, bool shifted)
      : original_(static_cast<XLA_FFI_Buffer*>(original)),
        buffer_(*original_),
        bytes_(xla::ffi::AnyBuffer(original_).size_bytes()) {
    const size_t shift = shifted ? ByteWidth(xla::ffi::AnyBuffer(original_).element_type()) : 0;
    storage_.reset(new char[shift + bytes_]);
    buffer_.data = storage_.get() + shift;
    if (bytes_ == 0) return;
    is_result ? memset(buffer_.data, 0xff, bytes_) : memcpy(buffer_.data, original_->data, bytes_);
  }

  void* buffer() { return &buffer_; }
  void CopyBack() const {
    if (bytes_ > 0) memcpy(original_->data, buffer_.data, bytes_);
  }

 private:
  XLA_FFI_Buffer* original_;
  XLA_FFI_Buffer buffer_;
  size_t bytes_;
  std::unique_ptr<char[]> storage_;
};

XLA_FFI_Error* CallIsolated(XLA_FFI_Handler* handler, XLA_FFI_CallFrame* original) {
  XLA_FFI_CallFrame frame = *original;
  std::vector<PrivateBuffer> buffers;
  for (int64_t i = 0; i < frame.args.size; ++i) {
    buffers.emplace_back(frame.args.args[i], false, misalign);
  }
  for (int64_t i = 0; i < frame.rets.size; ++i) {
    buffers.emplace_back(frame.rets.rets[i], true, misalign && i == 0);
  }
  std::vector<void*> pointers;
  for (PrivateBuffer& buffer : buffers) pointers.push_back(buffer.buffer());
  frame.args.args = pointers.data();
  frame.rets.rets = pointers.data() + frame.args.size;
  XLA_FFI_Error* error = handler(&frame);
  for (size_t i = frame.args.size; i < buffers.size(); ++i) buffers[i].CopyBack();
  return error;
}

// A handler is a bare function pointer, so each target needs a function of its own.
template <size_t... kIndex>
std::vector<XLA_FFI_Handler*> IsolatedHandlers(std::index_sequence<kIndex...>) {
  return {[](XLA_FFI_CallFrame* frame) { return CallIsolated(handlers[kIndex], frame); }...};
}

}  // namespace

NB_MODULE(_cpu, module) {
  miops::DefineModule(module);
  const auto isolated = IsolatedHandlers(std::make_index_sequence<kMostTargets>());
  nb::dict targets;
  for (const auto& [name, handler] : miops::Targets()) {
    const size_t index = targets.size();
    targets[name.c_str()] = nb::capsule(reinterpret_cast<void*>(isolated.at(index)));
    handlers[index] = handler;
  }
  module.attr("targets") = targets;
  module.def("configure", [](bool reverse, bool shifted) {
    emulator::run_in_reverse = reverse;
    misalign = shifted;
  });
  module.def("schedule", [](int multiprocessors, int busy, unsigned seed) {
    emulator::multiprocessors = multiprocessors;
    emulator::busy_multiprocessors = busy;
    emulator::schedule_seed = seed;
  });
  module.def("limit_shared_memory", [](size_t bytes) { emulator::shared_limit = bytes; });
  module.def("use_gpu", [](int gpu) { emulator::current_gpu = gpu; });
  module.def("kernel_queries", [] { return emulator::kernel_queries; });
  module.def("last_error", [] {
    const hipError_t error = hipGetLastError();
    return error ? error : "";
  });
  module.def("kernel_runs", emulator::KernelRuns);
  module.def("misbehave", emulator::Misbehave);
}
