foreach(name fuzz_calls fuzz_models)
  add_executable(${name} ${name}.c)
  target_compile_options(${name} PRIVATE -fsanitize=fuzzer)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  target_link_libraries(${name} PRIVATE fatwood_static)
endforeach()
target_compile_definitions(fuzz_models PRIVATE STORED="${PROJECT_SOURCE_DIR}/tests/stored")
target_link_options(fuzz_models PRIVATE LINKER:--wrap=fw_alloc,--wrap=fw_free,--wrap=fw_will_fill)
# The planners steer the search. Following the kernels' loops too would only slow it down.
target_compile_options(fatwood_core PRIVATE -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp)

set(options -seed=1 -verbosity=0 -use_memcmp=0 -use_cmp=0 -len_control=0 -timeout=10)
add_test(NAME fuzz_calls COMMAND fuzz_calls ${options} -runs=40000 -max_len=400)
add_test(NAME fuzz_models COMMAND fuzz_models ${options} -runs=5000 -max_len=80)
set_tests_properties(fuzz_calls fuzz_models PROPERTIES COST 100) # The longest, so they start first.
