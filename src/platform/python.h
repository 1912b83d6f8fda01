// What a module offers to Python. The emulator's modules offer it too.
#pragma once

#include <nanobind/nanobind.h>

#include <vector>

// In a HOST file, names a function that adds its own definitions to the module.
#define MIOPS_BINDINGS(define) \
  [[maybe_unused]] const bool define##_is_listed = (::miops::Bindings().push_back(define), true)

namespace miops {

// Defines `targets`, `metadata`, `architectures`, `jaxlib_version`, each MIOPS_SIZE, and whatever
// each MIOPS_BINDINGS adds.
void DefineModule(nanobind::module_& module);

std::vector<void (*)(nanobind::module_&)>& Bindings();

void DefineSizeFormulas(nanobind::module_& module);

}  // namespace miops
