cmake_minimum_required(VERSION 3.21)

file(STRINGS include/fatwood/base.h version REGEX "define FW_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(fatwood VERSION ${version} LANGUAGES C
        DESCRIPTION "PyTorch's operator semantics on tuned kernels, for C programs")

option(FATWOOD_CUDA "Build the CUDA back end, if there is an nvcc of version 12 or later" ON)
option(FATWOOD_CUDA_ON_HOST "For tests: also build that back end to run on the host" OFF)
option(FATWOOD_TESTS "Build the C tests, which need cmocka" OFF)
option(FATWOOD_FUZZ "For tests: build the fuzzer, which needs clang" OFF)
option(FATWOOD_RUNNABLE_TIERS "For tests: leave out AVX-512 unless this processor has it" OFF)
option(FATWOOD_EMULATE_AVX512 "For tests: run the AVX-512 tier on AVX2, through SIMDe" OFF)

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

if(SKBUILD)
  set(CMAKE_INSTALL_LIBDIR fatwood/lib)
  set(CMAKE_INSTALL_INCLUDEDIR fatwood/include)
endif()
include(GNUInstallDirs)
find_package(Threads REQUIRED)

# A fused multiply-add happens only where a formula asks for one.
set(c_options -Wall -Wextra -Wshadow -ffp-contract=off -fno-math-errno -fno-trapping-math
    -fno-semantic-interposition)
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${c_options}>")
add_compile_definitions(_GNU_SOURCE)
include(cmake/generate.cmake)
include_directories(include src ${generated})

# A call may come from a thread with 32 KiB of stack, so large buffers belong in the workspace.
# Only an optimised build of the real instructions has the frames that users get.
if(NOT FATWOOD_EMULATE_AVX512 AND NOT CMAKE_C_FLAGS MATCHES "-fsanitize")
  set(frame_limit $<$<CONFIG:Release>:-Wframe-larger-than=7168>)
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c)
list(FILTER sources EXCLUDE REGEX "_tmpl\\.c$")
add_library(fatwood_core OBJECT ${sources})
target_compile_options(fatwood_core PRIVATE ${frame_limit})
# gcc would clear and copy small structs with `rep`, whose start takes as long as a tiny kernel.
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  target_compile_options(fatwood_core PRIVATE -mstringop-strategy=libcall)
endif()
set(objects $<TARGET_OBJECTS:fatwood_core>)
include(cmake/variants.cmake)

add_library(fatwood SHARED ${objects})
add_library(fatwood_static STATIC ${objects})
foreach(library fatwood fatwood_static)
  add_library(fatwood::${library} ALIAS ${library})
  set_target_properties(${library} PROPERTIES OUTPUT_NAME fatwood)
  target_include_directories(${library} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<BUILD_INTERFACE:${generated}>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${library} PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
endforeach()
# The memory pool's thread and fork handlers must outlive a dlclose.
target_link_options(fatwood PRIVATE LINKER:-z,nodelete)

include(cmake/install.cmake)

include(CheckLanguage)
if(FATWOOD_CUDA)
  check_language(CUDA)
endif()
if(FATWOOD_CUDA AND CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
endif()
add_subdirectory(backends/cuda)

if(FATWOOD_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
  add_subdirectory(tests/cuda)
endif()
if(FATWOOD_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
