miops_sources(COMMON signature.cc CPU cells.cc lattice.cc GPU cells.hip lattice.hip)
