// Making a variant: giving each call to a kernel or to the host, and running the passes.
#include <stdlib.h>

#include "graph/bounds.h"
#include "graph/passes.h"

static void choose_kernels(fw_graph *graph, const fw_graph *from) {
    for (const fw_graph_node *given = from->first; given && graph->status == FW_OK;
         given = given->next) {
        fw_graph_node *node = fw_copy_node(graph, given);
        if (node && node->overload && !fw_try_node(graph, node, NULL))
            node = given->otherwise ? fw_copy_node(graph, given->otherwise) : NULL;
        if (node && (node->overload || node->call.id != FW_CALL_KERNELS))
            fw_insert_node(graph, node, NULL);
        else if (graph->status == FW_OK)
            graph->status = FW_ERROR_NOT_SUPPORTED;
    }
}

fw_status fw_graph_check(const fw_graph *graph, const int64_t *symbols, const fw_options *options,
                         int *call) {
    FW_TRY(fw_check_graph_bounds(graph, symbols, call));
    const fw_graph_options own = {.calls = *options};
    fw_graph copy;
    fw_copy_graph_tables(&copy, graph, symbols);
    copy.options = &own;
    int number = 1;
    for (const fw_graph_node *given = graph->first->next;
         given != graph->last && fw_graph_status(&copy) == FW_OK; given = given->next) {
        fw_graph_node *node = fw_copy_node(&copy, given);
        if (node && !fw_try_node(&copy, node, NULL))
            copy.status = FW_ERROR_NOT_SUPPORTED;
        if (call)
            *call = number++;
    }
    const fw_status status = fw_graph_status(&copy);
    fw_release_graph(&copy);
    return status;
}

static fw_status optimize(fw_graph_variant *variant, const fw_graph *from, const int64_t *symbols) {
    static void (*const passes[])(fw_graph *) = {
        fw_remove_dead_nodes, fw_remove_copies,      fw_recognise_patterns, fw_remove_dead_nodes,
        fw_find_constants,    fw_expand_batch_norms, fw_remove_dead_nodes,  fw_find_constants,
        fw_choose_layouts,    fw_multiply_pixels,    fw_remove_copies,      fw_grow_in_place,
        fw_fuse_formulas,     fw_fuse_epilogues,     fw_fuse_prologues,     fw_pack_weights_once,
        fw_order_nodes};
    fw_graph *graph = &variant->graph;
    fw_copy_graph_tables(graph, from, symbols);
    graph->options = &variant->options;
    FW_TRY(fw_graph_status(graph));
    choose_kernels(graph, from);
    for (size_t i = 0; i < FW_COUNT(passes); i++) {
        FW_TRY(fw_graph_status(graph));
        passes[i](graph);
    }
    FW_TRY(fw_graph_status(graph));
    fw_cut_sections(variant);
    return fw_graph_status(graph);
}

fw_status fw_graph_optimize(const fw_graph *graph, const int64_t *symbols,
                            const fw_graph_options *options, fw_graph_variant **variant) {
    fw_graph_variant *made = *variant = calloc(1, sizeof *made);
    if (!made)
        return fw_set_error(FW_ERROR_MEMORY, "graph: no memory to optimise it");
    made->options = *options;
    if (options->calls.runner) {
        made->runner = *options->calls.runner;
        made->options.calls.runner = &made->runner;
    }
    const fw_status status = optimize(made, graph, symbols);
    if (status != FW_OK) {
        fw_variant_destroy(made);
        *variant = NULL;
    }
    return status;
}

void fw_variant_destroy(fw_graph_variant *variant) {
    if (variant)
        fw_release_graph(&variant->graph);
    free(variant);
}

const fw_variant_outline *fw_variant_outline_of(const fw_graph_variant *variant) {
    return &variant->outline;
}
