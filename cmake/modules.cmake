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

# Each folder of src names its files in a sources.cmake: those that every module has, those of the
# CPU's kernels, those of the GPUs', and HOST code that Python calls, which the CPU's module holds.
function(miops_sources)
  cmake_parse_arguments(listed "" "" "COMMON;CPU;GPU;HOST" ${ARGN})
  foreach(kind COMMON CPU GPU HOST)
    list(TRANSFORM listed_${kind} PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
    set(MIOPS_${kind}_SOURCES ${MIOPS_${kind}_SOURCES} ${listed_${kind}} PARENT_SCOPE)
  endforeach()
endfunction()

# An op is a folder with a signature.cc. Every other folder is always built.
file(GLOB all_ops CONFIGURE_DEPENDS RELATIVE ${MIOPS_SRC} ${MIOPS_SRC}/*/signature.cc)
list(TRANSFORM all_ops REPLACE "/.*" "")
string(REGEX MATCHALL "[^,; ]+" MIOPS_BUILT_OPS "${MIOPS_OPS}")
if(NOT MIOPS_BUILT_OPS)
  set(MIOPS_BUILT_OPS ${all_ops})
endif()
foreach(op ${MIOPS_BUILT_OPS})
  if(NOT op IN_LIST all_ops)
    list(JOIN all_ops ", " choices)
    message(FATAL_ERROR "MIOPS_OPS names '${op}', but the ops are ${choices}.")
  endif()
endforeach()

file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${MIOPS_SRC} ${MIOPS_SRC}/*/sources.cmake)
list(TRANSFORM folders REPLACE "/.*" "")
foreach(folder ${folders})
  if(folder IN_LIST MIOPS_BUILT_OPS OR NOT folder IN_LIST all_ops)
    include(${MIOPS_SRC}/${folder}/sources.cmake)
  endif()
endforeach()

# GCC's jump threading copies the code after each clamp, and a vectorised loop runs every copy.
# Dropout has no clamps, and its scalar code gains from the threading.
set(clamping_sources ${MIOPS_CPU_SOURCES})
list(FILTER clamping_sources EXCLUDE REGEX "/dropout/[^/]+$")
set_source_files_properties(${clamping_sources} PROPERTIES
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fno-thread-jumps>)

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
