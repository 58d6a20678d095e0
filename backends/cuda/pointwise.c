// Launching the pointwise formulas.
#include "engines/map/pointwise.h"

#include "base/half.h"
#include "operands.h"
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
    const bool copies =
        state->formula == FW_FORMULA(identity, 1, 0) && strcmp(item->overload->name, "copy_") == 0;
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
    const fw_failure too_large = fw_check_operands(item);
    if (too_large)
        return too_large;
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
        (!state->inspects && state->scalar_dtype == FW_FLOAT32 && FW_FLOATS >> gauge->dtype & 1);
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

static void take_scalars(const fw_launch *launch, const fw_plan *item, fw_cuda_strided *p) {
    const fw_pointwise_state *state = item->state;
    const fw_dtype held =
        state->traits & ON_BITS ? p->dense.storage : fw_compute_dtype(p->dense.storage);
    double scalars[FW_COUNT(state->scalars)];
    memcpy(scalars, state->scalars, sizeof scalars);
    p->gauge = (fw_cuda_number){0};
    if (state->gauge >= 0) {
        const fw_dtype dtype = item->tensors[state->gauge].dtype;
        const char *data = fw_data_of(launch, item, state->gauge);
        if (fw_is_on_host(item, state->gauge))
            fw_put_scalar(state, fw_load_scalar(dtype, data), 0, scalars);
        else
            p->gauge = (fw_cuda_number){data, dtype == state->dtype ? p->dense.storage : dtype, 0};
    }
    for (int i = 0; i < FW_MAX_SCALARS; i++)
        p->dense.scalars[i] = loaded_bits(held, (char *)scalars + i * fw_size_of(held));
}

// Returns whether a dense kernel can take it.
static bool describe(const fw_launch *launch, const fw_plan *item, fw_cuda_strided *p) {
    const fw_pointwise_state *state = item->state;
    p->formula = state->formula;
    p->traits = state->traits;
    p->dense.storage = storage_of(state);
    take_scalars(launch, item, p);
    for (int i = 0; i <= state->streams; i++) {
        fw_cuda_operand *operand = &p->dense.operands[i];
        const bool is_value = fw_is_on_host(item, state->sources[i]);
        operand->data = is_value ? NULL : fw_data_of(launch, item, state->sources[i]);
        operand->value = is_value ? number_bits(launch, item, i) : 0;
    }
    return fw_lay_out_operands(item, p) && !p->gauge.data;
}

static fw_failure launch_strided(const fw_launch *launch, void *stream, fw_cuda_strided *p,
                                 int inputs) {
    const fw_cuda_kernels *kernels = fw_kernels_for(p->dense.storage);
    return fw_cuda_launch(launch, stream, kernels->strided[inputs - 1][(p->traits & COSTLY) != 0],
                          fw_count_strided_blocks(p), p);
}

static bool is_aligned(const fw_cuda_dense *p, int inputs) {
    uintptr_t addresses = 0;
    for (int i = 0; i <= inputs; i++)
        addresses |= (uintptr_t)p->operands[i].data;
    return addresses % FW_PIECE == 0;
}

fw_failure fw_enqueue_pointwise(const fw_launch *launch, void *workspace, void *stream) {
    (void)workspace;
    fw_cuda_strided p;
    const int inputs = ((const fw_pointwise_state *)launch->plan->state)->streams;
    const bool dense = describe(launch, launch->plan, &p),
               halves = fw_size_of(p.dense.storage) == 2;
    const void *kernel =
        dense && is_aligned(&p.dense, inputs) && fw_has_dense_kernel(halves, inputs, p.traits)
            ? fw_kernels_for(p.dense.storage)->find_dense(p.formula, halves)
            : NULL;
    if (!kernel)
        return launch_strided(launch, stream, &p, inputs);
    return fw_cuda_launch(launch, stream, kernel,
                          fw_ceil_div(p.dense.count, fw_piece_width(p.dense.storage) * FW_THREADS),
                          &p.dense);
}

static bool has_values(const fw_cuda_dense *p, int inputs) {
    bool any = false;
    for (int i = 0; i < inputs; i++)
        any = any || !p->operands[i].data;
    return any;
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
        fw_cuda_strided p;
        if (!describe(launch, step->plan, &p) || has_values(&p.dense, inputs)) {
            failure = launch_strided(launch, stream, &p, inputs);
            continue;
        }
        if (list.count == FW_LIST_ITEMS || list.storage != p.dense.storage)
            failure = flush(launch, stream, &list);
        const int item = list.count++;
        list.formula = p.formula;
        list.storage = p.dense.storage;
        list.ends[item] = (item ? list.ends[item - 1] : 0) + (uint32_t)fw_count_strided_blocks(&p);
        for (int i = 0; i < FW_CUDA_INPUTS; i++)
            list.items[item].data[i] = i < inputs ? p.dense.operands[i].data : NULL;
        list.items[item].data[FW_CUDA_INPUTS] = p.dense.operands[inputs].data;
        list.items[item].length = p.dense.count;
        list.items[item].scalar = p.dense.scalars[0];
    }
    return failure ? failure : flush(launch, stream, &list);
}
