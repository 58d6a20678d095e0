// The `reduction` argument of the losses.
#pragma once

#include "aten/arguments.h"

typedef enum { FW_NO_REDUCTION, FW_MEAN_REDUCTION, FW_SUM_REDUCTION } fw_loss_reduction;

static inline fw_status fw_take_reduction(const fw_plan *plan, const fw_arg *args,
                                          fw_loss_reduction *reduction) {
    int64_t value = 0;
    FW_TRY(fw_take_int(plan, args, (int)(fw_named_argument(plan, args, FW_NAME_reduction) - args),
                       FW_NO_REDUCTION, FW_SUM_REDUCTION, &value));
    *reduction = (fw_loss_reduction)value;
    return FW_OK;
}
