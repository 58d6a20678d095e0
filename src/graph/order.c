// The order of the nodes. Constant ones come first. Small ones that do not depend on each other
// become branches of a fork, so that they share their workers and one barrier. That is how sibling
// products, such as attention's three projections, are merged, and it copies no weights.
#include "graph/passes.h"

enum {
    MOST_BRANCH_COST = 1 << 20, // Beside a larger node, a barrier costs nothing.
    MOST_BRANCHES = 16,
};

static void hoist_constants(fw_graph *graph) {
    fw_graph_node *last = graph->first;
    for (fw_graph_node *node = last->next, *next = NULL; node; node = next) {
        next = node->next;
        if (!node->constant)
            continue;
        fw_move_node(graph, node, last->next);
        last = node;
    }
}

static bool can_branch(const fw_graph_node *node) {
    return node->overload && !node->constant && !node->call.has_effects &&
           node->cost <= MOST_BRANCH_COST && !node->wide;
}

// Moves a product up to the last one before it that has the same input.
static void join_sibling(fw_graph *graph, fw_graph_node *node) {
    fw_graph_node *sibling = NULL;
    FW_EACH_USE (use, graph, fw_left_factor(node)->tensor.buffer) {
        fw_graph_node *other = use->node;
        if (fw_is_linear(other) && can_branch(other) && other->position < node->position &&
            (!sibling || other->position > sibling->position))
            sibling = other;
    }
    if (sibling && !fw_conflicts(graph, node, sibling->position, node->position))
        fw_move_node(graph, node, sibling->next);
}

void fw_order_nodes(fw_graph *graph) {
    hoist_constants(graph);
    for (fw_graph_node *node = graph->first, *next = NULL; node; node = next) {
        next = node->next;
        if (fw_is_linear(node) && can_branch(node))
            join_sibling(graph, node);
    }
    const fw_graph_node *first = NULL;
    int branches = 0;
    FW_EACH_NODE (node, graph) {
        node->forked = first && !graph->options->apart && can_branch(first) && can_branch(node) &&
                       branches < MOST_BRANCHES &&
                       !fw_conflicts(graph, node, first->position, node->position);
        first = node->forked ? first : node;
        branches = node->forked ? branches + 1 : 1;
    }
}
