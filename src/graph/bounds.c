#include "graph/bounds.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/overlap.h"
#include "graph/passes.h"

enum { UNWRITTEN = -1 };

int64_t fw_installed_memory(void) { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

fw_tensor fw_evaluate_tensor(const fw_graph_tensor *tensor, const int64_t *values) {
    fw_tensor own = {.dtype = tensor->dtype, .rank = tensor->rank};
    for (int axis = 0; axis < own.rank; axis++) {
        own.sizes[axis] = values[tensor->sizes[axis]];
        own.strides[axis] = values[tensor->strides[axis]];
    }
    return own;
}

typedef struct {
    fw_tensor tensor;
    int64_t count;
    int64_t end; // From the start of its buffer.
} extent;

static fw_status refuse(const fw_use *use, const char *problem) {
    return fw_set_error(FW_ERROR_VALUE, "%s: a tensor %s", use->node->call.name, problem);
}

static fw_status measure(const fw_use *use, const int64_t *values, extent *own) {
    const int64_t offset = values[use->tensor.offset];
    const char *problem = NULL;
    fw_span span;
    own->tensor = fw_evaluate_tensor(&use->tensor, values);
    if (fw_measure(&own->tensor, &span, &problem) != FW_OK)
        return refuse(use, problem);
    if (span.begin < 0 || offset < 0 || offset > FW_MAX_BYTES)
        return refuse(use, "lies outside its buffer");
    if (offset % fw_size_of(own->tensor.dtype))
        return refuse(use, "is misaligned");
    own->count = span.count;
    own->end = span.count ? offset + span.end : 0;
    return FW_OK;
}

static fw_status check_within(const fw_use *use, const extent *own, int64_t size) {
    if (size == UNWRITTEN)
        return refuse(use, "is read before it is written");
    return own->end > size ? refuse(use, "lies outside its buffer") : FW_OK;
}

static fw_status check_result(const fw_use *use, const extent *own, int64_t memory, int64_t *size) {
    if (own->count && fw_overlaps_itself(&own->tensor))
        return refuse(use, "that is written overlaps itself");
    if (*size != UNWRITTEN)
        return check_within(use, own, *size);
    if (own->end != own->count * fw_size_of(own->tensor.dtype))
        return refuse(use, "leaves gaps in a new buffer");
    if (own->end > memory)
        return fw_set_error(FW_ERROR_MEMORY,
                            "%s: a result of shape %s needs more memory than this machine has",
                            use->node->call.name, fw_show_shape(&own->tensor).text);
    *size = own->end;
    return FW_OK;
}

static bool may_rewrite(const fw_graph *graph, const fw_use *result) {
    FW_EACH_USE (use, graph, result->tensor.buffer)
        if (use->node == graph->first || (use->node == result->node && use != result))
            return false;
    return fw_is_copy(result->node);
}

static fw_status check_node(const fw_graph *graph, const fw_graph_node *node, const int64_t *values,
                            int64_t memory, int64_t *sizes) {
    FW_EACH_TENSOR (use, node) {
        extent own = {.end = 0};
        FW_TRY(measure(use, values, &own));
        if (use->tensor.buffer < 0)
            continue;
        int64_t *size = &sizes[use->tensor.buffer];
        if (use->writes && *size != UNWRITTEN && !may_rewrite(graph, use))
            return refuse(use, "is written twice");
        if (node == graph->first)
            *size = own.end;
        else
            FW_TRY(use->writes ? check_result(use, &own, memory, size)
                               : check_within(use, &own, *size));
    }
    return FW_OK;
}

fw_status fw_check_graph_bounds(const fw_graph *graph, const int64_t *symbols, int *call) {
    int64_t *values = malloc(((size_t)graph->exprs.count + graph->buffer_count) * sizeof *values);
    if (!values)
        return fw_set_error(FW_ERROR_MEMORY, "graph: no memory to check it");
    int64_t *sizes = values + graph->exprs.count;
    for (int i = 0; i < graph->buffer_count; i++)
        sizes[i] = UNWRITTEN;
    fw_evaluate(&graph->exprs, symbols, values);
    const int64_t memory = fw_installed_memory();
    fw_status status = FW_OK;
    int number = 0;
    for (const fw_graph_node *node = graph->first; node && status == FW_OK; node = node->next) {
        status = check_node(graph, node, values, memory, sizes);
        if (call)
            *call = number++;
    }
    free(values);
    return status;
}

fw_status fw_check_variant_bounds(const fw_graph_variant *variant, const int64_t *values) {
    FW_EACH_NODE (leader, &variant->graph) {
        FW_EACH_MEMBER (member, leader) {
            FW_EACH_TENSOR (use, member) {
                const int buffer = use->tensor.buffer;
                extent own = {.end = 0};
                FW_TRY(measure(use, values, &own));
                if (buffer >= 0 && variant->lifetimes[buffer].first >= 0)
                    FW_TRY(check_within(use, &own, values[variant->lifetimes[buffer].bytes]));
            }
        }
    }
    return FW_OK;
}
