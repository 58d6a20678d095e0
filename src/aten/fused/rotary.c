// Rotary position embedding. The last axis holds pairs (a, b), as its two halves or interleaved.
// The result is input * cos + turned * sin, where turning makes each pair (-b, a).
#include "aten/arguments.h"
#include "aten/halves.h"
#include "engines/map/map.h"

enum { INPUT, COS, SIN, RESULT, TENSORS };

typedef struct {
    fw_map map;
    bool interleaved;
} rotary_state;

static fw_status check_table(const fw_plan *plan, int tensor) {
    const fw_tensor *x = &plan->tensors[INPUT], *table = &plan->tensors[tensor];
    FW_TRY(fw_check_dtype(plan, tensor, 1U << x->dtype | 1U << fw_compute_dtype(x->dtype)));
    FW_TRY(fw_check_rank(plan, tensor, 1, x->rank));
    for (int back = 1; back <= table->rank; back++) {
        const int64_t size = table->sizes[table->rank - back];
        if (size != x->sizes[x->rank - back] && (size != 1 || back == 1))
            return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                             "`%s` has shape %s, but must broadcast to %s and have its last size",
                             plan->tensor_names[tensor], fw_show_shape(table).text,
                             fw_show_shape(x).text);
    }
    return FW_OK;
}

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    const fw_tensor *x = &plan->tensors[INPUT];
    FW_TRY(fw_check_dtype(plan, INPUT, FW_FLOATS));
    FW_TRY(fw_check_rank(plan, INPUT, 1, FW_MAX_RANK));
    FW_TRY(fw_check_even(plan, INPUT, x->rank - 1));
    FW_TRY(check_table(plan, COS));
    FW_TRY(check_table(plan, SIN));
    ((rotary_state *)plan->state)->interleaved = args[SIN + 1].as.scalar.integer;
    fw_describe_output(plan, 0, x->dtype, x->rank, x->sizes);
    return FW_OK;
}

// The first of each pair, and the second.
static void take_pairs(fw_view *views, const fw_plan *plan, int tensor) {
    const int last = plan->tensors[tensor].rank - 1;
    fw_take_halves(views, plan, tensor, last);
    for (int i = 0; i < 2 && ((const rotary_state *)plan->state)->interleaved; i++) {
        views[i].origin = views[0].origin;
        fw_narrow(&views[i], last, i, views[i].tensor.sizes[last]);
        views[i].tensor.strides[last] *= 2;
    }
}

static fw_status lower(fw_plan *plan) {
    fw_map *map = &((rotary_state *)plan->state)->map;
    fw_chain *chain = &map->chain;
    const fw_dtype dtype = plan->tensors[INPUT].dtype, compute = fw_compute_dtype(dtype);
    FW_TRY(fw_start_map(map, &fw_program_of(plan)->planner, plan->tier, 2 * TENSORS, 2 * RESULT));
    chain->writes_early = true;
    fw_view views[2 * TENSORS];
    fw_value *values[RESULT][2];
    for (int tensor = 0; tensor < TENSORS; tensor++)
        take_pairs(&views[(ptrdiff_t)2 * tensor], plan, tensor);
    for (int i = 0; i < 2 * RESULT; i++)
        values[i / 2][i % 2] = fw_chain_input(chain, i, views[i].tensor.dtype);
    for (int own = 0; own < 2; own++) {
        fw_value *straight = FW_APPLY(chain, FW_FORMULA(multiply, 2, 0), compute,
                                      values[INPUT][own], values[COS][own]);
        fw_value *sum =
            FW_APPLY(chain, FW_FORMULA(addcmul, 3, 1), compute, straight, values[INPUT][1 - own],
                     values[SIN][own], fw_chain_constant(chain, fw_int(own ? 1 : -1)));
        fw_chain_output(chain, sum, 2 * RESULT + own, dtype);
    }
    return fw_add_node_on(plan,
                          &(fw_node_request){fw_schedule_map, map, views, NULL, 2 * RESULT, 2});
}

static const fw_driver driver = {
    .state_size = sizeof(rotary_state), .dtypes = fw_takes_floats, .infer = infer, .lower = lower};

#include "aten/fused/rotary.ops.h"
