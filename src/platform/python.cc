#include "platform/python.h"

#include "platform/target.h"

namespace nb = nanobind;

namespace miops {
namespace {

// Asks a handler what XLA asks when it is registered.
nb::dict AskForMetadata(const char* target) {
  const auto found = Targets().find(target);
  if (found == Targets().end()) throw nb::key_error(target);

  XLA_FFI_Metadata metadata{};
  metadata.struct_size = XLA_FFI_Metadata_STRUCT_SIZE;
  XLA_FFI_Metadata_Extension question{};
  question.extension_base.struct_size = XLA_FFI_Metadata_Extension_STRUCT_SIZE;
  question.extension_base.type = XLA_FFI_Extension_Metadata;
  question.metadata = &metadata;
  XLA_FFI_CallFrame frame{};
  frame.struct_size = XLA_FFI_CallFrame_STRUCT_SIZE;
  frame.extension_start = &question.extension_base;
  // This could only fail on a struct's size, and the handler was built from the same header.
  found->second(&frame);

  nb::dict answer;
  answer["ffi_version"] =
      nb::make_tuple(metadata.api_version.major_version, metadata.api_version.minor_version);
  answer["command_buffer_compatible"] =
      (metadata.traits & XLA_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE) != 0;
  return answer;
}

}  // namespace

void DefineModule(nb::module_& module) {
  nb::dict targets;
  for (const auto& [name, handler] : Targets()) {
    targets[name.c_str()] = nb::capsule(reinterpret_cast<void*>(handler));
  }
  module.attr("targets") = targets;
  module.def("metadata", AskForMetadata);
  const nb::object words = nb::str(BuiltArchitectures()).attr("replace")(",", " ");
  module.attr("architectures") = nb::tuple(words.attr("split")());
  module.attr("jaxlib_version") = MIOPS_JAXLIB_VERSION;
  DefineSizeFormulas(module);
  for (const auto define : Bindings()) define(module);
}

std::vector<void (*)(nb::module_&)>& Bindings() {
  static std::vector<void (*)(nb::module_&)> bindings;
  return bindings;
}

}  // namespace miops
