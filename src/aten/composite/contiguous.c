// contiguous. The caller frees every result, so it copies even a tensor that PyTorch would return.
#include "aten/arguments.h"
#include "aten/lowering.h"
#include "base/layout.h"

// The values of ATen's MemoryFormat.
enum { CONTIGUOUS, PRESERVE, CHANNELS_LAST, CHANNELS_LAST_3D };

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    const fw_tensor *x = &plan->tensors[0];
    const int64_t format = args[1].as.scalar.integer;
    fw_describe_output(plan, 0, x->dtype, x->rank, x->sizes);
    if (format == CONTIGUOUS)
        return FW_OK;
    if (format != CHANNELS_LAST && format != CHANNELS_LAST_3D)
        return FW_REFUSE(plan, FW_ERROR_VALUE,
                         "`%s` must be 0 (row-major), 2 (channels last) or 3 (that in 3-D)",
                         "memory_format");
    const int rank = format == CHANNELS_LAST ? 4 : 5;
    FW_TRY(fw_check_rank(plan, 0, rank, rank));
    fw_set_channels_last_strides(&plan->tensors[1]);
    return FW_OK;
}

static fw_status lower(fw_plan *plan) {
    const fw_view x = fw_view_of(plan, 0), result = fw_view_of(plan, 1);
    return fw_add_copy(plan, &result, &x);
}

static const fw_driver driver = {
    .takes_misaligned = true, .dtypes = fw_takes_any_dtype, .infer = infer, .lower = lower};

#include "aten/composite/contiguous.ops.h"
