#include "graph/views.h"

fw_expr fw_count_elements(fw_graph *graph, const fw_graph_tensor *tensor) {
    fw_expr count = FW_ONE;
    for (int axis = 0; axis < tensor->rank; axis++)
        count = fw_times(&graph->exprs, count, tensor->sizes[axis]);
    return count;
}

fw_expr fw_count_bytes(fw_graph *graph, const fw_graph_tensor *tensor) {
    fw_exprs *exprs = &graph->exprs;
    fw_expr span = FW_ONE;
    for (int axis = 0; axis < tensor->rank; axis++) {
        const fw_expr last = fw_plus(exprs, tensor->sizes[axis], fw_number(exprs, -1));
        span = fw_plus(exprs, span, fw_times(exprs, last, tensor->strides[axis]));
    }
    span = fw_times(exprs, span, fw_number(exprs, fw_size_of(tensor->dtype)));
    const fw_expr any = fw_make_expr(exprs, FW_EXPR_MIN, fw_count_elements(graph, tensor), FW_ONE);
    return fw_times(exprs, any, fw_plus(exprs, span, tensor->offset));
}

bool fw_same_sizes(fw_graph *graph, const fw_graph_tensor *a, const fw_graph_tensor *b) {
    // Hints first, so that a mismatch leaves no guards.
    bool same = a->rank == b->rank;
    for (int axis = 0; same && axis < a->rank; axis++)
        same = fw_hint(&graph->exprs, a->sizes[axis]) == fw_hint(&graph->exprs, b->sizes[axis]);
    for (int axis = 0; same && axis < a->rank; axis++)
        fw_same(&graph->exprs, a->sizes[axis], b->sizes[axis]);
    return same;
}

bool fw_lie_alike(fw_graph *graph, const fw_graph_tensor *a, const fw_graph_tensor *b) {
    fw_exprs *exprs = &graph->exprs;
    bool alike = fw_same_sizes(graph, a, b) && fw_same(exprs, a->offset, b->offset);
    for (int axis = 0; alike && axis < a->rank; axis++)
        alike = a->strides[axis] == b->strides[axis] || fw_same(exprs, a->sizes[axis], FW_ONE) ||
                fw_same(exprs, a->strides[axis], b->strides[axis]);
    return alike;
}

bool fw_is_static(const fw_graph *graph, const fw_graph_tensor *tensor) {
    bool fixed = fw_is_fixed(&graph->exprs, tensor->offset);
    for (int axis = 0; axis < tensor->rank; axis++)
        fixed &= fw_is_fixed(&graph->exprs, tensor->sizes[axis]) &&
                 fw_is_fixed(&graph->exprs, tensor->strides[axis]);
    return fixed;
}

fw_expr fw_stride_along(fw_graph *graph, const fw_graph_tensor *tensor,
                        const fw_graph_tensor *shape, int axis) {
    const int own = axis - (shape->rank - tensor->rank);
    if (own < 0 || fw_same(&graph->exprs, tensor->sizes[own], FW_ONE))
        return FW_ZERO;
    fw_same(&graph->exprs, tensor->sizes[own], shape->sizes[axis]);
    return tensor->strides[own];
}

void fw_broadcast_to(fw_graph *graph, fw_graph_tensor *tensor, const fw_graph_tensor *shape) {
    const fw_graph_tensor own = *tensor;
    tensor->rank = shape->rank;
    for (int axis = 0; axis < shape->rank; axis++) {
        tensor->strides[axis] = fw_stride_along(graph, &own, shape, axis);
        tensor->sizes[axis] = shape->sizes[axis];
    }
}

bool fw_lies_densely(fw_graph *graph, const fw_graph_tensor *tensor, bool channels_last) {
    fw_graph_tensor dense = *tensor;
    fw_lay_out(graph, &dense, channels_last);
    return fw_lie_alike(graph, &dense, tensor);
}

void fw_lay_out(fw_graph *graph, fw_graph_tensor *tensor, bool channels_last) {
    fw_expr stride = channels_last ? tensor->sizes[1] : FW_ONE;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        const bool last = channels_last && axis == 1;
        tensor->strides[axis] = last ? FW_ONE : stride;
        stride = last ? stride : fw_times(&graph->exprs, stride, tensor->sizes[axis]);
    }
}

fw_graph_tensor fw_new_tensor(fw_graph *graph, fw_dtype dtype, int rank, const fw_expr *sizes) {
    fw_graph_tensor tensor = {fw_graph_buffer(graph, 0), dtype, .rank = rank};
    for (int axis = 0; axis < rank; axis++)
        tensor.sizes[axis] = sizes[axis];
    fw_lay_out(graph, &tensor, false);
    return tensor;
}

// The axes along which it moves, innermost first.
typedef struct {
    int axes[FW_MAX_RANK], count;
} dense_order;

static bool find_dense_order(fw_exprs *exprs, const fw_graph_tensor *tensor, dense_order *order) {
    order->count = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (fw_hint(exprs, tensor->sizes[axis]) == 0)
            return false;
        if (fw_same(exprs, tensor->sizes[axis], FW_ONE) || tensor->strides[axis] == FW_ZERO)
            continue;
        int place = order->count++;
        for (; place > 0 && fw_hint(exprs, tensor->strides[order->axes[place - 1]]) >
                                fw_hint(exprs, tensor->strides[axis]);
             place--)
            order->axes[place] = order->axes[place - 1];
        order->axes[place] = axis;
    }
    fw_expr stride = FW_ONE;
    for (int i = 0; i < order->count; i++) {
        if (!fw_same(exprs, tensor->strides[order->axes[i]], stride))
            return false;
        stride = fw_times(exprs, stride, tensor->sizes[order->axes[i]]);
    }
    return true;
}

bool fw_is_dense(fw_graph *graph, const fw_graph_tensor *tensor) {
    dense_order order;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->strides[axis] == FW_ZERO &&
            !fw_same(&graph->exprs, tensor->sizes[axis], FW_ONE))
            return false;
    return find_dense_order(&graph->exprs, tensor, &order);
}

// As in a reshape, the two views' axes are taken in runs of equal length. `tensor` must have one
// stride through each run.
bool fw_reindex(fw_graph *graph, fw_graph_tensor *tensor, const fw_graph_tensor *from,
                const fw_graph_tensor *to) {
    fw_exprs *exprs = &graph->exprs;
    dense_order old, new;
    if (from->dtype != to->dtype || !fw_same(exprs, from->offset, to->offset) ||
        !find_dense_order(exprs, from, &old) || !find_dense_order(exprs, to, &new))
        return false;
    fw_graph_tensor result = {tensor->buffer, tensor->dtype, to->rank, .offset = tensor->offset};
    memcpy(result.sizes, to->sizes, sizeof result.sizes);
    int i = 0, j = 0;
    for (fw_expr stride = FW_ZERO, had = FW_ONE, used = FW_ONE; i < old.count || j < new.count;) {
        if (fw_hint(exprs, used) < fw_hint(exprs, had)) {
            if (j == new.count)
                return false;
            result.strides[new.axes[j]] = fw_times(exprs, stride, used);
            used = fw_times(exprs, used, to->sizes[new.axes[j++]]);
        } else {
            if (i == old.count)
                return false;
            const fw_expr own = fw_stride_along(graph, tensor, from, old.axes[i]);
            if (had == FW_ONE)
                stride = own;
            else if (!fw_same(exprs, own, fw_times(exprs, stride, had)))
                return false;
            had = fw_times(exprs, had, from->sizes[old.axes[i++]]);
        }
        if (fw_same(exprs, had, used))
            had = used = FW_ONE;
        else if (i == old.count && j == new.count)
            return false;
    }
    *tensor = result;
    return true;
}

bool fw_relocate(fw_graph *graph, fw_graph_tensor from, const fw_graph_tensor *to) {
    for (int changes = 0; changes < 2; changes++) {
        for (fw_use *use = graph->buffers[from.buffer].uses, *next = NULL; use; use = next) {
            next = use->next;
            fw_graph_tensor moved = *to;
            if (!fw_same_view(graph, &use->tensor, &from) &&
                !fw_reindex(graph, &moved, &from, &use->tensor))
                return false;
            if (changes)
                fw_set_use(graph, use, &moved);
        }
    }
    return true;
}

fw_graph_node *fw_producer_of(fw_graph *graph, const fw_use *use) {
    const fw_use *writer = use ? fw_writer_of(graph, use->tensor.buffer) : NULL;
    const bool fits = writer && writer->node->overload && writer == fw_result_use(writer->node) &&
                      fw_same_view(graph, &writer->tensor, &use->tensor);
    return fits ? writer->node : NULL;
}

fw_graph_tensor fw_shape_at_hints(fw_graph *graph, const fw_graph_tensor *tensor) {
    fw_exprs *exprs = &graph->exprs;
    fw_graph_tensor shape = {FW_UNREAD_BUFFER, tensor->dtype, .rank = tensor->rank};
    for (int axis = 0; axis < tensor->rank; axis++) {
        shape.sizes[axis] = fw_number(exprs, fw_hint(exprs, tensor->sizes[axis]));
        shape.strides[axis] = fw_number(exprs, fw_hint(exprs, tensor->strides[axis]));
    }
    return shape;
}
