// Launching the pointwise formulas.
#include "base/half.h"
#include "operands.h"

static bool has_kernel(const fw_formula_node *item) {
    const int64_t size = fw_size_of(item->dtype);
    return item->traits & ON_BITS ? size >= 2 && size <= 8 : FW_FLOATS >> item->dtype & 1;
}

static fw_dtype storage_of(const fw_formula_node *item) {
    return item->traits & ON_BITS ? fw_moving_storage(item->dtype) : item->dtype;
}

static fw_failure check_item(const fw_device_node *node) {
    const fw_formula_node *item = &node->as.formula;
    // A copy from the host is ordered on the stream, and a graph would repeat it.
    const bool copies =
        item->formula == FW_FORMULA(identity, 1, 0) && strcmp(node->name, "copy_") == 0;
    if (!has_kernel(item))
        return "it has no kernel for this dtype";
    for (int i = 0; i <= item->input_count; i++) {
        const fw_device_operand *operand = &item->operands[i];
        const bool is_number = i < item->input_count && operand->tensor->rank == 0 && !copies;
        if (is_number && operand->on_host)
            continue;
        const fw_failure reason = operand->tensor->dtype != item->dtypes[i]
                                      ? "its tensors differ in dtype"
                                      : fw_check_operand(operand);
        if (reason)
            return reason;
    }
    const fw_failure reason =
        item->guarded ? "its values must be checked first" : fw_check_operands(item);
    const fw_tensor *scalar = item->first_scalar.tensor;
    if (reason || !scalar)
        return reason;
    const bool readable = scalar->dtype == item->dtype ||
                          (item->scalar_dtype == FW_FLOAT32 && FW_FLOATS >> scalar->dtype & 1);
    return readable ? fw_check_operand(&item->first_scalar) : "its tensors differ in dtype";
}

fw_failure fw_prepare_pointwise(fw_launch *launch) { return fw_check_nodes(launch, check_item); }

// The bits that a stored element has once a kernel has loaded it.
static uint64_t loaded_bits(fw_dtype storage, const void *element) {
    uint64_t bits = 0;
    memcpy(&bits, element, (size_t)fw_size_of(storage));
    return storage == FW_FLOAT16      ? fw_float_bits(fw_from_f16((uint16_t)bits))
           : fw_size_of(storage) == 2 ? bits << 16
                                      : bits;
}

static uint64_t number_bits(const fw_formula_node *item, int operand) {
    const fw_device_operand *number = &item->operands[operand];
    // PyTorch's CUDA kernel does not round a number that it adds to halves.
    const bool unrounded =
        item->formula == FW_FORMULA(add, 2, 1) || item->dtypes[operand] == FW_BOOL;
    const fw_dtype storage = storage_of(item),
                   compute = storage == FW_FLOAT64 ? FW_FLOAT64 : FW_FLOAT32;
    double element[2];
    fw_store_scalar(unrounded ? compute : item->dtype, element,
                    fw_load_scalar(number->tensor->dtype, number->data));
    return loaded_bits(unrounded ? compute : storage, element);
}

static void take_scalars(const fw_formula_node *item, fw_cuda_strided *p) {
    const fw_dtype storage = p->dense.storage,
                   held = item->traits & ON_BITS ? storage : fw_compute_dtype(storage);
    const fw_tensor *first = item->first_scalar.tensor;
    p->first_scalar = (fw_cuda_number){
        item->first_scalar.data, first && first->dtype != item->dtype ? first->dtype : storage, 0};
    for (int i = 0; i < FW_MAX_SCALARS; i++)
        p->dense.scalars[i] = loaded_bits(held, item->scalars[i]);
}

// Returns whether a dense kernel can take it.
static bool describe(const fw_formula_node *item, fw_cuda_strided *p) {
    p->formula = (fw_formula)item->formula;
    p->traits = item->traits;
    p->dense.storage = storage_of(item);
    take_scalars(item, p);
    for (int i = 0; i <= item->input_count; i++)
        p->dense.operands[i] = item->operands[i].on_host
                                   ? (fw_cuda_operand){NULL, number_bits(item, i)}
                                   : (fw_cuda_operand){item->operands[i].data, 0};
    return fw_lay_out_operands(item, p) && !p->first_scalar.data;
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
    const int inputs = launch->nodes->as.formula.input_count;
    const bool dense = describe(&launch->nodes->as.formula, &p),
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
    for (size_t node = 0; node < launch->node_count && !failure; node++) {
        const fw_formula_node *own = &launch->nodes[node].as.formula;
        const int inputs = own->input_count;
        fw_cuda_strided p;
        if (!describe(own, &p) || has_values(&p.dense, inputs)) {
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
