#include "graph/graph.h"

#include <stdlib.h>

// Positions leave room for insertions.
enum { SPACING = 1 << 16 };

void *fw_graph_allocate(fw_graph *graph, size_t bytes) {
    void *memory = NULL;
    if (graph->status == FW_OK)
        graph->status = fw_planner_allocate(&graph->memory, (int64_t)bytes + 1, &memory);
    return memory ? memset(memory, 0, bytes) : NULL;
}

static void *duplicate(fw_graph *graph, const void *from, size_t bytes) {
    void *to = from ? fw_graph_allocate(graph, bytes) : NULL;
    return to ? memcpy(to, from, bytes) : NULL;
}

fw_graph *fw_graph_create(void) {
    fw_graph *graph = calloc(1, sizeof *graph);
    if (!graph)
        return NULL;
    graph->memory.name = "graph";
    fw_start_exprs(&graph->exprs);
    if (!graph->exprs.failed)
        return graph;
    fw_graph_destroy(graph);
    return NULL;
}

fw_status fw_graph_status(const fw_graph *graph) {
    return graph->exprs.failed ? fw_set_error(FW_ERROR_MEMORY, "graph: no memory for its sizes")
                               : graph->status;
}

void fw_release_graph(fw_graph *graph) {
    fw_planner_destroy(&graph->memory);
    free(graph->exprs.entries);
}

void fw_graph_destroy(fw_graph *graph) {
    if (graph)
        fw_release_graph(graph);
    free(graph);
}

fw_expr fw_graph_expr(fw_graph *graph, fw_expr_kind kind, int64_t first, int64_t second) {
    return fw_make_expr(&graph->exprs, kind, first, second);
}

int32_t fw_graph_buffer(fw_graph *graph, unsigned traits) {
    if (graph->buffer_count == graph->buffer_capacity) {
        const int capacity = 2 * graph->buffer_capacity + 64;
        fw_graph_memory *buffers = fw_graph_allocate(graph, capacity * sizeof *buffers);
        if (!buffers)
            return FW_UNREAD_BUFFER;
        for (int i = 0; i < graph->buffer_count; i++)
            buffers[i] = graph->buffers[i];
        graph->buffers = buffers;
        graph->buffer_capacity = capacity;
    }
    graph->buffers[graph->buffer_count].traits = traits;
    return graph->buffer_count++;
}

void fw_copy_graph_tables(fw_graph *to, const fw_graph *from, const int64_t *symbols) {
    *to = (fw_graph){.memory.name = from->memory.name, .status = from->status};
    fw_copy_exprs(&to->exprs, &from->exprs, symbols);
    for (int i = 0; i < from->buffer_count; i++)
        fw_graph_buffer(to, from->buffers[i].traits);
}

static void link_use(fw_graph *graph, fw_use *use) {
    if (use->tensor.buffer < 0)
        return;
    use->next = graph->buffers[use->tensor.buffer].uses;
    graph->buffers[use->tensor.buffer].uses = use;
}

static void unlink_use(fw_graph *graph, const fw_use *use) {
    if (use->tensor.buffer < 0)
        return;
    fw_use **link = &graph->buffers[use->tensor.buffer].uses;
    while (*link != use)
        link = &(*link)->next;
    *link = use->next;
}

void fw_set_use(fw_graph *graph, fw_use *use, const fw_graph_tensor *tensor) {
    const bool moves = use->tensor.buffer != tensor->buffer;
    if (moves)
        unlink_use(graph, use);
    use->tensor = *tensor;
    if (moves)
        link_use(graph, use);
}

fw_use *fw_argument_use(const fw_graph_node *node, int argument) {
    const fw_graph_arg *args = node->call.args;
    if (argument >= node->call.arg_count || args[argument].kind != FW_ARG_TENSOR)
        return NULL;
    fw_use *use = node->uses;
    for (int i = 0; i < argument; i++)
        use += args[i].kind == FW_ARG_TENSORS ? args[i].count : args[i].kind == FW_ARG_TENSOR;
    return use;
}

static const char *copy_text(fw_graph *graph, const char *text) {
    return text ? duplicate(graph, text, strlen(text) + 1) : NULL;
}

static fw_graph_node *allocate_node(fw_graph *graph, const fw_graph_call *call) {
    // With room for the packed weights.
    fw_graph_node *node =
        fw_graph_allocate(graph, sizeof *node + (call->tensor_count + 1) * sizeof(fw_use));
    if (!node)
        return NULL;
    *node = (fw_graph_node){*call, .uses = (fw_use *)(node + 1), .leader = node};
    node->call.tensors = NULL;
    for (int i = 0; i <= call->tensor_count; i++)
        node->uses[i] =
            (fw_use){{.buffer = FW_UNREAD_BUFFER}, node, .writes = i >= call->input_count};
    return node;
}

fw_graph_node *fw_make_node(fw_graph *graph, const fw_graph_call *call) {
    fw_graph_arg *args = duplicate(graph, call->args, call->arg_count * sizeof *args);
    for (int i = 0; args && i < call->arg_count; i++) {
        args[i].exprs = duplicate(graph, args[i].exprs, args[i].count * sizeof(fw_expr));
        args[i].text = copy_text(graph, args[i].text);
    }
    const char *name = copy_text(graph, call->name);
    fw_graph_node *node = allocate_node(graph, call);
    if (!node)
        return NULL;
    node->call.args = args;
    node->call.name = node->label = name;
    for (int i = 0; i < call->tensor_count; i++)
        node->uses[i].tensor = call->tensors[i];
    if (call->id != FW_CALL_KERNELS || !args || !call->arg_count)
        return node;
    node->overload = fw_find_overload(name);
    for (int i = 0; node->overload && i < node->overload->parameter_count; i++)
        if (node->overload->op->parameters[i].unread && fw_argument_use(node, i))
            fw_argument_use(node, i)->tensor.buffer = FW_UNREAD_BUFFER;
    return node;
}

fw_graph_node *fw_copy_node(fw_graph *graph, const fw_graph_node *node) {
    fw_graph_node *copy = allocate_node(graph, &node->call);
    if (!copy)
        return NULL;
    copy->overload = node->overload;
    copy->otherwise = node->otherwise;
    copy->label = node->label;
    for (int i = 0; i < node->call.tensor_count; i++)
        copy->uses[i].tensor = node->uses[i].tensor;
    return copy;
}

void fw_graph_add(fw_graph *graph, const fw_graph_call *call, const fw_graph_call *kernel) {
    fw_graph_node *hosts = fw_make_node(graph, call),
                  *own = kernel ? fw_make_node(graph, kernel) : NULL;
    if (own && hosts) {
        own->otherwise = call->id >= 0 ? hosts : NULL;
        own->label = hosts->label;
    }
    if (own && own->overload)
        fw_insert_node(graph, own, NULL);
    else if (hosts)
        fw_insert_node(graph, hosts, NULL);
}

static void link_node(fw_graph *graph, fw_graph_node *node, fw_graph_node *place) {
    node->next = place;
    node->previous = place ? place->previous : graph->last;
    *(node->previous ? &node->previous->next : &graph->first) = node;
    *(place ? &place->previous : &graph->last) = node;
    const int64_t before = node->previous ? node->previous->position : 0;
    node->position = place ? (before + place->position) / 2 : before + SPACING;
    if (node->position > before)
        return;
    int64_t position = 0;
    FW_EACH_NODE (each, graph)
        each->position = position += SPACING;
}

static void unlink_node(fw_graph *graph, const fw_graph_node *node) {
    *(node->previous ? &node->previous->next : &graph->first) = node->next;
    *(node->next ? &node->next->previous : &graph->last) = node->previous;
}

void fw_insert_node(fw_graph *graph, fw_graph_node *node, fw_graph_node *place) {
    link_node(graph, node, place);
    FW_EACH_TENSOR (use, node)
        link_use(graph, use);
}

void fw_move_node(fw_graph *graph, fw_graph_node *node, fw_graph_node *place) {
    if (node == place)
        return;
    unlink_node(graph, node);
    link_node(graph, node, place);
}

void fw_remove_node(fw_graph *graph, fw_graph_node *node) {
    unlink_node(graph, node);
    FW_EACH_TENSOR (use, node)
        unlink_use(graph, use);
}

void fw_merge_groups(fw_graph *graph, fw_graph_node *earlier, fw_graph_node *later, bool sinks) {
    if (sinks)
        fw_move_node(graph, earlier, later);
    unlink_node(graph, later);
    fw_graph_node *last = earlier;
    while (last->fused)
        last = last->fused;
    last->fused = later;
    earlier->cost = fw_min(earlier->cost + later->cost, FW_MAX_BYTES);
    FW_EACH_MEMBER (member, later)
        member->leader = earlier;
}

static fw_use *only_use(const fw_graph *graph, int buffer, bool writes) {
    fw_use *found = NULL;
    FW_EACH_USE (use, graph, buffer) {
        if (use->writes == writes && found)
            return NULL;
        found = use->writes == writes ? use : found;
    }
    return found;
}

fw_use *fw_writer_of(const fw_graph *graph, int buffer) { return only_use(graph, buffer, true); }

fw_use *fw_reader_of(const fw_graph *graph, int buffer) { return only_use(graph, buffer, false); }

bool fw_is_exposed(const fw_graph *graph, int buffer) {
    FW_EACH_USE (use, graph, buffer)
        if (!use->node->overload)
            return true;
    return false;
}

bool fw_conflicts(const fw_graph *graph, fw_graph_node *leader, int64_t least, int64_t most) {
    FW_EACH_MEMBER (member, leader) {
        FW_EACH_TENSOR (own, member) {
            FW_EACH_USE (use, graph, own->tensor.buffer) {
                const fw_graph_node *other = use->node->leader;
                if (other != leader && (own->writes || use->writes) && other->position >= least &&
                    other->position <= most)
                    return true;
            }
        }
    }
    return false;
}

bool fw_can_reach(const fw_graph *graph, fw_graph_node *leader, const fw_graph_node *place) {
    return !fw_conflicts(graph, leader, fw_min(leader->position, place->position) + 1,
                         fw_max(leader->position, place->position) - 1);
}
