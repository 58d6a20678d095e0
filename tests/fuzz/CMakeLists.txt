add_executable(fuzz_calls fuzz_calls.c)
target_compile_options(fuzz_calls PRIVATE -fsanitize=fuzzer)
target_link_options(fuzz_calls PRIVATE -fsanitize=fuzzer)
target_link_libraries(fuzz_calls PRIVATE fatwood_static)
# The planners steer the search. Following the kernels' loops too would only slow it down.
target_compile_options(fatwood_core PRIVATE -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp)
add_test(NAME fuzz_calls COMMAND fuzz_calls -seed=1 -runs=40000 -verbosity=0 -use_memcmp=0 -use_cmp=0
         -len_control=0 -max_len=400 -timeout=10)
set_tests_properties(fuzz_calls PROPERTIES COST 100) # The longest, so it starts first.
