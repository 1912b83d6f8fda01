#include "platform/python.h"

NB_MODULE(MIOPS_MODULE, module) { miops::DefineModule(module); }
