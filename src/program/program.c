#include "program/program.h"

#include <string.h>

#include "base/dtype.h"
#include "program/liveness.h"

enum { EARLY = 1 };

void fw_start_program(fw_program *program) {
    program->argument_count = program->step_count = program->fork_depth = 0;
    program->level = program->level_count = program->most_workers = 1;
    program->clock = EARLY;
    program->steps = NULL;
    program->last_step = &program->steps;
    program->has_forks = false;
    program->written = NULL;
    program->temporaries = NULL;
    program->last_temporary = &program->temporaries;
    program->wide_nodes = NULL;
    program->shared_size = 0;
}

fw_status fw_new_constant(fw_program *program, fw_dtype dtype, fw_scalar value, fw_view *view) {
    void *element = NULL;
    FW_TRY(fw_planner_allocate(&program->planner, fw_size_of(dtype), &element));
    fw_store_scalar(dtype, element, value);
    view->tensor.dtype = dtype;
    view->tensor.rank = 0;
    view->tensor.flags = 0;
    view->origin = (fw_origin){FW_CONSTANT, FW_NO_ITEM, .fixed = element};
    return FW_OK;
}

fw_status fw_new_temporary(fw_program *program, fw_view *view) {
    fw_span span;
    const char *problem = NULL;
    view->tensor.flags = 0;
    if (fw_measure(&view->tensor, &span, &problem) != FW_OK) {
        fw_set_error(FW_ERROR_VALUE, "%s: a temporary tensor %s", program->planner.name, problem);
        return FW_ERROR_VALUE;
    }
    void *memory = NULL;
    FW_TRY(fw_planner_allocate(&program->planner, sizeof(fw_temporary), &memory));
    view->origin = (fw_origin){FW_TEMPORARY, FW_NO_ITEM, .temporary = memory};
    *view->origin.temporary = (fw_temporary){.bytes = span.end};
    return FW_OK;
}

fw_status fw_new_node(fw_program *program, const fw_view *views, const char *const *names,
                      int input_count, int output_count, fw_node **node) {
    enum { EACH = sizeof(fw_tensor) + sizeof(fw_span) + sizeof(fw_origin) + sizeof(char *) };
    const int count = input_count + output_count;
    void *memory = NULL;
    FW_TRY(fw_planner_allocate(&program->planner, (int64_t)sizeof(fw_node) + (int64_t)count * EACH,
                               &memory));
    fw_node *made = *node = memory;
    fw_span *spans = (fw_span *)(made + 1);
    fw_origin *origins = (fw_origin *)(spans + count);
    const char **own_names = (const char **)(origins + count);
    fw_tensor *tensors = (fw_tensor *)(own_names + count);
    for (int i = 0; i < count; i++) {
        const char *problem = NULL;
        fw_copy_descriptor(&tensors[i], &views[i].tensor);
        origins[i] = views[i].origin;
        own_names[i] = names ? names[i] : "tensor";
        spans[i] = (fw_span){0};
        if (!(tensors[i].flags & FW_TENSOR_ABSENT))
            fw_measure(&tensors[i], &spans[i], &problem);
    }
    *made = (fw_node){{NULL, input_count, count, tensors, spans, .tensor_names = own_names},
                      .origins = origins};
    return FW_OK;
}

// Whether the inputs that a pass inspects are as they were when the run began.
static bool can_inspect_early(const fw_program *program, const fw_node *node, const fw_pass *pass) {
    for (uint32_t left = pass->inspects; left; left &= left - 1) {
        const int input = __builtin_ctz(left);
        if (input >= node->job.tensor_count || node->job.spans[input].count == 0)
            continue;
        const int source = node->origins[input].source;
        if (source == FW_TEMPORARY || (source >= 0 && program->written[source]))
            return false;
    }
    return pass->inspects != 0;
}

static void use_temporary(fw_program *program, fw_temporary *temporary, int from) {
    temporary->last = program->clock;
    if (temporary->first || temporary->bytes == 0)
        return;
    temporary->first = from;
    fw_temporary **place = from == EARLY ? &program->temporaries : program->last_temporary;
    temporary->next = *place;
    *place = temporary;
    if (!temporary->next)
        program->last_temporary = &temporary->next;
}

static void use_operands(fw_program *program, fw_node *node, bool writes) {
    const fw_job *job = &node->job;
    for (int i = 0; i < job->tensor_count; i++) {
        const fw_origin *origin = &node->origins[i];
        if (job->spans[i].count == 0)
            continue;
        if (origin->source == FW_TEMPORARY)
            use_temporary(program, origin->temporary, program->clock);
        else if (origin->source >= 0 && writes)
            program->written[origin->source] |= origin->written || i >= job->input_count;
    }
    if (job->tensor_count > FW_FEW_OPERANDS) {
        node->pointers =
            fw_reserve(&program->shared_size, job->tensor_count * (int64_t)sizeof(char *));
        node->next_wide = program->wide_nodes;
        program->wide_nodes = node;
    }
}

static fw_status append_step(fw_program *program, const fw_node *node, const fw_pass *pass,
                             bool early) {
    void *memory = NULL;
    FW_TRY(fw_planner_allocate(&program->planner, sizeof(fw_step), &memory));
    fw_step *step = *program->last_step = memory;
    *step = (fw_step){node, pass, .level = early ? 0 : program->level++};
    program->last_step = &step->next;
    program->step_count++;
    program->level_count = (int)fw_max(program->level_count, program->level);
    return FW_OK;
}

fw_status fw_append_node(fw_program *program, fw_node *node, fw_scheduler *engine) {
    fw_job *job = &node->job;
    job->planner = &program->planner;
    FW_TRY(engine(job));
    if (!program->written) {
        void *memory = NULL;
        FW_TRY(fw_planner_allocate(&program->planner, program->argument_count, &memory));
        program->written = memset(memory, 0, (size_t)program->argument_count);
    }
    program->clock += program->fork_depth == 0;
    node->shared = (fw_temporary){.bytes = job->shared_size};
    bool early = true, writes = false;
    for (const fw_pass *pass = job->passes; pass; pass = pass->next) {
        early = early && can_inspect_early(program, node, pass);
        writes |= !pass->inspects;
        use_temporary(program, &node->shared, early ? EARLY : program->clock);
        FW_TRY(append_step(program, node, pass, early));
    }
    use_operands(program, node, writes);
    return FW_OK;
}

// A whole fork is one tick, so its temporaries are right in whichever order its branches run.
fw_fork fw_begin_fork(fw_program *program) {
    program->has_forks = true;
    program->clock += program->fork_depth++ == 0;
    return (fw_fork){program->level, program->level};
}

void fw_begin_branch(fw_program *program, fw_fork *fork) {
    fork->end = (int)fw_max(fork->end, program->level);
    program->level = fork->start;
}

void fw_end_fork(fw_program *program, fw_fork *fork) {
    program->level = (int)fw_max(fork->end, program->level);
    program->fork_depth--;
}

static void measure_phase(fw_phase *phase, fw_step *steps) {
    // Enough that claiming it, and restarting the prefetchers, takes a percent or two.
    enum { COST_PER_CLAIM = 65536 };
    int64_t cost = 0;
    phase->steps = steps;
    phase->task_count = phase->least_claim = phase->workspace_size = 0;
    for (fw_step *step = steps; step < steps + phase->step_count; step++) {
        step->start = phase->task_count;
        phase->task_count = fw_min(phase->task_count + step->pass->task_count, FW_MAX_BYTES);
        phase->least_claim = fw_max(phase->least_claim, step->pass->least_claim);
        if (!step->pass->needs_no_workspace)
            phase->workspace_size = fw_max(phase->workspace_size, step->node->job.workspace_size);
        cost = fw_min(cost + step->pass->cost, FW_MAX_BYTES);
    }
    phase->workers = fw_useful_workers(phase->task_count, cost);
    const int64_t worth_claiming =
        phase->workers == 1 ? phase->task_count
                            : COST_PER_CLAIM / fw_max(cost / fw_max(phase->task_count, 1), 1);
    phase->least_claim = fw_max(fw_max(phase->least_claim, worth_claiming), 1);
}

static fw_status allocate_schedule(fw_program *program, int count, fw_schedule *schedule,
                                   fw_step **steps) {
    void *memory = NULL;
    FW_TRY(fw_planner_allocate(
        &program->planner,
        (int64_t)(count * sizeof(fw_phase) + program->step_count * sizeof(fw_step)), &memory));
    *schedule = (fw_schedule){memory, 0};
    *steps = (fw_step *)(schedule->phases + count);
    return FW_OK;
}

// A phase for each step, with the early inspections first.
static fw_status schedule_in_order(fw_program *program) {
    fw_step *next = NULL;
    FW_TRY(allocate_schedule(program, program->step_count, &program->in_order, &next));
    for (int late = 0; late < 2; late++) {
        for (const fw_step *step = program->steps; step; step = step->next) {
            if ((step->level > 0) != late)
                continue;
            fw_phase *phase = &program->in_order.phases[program->in_order.count++];
            phase->step_count = 1;
            *next = *step;
            measure_phase(phase, next++);
        }
    }
    return FW_OK;
}

// A phase for each level, by a counting sort.
static fw_status schedule_side_by_side(fw_program *program) {
    fw_schedule *schedule = &program->side_by_side;
    fw_step *sorted = NULL;
    FW_TRY(allocate_schedule(program, program->level_count, schedule, &sorted));
    fw_phase *levels = memset(schedule->phases, 0, program->level_count * sizeof(fw_phase));
    for (const fw_step *step = program->steps; step; step = step->next)
        levels[step->level].step_count++;
    // Until it is measured, a level's task count is the place for its next step.
    for (int level = 1; level < program->level_count; level++)
        levels[level].task_count = levels[level - 1].task_count + levels[level - 1].step_count;
    for (const fw_step *step = program->steps; step; step = step->next)
        sorted[levels[step->level].task_count++] = *step;
    for (int level = 0; level < program->level_count; level++) {
        const int count = levels[level].step_count;
        if (count == 0)
            continue;
        schedule->phases[schedule->count].step_count = count;
        measure_phase(&schedule->phases[schedule->count++], sorted);
        sorted += count;
    }
    return FW_OK;
}

fw_status fw_finish_program(fw_program *program) {
    program->shared_size = fw_place_temporaries(program->temporaries, program->shared_size);
    FW_TRY(schedule_in_order(program));
    program->side_by_side = program->in_order;
    if (program->has_forks)
        FW_TRY(schedule_side_by_side(program));
    for (int i = 0; i < program->side_by_side.count; i++)
        program->most_workers =
            (int)fw_max(program->most_workers, program->side_by_side.phases[i].workers);
    return FW_OK;
}

static void join_schedule(fw_schedule *whole, const fw_schedule *part) {
    for (int i = 0; i < part->count; i++)
        whole->phases[whole->count++] = part->phases[i];
}

void fw_join_program(fw_program *whole, const fw_program *part) {
    join_schedule(&whole->in_order, &part->in_order);
    join_schedule(&whole->side_by_side, &part->side_by_side);
    whole->wide_nodes = part->wide_nodes;
    whole->most_workers = (int)fw_max(whole->most_workers, part->most_workers);
    whole->shared_size = fw_max(whole->shared_size, part->shared_size);
}
