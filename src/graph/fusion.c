// Fusing pointwise formulas into chains, and chains into the products before them or the
// reductions after them. Each formula still rounds to its dtype, so fusion changes no bit of it.
#include "engines/reduce/reduce.h"
#include "graph/passes.h"

enum { MOST_MEMBERS = 48 };

static bool is_chain(const fw_graph_node *leader) {
    while (leader && leader->formula)
        leader = leader->fused;
    return !leader;
}

static fw_graph_node *last_member(fw_graph_node *leader) {
    while (leader->fused)
        leader = leader->fused;
    return leader;
}

// Gives a group another shape, in which its tensor `from` becomes `to`.
static bool reshape_group(fw_graph *graph, fw_graph_node *leader, fw_graph_tensor from,
                          const fw_graph_tensor *to) {
    if (fw_same_view(graph, &from, to))
        return true;
    if (!fw_same(&graph->exprs, fw_count_elements(graph, &from), fw_count_elements(graph, to)))
        return false;
    for (int changes = 0; changes < 2; changes++) {
        FW_EACH_MEMBER (member, leader) {
            FW_EACH_TENSOR (use, member) {
                fw_graph_tensor copy = use->tensor;
                if (copy.buffer >= 0 &&
                    !fw_reindex(graph, changes ? &use->tensor : &copy, &from, to))
                    return false;
            }
        }
    }
    return true;
}

// A chain reads a scalar before it starts.
static bool is_scalar(const fw_use *use) {
    const fw_node_formula *formula = use->node->formula;
    return formula && formula->call.first_scalar >= 0 &&
           formula->uses[formula->call.first_scalar] == use - use->node->uses;
}

static bool is_in(const fw_use *use, const fw_graph_node *a, const fw_graph_node *b) {
    return use->node->leader == a || use->node->leader == b;
}

// Whether an element that one group writes is used by the other only at the same index.
static bool stay_in_step(fw_graph *graph, fw_graph_node *group, const fw_graph_node *other) {
    FW_EACH_MEMBER (member, group) {
        FW_EACH_TENSOR (own, member) {
            FW_EACH_USE (use, graph, own->tensor.buffer) {
                if (use->node->leader == other && (own->writes || use->writes) &&
                    ((own->writes && use->writes) || is_scalar(own) || is_scalar(use) ||
                     !fw_same_view(graph, &own->tensor, &use->tensor)))
                    return false;
            }
        }
    }
    return true;
}

// What the formulas of two groups would read from memory and write to it, as one.
typedef struct {
    int members, inputs, outputs;
} tally;

// A result counts if another group needs it. An input counts unless a member makes it, or another
// in the buffer's list is the same.
static bool counts(fw_graph *graph, const fw_use *own, const fw_graph_node *a,
                   const fw_graph_node *b) {
    bool later = false;
    if (!own->writes && fw_writer_of(graph, own->tensor.buffer) &&
        is_in(fw_writer_of(graph, own->tensor.buffer), a, b))
        return false;
    FW_EACH_USE (use, graph, own->tensor.buffer) {
        if (own->writes && !is_in(use, a, b))
            return true;
        if (!own->writes && later && !use->writes && is_in(use, a, b) && use->node->formula &&
            fw_same_view(graph, &own->tensor, &use->tensor))
            return false;
        later |= use == own;
    }
    return !own->writes && own->tensor.buffer >= 0;
}

static tally count_operands(fw_graph *graph, fw_graph_node *a, fw_graph_node *b) {
    tally total = {0};
    for (int i = 0; i < 2; i++) {
        FW_EACH_MEMBER (member, i ? b : a) {
            total.members++;
            FW_EACH_TENSOR (use, member)
                *(use->writes ? &total.outputs : &total.inputs) +=
                    member->formula && counts(graph, use, a, b);
        }
    }
    return total;
}

static bool merge(fw_graph *graph, fw_graph_node *earlier, fw_graph_node *later) {
    const bool rises = fw_can_reach(graph, later, earlier);
    if (!rises && !fw_can_reach(graph, earlier, later))
        return false;
    fw_merge_groups(graph, earlier, later, !rises);
    return true;
}

// The other group that makes what a use reads, or NULL.
static fw_graph_node *source_group(const fw_graph *graph, const fw_use *use,
                                   const fw_use **writer) {
    *writer = use->writes ? NULL : fw_writer_of(graph, use->tensor.buffer);
    fw_graph_node *group = *writer ? (*writer)->node->leader : NULL;
    return group && group != use->node->leader && group->overload &&
                   group->constant == use->node->constant
               ? group
               : NULL;
}

static bool join_chains(fw_graph *graph, const fw_use *use) {
    const fw_use *writer = NULL;
    fw_graph_node *earlier = source_group(graph, use, &writer), *later = use->node->leader;
    if (!earlier || !is_chain(earlier))
        return false;
    // A chain that repeats the result would compute it again and again.
    if (!reshape_group(graph, earlier, writer->tensor, &use->tensor) &&
        !reshape_group(graph, later, use->tensor, &writer->tensor))
        return false;
    const tally total = count_operands(graph, earlier, later);
    return total.members <= MOST_MEMBERS && total.inputs + total.outputs <= FW_FEW_OPERANDS &&
           stay_in_step(graph, earlier, later) && merge(graph, earlier, later);
}

// Tries each tensor of a group, until one joins it to another.
static bool join_any(fw_graph *graph, fw_graph_node *leader,
                     bool (*join)(fw_graph *, const fw_use *)) {
    FW_EACH_MEMBER (member, leader) {
        FW_EACH_TENSOR (use, member)
            if (join(graph, use))
                return true;
    }
    return false;
}

void fw_fuse_formulas(fw_graph *graph) {
    FW_EACH_NODE (node, graph) {
        if (!node->formula)
            continue;
        FW_EACH_TENSOR (use, node)
            if (!use->writes && use->tensor.buffer >= 0)
                fw_broadcast_to(graph, &use->tensor, &fw_result_use(node)->tensor);
    }
    for (fw_graph_node *node = graph->first, *next = NULL; node; node = next) {
        next = node->next;
        while (node->formula && join_any(graph, node->leader, join_chains)) {
        }
    }
}

// The shape in which a layer gives its results to an epilogue.
static bool find_frame(fw_graph *graph, const fw_graph_node *layer, fw_graph_tensor *frame) {
    *frame = fw_result_use(layer)->tensor;
    if (fw_calls(layer, "convolution"))
        return true;
    if (!fw_is_linear(layer) || !fw_lies_densely(graph, frame, false))
        return false;
    // With no depth there is no product to follow.
    if (fw_same(&graph->exprs, FW_ZERO, fw_count_elements(graph, &fw_left_factor(layer)->tensor)))
        return false;
    const fw_expr columns = frame->sizes[--frame->rank];
    frame->sizes[0] = fw_count_elements(graph, frame);
    frame->sizes[1] = columns;
    frame->rank = 2;
    fw_lay_out(graph, frame, false);
    return true;
}

// Along the frame's innermost axis, each must be dense or repeat.
static bool has_plain_rows(fw_graph *graph, fw_graph_node *chain, const fw_graph_tensor *frame) {
    fw_exprs *exprs = &graph->exprs;
    int axis = frame->rank - 1;
    while (frame->rank > 2 && axis > 0 &&
           (frame->strides[axis] != FW_ONE || frame->sizes[axis] == FW_ONE))
        axis--;
    FW_EACH_MEMBER (member, chain) {
        FW_EACH_TENSOR (use, member) {
            const fw_expr stride = use->tensor.strides[axis];
            if (use->tensor.buffer >= 0 && stride != FW_ZERO && !fw_same(exprs, stride, FW_ONE))
                return false;
        }
    }
    return true;
}

static bool is_read_only_by(const fw_graph *graph, int buffer, const fw_graph_node *group) {
    FW_EACH_USE (use, graph, buffer)
        if (!use->writes && use->node->leader != group)
            return false;
    return true;
}

static bool join_layer(fw_graph *graph, const fw_use *use) {
    const fw_use *writer = NULL;
    fw_graph_node *layer = source_group(graph, use, &writer), *chain = use->node->leader;
    fw_graph_tensor frame;
    if (!layer || layer->fused || !find_frame(graph, layer, &frame) ||
        !is_read_only_by(graph, frame.buffer, chain))
        return false;
    const fw_use *result = fw_result_use(last_member(chain));
    if (result->tensor.dtype != frame.dtype || !fw_writer_of(graph, result->tensor.buffer) ||
        !fw_is_stored(graph, result) || !reshape_group(graph, chain, use->tensor, &frame) ||
        !fw_lie_alike(graph, &result->tensor, &frame) || !has_plain_rows(graph, chain, &frame))
        return false;
    FW_EACH_USE (read, graph, frame.buffer)
        if (read != writer && (is_scalar(read) || !fw_same_view(graph, &read->tensor, &frame)))
            return false;
    const tally total = count_operands(graph, layer, chain);
    return total.outputs == 1 && total.inputs <= FW_MOST_EPILOGUE_INPUTS &&
           merge(graph, layer, chain);
}

void fw_fuse_epilogues(fw_graph *graph) {
    FW_EACH_NODE (node, graph)
        if (node->formula)
            join_any(graph, node, join_layer);
}

static bool takes_prologue(const fw_graph_node *node) {
    static const char *const names[] = {"sum", "sum.dim_IntList", "mean", "mean.dim", "amax",
                                        "amin"};
    bool takes = false;
    for (size_t i = 0; i < FW_COUNT(names); i++)
        takes |= fw_calls(node, names[i]);
    return takes && fw_kind_of(node->uses->tensor.dtype) == FW_SCALAR_FLOAT &&
           node->uses->tensor.dtype == fw_result_use(node)->tensor.dtype;
}

void fw_fuse_prologues(fw_graph *graph) {
    FW_EACH_NODE (node, graph) {
        const fw_use *writer = NULL;
        fw_graph_node *chain =
            takes_prologue(node) ? source_group(graph, node->uses, &writer) : NULL;
        if (!chain || !is_chain(chain) || writer->node->fused ||
            !reshape_group(graph, chain, writer->tensor, &node->uses->tensor))
            continue;
        const tally total = count_operands(graph, chain, node);
        if (total.outputs == 0 && total.inputs > 0 && total.inputs <= FW_MOST_PROLOGUE_INPUTS)
            merge(graph, chain, node);
    }
}
