cmake_minimum_required(VERSION 3.20)
project(paddle_numerics NONE)

# Where the kernels cannot be built, the package is installed without them and is portable. Any
# compiler that is found must work: a compile error is never hidden.
# The build backend sets CXX to the compiler that Python was built with, whether it is here or not.
separate_arguments(named UNIX_COMMAND "$ENV{CXX}")
list(POP_FRONT named named_program)
find_program(PN_NAMED_COMPILER NAMES ${named_program} ${CMAKE_CXX_COMPILER} no-compiler-named
  NO_CMAKE_SYSTEM_PATH)
find_program(PN_USUAL_COMPILER NAMES g++ c++ clang++ NO_CMAKE_SYSTEM_PATH)
if(NOT PN_NAMED_COMPILER)
  unset(ENV{CXX})
endif()
if(NOT PN_NAMED_COMPILER AND NOT PN_USUAL_COMPILER)
  message(WARNING "No C++ compiler was found, so there will be no native operators.")
  return()
endif()
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|aarch64")
  return()
endif()
enable_language(CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

option(PN_WERROR "Treat compiler warnings as errors" OFF)
option(PN_CHECKS "Offer the checks of the kernels, and report which loops are vectorised" OFF)

# The results depend on each rounding being as written. These come after the user's CXXFLAGS, so
# that a -ffast-math there is undone. Without the last two, selects and fma do not vectorise.
add_compile_options(-fno-fast-math -ffp-contract=off -fno-trapping-math -fno-math-errno)
add_compile_options(-Wall -Wextra $<$<BOOL:${PN_WERROR}>:-Werror>)
include_directories(csrc)

add_library(pn_kernels SHARED csrc/elementwise/cpu/driver.cc csrc/rows/cpu/driver.cc
  csrc/tiles/cpu/driver.cc)

function(add_loops isa)
  add_library(loops_${isa} OBJECT csrc/elementwise/cpu/loops.cc csrc/rows/cpu/loops.cc)
  target_compile_definitions(loops_${isa} PRIVATE PN_FIND_LOOPS=find_loops_${isa} PN_RUN_ROWS=run_rows_${isa})
  target_compile_options(loops_${isa} PRIVATE ${ARGN} ${PN_LOOP_FLAGS})
  target_link_libraries(pn_kernels PRIVATE loops_${isa})
  set_property(TARGET loops_${isa} PROPERTY PN_ISA ${isa})
endfunction()

if(PN_CHECKS AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set_source_files_properties(csrc/elementwise/cpu/loops.cc PROPERTIES COMPILE_OPTIONS
    -fopt-info-vec-optimized-missed=${CMAKE_BINARY_DIR}/vectorised-$<TARGET_PROPERTY:PN_ISA>.txt)
endif()

add_loops(baseline)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_compile_definitions(pn_kernels PRIVATE PN_DISPATCH)
  set(avx2 -mavx2 -mfma -mf16c)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # These passes take a fifth of the rows' compile time and gain nothing on average.
    set(for_rows -fno-gcse -fno-gcse-after-reload)
    # Without FMA nearly all of the time goes into emulating it, so inlining would gain little.
    set(for_sse2 "$<$<STREQUAL:$<TARGET_PROPERTY:PN_ISA>,baseline>:-O1;-DPN_QUICK_TO_COMPILE>")
    set_property(SOURCE csrc/rows/cpu/loops.cc PROPERTY COMPILE_OPTIONS ${for_rows} "${for_sse2}")
    # Or GCC neither interleaves the steps of two registers, nor keeps structs of them out of memory.
    list(APPEND avx2 -fschedule-insns -fsched-pressure -fno-tree-ter
      --param=sra-max-scalarization-size-Ospeed=1024)
  endif()
  add_loops(avx2 ${avx2})
  add_loops(avx512 ${avx2} -mavx512f -mavx512dq -mavx512bw -mavx512vl -mprefer-vector-width=512)
endif()

# The adapter and the CUDA kernels are compiled on first use, so their sources are installed too.
install(TARGETS pn_kernels LIBRARY DESTINATION paddle_numerics/_kernels)
install(FILES csrc/pn_kernels.h DESTINATION paddle_numerics/_kernels)
install(DIRECTORY csrc/common csrc/cuda csrc/elementwise csrc/paddle csrc/rows csrc/scalar csrc/tiles
  DESTINATION paddle_numerics/_kernels PATTERN cpu EXCLUDE)

if(PN_CHECKS)
  # The CUDA kernels for the CPU, with their threads run one after another.
  file(GLOB cuda_sources CONFIGURE_DEPENDS csrc/*/cuda/*.cu)
  set_source_files_properties(${cuda_sources} PROPERTIES LANGUAGE CXX)
  add_library(simulation OBJECT EXCLUDE_FROM_ALL ${cuda_sources} csrc/checks/simulated_launch.cc)
  target_compile_definitions(simulation PRIVATE PN_SIMULATES_GPU)
  add_library(pn_simulated_cuda SHARED EXCLUDE_FROM_ALL)
  target_link_libraries(pn_simulated_cuda PRIVATE simulation)

  # Objects of their own are compiled beside the loops, and not after them.
  add_library(checks OBJECT EXCLUDE_FROM_ALL csrc/checks/kernels_check.cc csrc/checks/kinds.cc)
  foreach(target simulation checks)
    target_compile_options(${target} PRIVATE -O1 ${PN_CHECK_FLAGS})
  endforeach()
  add_executable(kernels_check EXCLUDE_FROM_ALL)
  target_link_libraries(kernels_check PRIVATE checks simulation pn_kernels)
endif()
