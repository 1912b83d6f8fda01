miops_sources(
  COMMON signature.cc
  CPU derivatives.cc emissions.cc lattice.cc
  GPU emissions.hip gradient.hip large_batch.hip lattice.hip on_chip.hip tangent.hip)
