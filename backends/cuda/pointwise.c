// Launching the pointwise formulas.
#include "ops/pointwise/pointwise.h"

#include "core/half.h"
#include "plans.h"

static bool has_kernel(const fw_pointwise_state *state) {
    const int64_t size = fw_size_of(state->dtype);
    return state->traits & ON_BITS ? size >= 2 && size <= 8 : FW_FLOATS >> state->dtype & 1;
}

static fw_dtype storage_of(const fw_pointwise_state *state) {
    return state->traits & ON_BITS ? fw_moving_storage(state->dtype) : state->dtype;
}

static fw_failure check_item(const fw_launch *launch, const fw_plan *item) {
    const fw_pointwise_state *state = item->state;
    // A copy from the host is ordered on the stream, and a graph would repeat it.
    const bool copies = strcmp(item->overload->name, "copy_") == 0;
    if (!has_kernel(state))
        return "it has no kernel for this dtype";
    for (int i = 0; i <= state->streams; i++) {
        const int tensor = state->sources[i];
        const bool is_number = i < state->streams && item->tensors[tensor].rank == 0 && !copies;
        if (is_number && fw_is_on_host(item, tensor))
            continue;
        const fw_failure reason =
            item->tensors[tensor].dtype != state->operands[i].dtype
                ? "its tensors differ in dtype"
                : fw_check_placement(&item->tensors[tensor], fw_data_of(launch, item, tensor));
        if (reason)
            return reason;
    }
    if (state->gauge < 0)
        return state->guard ? "its values must be checked first" : NULL;
    const fw_tensor *gauge = &item->tensors[state->gauge];
    double unused[2];
    if (fw_is_on_host(item, state->gauge))
        return fw_put_scalar(state,
                             fw_load_scalar(gauge->dtype, fw_data_of(launch, item, state->gauge)),
                             0, unused)
                   ? NULL
                   : "a number is too large for the dtype";
    const bool readable =
        gauge->dtype == state->dtype ||
        (!item->inspects && state->scalar_dtype == FW_FLOAT32 && FW_FLOATS >> gauge->dtype & 1);
    return readable ? fw_check_placement(gauge, fw_data_of(launch, item, state->gauge))
                    : "its tensors differ in dtype";
}

fw_failure fw_prepare_pointwise(fw_launch *launch) { return fw_check_items(launch, check_item); }

// The bits that a stored element has once a kernel has loaded it.
static uint64_t loaded_bits(fw_dtype storage, const void *element) {
    uint64_t bits = 0;
    memcpy(&bits, element, (size_t)fw_size_of(storage));
    return storage == FW_FLOAT16      ? fw_float_bits(fw_from_f16((uint16_t)bits))
           : fw_size_of(storage) == 2 ? bits << 16
                                      : bits;
}

static uint64_t number_bits(const fw_launch *launch, const fw_plan *item, int operand) {
    const fw_pointwise_state *state = item->state;
    const int tensor = state->sources[operand];
    const fw_scalar value =
        fw_load_scalar(item->tensors[tensor].dtype, fw_data_of(launch, item, tensor));
    // PyTorch's CUDA kernel does not round a number that it adds to halves.
    const bool unrounded =
        state->formula == FW_FORMULA(add, 2, 1) || state->operands[operand].dtype == FW_BOOL;
    const fw_dtype storage = storage_of(state),
                   compute = storage == FW_FLOAT64 ? FW_FLOAT64 : FW_FLOAT32;
    double element[2];
    fw_store_scalar(unrounded ? compute : state->dtype, element, value);
    return loaded_bits(unrounded ? compute : storage, element);
}

static void take_scalars(const fw_launch *launch, const fw_plan *item, fw_cuda_pointwise *p) {
    const fw_pointwise_state *state = item->state;
    const fw_dtype held = state->traits & ON_BITS ? p->storage : fw_compute_dtype(p->storage);
    double scalars[FW_COUNT(state->scalars)];
    memcpy(scalars, state->scalars, sizeof scalars);
    p->gauge = (fw_cuda_number){0};
    if (state->gauge >= 0) {
        const fw_dtype dtype = item->tensors[state->gauge].dtype;
        const char *data = fw_data_of(launch, item, state->gauge);
        if (fw_is_on_host(item, state->gauge))
            fw_put_scalar(state, fw_load_scalar(dtype, data), 0, scalars);
        else
            p->gauge = (fw_cuda_number){data, dtype == state->dtype ? p->storage : dtype, 0};
    }
    for (int i = 0; i < FW_MAX_SCALARS; i++)
        p->scalars[i] = loaded_bits(held, (char *)scalars + i * fw_size_of(held));
}

static void describe(const fw_launch *launch, const fw_plan *item, fw_cuda_pointwise *p) {
    const fw_pointwise_state *state = item->state;
    p->formula = state->formula;
    p->traits = state->traits;
    p->storage = storage_of(state);
    take_scalars(launch, item, p);
    const fw_tensor *tensors[FW_MAX_OPERANDS];
    for (int i = 0; i <= state->streams; i++) {
        const bool is_value = fw_is_on_host(item, state->sources[i]);
        tensors[i] = fw_operand_tensor(item, i);
        p->operands[i].data = is_value ? NULL : fw_data_of(launch, item, state->sources[i]);
        p->operands[i].value = is_value ? number_bits(launch, item, i) : 0;
    }
    fw_iterator iterator;
    fw_iterator_create(&iterator, tensors, state->streams + 1);
    p->pieces.rank = 0;
    for (int axis = 0; axis == 0 || (axis < iterator.rank && iterator.axes[axis].size > 1);
         axis++) {
        fw_add_axis(&p->pieces, iterator.axes[axis].size, fw_piece_width(p->storage));
        for (int i = 0; i <= state->streams; i++)
            p->operands[i].strides[axis] = iterator.axes[axis].strides[i];
    }
}

static int64_t blocks_for(const fw_cuda_pointwise *p) {
    return fw_ceil_div(p->pieces.count, (int64_t)FW_THREADS * fw_rounds(p->storage));
}

static fw_failure launch_one(const fw_launch *launch, void *stream, fw_cuda_pointwise *p,
                             int inputs) {
    return fw_cuda_launch(
        launch, stream,
        fw_kernels_for(p->storage)->pointwise[inputs - 1][(p->traits & COSTLY) != 0], blocks_for(p),
        p);
}

fw_failure fw_enqueue_pointwise(const fw_launch *launch, void *workspace, void *stream) {
    (void)workspace;
    fw_cuda_pointwise p;
    describe(launch, launch->plan, &p);
    return launch_one(launch, stream, &p,
                      ((const fw_pointwise_state *)launch->plan->state)->streams);
}

static bool is_dense(const fw_cuda_pointwise *p, int inputs) {
    bool dense = p->pieces.rank == 1 && !p->gauge.data;
    for (int i = 0; i <= inputs; i++)
        dense = dense && p->operands[i].data &&
                (p->pieces.columns == 1 || p->operands[i].strides[0] == fw_size_of(p->storage));
    return dense;
}

static fw_failure flush(const fw_launch *launch, void *stream, fw_cuda_list *list) {
    const fw_failure failure =
        list->count ? fw_cuda_launch(launch, stream, fw_kernels_for(list->storage)->list,
                                     list->ends[list->count - 1], list)
                    : NULL;
    list->count = 0;
    return failure;
}

// Dense items of one dtype share a launch, and any other has its own.
fw_failure fw_enqueue_list(const fw_launch *launch, void *workspace, void *stream) {
    (void)workspace;
    fw_cuda_list list = {0};
    fw_failure failure = NULL;
    for (const fw_plan_step *step = launch->plan->whole->steps; step && !failure;
         step = step->next) {
        if (step->stage == FW_INSPECTION)
            continue;
        const int inputs = ((const fw_pointwise_state *)step->plan->state)->streams;
        fw_cuda_pointwise p;
        describe(launch, step->plan, &p);
        if (!is_dense(&p, inputs)) {
            failure = launch_one(launch, stream, &p, inputs);
            continue;
        }
        if (list.count == FW_LIST_ITEMS || list.storage != p.storage)
            failure = flush(launch, stream, &list);
        const int item = list.count++;
        list.formula = p.formula;
        list.storage = p.storage;
        list.ends[item] = (item ? list.ends[item - 1] : 0) + (uint32_t)blocks_for(&p);
        for (int i = 0; i < FW_CUDA_INPUTS; i++)
            list.items[item].data[i] = i < inputs ? p.operands[i].data : NULL;
        list.items[item].data[FW_CUDA_INPUTS] = p.operands[inputs].data;
        list.items[item].length = p.pieces.columns;
        list.items[item].scalar = p.scalars[0];
    }
    return failure ? failure : flush(launch, stream, &list);
}
