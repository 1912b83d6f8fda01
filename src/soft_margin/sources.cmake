miops_sources(COMMON signature.cc CPU kernels.cc GPU kernels.hip sums.hip)
