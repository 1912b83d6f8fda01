miops_sources(COMMON signature.cc CPU kernels.cc GPU tokens.hip search.hip)
