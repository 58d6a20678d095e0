// Arithmetic on views, for operators that are a few formulas with no kernel of their own. All of an
// expression runs in one pass. This is `out = (x - mean) * scale`:
//
//     fw_expression e;
//     FW_TRY(fw_start_expression(&e, plan, FW_FLOAT32, FW_VIEWS(&x, &mean, &scale), 1));
//     return fw_assign(&e, &out, fw_times(&e, fw_minus(&e, e.in[0], e.in[1]), e.in[2]));
#pragma once

#include "aten/lowering.h"
#include "engines/map/map.h"

enum { FW_MOST_EXPRESSION_VIEWS = 8 };

typedef struct {
    fw_plan *plan;
    fw_dtype dtype; // To compute in.
    fw_map *map;
    fw_view *views; // The inputs, then the outputs.
    int inputs, outputs, assigned;
    fw_value *in[FW_MOST_EXPRESSION_VIEWS];
} fw_expression;

#define FW_VIEWS(...)                                                                              \
    (const fw_view *const[]){__VA_ARGS__}, (int)FW_COUNT(((const fw_view *[]){__VA_ARGS__}))

// Halves are computed in float32. The inputs broadcast to the outputs, which have one shape.
fw_status fw_start_expression(fw_expression *e, fw_plan *plan, fw_dtype dtype,
                              const fw_view *const *inputs, int input_count, int output_count);

// Applies the formula of this name, which takes so many tensors and scalars.
#define FW_TERM(e, formula, tensors, scalars, ...)                                                 \
    FW_APPLY(&(e)->map->chain, FW_FORMULA(formula, tensors, scalars), (e)->dtype, __VA_ARGS__)

static inline fw_value *fw_number(const fw_expression *e, double number) {
    return fw_chain_constant(&e->map->chain, fw_float(number));
}

static inline fw_value *fw_plus(const fw_expression *e, fw_value *a, fw_value *b) {
    return FW_TERM(e, add, 2, 1, a, b, fw_number(e, 1));
}

static inline fw_value *fw_minus(const fw_expression *e, fw_value *a, fw_value *b) {
    return FW_TERM(e, add, 2, 1, a, b, fw_number(e, -1));
}

static inline fw_value *fw_times(const fw_expression *e, fw_value *a, fw_value *b) {
    return FW_TERM(e, multiply, 2, 0, a, b);
}

static inline fw_value *fw_over(const fw_expression *e, fw_value *a, fw_value *b) {
    return FW_TERM(e, divide, 2, 0, a, b);
}

static inline fw_value *fw_where(const fw_expression *e, fw_value *test, fw_value *a, fw_value *b) {
    return FW_TERM(e, where, 3, 0, test, a, b);
}

// Whether it is from `low` to `high`, which a NaN is not.
fw_value *fw_is_between(const fw_expression *e, fw_value *x, fw_value *low, fw_value *high);

// An expression ends in one of the following.

// Once for each output. The last adds the node.
fw_status fw_assign(fw_expression *e, const fw_view *output, fw_value *value);

// For up to three inputs and one output. It sums over the axes whose bit is set, of the shape that
// the inputs broadcast to. The output has that shape, with those axes of size 1.
fw_status fw_assign_sum(fw_expression *e, const fw_view *output, fw_value *value, unsigned axes);

// For no output. Unless the bools are all true, the call fails with this message. The first input
// gives the shape.
fw_status fw_demand(fw_expression *e, fw_value *bools, const char *refusal);

// A view of the tensor, or of `otherwise` in its place if that is absent.
fw_status fw_view_or(fw_plan *plan, int tensor, double otherwise, fw_view *view);
