#pragma once

#include <map>
#include <string>

#include "xla/ffi/api/c_api.h"

namespace miops {

// Every module offers the same FFI targets, by name.
std::map<std::string, XLA_FFI_Handler*> Targets();

}  // namespace miops
