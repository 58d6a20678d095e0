// A variant at some sizes. Only the units that depend on those are lowered again, so a plan for
// each token of a decoder is cheap.
#include <stdlib.h>

#include "graph/bounds.h"
#include "program/executor.h"
#include "program/liveness.h"

typedef struct {
    fw_program program;
    fw_temporary *temporaries;
    int64_t arena_size; // They take so much of the workspace, and the program has the rest.
} section_plan;

struct fw_graph_plan {
    const fw_graph_variant *variant;
    fw_planner memory;
    int64_t *values;
    section_plan *sections;
};

static fw_status allocate(fw_graph_plan *plan, int count, size_t size, void *pointer) {
    void *memory = NULL;
    FW_TRY(fw_planner_allocate(&plan->memory, count * (int64_t)size + 1, &memory));
    memcpy(pointer, &memory, sizeof memory);
    return FW_OK;
}

static fw_status join_units(fw_graph_plan *plan, const fw_section_parts *parts, fw_program *whole) {
    const fw_graph_variant *variant = plan->variant;
    const fw_graph_lowering lowering = {&variant->graph, plan->values, variant->written,
                                        &plan->memory};
    const fw_program **programs = NULL;
    int phases = 0;
    FW_TRY(allocate(plan, parts->unit_count, sizeof(void *), &programs));
    for (int i = 0; i < parts->unit_count; i++) {
        const fw_unit *unit = &variant->units[parts->first_unit + i];
        programs[i] = unit->program;
        if (!unit->program)
            FW_TRY(fw_lower_groups(&lowering, unit->first, unit->count, &programs[i]));
        if (programs[i]->wide_nodes && parts->unit_count > 1)
            return fw_set_error(FW_ERROR_NOT_SUPPORTED, "graph: a node needs a section of its own");
        phases += programs[i]->in_order.count;
    }
    fw_start_program(whole);
    whole->in_order.count = whole->side_by_side.count = 0;
    FW_TRY(allocate(plan, phases, sizeof(fw_phase), &whole->in_order.phases));
    FW_TRY(allocate(plan, phases, sizeof(fw_phase), &whole->side_by_side.phases));
    for (int i = 0; i < parts->unit_count; i++)
        fw_join_program(whole, programs[i]);
    return FW_OK;
}

static fw_status place_temporaries(fw_graph_plan *plan, const fw_section_parts *parts,
                                   section_plan *section) {
    const int count = parts->temporary_count;
    FW_TRY(allocate(plan, count, sizeof(fw_temporary), &section->temporaries));
    for (int i = 0; i < count; i++) {
        const fw_lifetime *life = &plan->variant->lifetimes[parts->temporaries[i]];
        section->temporaries[i] =
            (fw_temporary){plan->values[life->bytes], 0, life->first, life->last,
                           i + 1 < count ? &section->temporaries[i + 1] : NULL};
    }
    section->arena_size = fw_place_temporaries(count ? section->temporaries : NULL, 0);
    return FW_OK;
}

static fw_status fill_plan(fw_graph_plan *plan, const int64_t *symbols) {
    const fw_graph_variant *variant = plan->variant;
    const fw_variant_outline *outline = &variant->outline;
    FW_TRY(allocate(plan, variant->graph.exprs.count, sizeof(int64_t), &plan->values));
    if (!fw_evaluate(&variant->graph.exprs, symbols, plan->values))
        return fw_set_error(FW_ERROR_NOT_SUPPORTED, "graph: the variant is for other sizes");
    if (variant->options.untrusted)
        FW_TRY(fw_check_variant_bounds(variant, plan->values));
    FW_TRY(allocate(plan, outline->section_count, sizeof(section_plan), &plan->sections));
    for (int i = 0; i < outline->section_count; i++) {
        if (outline->sections[i].call.id != FW_CALL_KERNELS)
            continue;
        FW_TRY(join_units(plan, &variant->parts[i], &plan->sections[i].program));
        FW_TRY(place_temporaries(plan, &variant->parts[i], &plan->sections[i]));
    }
    return FW_OK;
}

fw_status fw_variant_plan(const fw_graph_variant *variant, const int64_t *symbols,
                          fw_graph_plan **plan) {
    fw_graph_plan *made = *plan = malloc(sizeof *made);
    if (!made)
        return fw_set_error(FW_ERROR_MEMORY, "graph: no memory for a plan");
    *made = (fw_graph_plan){variant, .memory.name = "graph"};
    const fw_status status = fill_plan(made, symbols);
    if (status != FW_OK) {
        fw_graph_plan_destroy(made);
        *plan = NULL;
    }
    return status;
}

void fw_graph_plan_destroy(fw_graph_plan *plan) {
    if (plan)
        fw_planner_destroy(&plan->memory);
    free(plan);
}

size_t fw_graph_plan_size(const fw_graph_plan *plan) { return plan->memory.size; }

const int64_t *fw_graph_plan_values(const fw_graph_plan *plan) { return plan->values; }

size_t fw_buffer_size(const fw_graph_plan *plan, int32_t buffer) {
    return (size_t)plan->values[plan->variant->lifetimes[buffer].bytes];
}

int fw_section_max_threads(const fw_graph_plan *plan, int32_t section) {
    return plan->sections[section].program.most_workers;
}

size_t fw_section_workspace(const fw_graph_plan *plan, int32_t section, const fw_runner *runner) {
    const section_plan *own = &plan->sections[section];
    return (size_t)own->arena_size + fw_program_workspace(&own->program, runner);
}

fw_status fw_section_run(const fw_graph_plan *plan, int32_t section, void **data, void *workspace,
                         const fw_runner *runner) {
    const section_plan *own = &plan->sections[section];
    const fw_section_parts *parts = &plan->variant->parts[section];
    char *arena = workspace;
    for (int i = 0; i < parts->temporary_count; i++)
        data[parts->temporaries[i]] = arena ? arena + own->temporaries[i].offset : NULL;
    return fw_run_program(&own->program, &(fw_memory){data, arena ? arena + own->arena_size : NULL},
                          false, runner);
}
