// Makes a signature (see call.h) an FFI target of every module.
//
// Exported programs name the targets, so their names, operands, results and attributes are a public
// interface. A target goes on accepting every call that a release has made.
#pragma once

#include <map>
#include <string>

#include "platform/call.h"
#include "xla/ffi/api/c_api.h"

// XLA's C++ header is slow to compile, so the ops do not include it.
namespace xla::ffi {
class Ffi;
}

// XLA takes a bare function pointer, so each target needs a function of its own.
#define MIOPS_TARGET(name, signature)          \
  const ::miops::Target name(#name, signature, \
                             [](XLA_FFI_CallFrame* frame) { return name.Handle(frame); })

namespace miops {

class Target {
 public:
  Target(const char* name, void (*signature)(Call&), XLA_FFI_Handler* handler);
  XLA_FFI_Error* Handle(XLA_FFI_CallFrame* frame) const;

 private:
  const xla::ffi::Ffi* binding_;  // Never freed: XLA may still run a call while the process exits.
};

// The handlers of this module's targets, by name.
std::map<std::string, XLA_FFI_Handler*>& Targets();

}  // namespace miops
