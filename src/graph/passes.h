// The passes, in the order in which they run. A failure is left in the graph's status.
#pragma once

#include "graph/lower.h"
#include "graph/views.h"

// simplify.c. Each also runs again later.
void fw_remove_dead_nodes(fw_graph *graph);
void fw_remove_copies(fw_graph *graph);

// patterns.c
void fw_recognise_patterns(fw_graph *graph);

// constants.c. The first marks what follows from frozen inputs alone, and runs again later.
void fw_find_constants(fw_graph *graph);
void fw_expand_batch_norms(fw_graph *graph);

// layouts.c
void fw_choose_layouts(fw_graph *graph);
void fw_grow_in_place(fw_graph *graph);

// pixels.c
void fw_multiply_pixels(fw_graph *graph);

// fusion.c
void fw_fuse_formulas(fw_graph *graph);
void fw_fuse_epilogues(fw_graph *graph);
void fw_fuse_prologues(fw_graph *graph);

// constants.c
void fw_pack_weights_once(fw_graph *graph);

// order.c
void fw_order_nodes(fw_graph *graph);

// Whether a pass may change where a buffer's elements lie.
static inline bool fw_can_move(const fw_graph *graph, int buffer) {
    return fw_writer_of(graph, buffer) && !fw_is_exposed(graph, buffer);
}

static inline bool fw_is_copy(const fw_graph_node *node) {
    return fw_calls(node, FW_INTERNAL "copy");
}

// What a copy reads.
static inline fw_use *fw_source_of(const fw_graph_node *copy) { return fw_argument_use(copy, 1); }

static inline bool fw_is_matmul(const fw_graph_node *node) {
    return fw_calls(node, "mm") || fw_calls(node, "addmm");
}

static inline bool fw_is_linear(const fw_graph_node *node) {
    return fw_is_matmul(node) || fw_calls(node, FW_INTERNAL "quantized_linear");
}

// A product's input: the left factor, which only an addend comes before.
static inline fw_use *fw_left_factor(const fw_graph_node *node) {
    return fw_argument_use(node, fw_calls(node, "addmm"));
}

// Whether its tensors and arguments are the same at all sizes.
bool fw_is_static_node(const fw_graph *graph, const fw_graph_node *node);
