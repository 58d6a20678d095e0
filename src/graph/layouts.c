// Moving results that the host never sees to better places.
#include "graph/passes.h"

enum { FEWEST_CHANNELS = 8 }; // Fewer would leave most lanes idle if they lay last.

// Those that are about as quick in either layout, and quickest if it does not change.
static bool follows_its_input(const fw_graph_node *node) {
    static const char *const names[] = {"pool", "upsample", "_pad", "batch_norm", "group_norm"};
    bool follows = fw_calls(node, "cat") || fw_is_copy(node);
    for (size_t i = 0; i < FW_COUNT(names); i++)
        follows |= strstr(node->overload->name, names[i]) != NULL;
    return follows;
}

static bool prefers_channels_last(fw_graph *graph, const fw_graph_node *node,
                                  const fw_graph_tensor *result) {
    if (fw_calls(node, "convolution"))
        return fw_hint(&graph->exprs, result->sizes[1]) >= FEWEST_CHANNELS;
    if (!follows_its_input(node))
        return false;
    FW_EACH_TENSOR (use, node) {
        const fw_graph_tensor *input = &use->tensor;
        // One that repeats over the pixels has no say.
        if (!use->writes && input->buffer >= 0 && graph->buffers[input->buffer].moved &&
            input->rank == result->rank && fw_lies_densely(graph, input, true) &&
            !fw_lies_densely(graph, input, false))
            return true;
    }
    return false;
}

// Whether it has a layout that a kernel wanted, and has no gaps or repeats.
static bool sets_layout(fw_graph *graph, const fw_graph_tensor *input,
                        const fw_graph_tensor *result) {
    const fw_use *writer = fw_writer_of(graph, input->buffer);
    return writer && (graph->buffers[input->buffer].moved || fw_is_linear(writer->node)) &&
           fw_same_sizes(graph, input, result) && fw_is_dense(graph, input);
}

// PyTorch lays a result out like the first input. Like a product's, it can be an epilogue.
static void follow_input(fw_graph *graph, const fw_graph_node *formula) {
    const fw_graph_tensor result = fw_result_use(formula)->tensor;
    if (!fw_can_move(graph, result.buffer))
        return;
    for (const fw_use *use = formula->uses; !use->writes; use++) {
        if (!sets_layout(graph, &use->tensor, &result) || !fw_is_dense(graph, &result))
            continue;
        fw_graph_tensor moved = result;
        memcpy(moved.strides, use->tensor.strides, sizeof moved.strides);
        graph->buffers[result.buffer].moved = fw_relocate(graph, result, &moved);
        return;
    }
}

// Convolutions are quickest with the channels last, and so is what lies between them.
void fw_choose_layouts(fw_graph *graph) {
    FW_EACH_NODE (node, graph) {
        // A copy is there for the sake of its layout.
        if (node->formula && !node->constant && !fw_is_copy(node))
            follow_input(graph, node);
        const fw_graph_tensor *first = &fw_result_use(node)->tensor;
        if (!node->overload || node->constant || first->rank < 3 || first->rank > 5 ||
            !prefers_channels_last(graph, node, first))
            continue;
        FW_EACH_TENSOR (use, node) {
            fw_graph_tensor moved = use->tensor;
            if (!use->writes || moved.rank != first->rank || !fw_can_move(graph, moved.buffer))
                continue;
            fw_lay_out(graph, &moved, true);
            graph->buffers[moved.buffer].moved = fw_relocate(graph, use->tensor, &moved);
        }
    }
}

static bool append_in_place(fw_graph *graph, fw_graph_node *cat) {
    fw_exprs *exprs = &graph->exprs;
    const fw_graph_tensor start = cat->uses[0].tensor, rest = cat->uses[1].tensor,
                          result = fw_result_use(cat)->tensor;
    const int64_t given = cat->call.args[1].scalar.integer,
                  axis = given < 0 ? given + start.rank : given;
    fw_graph_tensor whole = start, end = start;
    whole.sizes[axis] = result.sizes[axis];
    end.sizes[axis] = rest.sizes[axis];
    const fw_expr step =
        fw_times(exprs, start.strides[axis], fw_number(exprs, fw_size_of(start.dtype)));
    end.offset = fw_plus(exprs, start.offset, fw_times(exprs, start.sizes[axis], step));
    if (cat->call.input_count != 2 || start.dtype != result.dtype ||
        fw_is_exposed(graph, result.buffer) || !fw_relocate(graph, result, &whole))
        return false;
    fw_graph_node *copy = fw_insert_copy(graph, cat, &end, &rest);
    if (copy)
        copy->label = "append";
    fw_remove_node(graph, cat);
    return true;
}

void fw_grow_in_place(fw_graph *graph) {
    for (int buffer = 0; buffer < graph->buffer_count && graph->status == FW_OK; buffer++) {
        if (!(graph->buffers[buffer].traits & FW_BUFFER_GROWS))
            continue;
        const fw_use *use = fw_reader_of(graph, buffer);
        if (!use || !fw_calls(use->node, "cat") || use != use->node->uses ||
            !append_in_place(graph, use->node))
            graph->status =
                fw_set_error(FW_ERROR_NOT_SUPPORTED, "graph: an input cannot grow in place");
    }
}
