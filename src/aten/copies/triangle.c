// tril and triu.
#include "engines/index/triangle.h"
#include "aten/arguments.h"
#include "aten/lowering.h"
#include "base/layout.h"

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    FW_TRY(fw_check_rank(plan, 0, 2, FW_MAX_RANK));
    *(fw_triangle *)plan->state =
        (fw_triangle){*(const bool *)plan->overload->op->details,
                      fw_min(fw_max(args[1].as.scalar.integer, -FW_MAX_BYTES), FW_MAX_BYTES)};
    fw_copy_shape(&plan->tensors[1], &plan->tensors[0]);
    fw_set_contiguous_strides(&plan->tensors[1]);
    return FW_OK;
}

static fw_status lower(fw_plan *plan) {
    return fw_add_node(plan, fw_schedule_triangle, plan->state);
}

static const fw_driver driver = {.state_size = sizeof(fw_triangle),
                                 .elementwise = true,
                                 .overlap = FW_READS_COPIES,
                                 .dtypes = fw_takes_any_dtype,
                                 .infer = infer,
                                 .lower = lower};

#include "aten/copies/triangle.ops.h"
