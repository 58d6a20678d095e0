#include "aten/expression.h"

#include "aten/reduce/lower.h"

fw_status fw_start_expression(fw_expression *e, fw_plan *plan, fw_dtype dtype,
                              const fw_view *const *inputs, int input_count, int output_count) {
    const int count = input_count + output_count;
    void *memory = NULL;
    FW_TRY(fw_plan_allocate(plan, (int64_t)(sizeof(fw_map) + count * sizeof(fw_view)), &memory));
    fw_map *map = memory;
    *e = (fw_expression){plan,        fw_compute_dtype(dtype), map, (fw_view *)(map + 1),
                         input_count, .outputs = output_count};
    FW_TRY(fw_start_map(map, &fw_program_of(plan)->planner, plan->tier, count,
                        output_count ? input_count : 0));
    for (int i = 0; i < input_count; i++) {
        e->views[i] = *inputs[i];
        e->in[i] = fw_chain_input(&map->chain, i, inputs[i]->tensor.dtype);
    }
    return FW_OK;
}

fw_value *fw_is_between(const fw_expression *e, fw_value *x, fw_value *low, fw_value *high) {
    return FW_APPLY(&e->map->chain, FW_FORMULA(logical_and, 2, 0), FW_BOOL,
                    FW_TERM(e, at_least, 2, 0, x, low), FW_TERM(e, at_most, 2, 0, x, high));
}

static fw_status add_map(const fw_expression *e) {
    return fw_add_node_on(e->plan, &(fw_node_request){fw_schedule_map, e->map, e->views, NULL,
                                                      e->inputs, e->outputs});
}

fw_status fw_assign(fw_expression *e, const fw_view *output, fw_value *value) {
    const int operand = e->inputs + e->assigned++;
    e->views[operand] = *output;
    fw_chain_output(&e->map->chain, value, operand, output->tensor.dtype);
    return e->assigned < e->outputs ? FW_OK : add_map(e);
}

fw_status fw_assign_sum(fw_expression *e, const fw_view *output, fw_value *value, unsigned axes) {
    fw_tensor shape = {.rank = 0};
    for (int i = 0; i < e->inputs; i++)
        fw_broadcast(&shape, &e->views[i].tensor);
    for (int i = 0; i < e->inputs; i++)
        fw_expand(&e->views[i], &shape);
    e->views[e->inputs] = *output;
    fw_chain_output(&e->map->chain, value, e->inputs, e->dtype);
    fw_reduction sum = {axes, true, e->dtype, FW_SUM, .prologue = &e->map->chain};
    return fw_add_reduction(e->plan, &sum, e->views, e->inputs, 1);
}

fw_status fw_demand(fw_expression *e, fw_value *bools, const char *refusal) {
    FW_APPLY(&e->map->chain, FW_FORMULA(is_false, 1, 0), FW_BOOL, bools);
    e->map->refusal = refusal;
    return add_map(e);
}

fw_status fw_view_or(fw_plan *plan, int tensor, double otherwise, fw_view *view) {
    fw_take_view(view, plan, tensor);
    return fw_is_given(plan, tensor)
               ? FW_OK
               : fw_new_constant(fw_program_of(plan), FW_FLOAT64, fw_float(otherwise), view);
}
