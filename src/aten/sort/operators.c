// sort and topk. Equal elements always keep their order.
#include "aten/arguments.h"
#include "aten/lowering.h"
#include "base/layout.h"
#include "engines/sort/sort.h"

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    fw_sort *state = plan->state;
    const fw_tensor *self = &plan->tensors[FW_UNSORTED];
    const fw_arg *largest = fw_named_argument(plan, args, FW_NAME_largest);
    FW_TRY(
        fw_check_dtype(plan, FW_UNSORTED, plan->overload->op->driver->dtypes(plan->overload->op)));
    FW_TRY(fw_wrap_axis(plan, "dim", fw_named_argument(plan, args, FW_NAME_dim)->as.scalar.integer,
                        self, &state->axis));
    state->descending =
        (largest ? largest : fw_named_argument(plan, args, FW_NAME_descending))->as.scalar.integer;
    int64_t kept = self->rank ? self->sizes[state->axis] : 1;
    if (kept > UINT32_MAX)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "`self` has %s elements or more along `dim`",
                         "2^32");
    if (largest)
        FW_TRY(fw_take_int(plan, args, 1, self->rank == 0, kept, &kept));
    for (int i = FW_SORTED; i <= FW_POSITIONS; i++) {
        fw_tensor *result = &plan->tensors[i];
        fw_copy_shape(result, self);
        result->dtype = i == FW_SORTED ? self->dtype : FW_INT64;
        result->sizes[state->axis] = kept;
        if (largest)
            fw_set_contiguous_strides(result);
        else
            fw_set_preserved_strides(result, self);
    }
    return FW_OK;
}

static fw_status lower(fw_plan *plan) { return fw_add_node(plan, fw_schedule_sort, plan->state); }

// clang-format off
#define DRIVER(takes)                                                                              \
    {sizeof(fw_sort), .overlap = FW_READS_COPIES, .dtypes = (takes),                               \
     .infer = infer, .lower = lower}
// clang-format on
static const fw_driver sort = DRIVER(fw_takes_reals), topk = DRIVER(fw_takes_numbers);

#include "aten/sort/operators.ops.h"
