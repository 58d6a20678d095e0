// The driver of the pointwise operators.
#include "aten/describe.h"
#include "aten/pointwise/rules.h"

static unsigned dtypes(const fw_operator *op) {
    const fw_pointwise_rules *rules = op->details;
    return (fw_formula_shapes[rules->formula].dtypes &
            (rules->traits & NOT_COMPLEX ? FW_REALS : FW_ANY_DTYPE)) |
           (rules->traits & (BOOLS | TO_FLOAT) ? FW_BOOLS : 0) |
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

#include "aten/pointwise/operators.ops.h"
