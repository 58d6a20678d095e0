#include "engines/map/loops.h"

#include "base/tier.h"

FW_VARIANT_TABLE(fw_pointwise_loops, fw_pointwise, u8, i8, i16, i32, i64, f32, f64);
FW_VARIANT_TABLE(fw_pointwise_loops, fw_complex_loops, f32, f64);

const fw_pointwise_loops *fw_find_loops(fw_dtype compute, fw_tier tier) {
    if (fw_kind_of(compute) == FW_SCALAR_COMPLEX)
        return fw_complex_loops[fw_part_dtype(compute)][tier];
    return fw_pointwise[compute == FW_BOOL ? FW_UINT8 : compute][tier];
}

enum {
    DOMAIN_FLOATS = FW_FLOATS,
    DOMAIN_HALVES = 1 << FW_FLOAT16 | 1 << FW_BFLOAT16,
    DOMAIN_INEXACT = FW_FLOATS | FW_COMPLEXES,
    DOMAIN_INTEGERS = FW_INTEGERS,
    DOMAIN_BYTES = 1 << FW_UINT8,
    DOMAIN_COMPLEXES = FW_COMPLEXES,
    DOMAIN_REALS = FW_FLOATS | FW_INTEGERS,
    DOMAIN_NUMBERS = DOMAIN_REALS | FW_COMPLEXES,
    DOMAIN_BITS = FW_ANY_DTYPE,
};

const fw_formula_shape fw_formula_shapes[FW_FORMULA_COUNT] = {
#define FORMULA(formula, tensors, scalars, domain, traits)                                         \
    [FW_FORMULA(formula, tensors, scalars)] = {                                                    \
        tensors, scalars, !((traits)&FINDS_FAULT),                                                 \
        (traits) | (DOMAIN_##domain ^ DOMAIN_BITS ? 0 : ON_BITS), DOMAIN_##domain},
#include "simd/formulas/table.h"
#define UPDATE(rule, arrays, results, scalars)                                                     \
    [FW_UPDATE(rule, arrays, results)] = {arrays, scalars, results, 0, FW_FLOATS},
    FW_UPDATES(UPDATE)};

fw_dtype fw_storage_for(fw_formula formula, fw_dtype dtype) {
    static const fw_dtype by_size[] = {FW_UINT8, FW_INT16, FW_INT32, FW_INT64, FW_COMPLEX128};
    const bool on_bits = fw_formula_shapes[formula].traits & ON_BITS && dtype != FW_BOOL;
    return on_bits ? by_size[__builtin_ctzll(fw_size_of(dtype))] : dtype;
}

fw_dtype fw_scalar_dtype_for(fw_formula formula, fw_dtype dtype) {
    const bool rounds = fw_formula_shapes[formula].traits & (ROUNDS_SCALARS | ON_BITS);
    return rounds ? dtype : fw_compute_dtype(dtype);
}

void fw_put_scalar(fw_formula formula, fw_dtype dtype, fw_scalar value, int place, void *scalars) {
    const fw_dtype rounded = fw_scalar_dtype_for(formula, dtype),
                   compute = fw_compute_dtype(fw_storage_for(formula, dtype));
    char *to = (char *)scalars + place * fw_size_of(compute);
    fw_convert_scalar(value, rounded, to);
    if (fw_is_half(rounded) && compute == FW_FLOAT32)
        fw_store_scalar(compute, to, fw_load_scalar(rounded, to));
}
