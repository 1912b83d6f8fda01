#include "platform/device.h"

namespace miops {

bool RunsOnGpu() { return false; }

const char* BuiltArchitectures() { return ""; }

}  // namespace miops
