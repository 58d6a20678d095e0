// Removing the nodes that nothing needs.
#include "graph/passes.h"

static bool is_needed(const fw_graph *graph, int buffer) {
    FW_EACH_USE (use, graph, buffer)
        if (!use->writes || use->node == graph->first)
            return true;
    return false;
}

static void drop_indices(fw_graph *graph, const fw_graph_node *pool) {
    fw_use *indices = fw_result_use(pool) + 1;
    if (pool->call.tensor_count - pool->call.input_count != 2 ||
        is_needed(graph, indices->tensor.buffer))
        return;
    fw_graph_tensor unread = indices->tensor;
    unread.buffer = FW_UNREAD_BUFFER;
    fw_set_use(graph, indices, &unread);
}

void fw_remove_dead_nodes(fw_graph *graph) {
    for (fw_graph_node *node = graph->last->previous; node != graph->first; node = node->previous) {
        bool needed = node->call.has_effects;
        FW_EACH_TENSOR (use, node)
            needed |= use->writes && is_needed(graph, use->tensor.buffer);
        if (!needed)
            fw_remove_node(graph, node);
        else if (node->overload && strstr(node->overload->name, "max_pool"))
            drop_indices(graph, node);
    }
}

// Attention is about as quick on dense rows wherever they lie.
static bool only_gathers_heads(fw_graph *graph, const fw_graph_node *copy) {
    const fw_graph_tensor *from = &fw_source_of(copy)->tensor, *to = &fw_result_use(copy)->tensor;
    const fw_use *reader = fw_reader_of(graph, to->buffer);
    return reader && strstr(reader->node->overload->name, "attention") && from->rank > 0 &&
           from->strides[from->rank - 1] == FW_ONE && fw_same_sizes(graph, from, to);
}

// Its readers take the source instead.
static void bypass(fw_graph *graph, fw_graph_node *copy) {
    const fw_graph_tensor from = fw_source_of(copy)->tensor;
    fw_graph_tensor to = fw_result_use(copy)->tensor;
    const int buffer = to.buffer;
    to.offset = from.offset;
    if (from.dtype != to.dtype || !fw_writer_of(graph, from.buffer) || !fw_can_move(graph, buffer))
        return;
    if (!fw_lie_alike(graph, &from, &to)) {
        if (only_gathers_heads(graph, copy) &&
            fw_relocate(graph, fw_result_use(copy)->tensor, &from))
            fw_remove_node(graph, copy);
        return;
    }
    fw_remove_node(graph, copy);
    for (fw_use *use; (use = graph->buffers[buffer].uses);) {
        fw_graph_tensor moved = use->tensor;
        moved.buffer = from.buffer;
        moved.offset = fw_plus(&graph->exprs, moved.offset, from.offset);
        fw_set_use(graph, use, &moved);
    }
}

void fw_remove_copies(fw_graph *graph) {
    FW_EACH_NODE (node, graph)
        if (fw_is_copy(node) && fw_source_of(node))
            bypass(graph, node);
}
