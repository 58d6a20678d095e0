// Reasoning about a graph's tensors. What these find true is guarded (expressions.h).
#pragma once

#include "graph/graph.h"

fw_expr fw_count_elements(fw_graph *graph, const fw_graph_tensor *tensor);

// From the start of its buffer to the end of its last element.
fw_expr fw_count_bytes(fw_graph *graph, const fw_graph_tensor *tensor);

bool fw_same_sizes(fw_graph *graph, const fw_graph_tensor *a, const fw_graph_tensor *b);

// Whether they are the same elements in the same places, but for their buffers.
bool fw_lie_alike(fw_graph *graph, const fw_graph_tensor *a, const fw_graph_tensor *b);

static inline bool fw_same_view(fw_graph *graph, const fw_graph_tensor *a,
                                const fw_graph_tensor *b) {
    return a->buffer == b->buffer && a->dtype == b->dtype && fw_lie_alike(graph, a, b);
}

// Whether its sizes, strides and offset are all constants.
bool fw_is_static(const fw_graph *graph, const fw_graph_tensor *tensor);

// Of `tensor`, along an axis of a shape to which it broadcasts.
fw_expr fw_stride_along(fw_graph *graph, const fw_graph_tensor *tensor,
                        const fw_graph_tensor *shape, int axis);

// Gives it the rank and sizes of a shape to which it broadcasts.
void fw_broadcast_to(fw_graph *graph, fw_graph_tensor *tensor, const fw_graph_tensor *shape);

// Whether it has no gaps, and is row-major or has its axis 1 last.
bool fw_lies_densely(fw_graph *graph, const fw_graph_tensor *tensor, bool channels_last);

// The same, in any order of the axes and with no repeats.
bool fw_is_dense(fw_graph *graph, const fw_graph_tensor *tensor);

// Gives it dense strides: row-major, or with its axis 1 last.
void fw_lay_out(fw_graph *graph, fw_graph_tensor *tensor, bool channels_last);

// Row-major, in a new buffer.
fw_graph_tensor fw_new_tensor(fw_graph *graph, fw_dtype dtype, int rank, const fw_expr *sizes);

// `from` and `to` are dense views of the same memory, and `to` may repeat along some axes. `tensor`
// broadcasts to `from`. This gives it the shape of `to`, so that each element of that memory still
// goes with the same one of `tensor`. False if no strides can say so.
bool fw_reindex(fw_graph *graph, fw_graph_tensor *tensor, const fw_graph_tensor *from,
                const fw_graph_tensor *to);

// Makes the uses of the buffer of `from`, which is all of it, find its elements at `to`. That has
// the same shape. False, with no change, if one cannot.
bool fw_relocate(fw_graph *graph, fw_graph_tensor from, const fw_graph_tensor *to);

// The kernel's call whose first result is exactly this tensor, or NULL.
fw_graph_node *fw_producer_of(fw_graph *graph, const fw_use *use);

// An unread tensor with its dtype, and with constants for its sizes and strides.
fw_graph_tensor fw_shape_at_hints(fw_graph *graph, const fw_graph_tensor *tensor);
