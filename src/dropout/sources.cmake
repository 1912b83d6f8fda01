miops_sources(COMMON signature.cc xorwow.cc CPU kernels.cc xorwow_mask.cc GPU kernels.hip)
