// A 1x1 convolution whose channels lie last is a linear layer with a row for each pixel. As that it
// takes the quicker kernels of products, and packs its weights for any size.
#include "graph/passes.h"

enum { INPUT, WEIGHT, BIAS, STRIDE, PADDING, TRANSPOSED = 6, GROUPS = 8 };

static bool holds_only(const fw_graph_arg *list, fw_expr value) {
    bool same = list->kind == FW_ARG_INTS;
    for (int i = 0; same && i < list->count; i++)
        same = list->exprs[i] == value;
    return same;
}

static bool is_pointwise(const fw_graph_node *layer) {
    const fw_graph_arg *args = layer->call.args;
    const fw_graph_tensor *weight = &layer->uses[WEIGHT].tensor;
    bool pointwise = !args[TRANSPOSED].scalar.integer && args[GROUPS].scalar.integer == 1 &&
                     holds_only(&args[PADDING], FW_ZERO);
    for (int axis = 2; axis < weight->rank; axis++)
        pointwise &= weight->sizes[axis] == FW_ONE;
    return pointwise;
}

static fw_graph_tensor as_rows(fw_graph *graph, fw_graph_tensor image) {
    const fw_expr channels = image.sizes[1];
    image.sizes[1] = FW_ONE;
    image.sizes[0] = fw_count_elements(graph, &image);
    image.sizes[1] = channels;
    image.rank = 2;
    fw_lay_out(graph, &image, false);
    return image;
}

// The pixels that a stride meets, side by side.
static fw_graph_tensor gather_pixels(fw_graph *graph, fw_graph_node *layer) {
    const fw_graph_arg *stride = &layer->call.args[STRIDE];
    fw_graph_tensor met = layer->uses[INPUT].tensor;
    for (int axis = 2; axis < met.rank; axis++) {
        met.sizes[axis] = fw_result_use(layer)->tensor.sizes[axis];
        met.strides[axis] = fw_times(&graph->exprs, met.strides[axis],
                                     stride->exprs[stride->count > 1 ? axis - 2 : 0]);
    }
    fw_graph_tensor dense = fw_new_tensor(graph, met.dtype, met.rank, met.sizes);
    fw_lay_out(graph, &dense, true);
    fw_insert_copy(graph, layer, &dense, &met);
    return dense;
}

static void multiply_pixels(fw_graph *graph, fw_graph_node *layer) {
    fw_graph_tensor source = layer->uses[INPUT].tensor, weight = layer->uses[WEIGHT].tensor;
    const fw_graph_tensor *result = &fw_result_use(layer)->tensor;
    const fw_use *bias = fw_argument_use(layer, BIAS);
    if (!fw_lies_densely(graph, &source, true) || !fw_lies_densely(graph, result, true))
        return;
    if (!holds_only(&layer->call.args[STRIDE], FW_ONE))
        source = gather_pixels(graph, layer);
    weight.rank = 2;
    FW_SWAP(fw_expr, weight.sizes[0], weight.sizes[1]);
    FW_SWAP(fw_expr, weight.strides[0], weight.strides[1]);
    const fw_graph_arg args[] = {FW_TENSOR_ARG, FW_TENSOR_ARG, FW_TENSOR_ARG};
    const fw_graph_tensor tensors[] = {bias ? bias->tensor : source, as_rows(graph, source), weight,
                                       as_rows(graph, *result)};
    const int inputs = bias ? 3 : 2;
    fw_graph_node *product = fw_insert_call(graph, layer, bias ? "addmm" : "mm", args, inputs,
                                            tensors + !bias, inputs + 1);
    if (product)
        product->label = layer->label;
    fw_remove_node(graph, layer);
}

void fw_multiply_pixels(fw_graph *graph) {
    FW_EACH_NODE (node, graph)
        if (fw_calls(node, "convolution") && !node->constant && is_pointwise(node))
            multiply_pixels(graph, node);
}
