# The sources, and how they become an extension module.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
    "import jaxlib, nanobind; print(jaxlib.__path__[0], jaxlib.__version__, nanobind.cmake_dir(), sep=';', end='')"
  OUTPUT_VARIABLE found COMMAND_ERROR_IS_FATAL ANY)
list(POP_FRONT found MIOPS_JAXLIB_DIR MIOPS_JAXLIB_VERSION nanobind_ROOT)
find_package(nanobind CONFIG REQUIRED)

foreach(language CXX CUDA HIP)
  set(CMAKE_${language}_STANDARD 20)
  set(CMAKE_${language}_VISIBILITY_PRESET hidden)
endforeach()
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

cmake_path(SET MIOPS_SRC NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../src)
set(MIOPS_COMMON_SOURCES
  targets.cc cat/cat.cc ctc/ctc.cc dropout/dropout.cc dropout/xorwow.cc soft_margin/soft_margin.cc)
set(MIOPS_CPU_SOURCES
  platform/threads.cc cat/kernels.cc ctc/align.cc ctc/frames.cc ctc/lattice.cc
  dropout/kernels.cc soft_margin/kernels.cc)
set(MIOPS_GPU_SOURCES
  cat/kernels.hip ctc/align.hip ctc/emissions.hip ctc/gradient.hip ctc/lattice.hip
  ctc/on_chip.hip dropout/kernels.hip soft_margin/kernels.hip)
foreach(kind COMMON CPU GPU)
  list(TRANSFORM MIOPS_${kind}_SOURCES PREPEND ${MIOPS_SRC}/)
endforeach()

function(miops_configure name)
  target_include_directories(${name} PRIVATE ${MIOPS_SRC})
  target_include_directories(${name} SYSTEM PRIVATE ${MIOPS_JAXLIB_DIR}/include)
  target_compile_definitions(${name} PRIVATE
    MIOPS_MODULE=${name} MIOPS_JAXLIB_VERSION="${MIOPS_JAXLIB_VERSION}")
  # Nothing reads errno or the floating-point flags, and honouring them stops loops vectorising.
  # Kernels read memory as packs of elements, which strict aliasing forbids.
  target_compile_options(${name} PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-fno-math-errno -fno-trapping-math>
    $<$<COMPILE_LANGUAGE:CXX,HIP>:-Wall -Wextra -fno-strict-aliasing>)
endfunction()

function(miops_add_module name)
  nanobind_add_module(${name} NOMINSIZE ${MIOPS_SRC}/module.cc ${MIOPS_COMMON_SOURCES} ${ARGN})
  miops_configure(${name})
  install(TARGETS ${name} LIBRARY DESTINATION jax_miops)
endfunction()
