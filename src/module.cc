#include <nanobind/nanobind.h>

#include "targets.h"

namespace nb = nanobind;

NB_MODULE(MIOPS_MODULE, module) {
  nb::dict targets;
  for (const auto& [name, handler] : miops::Targets()) {
    targets[name.c_str()] = nb::capsule(reinterpret_cast<void*>(handler));
  }
  module.attr("targets") = targets;
  module.attr("jaxlib_version") = MIOPS_JAXLIB_VERSION;
}
