// Recognising RMS norm, rotary embedding and attention where a model spells them out. A match
// replaces the last node, and leaves the others to be removed if they are dead.
#include "graph/passes.h"

static fw_graph_node *made_by(fw_graph *graph, const fw_use *use, const char *overload) {
    fw_graph_node *node = fw_producer_of(graph, use);
    return fw_calls(node, overload) ? node : NULL;
}

// The same, if nothing else needs it.
static fw_graph_node *made_only_for(fw_graph *graph, const fw_use *use, const char *overload) {
    return use && fw_reader_of(graph, use->tensor.buffer) ? made_by(graph, use, overload) : NULL;
}

// False unless the argument is there, and is a real number that no size decides.
static bool take_number(const fw_graph_node *node, int argument, double *number) {
    const fw_graph_arg *arg = &node->call.args[argument];
    if (argument >= node->call.arg_count || arg->kind != FW_ARG_SCALAR || arg->count ||
        arg->scalar.kind == FW_SCALAR_COMPLEX)
        return false;
    *number = fw_real_part(arg->scalar);
    return true;
}

static bool has_number(const fw_graph_node *node, int argument, double wanted) {
    double number = 0;
    return take_number(node, argument, &number) && number == wanted;
}

static bool is_plain_sum(const fw_graph_node *node) {
    return (fw_calls(node, "add.Tensor") || fw_calls(node, "add.Scalar")) && has_number(node, 2, 1);
}

static bool is_last_axis(double axis, const fw_use *use) {
    return axis == -1 || axis == use->tensor.rank - 1;
}

static bool works_on_last_axis(const fw_graph_node *node) {
    double axis = 0;
    return take_number(node, 1, &axis) && is_last_axis(axis, fw_result_use(node));
}

static void replace(fw_graph *graph, fw_graph_node *old, fw_graph_node *with) {
    fw_insert_node(graph, with, old);
    fw_remove_node(graph, old);
}

static const fw_use *before_widening(fw_graph *graph, const fw_use *use) {
    const fw_graph_node *cast = made_by(graph, use, FW_INTERNAL "copy");
    const fw_use *source = cast ? fw_source_of(cast) : NULL;
    return source && fw_is_half(source->tensor.dtype) && use->tensor.dtype == FW_FLOAT32 &&
                   fw_same_sizes(graph, &source->tensor, &use->tensor)
               ? source
               : use;
}

// For rsqrt(mean(x^2, -1, keepdim) + eps), gives x.
static const fw_use *match_inverse_rms(fw_graph *graph, const fw_graph_node *rsqrt, double *eps) {
    const fw_graph_node *sum = fw_producer_of(graph, rsqrt->uses);
    if (!is_plain_sum(sum) || !take_number(sum, 1, eps))
        return NULL;
    const fw_graph_node *mean = made_by(graph, fw_argument_use(sum, 0), "mean.dim");
    const fw_graph_arg *axes = mean ? &mean->call.args[1] : NULL;
    if (!mean || axes->count != 1 || !has_number(mean, 2, 1) ||
        !is_last_axis((double)fw_hint(&graph->exprs, axes->exprs[0]), mean->uses))
        return NULL;
    const fw_graph_node *square = fw_producer_of(graph, mean->uses);
    const bool squares =
        fw_calls(square, "pow.Tensor_Scalar")
            ? has_number(square, 1, 2)
            : fw_calls(square, "mul.Tensor") && square->call.input_count == 2 &&
                  fw_same_view(graph, &square->uses[0].tensor, &square->uses[1].tensor);
    return squares ? before_widening(graph, square->uses) : NULL;
}

// The only node that reads this one's result, if that is a cast or a product with a weight. It
// reads all of it, as it is.
static fw_graph_node *next_in_norm(fw_graph *graph, const fw_graph_node *node,
                                   const fw_use **weight) {
    const fw_use *result = fw_result_use(node), *read = fw_reader_of(graph, result->tensor.buffer);
    fw_graph_node *next = read ? read->node : NULL;
    if (!next || !next->formula || !fw_same_view(graph, &read->tensor, &result->tensor) ||
        !fw_writer_of(graph, fw_result_use(next)->tensor.buffer))
        return NULL;
    if (fw_is_copy(next))
        return next;
    if (*weight || !fw_calls(next, "mul.Tensor") || next->call.input_count != 2)
        return NULL;
    const fw_use *other = &next->uses[read == next->uses];
    *weight = other->tensor.rank == 1 ? other : NULL;
    return *weight ? next : NULL;
}

static void match_rms_norm(fw_graph *graph, fw_graph_node *product, int place_of_rstd) {
    fw_graph_node *rsqrt = made_by(graph, &product->uses[place_of_rstd], "rsqrt");
    double eps = 0;
    const fw_use *x = rsqrt ? match_inverse_rms(graph, rsqrt, &eps) : NULL, *weight = NULL;
    if (!x || !fw_same_view(graph, &x->tensor,
                            &before_widening(graph, &product->uses[!place_of_rstd])->tensor))
        return;
    const fw_graph_tensor *rstd = &fw_result_use(rsqrt)->tensor;
    fw_graph_node *norm = NULL, *replaced = NULL;
    for (fw_graph_node *last = product; last; last = next_in_norm(graph, last, &weight)) {
        const fw_graph_tensor *result = &fw_result_use(last)->tensor;
        bool too_late = fw_kind_of(result->dtype) != FW_SCALAR_FLOAT ||
                        fw_size_of(result->dtype) < fw_size_of(x->tensor.dtype);
        FW_EACH_USE (use, graph, rstd->buffer)
            too_late |=
                use->node != rsqrt && use->node != product && use->node->position <= last->position;
        if (too_late)
            break;
        const fw_graph_tensor tensors[] = {x->tensor, (weight ? weight : x)->tensor, *result,
                                           *rstd};
        const fw_graph_arg args[] = {FW_TENSOR_ARG,
                                     {weight ? FW_ARG_TENSOR : FW_ARG_NONE, .count = 0},
                                     FW_SCALAR_ARG(fw_float(eps))};
        fw_graph_node *tried =
            fw_try_call(graph, &(fw_graph_call){FW_INTERNAL "rms_norm", args, tensors + !weight, 3,
                                                2 - !weight, 4 - !weight, .id = FW_CALL_KERNELS});
        norm = tried ? tried : norm;
        replaced = tried ? last : replaced;
    }
    if (!norm)
        return;
    replace(graph, replaced, norm);
    fw_remove_node(graph, rsqrt);
}

static bool is_half_of(fw_graph *graph, const fw_use *half, fw_graph_tensor whole, int which) {
    fw_exprs *exprs = &graph->exprs;
    const int last = whole.rank - 1;
    const fw_expr length = half->tensor.sizes[last];
    const fw_expr step =
        fw_times(exprs, whole.strides[last], fw_number(exprs, which * fw_size_of(whole.dtype)));
    const bool halves = half->tensor.rank == whole.rank &&
                        fw_same(exprs, fw_plus(exprs, length, length), whole.sizes[last]);
    whole.sizes[last] = length;
    whole.offset = fw_plus(exprs, whole.offset, fw_times(exprs, length, step));
    return halves && fw_same_view(graph, &half->tensor, &whole);
}

// x * cos + cat(-second half of x, first half) * sin.
static void match_rotary(fw_graph *graph, fw_graph_node *sum) {
    const fw_graph_node *straight = made_only_for(graph, &sum->uses[0], "mul.Tensor"),
                        *across = made_only_for(graph, &sum->uses[1], "mul.Tensor");
    if (!straight || !across || straight->call.input_count + across->call.input_count != 4)
        return;
    const fw_graph_node *turned = made_only_for(graph, across->uses, "cat");
    if (!turned || turned->call.input_count != 2 || !works_on_last_axis(turned))
        return;
    const fw_graph_node *negated = made_only_for(graph, turned->uses, "neg");
    const fw_graph_tensor *x = &straight->uses[0].tensor;
    if (!negated || x->rank == 0 || !is_half_of(graph, negated->uses, *x, 1) ||
        !is_half_of(graph, &turned->uses[1], *x, 0))
        return;
    const fw_graph_tensor tensors[] = {*x, straight->uses[1].tensor, across->uses[1].tensor,
                                       fw_result_use(sum)->tensor};
    const fw_graph_arg args[] = {FW_TENSOR_ARG, FW_TENSOR_ARG, FW_TENSOR_ARG};
    fw_graph_node *rotary =
        fw_try_call(graph, &(fw_graph_call){FW_INTERNAL "rotary_mul", args, tensors, 3, 3, 4,
                                            .id = FW_CALL_KERNELS});
    if (rotary)
        replace(graph, sum, rotary);
}

// The node that makes these scores for this use alone. It may have split their batch otherwise.
static const fw_graph_node *source_of_scores(fw_graph *graph, const fw_use *use) {
    fw_exprs *exprs = &graph->exprs;
    const fw_use *writer = use ? fw_writer_of(graph, use->tensor.buffer) : NULL;
    if (!writer || !writer->node->overload || !fw_reader_of(graph, use->tensor.buffer))
        return NULL;
    const fw_graph_tensor *a = &use->tensor, *b = &writer->tensor;
    bool same = a->rank >= 2 && b->rank >= 2 && a->dtype == b->dtype;
    for (int back = 1; same && back <= 2; back++)
        same = fw_same(exprs, a->sizes[a->rank - back], b->sizes[b->rank - back]);
    return same && fw_lies_densely(graph, a, false) && fw_lies_densely(graph, b, false) &&
                   fw_same(exprs, fw_count_elements(graph, a), fw_count_elements(graph, b))
               ? writer->node
               : NULL;
}

// The same, but for casts between floats.
static const fw_graph_node *step_back(fw_graph *graph, const fw_use *use) {
    const fw_graph_node *node = source_of_scores(graph, use);
    while (fw_is_copy(node) && fw_kind_of(fw_result_use(node)->tensor.dtype) == FW_SCALAR_FLOAT &&
           fw_source_of(node) &&
           fw_same_sizes(graph, &fw_source_of(node)->tensor, &fw_result_use(node)->tensor))
        node = source_of_scores(graph, fw_source_of(node));
    return node;
}

// [batch * heads, rows, columns] as [batch, heads, rows, columns].
static fw_graph_tensor split_batch(fw_graph *graph, fw_graph_tensor matrices, fw_expr heads) {
    for (int axis = matrices.rank++; axis > 0; axis--) {
        matrices.sizes[axis] = matrices.sizes[axis - 1];
        matrices.strides[axis] = matrices.strides[axis - 1];
    }
    matrices.sizes[0] = fw_make_expr(&graph->exprs, FW_EXPR_DIVIDE, matrices.sizes[0], heads);
    matrices.sizes[1] = heads;
    matrices.strides[0] = fw_times(&graph->exprs, heads, matrices.strides[1]);
    return matrices;
}

// bmm(softmax(bmm(query, key) * scale + mask), value).
static void match_attention(fw_graph *graph, fw_graph_node *weighing) {
    const fw_graph_node *node = step_back(graph, weighing->uses);
    if (!fw_calls(node, "_softmax") || !works_on_last_axis(node))
        return;
    node = step_back(graph, node->uses);
    fw_graph_tensor mask = {.buffer = FW_ABSENT_BUFFER};
    fw_expr heads = weighing->uses->tensor.sizes[0];
    if (is_plain_sum(node) && node->call.input_count == 2) {
        const fw_graph_tensor *scores = &fw_result_use(node)->tensor;
        if (scores->rank < 3 || scores->rank > 4 ||
            !fw_same_sizes(graph, scores, &node->uses->tensor))
            return;
        heads = scores->sizes[scores->rank - 3];
        const fw_graph_tensor shape = split_batch(graph, weighing->uses->tensor, heads);
        mask = node->uses[1].tensor;
        fw_broadcast_to(graph, &mask, &shape);
        node = step_back(graph, node->uses);
    }
    double scale = 1;
    const bool divides = fw_calls(node, "div.Tensor") || fw_calls(node, "div.Scalar");
    if ((divides || fw_calls(node, "mul.Tensor") || fw_calls(node, "mul.Scalar")) &&
        take_number(node, 1, &scale))
        node = step_back(graph, fw_argument_use(node, 0));
    if (!fw_calls(node, "bmm"))
        return;
    fw_graph_tensor key = node->uses[1].tensor;
    FW_SWAP(fw_expr, key.sizes[1], key.sizes[2]);
    FW_SWAP(fw_expr, key.strides[1], key.strides[2]);
    const fw_graph_tensor tensors[] = {split_batch(graph, node->uses[0].tensor, heads),
                                       split_batch(graph, key, heads),
                                       split_batch(graph, weighing->uses[1].tensor, heads),
                                       mask,
                                       split_batch(graph, fw_result_use(weighing)->tensor, heads),
                                       {.buffer = FW_UNREAD_BUFFER}};
    const fw_graph_arg args[] = {FW_TENSOR_ARG, FW_TENSOR_ARG, FW_TENSOR_ARG, FW_TENSOR_ARG,
                                 FW_SCALAR_ARG(fw_float(divides ? 1 / scale : scale))};
    fw_graph_node *attention =
        fw_try_call(graph, &(fw_graph_call){FW_INTERNAL "attention", args, tensors, 5, 4, 6,
                                            .id = FW_CALL_KERNELS});
    if (attention)
        replace(graph, weighing, attention);
}

void fw_recognise_patterns(fw_graph *graph) {
    FW_EACH_NODE (node, graph) {
        if (fw_calls(node, "bmm")) {
            match_attention(graph, node);
        } else if (node->call.input_count == 2 && is_plain_sum(node)) {
            match_rotary(graph, node);
        } else if (node->call.input_count == 2 && fw_calls(node, "mul.Tensor")) {
            match_rms_norm(graph, node, made_by(graph, &node->uses[1], "rsqrt") != NULL);
        }
    }
}
