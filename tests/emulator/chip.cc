// The chip that a module's kernels were built for. The rest of the emulator serves both widths.
#include "platform/wave.h"

const int emulator::wave_width = miops::kWave;
const char* const emulator::built_architecture = miops::kWave == 64 ? "gfx942" : "gfx1100";
