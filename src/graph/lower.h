// Lowering a graph's nodes to programs, whose arguments are the graph's buffers.
#pragma once

#include "aten/fusion.h"
#include "graph/graph.h"

typedef struct {
    const fw_graph *graph;
    const int64_t *values; // Of the expressions. NULL stands for their hints.
    bool *written;         // True for each buffer.
    fw_planner *memory;
} fw_graph_lowering;

// A finished program for so many groups from `first` on, which run side by side.
fw_status fw_lower_groups(const fw_graph_lowering *lowering, fw_graph_node *first, int count,
                          const fw_program **program);

// Lowers a node at the hints, to learn its cost and formula. False if its kernel refuses it, or
// should leave it to PyTorch. One that packs gives the size of its result in `packing`.
bool fw_try_node(fw_graph *graph, fw_graph_node *node, fw_fusion *packing);

// Makes a node that calls an overload, and tries it. NULL if that fails.
fw_graph_node *fw_try_call(fw_graph *graph, const fw_graph_call *call);

#define FW_LIST(type, ...) (type[]){__VA_ARGS__}, (int)FW_COUNT(((type[]){__VA_ARGS__}))
#define FW_TENSOR_ARG ((fw_graph_arg){.kind = FW_ARG_TENSOR})
#define FW_SCALAR_ARG(value) ((fw_graph_arg){FW_ARG_SCALAR, .scalar = (value)})

// The same for a call with one result, the last of its tensors. It goes before `place`.
fw_graph_node *fw_insert_call(fw_graph *graph, fw_graph_node *place, const char *name,
                              const fw_graph_arg *args, int arg_count,
                              const fw_graph_tensor *tensors, int tensor_count);

fw_graph_node *fw_insert_copy(fw_graph *graph, fw_graph_node *place, const fw_graph_tensor *to,
                              const fw_graph_tensor *from);

// Whether a member's result is needed outside its group.
bool fw_is_stored(const fw_graph *graph, const fw_use *result);
