add_executable(test_cuda test_cuda.c comparing.c fused.c)
target_include_directories(test_cuda PRIVATE ../c host ${PROJECT_SOURCE_DIR}/backends/cuda)
target_link_libraries(test_cuda PRIVATE fatwood_harness)

if(FATWOOD_CUDA_ON_HOST)
  add_cuda_back_end(fatwood_cuda_on_host host/kernels.c)
  target_sources(fatwood_cuda_on_host PRIVATE host/runtime.c)
  target_include_directories(fatwood_cuda_on_host PRIVATE host)
  # A GPU's loads have no type, and inlining every formula eight times over would take minutes.
  set_source_files_properties(host/kernels.c PROPERTIES COMPILE_OPTIONS "-O1;-fno-strict-aliasing;-DFW_FEWER_COPIES")
  add_test(NAME cuda_on_host COMMAND test_cuda $<TARGET_FILE:fatwood_cuda_on_host>)
endif()

if(TARGET fatwood_cuda)
  add_test(NAME cuda_on_gpu COMMAND test_cuda $<TARGET_FILE:fatwood_cuda>)
  set_tests_properties(cuda_on_gpu PROPERTIES SKIP_RETURN_CODE 77)
endif()
