# Compiles each *_tmpl.c once per tier and compute type, and appends the results to `objects`.

set(tiers portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  list(APPEND tiers avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  list(APPEND tiers neon)
endif()

if(FATWOOD_RUNNABLE_TIERS)
  file(STRINGS /proc/cpuinfo has_avx512 REGEX avx512vl LIMIT_COUNT 1)
  if(NOT has_avx512)
    list(REMOVE_ITEM tiers avx512)
  endif()
endif()
list(TRANSFORM tiers PREPEND FW_HAS_ OUTPUT_VARIABLE tier_definitions)
target_compile_definitions(fatwood_core PRIVATE ${tier_definitions})

set(avx2_flags -mavx2 -mfma -mf16c)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
# A tier with "_dot" also has the dot products of bytes, VNNI or Arm's.
set(avx2_dot_flags ${avx2_flags} -mavxvnni)
set(avx512_dot_flags ${avx512_flags} -mavx512vnni)
set(neon_dot_flags -march=armv8.2-a+dotprod)
if(FATWOOD_EMULATE_AVX512)
  set(avx512_flags ${avx2_flags} -Wno-psabi "SHELL:-include ${PROJECT_SOURCE_DIR}/tests/c/emulated_avx512.h")
  set(avx512_dot_flags ${avx512_flags})
  target_compile_definitions(fatwood_core PRIVATE FW_EMULATE_AVX512)
endif()

function(add_variant tier real)
  set(target fatwood_${tier}_${real})
  add_library(${target} OBJECT ${ARGN})
  string(REPLACE _dot ";FW_DOT_PRODUCTS" features ${tier})
  target_compile_definitions(${target} PRIVATE
    FW_ISA=${tier} FW_ISA_${features} FW_REAL=${real} FW_REAL_${real})
  target_compile_options(${target} PRIVATE ${${tier}_flags} ${frame_limit})
  if(real MATCHES "^i")
    # PyTorch's integers wrap round.
    target_compile_options(${target} PRIVATE -fwrapv)
  endif()
  set(objects ${objects} $<TARGET_OBJECTS:${target}> PARENT_SCOPE)
endfunction()

set(pointwise src/engines/map/loops_tmpl.c)
set(add src/loops/add_tmpl.c)
set(combine src/engines/resample/separable/combine_tmpl.c)
set(divide src/engines/resample/separable/divide_tmpl.c)
set(maximum src/engines/window/pool/max_tmpl.c)
set(totals src/engines/reduce/totals_tmpl.c src/engines/scan/scan_tmpl.c)
set(cells src/engines/recurrent/cells_tmpl.c)
set(quantized_linear src/engines/quantized/linear_tmpl.c)
set(integer_product src/engines/quantized/integer_tmpl.c)
set(for_reals ${pointwise} src/engines/reduce/extremes_tmpl.c)
set(for_floats ${for_reals} ${totals} ${add} ${combine} ${divide} ${maximum} src/engines/resample/nearest/sums_tmpl.c
    src/engines/window/pool/scatter_tmpl.c src/engines/resample/grid/sample_tmpl.c src/engines/softmax/softmax_tmpl.c
    src/engines/norm/rows_tmpl.c src/engines/norm/coefficients_tmpl.c src/engines/norm/affine_tmpl.c
    src/engines/gemm/kernels_tmpl.c src/engines/index/rows_tmpl.c
    src/engines/convolution/depthwise_tmpl.c src/engines/convolution/direct_tmpl.c
    src/engines/convolution/winograd_tmpl.c src/engines/attention/kernels_tmpl.c ${cells}
    src/engines/random/distributions_tmpl.c src/engines/map/complex_tmpl.c src/engines/distance/kernels_tmpl.c
    src/engines/ctc/kernels_tmpl.c)
set(once_per_tier src/loops/cast_tmpl.c src/loops/copy_tmpl.c src/loops/gather_tmpl.c
    src/loops/interleave_tmpl.c src/engines/index/bits_tmpl.c src/engines/random/twister_tmpl.c
    ${quantized_linear} src/engines/quantized/weights_tmpl.c src/engines/quantized/nibbles_tmpl.c
    src/engines/sort/rank_tmpl.c src/engines/sequence/kernels_tmpl.c)

# These are vectors already. Vectorising their scalar tails too would double the time to compile them.
set_source_files_properties(${combine} ${maximum} PROPERTIES COMPILE_OPTIONS -fno-tree-vectorize)

# Long formulas wait on their own results, unless gcc interleaves those of neighbouring vectors.
if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  set_source_files_properties(${pointwise} ${cells} src/engines/softmax/softmax_tmpl.c PROPERTIES
    COMPILE_OPTIONS "-fschedule-insns;-fsched-pressure")
endif()

foreach(tier ${tiers})
  add_variant(${tier} f32 ${for_floats} ${once_per_tier})
  add_variant(${tier} f64 ${for_floats})
  add_variant(${tier} u8 ${for_reals} ${combine})
  add_variant(${tier} i8 ${for_reals})
  add_variant(${tier} i16 ${for_reals})
  add_variant(${tier} i32 ${for_reals} ${maximum} src/engines/sort/keys_tmpl.c ${integer_product})
  add_variant(${tier} i64 ${for_reals} ${totals} ${combine} ${divide} ${maximum})
  if(NOT tier STREQUAL portable)
    add_variant(${tier}_dot f32 ${quantized_linear})
    add_variant(${tier}_dot i32 ${integer_product})
  endif()
endforeach()
if(avx512 IN_LIST tiers)
  set(bfloat16 src/engines/gemm/bfloat16_tmpl.c)
  target_sources(fatwood_avx512_f32 PRIVATE ${bfloat16} src/engines/gemm/triples_tmpl.c)
  if(NOT FATWOOD_EMULATE_AVX512)
    set_source_files_properties(${bfloat16} PROPERTIES COMPILE_OPTIONS -mavx512bf16)
  endif()
endif()
