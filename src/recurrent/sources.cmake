miops_sources(COMMON signature.cc CPU kernels.cc
  GPU kernels.hip one_block.hip prepare.hip team_backward.hip team_forward.hip)
