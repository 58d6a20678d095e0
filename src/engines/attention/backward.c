// The backward computes the probabilities P again, from the saved logsumexp. With G the result's
// gradient, and delta each query's dot product of G with its result:
//
//     dS = scale P * (G V^T - delta),    dQ = dS K,    dK = dS^T Q,    dV = P^T G.
//
// A task takes every n-th chunk of a head's rows, and has its own sums for dK and dV. Where there
// are few heads n is above 1, by shape alone, and a second pass adds those sums in order.
#include <string.h>

#include "engines/attention/blocks.h"
#include "engines/attention/tuning.h"
#include "loops/partition.h"

typedef struct {
    fw_blocking blocking;
    int64_t parts;                                     // Of a head.
    fw_stage queries, grads, grad_queries, statistics; // Panels.
    fw_stage query_rows, grad_rows;                    // The first two again, not transposed.
    fw_stage scores, grad_scores;                      // A band's panels, side by side.
    // A task's dK and then dV. They are in the shared workspace if a head has several parts.
    fw_stage sums;
    int64_t sums_size;
    int64_t added_blocks; // Of a head's keys, in the second pass.
} backward_plan;

static void load_chunk(const backward_plan *plan, const fw_block_walk *walk) {
    const fw_heads *heads = &plan->blocking.heads;
    const int64_t width = heads->width;
    char *workspace = walk->workspace;
    const fw_head *head = &walk->head;
    fw_read_rows(head, (fw_row_part){FW_QUERY, walk->top, walk->rows, 0, width},
                 fw_buffer(&plan->query_rows, workspace));
    fw_read_rows(head, (fw_row_part){FW_GRAD_ATTENDED, walk->top, walk->rows, 0, width},
                 fw_buffer(&plan->grad_rows, workspace));
    for (int64_t top = 0; top < walk->rows; top += heads->kernels->nr) {
        const int64_t row = walk->top + top, rows = fw_min(heads->kernels->nr, walk->rows - top);
        const fw_tile queries = fw_panel_at(&plan->queries, workspace, width, top),
                      grads = fw_panel_at(&plan->grads, workspace, width, top);
        // The results borrow the place of dQ.
        const fw_softmax_step step = {
            .queries = rows,
            .width = width,
            .statistics = fw_panel_at(&plan->statistics, workspace, FW_STATISTICS, top),
            .attended = fw_panel_at(&plan->grad_queries, workspace, width, top)};
        fw_read_panel(head, (fw_row_part){FW_QUERY, row, rows, 0, width}, queries);
        heads->kernels->scale(&queries, width, rows, heads->what.scale);
        fw_read_panel(head, (fw_row_part){FW_GRAD_ATTENDED, row, rows, 0, width}, grads);
        fw_read_panel(head, (fw_row_part){FW_ATTENDED, row, rows, 0, width}, step.attended);
        fw_read_panel(head, (fw_row_part){FW_LOGSUMEXP, row, rows, 0, 1 + heads->drops},
                      step.statistics);
        heads->kernels->find_delta(&step, &grads);
        memset(step.attended.data, 0, (size_t)(width * step.attended.row_stride));
    }
}

// Leaves the panel's P and dS in its columns of the band, for the keys that it sees, and adds to
// dQ.
static fw_key_range differentiate_panel(const backward_plan *plan, fw_block_walk *walk,
                                        int64_t top) {
    const fw_heads *heads = &plan->blocking.heads;
    const int64_t width = heads->width;
    char *workspace = walk->workspace;
    fw_softmax_step step = {.what = &heads->what, .drops = heads->drops};
    const fw_key_range range =
        fw_score_panel(walk, top, fw_panel_at(&plan->queries, workspace, width, top),
                       fw_shift_tile(fw_buffer(&plan->scores, workspace), 0, top % BAND), &step);
    if (step.keys == 0)
        return range;
    step.statistics = fw_panel_at(&plan->statistics, workspace, FW_STATISTICS, top);
    step.grad_scores =
        fw_shift_tile(fw_buffer(&plan->grad_scores, workspace), range.begin, top % BAND);
    fw_multiply_tiles(walk, step.grad_scores, fw_shift_tile(walk->values, range.begin, 0),
                      fw_panel_at(&plan->grads, workspace, width, top), (fw_tile){.data = NULL},
                      step.keys, width, step.queries);
    heads->kernels->differentiate(&step);
    const fw_tile sums = fw_panel_at(&plan->grad_queries, workspace, width, top);
    fw_multiply_tiles(walk, sums, fw_flip_tile(fw_shift_tile(walk->keys, range.begin, 0)),
                      step.grad_scores, sums, width, step.keys, step.queries);
    return range;
}

// Adds a band's rows to dK and dV for some keys.
static void add_to_keys(const backward_plan *plan, fw_block_walk *walk, int64_t top, int64_t rows,
                        fw_key_range range, fw_tile sums) {
    const fw_heads *heads = &plan->blocking.heads;
    const fw_stage *const factors[][2] = {{&plan->grad_scores, &plan->query_rows},
                                          {&plan->scores, &plan->grad_rows}};
    for (int i = 0; i < 2; i++) {
        const fw_tile to = fw_shift_tile(sums, i * heads->keys + walk->first + range.begin, 0);
        fw_multiply_tiles(
            walk, to,
            fw_shift_tile(fw_buffer(factors[i][0], walk->workspace), range.begin, top % BAND),
            fw_shift_tile(fw_buffer(factors[i][1], walk->workspace), top, 0), to,
            range.end - range.begin, rows, heads->width);
    }
}

// Each stretch of keys gets one product for each run of panels that see it.
static void differentiate_band(const backward_plan *plan, fw_block_walk *walk, int64_t top,
                               fw_tile sums) {
    const int64_t nr = plan->blocking.heads.kernels->nr, rows = fw_min(BAND, walk->rows - top),
                  panels = fw_ceil_div(rows, nr);
    fw_key_range ranges[BAND];
    for (int64_t i = 0; i < panels; i++)
        ranges[i] = differentiate_panel(plan, walk, top + i * nr);
    for (fw_key_range stretch = {0, 0}; stretch.begin < walk->count; stretch.begin = stretch.end) {
        stretch.end = walk->count;
        for (int64_t i = 0; i < panels; i++) {
            const int64_t edge = ranges[i].begin > stretch.begin ? ranges[i].begin : ranges[i].end;
            stretch.end = edge > stretch.begin ? fw_min(stretch.end, edge) : stretch.end;
        }
        for (int64_t first = 0, i = 0; i <= panels; i++) {
            if (i < panels && ranges[i].begin <= stretch.begin && stretch.end <= ranges[i].end)
                continue;
            if (first < i)
                add_to_keys(plan, walk, top + first * nr, fw_min(i * nr, rows) - first * nr,
                            stretch, sums);
            first = i + 1;
        }
    }
}

// The task's next chunk or the next task's first, and the places of this one's results.
static void expect_next(const backward_plan *plan, fw_block_walk *walk, char *const *data,
                        int64_t task) {
    const unsigned inputs =
        1U << FW_QUERY | 1U << FW_KEY | 1U << FW_VALUE | 1U << FW_ATTENDED | 1U << FW_GRAD_ATTENDED;
    const int64_t rows = plan->blocking.chunk_rows, head = task / plan->parts,
                  top = walk->top + plan->parts * rows;
    unsigned outputs = 1U << FW_GRAD_QUERY;
    if (top < plan->blocking.heads.rows) {
        fw_expect(walk, data, head, top, inputs);
    } else {
        fw_expect(walk, data, (task + 1) / plan->parts, (task + 1) % plan->parts * rows, inputs);
        outputs |= plan->parts == 1 ? 1U << FW_GRAD_KEY | 1U << FW_GRAD_VALUE : 0;
    }
    fw_expect(walk, data, head, walk->top, outputs);
}

static void differentiate_chunk(const backward_plan *plan, fw_block_walk *walk, char *const *data,
                                int64_t task, fw_tile sums) {
    const int64_t width = plan->blocking.heads.width, nr = plan->blocking.heads.kernels->nr;
    load_chunk(plan, walk);
    while (fw_next_block(walk)) {
        if (fw_is_last_block(walk))
            expect_next(plan, walk, data, task);
        for (int64_t top = 0; top < walk->rows; top += BAND)
            differentiate_band(plan, walk, top, sums);
    }
    for (int64_t top = 0; top < walk->rows; top += nr)
        fw_write_rows(
            &walk->head,
            (fw_row_part){FW_GRAD_QUERY, walk->top + top, fw_min(nr, walk->rows - top), 0, width},
            fw_flip_tile(fw_panel_at(&plan->grad_queries, walk->workspace, width, top)));
}

// Writes some keys' rows of dK and dV, after adding the other parts' sums to the first's.
static void store_keys(const backward_plan *plan, const fw_head *head, fw_tile sums, int64_t first,
                       int64_t keys) {
    const fw_heads *heads = head->heads;
    for (int i = 0; i < 2; i++) {
        const fw_tile total = fw_shift_tile(sums, i * heads->keys + first, 0),
                      to = fw_keys_from(head, FW_GRAD_KEY + i, first);
        fw_tile other = total;
        for (int64_t part = 1; part < plan->parts; part++) {
            other.data += plan->sums_size;
            fw_add_tile(heads->tier, &total, &other, keys, heads->width);
        }
        fw_copy_tile(heads->tier, &to, &total, keys, heads->width);
    }
}

static void differentiate(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const backward_plan *plan = job->state;
    const fw_blocking *blocking = &plan->blocking;
    const fw_heads *heads = &blocking->heads;
    // Stray subnormals beyond the rows' ends would be slow.
    if (heads->width % heads->kernels->lanes)
        memset(workspace + plan->query_rows.offset, 0,
               (size_t)(plan->scores.offset - plan->query_rows.offset));
    fw_block_walk walk = {.blocking = blocking, .workspace = workspace};
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        const fw_tile sums = fw_buffer(
            &plan->sums, plan->parts > 1 ? tasks->shared + task * plan->sums_size : workspace);
        memset(sums.data, 0, (size_t)plan->sums_size);
        for (int64_t top = task % plan->parts * blocking->chunk_rows; top < heads->rows;
             top += plan->parts * blocking->chunk_rows) {
            fw_start_chunk(&walk, data, task / plan->parts, top);
            differentiate_chunk(plan, &walk, data, task, sums);
        }
        if (plan->parts == 1)
            store_keys(plan, &walk.head, sums, 0, heads->keys);
    }
}

static void add_parts(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    (void)workspace;
    const backward_plan *plan = job->state;
    const fw_heads *heads = &plan->blocking.heads;
    const int64_t keys = plan->blocking.block_keys, blocks = plan->added_blocks;
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        fw_head head;
        fw_select_head(&head, heads, data, task / blocks);
        const int64_t first = task % blocks * keys;
        char *own = tasks->shared + task / blocks * plan->parts * plan->sums_size;
        store_keys(plan, &head, fw_buffer(&plan->sums, own), first,
                   fw_min(keys, heads->keys - first));
    }
}

static void reserve_buffers(fw_job *job, backward_plan *plan) {
    fw_blocking *blocking = &plan->blocking;
    const fw_heads *heads = &blocking->heads;
    const int64_t rows = fw_min(blocking->chunk_rows, heads->rows), width = heads->width;
    int64_t *total = &job->workspace_size;
    fw_plan_blocks(blocking, total);
    plan->queries = fw_reserve_panels(blocking, total, width);
    plan->grads = fw_reserve_panels(blocking, total, width);
    plan->grad_queries = fw_reserve_panels(blocking, total, width);
    plan->statistics = fw_reserve_panels(blocking, total, FW_STATISTICS);
    plan->query_rows = fw_reserve_tile(total, heads->dtype, rows, width, false);
    plan->grad_rows = fw_reserve_tile(total, heads->dtype, rows, width, false);
    const int64_t padded = blocking->block_keys + FW_SCORES_AT_ONCE;
    plan->scores = fw_reserve_tile(total, heads->dtype, padded, BAND, false);
    plan->grad_scores = fw_reserve_tile(total, heads->dtype, padded, BAND, false);
    plan->sums =
        (fw_stage){.used = true,
                   .dtype = heads->dtype,
                   .pitch = fw_round_up(width, heads->kernels->lanes) * fw_size_of(heads->dtype)};
    plan->sums_size = fw_round_up(2 * heads->keys * plan->sums.pitch, FW_ALIGNMENT);
    if (plan->parts == 1)
        plan->sums.offset = fw_reserve(total, plan->sums_size);
    else
        job->shared_size = heads->count * plan->parts * plan->sums_size;
}

fw_status fw_schedule_attention_backward(fw_job *job) {
    void *memory = NULL;
    FW_TRY(fw_job_allocate(job, sizeof(backward_plan), &memory));
    backward_plan *plan = memory;
    *plan = (backward_plan){.parts = 1};
    fw_blocking *blocking = &plan->blocking;
    const fw_heads *heads = &blocking->heads;
    FW_TRY(fw_describe_heads(job, &blocking->heads));
    job->state = plan;

    plan->parts =
        fw_max(fw_min(fw_ceil_div(BACKWARD_TASKS, heads->count), heads->rows / LEAST_PART), 1);
    blocking->chunk_rows =
        fw_even_length(fw_ceil_div(heads->rows, plan->parts), fw_longest_chunk(heads, 5), BAND);
    plan->parts = fw_min(plan->parts, fw_ceil_div(heads->rows, blocking->chunk_rows));
    reserve_buffers(job, plan);
    FW_TRY(fw_add_pass(job, (fw_pass){.kernel = differentiate,
                                      .task_count = heads->count * plan->parts,
                                      .cost = fw_attention_cost(heads, 5)}));
    plan->added_blocks = plan->parts > 1 ? fw_ceil_div(heads->keys, blocking->block_keys) : 0;
    return fw_add_pass(job, (fw_pass){.kernel = add_parts,
                                      .task_count = heads->count * plan->added_blocks,
                                      .cost = job->shared_size / fw_size_of(heads->dtype),
                                      .needs_no_workspace = true});
}
