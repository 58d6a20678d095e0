# libfatwood_cuda.so if nvcc is there, and for the tests the same back end on the host.

# `kernels` is kernels.cu, or a file that includes it.
function(add_cuda_back_end target kernels)
  file(GLOB host_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/backends/cuda/*.c)
  add_library(${target} MODULE ${host_sources})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/backends/cuda)
  # It takes a few of the core's helpers, and must not export them again.
  target_link_libraries(${target} PRIVATE fatwood_static)
  target_link_options(${target} PRIVATE $<HOST_LINK:LINKER:--exclude-libs,ALL>)
  foreach(real f32 f64)
    add_library(${target}_${real} OBJECT ${kernels})
    target_include_directories(${target}_${real} PRIVATE $<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>)
    target_compile_definitions(${target}_${real} PRIVATE FW_ISA=cuda FW_ISA_cuda FW_REAL=${real} FW_REAL_${real})
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${target}_${real}>)
  endforeach()
endfunction()

if(NOT CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12)
  return()
endif()
find_package(CUDAToolkit REQUIRED)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_ARCHITECTURES OFF)
add_cuda_back_end(fatwood_cuda kernels.cu)
target_link_libraries(fatwood_cuda PRIVATE CUDA::cudart_static)
set_target_properties(fatwood_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# runtime.c refuses the GPUs that these leave out.
set(architectures -gencode=arch=compute_75,code=sm_75 "-gencode=arch=compute_80,code=[sm_80,sm_90,compute_80]")
foreach(real f32 f64)
  # As on the CPU, a fused multiply-add happens only where a formula asks for one. The warnings left
  # out are for gcc's pragmas and for functions that only the CPU's kernels use.
  target_compile_options(fatwood_cuda_${real} PRIVATE -fmad=false --diag-suppress=177,1675
    ${architectures} --threads=2 -Xfatbin=-compress-all)
endforeach()
if(SKBUILD)
  install(TARGETS fatwood_cuda LIBRARY DESTINATION fatwood/lib)
else()
  install(TARGETS fatwood_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
