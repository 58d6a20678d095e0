// Removing the nodes that nothing needs.
#include "graph/passes.h"

static bool is_needed(const fw_graph *graph, int buffer) {
    FW_EACH_USE (use, graph, buffer)
        if (!use->writes || use->node == graph->first)
            return true;
    return false;
}

void fw_remove_dead_nodes(fw_graph *graph) {
    for (fw_graph_node *node = graph->last->previous; node != graph->first; node = node->previous) {
        bool needed = node->call.has_effects;
        FW_EACH_TENSOR (use, node)
            needed |= use->writes && is_needed(graph, use->tensor.buffer);
        if (!needed)
            fw_remove_node(graph, node);
    }
}

// Its readers take the source instead.
static bool bypass(fw_graph *graph, fw_graph_node *copy) {
    const fw_graph_tensor from = fw_source_of(copy)->tensor;
    fw_graph_tensor to = fw_result_use(copy)->tensor;
    const int buffer = to.buffer;
    to.offset = from.offset;
    if (from.dtype != to.dtype || !fw_writer_of(graph, from.buffer) ||
        !fw_writer_of(graph, buffer) || fw_is_exposed(graph, buffer) ||
        !fw_lie_alike(graph, &from, &to))
        return false;
    fw_remove_node(graph, copy);
    for (fw_use *use; (use = graph->buffers[buffer].uses);) {
        fw_graph_tensor moved = use->tensor;
        moved.buffer = from.buffer;
        moved.offset = fw_plus(&graph->exprs, moved.offset, from.offset);
        fw_set_use(graph, use, &moved);
    }
    return true;
}

void fw_remove_copies(fw_graph *graph) {
    FW_EACH_NODE (node, graph)
        if (fw_is_copy(node) && fw_source_of(node))
            bypass(graph, node);
}
