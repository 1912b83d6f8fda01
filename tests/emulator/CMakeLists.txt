# Stand-ins for jax_miops._cpu, each in a folder of its own. MIOPS_TEST_KERNELS picks one.
# Compiling is most of their cost, so a file is compiled once for all the modules that can share it.
cmake_minimum_required(VERSION 3.28...4.1)
project(jax_miops_emulator LANGUAGES CXX)

include(../../cmake/modules.cmake)
find_package(Boost REQUIRED CONFIG COMPONENTS context)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set_source_files_properties(${MIOPS_GPU_SOURCES} probe.hip PROPERTIES LANGUAGE CXX)
nanobind_build_library(nanobind-static)

# The ways to compile a file. Only code that runs for each element is worth optimising.
set(sanitize -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
set(plain_flags -O0)
set(fast_flags -O2)
set(lanes32_flags -O1)
set(lanes64_flags -O1 -D__GFX9__)
set(checked_flags -O0 ${sanitize})
set(checked_cpu_flags -Og ${sanitize})
# ASan cannot follow the switches between fibers' stacks, so in GPU code it watches only the heap.
# With -w, GCC keeps quiet about the loops that UBSan stops it from unrolling.
set(checked_gpu_flags -Og -w -D__GFX9__ ${sanitize} --param=asan-stack=0)

# Adds the files in ARGN to a module, compiled in that way. Of the copies of an inline function the
# linker keeps the first, so kernels must be added before the code that calls them.
function(add_files module way)
  foreach(file ${ARGN})
    cmake_path(ABSOLUTE_PATH file)
    cmake_path(RELATIVE_PATH file BASE_DIRECTORY ${MIOPS_SRC} OUTPUT_VARIABLE relative)
    string(MAKE_C_IDENTIFIER ${way}_${relative} object)
    if(NOT TARGET ${object})
      add_library(${object} OBJECT ${file})
      miops_configure(${object})
      target_include_directories(${object} BEFORE PRIVATE ${${way}_headers} .)
      target_compile_options(${object} PRIVATE ${${way}_flags})
      target_link_libraries(${object} PRIVATE nanobind-static Boost::context)
    endif()
    target_link_libraries(${module} PRIVATE ${object})
  endforeach()
endfunction()

# Makes an empty module, with the link options in ARGN.
function(add_stand_in module)
  add_library(${module} MODULE)
  target_link_options(${module} PRIVATE ${ARGN})
  set_target_properties(${module} PROPERTIES
    PREFIX "" OUTPUT_NAME _cpu LIBRARY_OUTPUT_DIRECTORY ${module})
endfunction()

# Adds what surrounds the kernels: the files in ARGN, compiled in that way, and the emulator.
function(add_host module width way)
  set(bindings ${MIOPS_SRC}/platform/python.cc ${MIOPS_SRC}/platform/size.cc)
  list(REMOVE_ITEM ARGN ${bindings})
  add_files(${module} ${way} ${ARGN})
  add_files(${module} lanes${width} chip.cc)
  add_files(${module} fast emulator.cc)
  add_files(${module} plain module.cc runtime.cc ${bindings})
endfunction()

# Whether a file includes platform/wave.h, directly or not. No other code knows the wave's width.
function(depends_on_width result file)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(STRINGS ${file} headers REGEX "^#include \"")
  list(TRANSFORM headers REPLACE "^#include \"([^\"]+)\".*" "${MIOPS_SRC}/\\1")
  set(found FALSE)
  foreach(header ${headers})
    if(header MATCHES "platform/wave.h$")
      set(found TRUE)
    elseif(NOT found AND EXISTS ${header})
      depends_on_width(found ${header})
    endif()
  endforeach()
  set(${result} ${found} PARENT_SCOPE)
endfunction()

add_stand_in(wave64)
add_files(wave64 lanes64 ${MIOPS_GPU_SOURCES})
add_files(wave64 plain probe.hip)
add_host(wave64 64 plain ${MIOPS_COMMON_SOURCES} ${MIOPS_HOST_SOURCES})

add_stand_in(wave32)
foreach(file ${MIOPS_GPU_SOURCES})
  depends_on_width(differs ${file})
  if(differs)
    add_files(wave32 lanes32 ${file})
  else()
    add_files(wave32 lanes64 ${file})
  endif()
endforeach()
add_host(wave32 32 plain ${MIOPS_COMMON_SOURCES} ${MIOPS_HOST_SOURCES})

add_stand_in(sanitized_cpu ${sanitize})
add_files(sanitized_cpu checked_cpu ${MIOPS_CPU_SOURCES})
add_host(sanitized_cpu 64 checked ${MIOPS_COMMON_SOURCES} ${MIOPS_HOST_SOURCES})

add_stand_in(sanitized_wave64 ${sanitize})
add_files(sanitized_wave64 checked_gpu ${MIOPS_GPU_SOURCES})
add_host(sanitized_wave64 64 checked ${MIOPS_COMMON_SOURCES} ${MIOPS_HOST_SOURCES})

# A module that has only one op. One of its files is compiled, with the options in ARGN, against a
# copy of a header in which `right` has become `wrong`.
function(plant module file header right wrong)
  cmake_path(GET file PARENT_PATH op)
  if(NOT op IN_LIST MIOPS_BUILT_OPS)
    return()
  endif()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${MIOPS_SRC}/${header})
  file(READ ${MIOPS_SRC}/${header} text)
  string(REPLACE "${right}" "${wrong}" planted "${text}")
  if(planted STREQUAL text)
    message(FATAL_ERROR "${header} no longer holds the code that ${module} changes")
  endif()
  set(${module}_headers ${CMAKE_CURRENT_BINARY_DIR}/${module}_headers)
  set(${module}_flags -O0 -D__GFX9__ ${ARGN})
  file(CONFIGURE OUTPUT ${${module}_headers}/${header} CONTENT "${planted}" @ONLY)

  add_stand_in(${module} ${ARGN})
  add_files(${module} ${module} ${MIOPS_SRC}/${file})
  list(FILTER MIOPS_GPU_SOURCES INCLUDE REGEX "/(platform|${op})/[^/]+$")
  list(REMOVE_ITEM MIOPS_GPU_SOURCES ${MIOPS_SRC}/${file})
  add_files(${module} lanes64 ${MIOPS_GPU_SOURCES})
  list(FILTER MIOPS_COMMON_SOURCES INCLUDE REGEX "/(platform|elementwise|${op})/[^/]+$")
  add_host(${module} 64 plain ${MIOPS_COMMON_SOURCES})
endfunction()

plant(planted_32_lanes soft_margin/sums.hip platform/wave.h "mask < kWave" "mask < 32")
plant(planted_no_barrier soft_margin/sums.hip platform/wave.h
  "__syncthreads();\n  const T* team" "const T* team")
plant(planted_overrun soft_margin/sums.hip platform/pack.h "i < end) value" "i <= end) value"
  -fsanitize=address --param=asan-stack=0)
# With one slot, a block overwrites a message that another has yet to read.
plant(planted_lost_update recurrent/team_forward.hip recurrent/ring.h "kRingSlots = 2" "kRingSlots = 1")
