// GradScaler's update: the scale shrinks after an overflow, and grows after enough steps without
// one.
#include <math.h>

#include "aten/expression.h"
#include "aten/norm/parameters.h"

enum { SCALE, TRACKER, FOUND_INF };

typedef struct {
    double growth, backoff, interval;
} scale_state;

static unsigned dtypes(const fw_operator *op) {
    (void)op;
    return 1 << FW_FLOAT32;
}

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    *(scale_state *)plan->state =
        (scale_state){fw_real_part(args[3].as.scalar), fw_real_part(args[4].as.scalar),
                      fw_real_part(args[5].as.scalar)};
    FW_TRY(fw_check_dtype(plan, SCALE, dtypes(NULL)));
    FW_TRY(fw_check_dtype(plan, TRACKER, 1 << FW_INT32));
    FW_TRY(fw_check_same_dtype(plan, FOUND_INF, SCALE));
    fw_describe_output(plan, 0, FW_FLOAT32, plan->tensors->rank, plan->tensors->sizes);
    return fw_check_counts(plan, SCALE, FOUND_INF, 1);
}

static fw_status lower(fw_plan *plan) {
    const scale_state *state = plan->state;
    fw_view views[3];
    fw_expression e;
    for (int i = SCALE; i <= FOUND_INF; i++) {
        fw_take_view(&views[i], plan, i);
        views[i].tensor.rank = 0;
    }
    FW_TRY(fw_start_expression(&e, plan, FW_FLOAT64, FW_VIEWS(views, views + 1, views + 2), 2));
    fw_value *scale = e.in[SCALE], *zero = fw_number(&e, 0),
             *overflowed = FW_TERM(&e, is_nonzero, 1, 0, e.in[FOUND_INF]);
    fw_value *steps = fw_plus(&e, e.in[TRACKER], fw_number(&e, 1)),
             *is_due = FW_TERM(&e, equal, 2, 0, steps, fw_number(&e, state->interval));
    fw_value *grown = FW_APPLY(&e.map->chain, FW_FORMULA(identity, 1, 0), FW_FLOAT32,
                               fw_times(&e, scale, fw_number(&e, state->growth)));
    grown = fw_where(&e, fw_is_between(&e, grown, fw_number(&e, -FLT_MAX), fw_number(&e, FLT_MAX)),
                     grown, scale);
    FW_TRY(fw_assign(&e, &views[SCALE],
                     fw_where(&e, overflowed, fw_times(&e, scale, fw_number(&e, state->backoff)),
                              fw_where(&e, is_due, grown, scale))));
    return fw_assign(&e, &views[TRACKER],
                     fw_where(&e, overflowed, zero, fw_where(&e, is_due, zero, steps)));
}

static const fw_driver driver = {sizeof(scale_state), .updates_self = true, .dtypes = dtypes,
                                 .infer = infer, .lower = lower};

#include "aten/optimizers/scale.ops.h"
