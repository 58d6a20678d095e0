// Work that frozen weights let a variant do once: any that needs nothing else, the folding of batch
// norms into convolutions, and packing.
#include "graph/passes.h"

enum { MOST_GROWTH = 1 << 20 };  // Bytes. A result that is much larger than its inputs is not kept.
enum { FEWEST_PACKED_ROWS = 5 }; // Fewer read the weights where they lie, at the speed of memory.

static bool is_constant(const fw_graph *graph, const fw_use *use) {
    return !use || use->tensor.buffer < 0 || graph->buffers[use->tensor.buffer].constant;
}

bool fw_is_static_node(const fw_graph *graph, const fw_graph_node *node) {
    FW_EACH_TENSOR (use, node)
        if (!fw_is_static(graph, &use->tensor))
            return false;
    for (const fw_graph_arg *arg = node->call.args;
         arg && arg < node->call.args + node->call.arg_count; arg++)
        for (int i = 0; arg->exprs && i < arg->count; i++)
            if (!fw_is_fixed(&graph->exprs, arg->exprs[i]))
                return false;
    return true;
}

static bool is_output(const fw_graph *graph, int buffer) {
    FW_EACH_USE (use, graph, buffer)
        if (use->node == graph->last)
            return true;
    return false;
}

static bool can_be_kept(fw_graph *graph, const fw_graph_node *node) {
    int64_t growth = 0;
    if (node->call.has_effects || !fw_is_static_node(graph, node))
        return false;
    FW_EACH_TENSOR (use, node) {
        const int buffer = use->tensor.buffer;
        if (buffer < 0)
            continue;
        if (use->writes ? !fw_writer_of(graph, buffer) || is_output(graph, buffer)
                        : !is_constant(graph, use))
            return false;
        growth +=
            fw_hint(&graph->exprs, fw_count_bytes(graph, &use->tensor)) * (use->writes ? 1 : -2);
    }
    return growth <= MOST_GROWTH;
}

void fw_find_constants(fw_graph *graph) {
    for (int i = 0; i < graph->buffer_count; i++)
        graph->buffers[i].constant =
            graph->buffers[i].traits & FW_BUFFER_FROZEN && fw_writer_of(graph, i);
    for (fw_graph_node *node = graph->first->next; node != graph->last; node = node->next) {
        node->constant = can_be_kept(graph, node);
        FW_EACH_TENSOR (use, node)
            if (node->constant && use->writes && use->tensor.buffer >= 0)
                graph->buffers[use->tensor.buffer].constant = true;
    }
}

// Inserts `result = overload(inputs..., number)` as a part of a batch norm. `number` may be NULL.
static fw_graph_tensor add_step(fw_graph *graph, fw_graph_node *norm, const char *overload,
                                const fw_scalar *number, const fw_graph_tensor *tensors,
                                int count) {
    fw_graph_arg args[] = {FW_TENSOR_ARG, FW_TENSOR_ARG, FW_TENSOR_ARG};
    if (number)
        args[count - 1] = FW_SCALAR_ARG(*number);
    fw_graph_node *node =
        fw_insert_call(graph, norm, overload, args, count - !number, tensors, count);
    if (node)
        node->label = "batch_norm";
    return tensors[count - 1];
}

#define STEP(overload, number, ...)                                                                \
    add_step(graph, norm, overload, number, FW_LIST(fw_graph_tensor, __VA_ARGS__))

static fw_graph_tensor new_like(fw_graph *graph, const fw_graph_tensor *model) {
    return fw_new_tensor(graph, fw_compute_dtype(model->dtype), model->rank, model->sizes);
}

// A vector along the first of `rank` axes.
static fw_graph_tensor along_first(fw_graph_tensor vector, int rank) {
    for (; vector.rank < rank; vector.rank++) {
        vector.sizes[vector.rank] = FW_ONE;
        vector.strides[vector.rank] = FW_ZERO;
    }
    return vector;
}

enum { INPUT, WEIGHT, BIAS, MEAN, VARIANCE, TRAINING, EPS = TRAINING + 2, TRANSPOSED = 6 };

static void find_coefficients(fw_graph *graph, fw_graph_node *norm, fw_graph_tensor *scale,
                              fw_graph_tensor *shift) {
    const fw_use *weight = fw_argument_use(norm, WEIGHT), *bias = fw_argument_use(norm, BIAS);
    const fw_graph_tensor *mean = &fw_argument_use(norm, MEAN)->tensor;
    fw_graph_tensor value = new_like(graph, mean);
    STEP(FW_INTERNAL "copy", NULL, value, fw_argument_use(norm, VARIANCE)->tensor, value);
    value = STEP("add.Scalar", &norm->call.args[EPS].scalar, value, new_like(graph, mean));
    *scale = STEP("rsqrt", NULL, value, new_like(graph, mean));
    if (weight)
        *scale = STEP("mul.Tensor", NULL, *scale, weight->tensor, new_like(graph, mean));
    value = STEP("mul.Tensor", NULL, *scale, *mean, new_like(graph, mean));
    *shift = bias ? STEP("sub.Tensor", NULL, bias->tensor, value, new_like(graph, mean))
                  : STEP("neg", NULL, value, new_like(graph, mean));
}

// Halves are left, since scaling would round their weights again.
static fw_graph_node *convolution_to_fold(fw_graph *graph, const fw_graph_node *norm) {
    fw_graph_node *layer = fw_producer_of(graph, norm->uses);
    bool folds = fw_calls(layer, "convolution") && !layer->call.args[TRANSPOSED].scalar.integer &&
                 fw_reader_of(graph, norm->uses->tensor.buffer) &&
                 !fw_is_half(norm->uses->tensor.dtype);
    for (int i = WEIGHT; folds && i <= VARIANCE; i++)
        folds = is_constant(graph, fw_argument_use(norm, i)) &&
                is_constant(graph, fw_argument_use(layer, i));
    return folds ? layer : NULL;
}

static void fold(fw_graph *graph, fw_graph_node *norm, const fw_graph_node *layer,
                 fw_graph_tensor scale, fw_graph_tensor shift) {
    const fw_use *bias = fw_argument_use(layer, BIAS);
    fw_graph_tensor weight = layer->uses[WEIGHT].tensor;
    weight =
        STEP("mul.Tensor", NULL, weight, along_first(scale, weight.rank), new_like(graph, &weight));
    if (bias)
        shift = STEP("addcmul", NULL, shift, bias->tensor, scale, new_like(graph, &shift));
    fw_graph_arg args[FW_MAX_PARAMETERS];
    memcpy(args, layer->call.args, layer->call.arg_count * sizeof *args);
    args[BIAS] = FW_TENSOR_ARG;
    fw_insert_call(
        graph, norm, "convolution", args, layer->call.arg_count,
        FW_LIST(fw_graph_tensor, layer->uses->tensor, weight, shift, fw_result_use(norm)->tensor));
}

// In inference, a batch norm is x * scale + shift.
static void expand(fw_graph *graph, fw_graph_node *norm) {
    const fw_graph_tensor x = norm->uses->tensor, result = fw_result_use(norm)->tensor;
    fw_graph_tensor scale, shift, wide = result;
    find_coefficients(graph, norm, &scale, &shift);
    const fw_graph_node *layer = convolution_to_fold(graph, norm);
    if (layer) {
        fold(graph, norm, layer, scale, shift);
        return;
    }
    if (fw_is_half(x.dtype)) {
        wide.buffer = fw_graph_buffer(graph, 0);
        wide.dtype = scale.dtype;
    }
    STEP("addcmul", NULL, along_first(shift, x.rank - 1), x, along_first(scale, x.rank - 1), wide);
    if (fw_is_half(x.dtype))
        STEP(FW_INTERNAL "copy", NULL, result, wide, result);
}

void fw_expand_batch_norms(fw_graph *graph) {
    FW_EACH_NODE (node, graph) {
        if (!fw_calls(node, "native_batch_norm") || node->call.args[TRAINING].scalar.integer)
            continue;
        // Its other results are empty, but a backward may take them.
        bool only_result = true;
        for (int i = 1; i < 3; i++) {
            FW_EACH_USE (use, graph, fw_result_use(node)[i].tensor.buffer)
                only_result &= use->writes;
        }
        if (!only_result)
            continue;
        expand(graph, node);
        fw_remove_node(graph, node);
    }
}

static fw_use *weight_to_pack(const fw_graph *graph, const fw_graph_node *node) {
    fw_use *weight = NULL;
    if (fw_calls(node, "convolution") && fw_is_static_node(graph, node)) {
        weight = &node->uses[WEIGHT];
    } else if (fw_is_matmul(node)) {
        const fw_expr rows = fw_left_factor(node)->tensor.sizes[0];
        if (!fw_is_fixed(&graph->exprs, rows) || fw_hint(&graph->exprs, rows) >= FEWEST_PACKED_ROWS)
            weight = fw_left_factor(node) + 1;
    }
    return weight && !node->constant && is_constant(graph, weight) &&
                   fw_is_static(graph, &weight->tensor)
               ? weight
               : NULL;
}

// What an earlier node makes of the same matrix, or NULL.
static const fw_use *packed_before(fw_graph *graph, const fw_use *weight) {
    FW_EACH_USE (use, graph, weight->tensor.buffer)
        if (use->node->packing == FW_PACKS_WEIGHTS && fw_is_matmul(use->node) &&
            fw_is_matmul(weight->node) && fw_same_view(graph, &use->tensor, &weight->tensor))
            return fw_result_use(use->node);
    return NULL;
}

// A copy of the call, at the hints, that reads only the weights.
static const fw_use *add_packing(fw_graph *graph, const fw_use *weight, fw_fusion *outcome) {
    fw_exprs *exprs = &graph->exprs;
    fw_graph_node *layer = weight->node, *packer = fw_copy_node(graph, layer);
    if (!packer)
        return NULL;
    FW_EACH_TENSOR (use, packer) {
        fw_graph_tensor *own = &use->tensor;
        use->writes = false;
        if (use - packer->uses != weight - layer->uses)
            *own = fw_shape_at_hints(graph, own);
    }
    packer->call.input_count = packer->call.tensor_count++;
    packer->packing = FW_PACKS_WEIGHTS;
    packer->otherwise = NULL;
    packer->label = "pack";
    packer->constant = true;
    fw_use *packed = fw_result_use(packer);
    packed->tensor = fw_new_tensor(graph, FW_UINT8, 1, &(fw_expr){FW_ONE});
    if (!fw_try_node(graph, packer, outcome) || outcome->packed_size == 0)
        return NULL;
    packed->tensor.sizes[0] = fw_number(exprs, outcome->packed_size);
    graph->buffers[packed->tensor.buffer].constant = true;
    fw_insert_node(graph, packer, layer);
    return packed;
}

void fw_pack_weights_once(fw_graph *graph) {
    FW_EACH_NODE (node, graph) {
        fw_use *weight = weight_to_pack(graph, node);
        fw_fusion outcome = {.chain = NULL};
        const fw_use *packed = weight ? packed_before(graph, weight) : NULL;
        if (weight && !packed)
            packed = add_packing(graph, weight, &outcome);
        if (!packed)
            continue;
        fw_use *last = fw_result_use(node);
        fw_set_use(graph, last + 1, &last->tensor);
        fw_set_use(graph, last, &packed->tensor);
        last->writes = false;
        node->call.input_count = node->call.tensor_count++;
        node->packing = FW_PACKED_WEIGHTS;
        const fw_graph_tensor unread = fw_shape_at_hints(graph, &weight->tensor);
        if (!outcome.reads_weights)
            fw_set_use(graph, weight, &unread);
    }
}
