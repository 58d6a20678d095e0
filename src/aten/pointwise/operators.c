// The table as the registry and the driver see it.
#include "aten/describe.h"
#include "aten/pointwise/overloads.h"
#include "aten/pointwise/rules.h"

enum {
    DOMAIN_FLOATS = FW_FLOATS,
    DOMAIN_HALVES = 1 << FW_FLOAT16 | 1 << FW_BFLOAT16,
    DOMAIN_INEXACT = FW_FLOATS | FW_COMPLEXES,
    DOMAIN_INTEGERS = FW_INTEGERS,
    DOMAIN_BYTES = 1 << FW_UINT8,
    DOMAIN_REALS = FW_FLOATS | FW_INTEGERS,
    DOMAIN_NUMBERS = DOMAIN_REALS | FW_COMPLEXES,
    DOMAIN_BITS = FW_ANY_DTYPE,
};

static unsigned dtypes(const fw_operator *op) {
    const fw_pointwise_rules *rules = op->details;
    return rules->dtypes | (rules->traits & (BOOLS | TO_FLOAT) ? FW_BOOLS : 0) |
           (rules->traits & (KEEPS_INTEGERS | TO_FLOAT) ? FW_INTEGERS : 0);
}

static const fw_driver driver = {.state_size = sizeof(fw_pointwise_state),
                                 .takes_misaligned = true,
                                 .elementwise = true,
                                 .overlap = FW_CHECKS_OVERLAP,
                                 .dtypes = dtypes,
                                 .infer = fw_pointwise_infer,
                                 .lower = fw_pointwise_lower,
                                 .conform = fw_pointwise_conform,
                                 .describe = fw_describe_formula};

// clang-format off
#define ROW(rules, functional, in_place, out_form, output, resizing, ...)                          \
    {{functional, in_place, out_form}, {__VA_ARGS__}, {output}, &driver,                           \
     &(const fw_pointwise_rules){UNWRAP rules}, resizing},

const fw_operator fw_pointwise_operators[] = {
#define FORMULA(...)
#define OVERLOADS(formula, tensors, scalars, domain, traits, adapt, ...)                           \
    ROWS((FW_FORMULA(formula, tensors, scalars), traits, DOMAIN_##domain, adapt), __VA_ARGS__)
#include "simd/formulas/table.h"
    {.driver = NULL},
};
// clang-format on
