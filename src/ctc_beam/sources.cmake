miops_sources(COMMON signature.cc CPU kernels.cc GPU tokens.hip search.hip)

# AMD's compiler would hoist constants out of the loop over frames until it spills scalar registers.
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/search.hip PROPERTIES
  MIOPS_HIP_OPTIONS "-mllvm;-disable-machine-licm")
