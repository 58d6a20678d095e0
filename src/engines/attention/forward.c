// The forward, as in FlashAttention. Each query keeps its largest score so far, the total of its
// exponentials and their weighted sum of values, and rescales the last two when the first rises.
// A task is a chunk of a head's rows.
#include "engines/attention/blocks.h"
#include "engines/attention/decode.h"
#include "engines/attention/tuning.h"
#include "loops/partition.h"

typedef struct {
    fw_blocking blocking;
    int64_t chunks; // Of a head.
    fw_stage queries, attended, statistics, scores;
} forward_plan;

static void select_panel(const forward_plan *plan, const fw_block_walk *walk, int64_t top,
                         fw_softmax_step *step) {
    step->queries = fw_min(plan->blocking.heads.kernels->nr, walk->rows - top);
    step->attended = fw_panel_at(&plan->attended, walk->workspace, step->width, top);
    step->statistics = fw_panel_at(&plan->statistics, walk->workspace, FW_STATISTICS, top);
}

// A causal head's last chunks cost most, and so come first.
static int64_t top_of(const forward_plan *plan, int64_t task) {
    return (plan->chunks - 1 - task % plan->chunks) * plan->blocking.chunk_rows;
}

static void attend_chunk(const forward_plan *plan, fw_block_walk *walk, char *const *data,
                         int64_t task) {
    fw_start_chunk(walk, data, task / plan->chunks, top_of(plan, task));
    const fw_heads *heads = &plan->blocking.heads;
    const fw_attention_kernels *kernels = heads->kernels;
    const int64_t width = heads->width;
    fw_softmax_step step = {.width = width, .what = &heads->what, .drops = heads->drops};
    for (int64_t top = 0; top < walk->rows; top += kernels->nr) {
        select_panel(plan, walk, top, &step);
        const fw_tile queries = fw_panel_at(&plan->queries, walk->workspace, width, top);
        fw_read_panel(&walk->head, (fw_row_part){FW_QUERY, walk->top + top, step.queries, 0, width},
                      queries);
        kernels->scale(&queries, width, step.queries, heads->what.scale);
        kernels->start_softmax(&step);
    }
    while (fw_next_block(walk)) {
        if (fw_is_last_block(walk)) {
            fw_expect(walk, data, (task + 1) / plan->chunks, top_of(plan, task + 1),
                      1U << FW_QUERY | 1U << FW_KEY | 1U << FW_VALUE);
            fw_expect(walk, data, task / plan->chunks, walk->top, 1U << FW_ATTENDED);
        }
        for (int64_t top = 0; top < walk->rows; top += kernels->nr) {
            const fw_key_range range =
                fw_score_panel(walk, top, fw_panel_at(&plan->queries, walk->workspace, width, top),
                               fw_buffer(&plan->scores, walk->workspace), &step);
            if (step.keys == 0)
                continue;
            select_panel(plan, walk, top, &step);
            kernels->advance_softmax(&step);
            fw_multiply_tiles(walk, step.attended,
                              fw_flip_tile(fw_shift_tile(walk->values, range.begin, 0)),
                              step.scores, step.attended, width, step.keys, step.queries);
        }
    }
    for (int64_t top = 0; top < walk->rows; top += kernels->nr) {
        select_panel(plan, walk, top, &step);
        kernels->finish_softmax(&step);
        const int64_t row = walk->top + top;
        fw_write_rows(&walk->head, (fw_row_part){FW_ATTENDED, row, step.queries, 0, width},
                      fw_flip_tile(step.attended));
        fw_write_rows(&walk->head,
                      (fw_row_part){FW_LOGSUMEXP, row, step.queries, 0, 1 + heads->drops},
                      fw_flip_tile(step.statistics));
    }
}

static void attend(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const forward_plan *plan = job->state;
    fw_block_walk walk = {.blocking = &plan->blocking, .workspace = workspace};
    for (int64_t task = 0; fw_next_task(tasks, &task);)
        attend_chunk(plan, &walk, data, task);
}

fw_status fw_schedule_attention(fw_job *job) {
    fw_heads heads;
    FW_TRY(fw_describe_heads(job, &heads));
    if (fw_suits_decoding(&heads))
        return fw_schedule_decoding(job, &heads);
    void *memory = NULL;
    FW_TRY(fw_job_allocate(job, sizeof(forward_plan), &memory));
    forward_plan *plan = job->state = memory;
    *plan = (forward_plan){.blocking.heads = heads};
    fw_blocking *blocking = &plan->blocking;

    const int64_t cost = fw_attention_cost(&heads, 2), nr = heads.kernels->nr;
    const int workers = fw_job_workers(job, cost);
    const int64_t longest =
        fw_task_size(heads.count * heads.rows, workers > 1 ? workers * TASKS_PER_WORKER : 1, BAND,
                     fw_longest_chunk(&heads, 2));
    blocking->chunk_rows = fw_even_length(heads.rows, longest, nr);
    plan->chunks = fw_ceil_div(heads.rows, blocking->chunk_rows);

    int64_t *total = &job->workspace_size;
    fw_plan_blocks(blocking, total);
    plan->queries = fw_reserve_panels(blocking, total, heads.width);
    plan->attended = fw_reserve_panels(blocking, total, heads.width);
    plan->statistics = fw_reserve_panels(blocking, total, FW_STATISTICS);
    plan->scores =
        fw_reserve_tile(total, heads.dtype, blocking->block_keys + FW_SCORES_AT_ONCE, nr, true);
    return fw_add_pass(
        job, (fw_pass){.kernel = attend, .task_count = heads.count * plan->chunks, .cost = cost});
}
