// A graph's nodes and buffers, and the edits that passes make to them.
//
// Nodes are in the order in which they run. A node that is fused into a group leaves that list: the
// group's leader stands for it.
#pragma once

#include "aten/pointwise/rules.h"
#include "graph/expressions.h"

typedef struct fw_graph_node fw_graph_node;

// One of a node's tensors.
typedef struct fw_use {
    fw_graph_tensor tensor;
    fw_graph_node *node;
    bool writes;
    struct fw_use *next; // Of its buffer.
} fw_use;

typedef struct {
    unsigned traits;
    bool constant;
    bool moved;   // A pass has chosen its layout.
    fw_use *uses; // In no order.
} fw_graph_memory;

enum { FW_NUMBER_INPUT = -2, FW_NO_INPUT = -3 };

// What a pointwise call comes to.
typedef struct {
    fw_pointwise_state call;
    // For each of that call's tensors: the place among the node's, or else a number.
    int uses[FW_MAX_ELEMENTWISE_INPUTS];
    fw_scalar numbers[FW_MAX_ELEMENTWISE_INPUTS];
} fw_node_formula;

typedef enum { FW_PLAIN_WEIGHTS, FW_PACKS_WEIGHTS, FW_PACKED_WEIGHTS } fw_packing;

struct fw_graph_node {
    fw_graph_call call;          // Without its tensors.
    const fw_overload *overload; // NULL if the host makes the call.
    fw_use *uses;
    const fw_graph_node *otherwise; // The host's call, until a kernel is known to do.
    const char *label;

    const fw_node_formula *formula; // NULL unless it can be a step of a chain.
    int64_t cost;                   // At the hints.
    // One that packs has its usual result as a last input, unread. One that takes packed weights
    // has those.
    fw_packing packing;
    bool constant;
    bool wide;   // Some job of it has more than a few operands, so it needs a section of its own.
    bool forked; // It may run beside the node before it.

    fw_graph_node *previous, *next;
    int64_t position;
    // A group's members are formulas of one shape, in order. It may also have a first member whose
    // epilogue they are, or a last whose prologue.
    fw_graph_node *leader, *fused;
};

struct fw_graph {
    fw_planner memory;
    fw_status status; // The first failure.
    fw_exprs exprs;
    fw_graph_memory *buffers;
    int buffer_count, buffer_capacity;
    fw_graph_node *first, *last;
    const fw_graph_options *options; // NULL until it is copied to be optimised.
};

#define FW_EACH_NODE(node, graph)                                                                  \
    for (fw_graph_node * (node) = (graph)->first; (node); (node) = (node)->next)
#define FW_EACH_MEMBER(member, leader)                                                             \
    for (fw_graph_node * (member) = (leader); (member); (member) = (member)->fused)
#define FW_EACH_TENSOR(use, node)                                                                  \
    for (fw_use * (use) = (node)->uses; (use) < (node)->uses + (node)->call.tensor_count; (use)++)
#define FW_EACH_USE(use, graph, buffer)                                                            \
    for (fw_use * (use) = (buffer) < 0 ? NULL : (graph)->buffers[buffer].uses; (use);              \
         (use) = (use)->next)

// Zeroed memory that lasts as long as the graph. NULL, with the graph's status set, if there is
// none.
void *fw_graph_allocate(fw_graph *graph, size_t bytes);

// Its own, or that of its expressions.
fw_status fw_graph_status(const fw_graph *graph);

// With no nodes, and hints for these symbols. The buffers have no uses yet.
void fw_copy_graph_tables(fw_graph *to, const fw_graph *from, const int64_t *symbols);
void fw_release_graph(fw_graph *graph);

// A node that is in no graph yet, with a copy of the call's arguments. It may be NULL.
fw_graph_node *fw_make_node(fw_graph *graph, const fw_graph_call *call);
fw_graph_node *fw_copy_node(fw_graph *graph, const fw_graph_node *node);

// `place` is the node that it will precede, or NULL for the end.
void fw_insert_node(fw_graph *graph, fw_graph_node *node, fw_graph_node *place);
void fw_move_node(fw_graph *graph, fw_graph_node *node, fw_graph_node *place);

// Its `next` and `previous` stay as they were, for a loop that is at it.
void fw_remove_node(fw_graph *graph, fw_graph_node *node);

// Adds the members of `later` to the group `earlier`, which takes the place of either.
void fw_merge_groups(fw_graph *graph, fw_graph_node *earlier, fw_graph_node *later, bool sinks);

void fw_set_use(fw_graph *graph, fw_use *use, const fw_graph_tensor *tensor);

static inline fw_use *fw_result_use(const fw_graph_node *node) {
    return &node->uses[node->call.input_count];
}

// The tensor of an argument, or NULL if it is none or a number.
fw_use *fw_argument_use(const fw_graph_node *node, int argument);

static inline bool fw_calls(const fw_graph_node *node, const char *overload) {
    return node && node->overload && strcmp(node->overload->name, overload) == 0;
}

// The one use that writes it, or NULL if there are more.
fw_use *fw_writer_of(const fw_graph *graph, int buffer);

// The one that reads it, likewise.
fw_use *fw_reader_of(const fw_graph *graph, int buffer);

// Whether the host sees it.
bool fw_is_exposed(const fw_graph *graph, int buffer);

// Whether another group, at a position from `least` to `most`, writes a buffer that this one uses
// or uses one that it writes.
bool fw_conflicts(const fw_graph *graph, fw_graph_node *leader, int64_t least, int64_t most);

// Whether it could run at another node's place instead.
bool fw_can_reach(const fw_graph *graph, fw_graph_node *leader, const fw_graph_node *place);
