// Sorting one line, or one bucket of a line, on one thread.
#include <string.h>

#include "aten/steps.h"
#include "engines/sort/sort.h"

fw_sort_job fw_sort_job_at(const fw_plan *plan, char *const *data, const int64_t *offsets) {
    const fw_sort_state *state = plan->state;
    return (fw_sort_job){{data[FW_UNSORTED] + offsets[FW_UNSORTED],
                          state->line.strides[FW_UNSORTED], plan->tensors[0].dtype,
                          state->descending},
                         data[FW_SORTED] + offsets[FW_SORTED],
                         data[FW_POSITIONS] + offsets[FW_POSITIONS]};
}

// Sorts items of one digit by the bits that were shifted out of it.
static void break_tie(const fw_sort_state *state, const fw_sort_line *line, fw_key_scale scale,
                      fw_item *items, fw_sort_scratch scratch, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const int64_t position = fw_position_of(items[i]);
        const uint64_t key =
            fw_wide_key(line->dtype, line->descending, line->data + position * line->stride) -
            scale.least;
        items[i] = fw_make_item((uint32_t)(key & ((UINT64_C(1) << scale.shift) - 1)), position);
    }
    state->kernels->sort(items, scratch, count);
}

// Values come from the line, since a key has lost a zero's sign and a NaN's payload.
FW_INLINE void write_results(int size, const fw_axis line, const fw_sort_job job,
                             const fw_item *items, int64_t first, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const int64_t position = fw_position_of(items[i]);
        memcpy(job.sorted + (first + i) * line.strides[FW_SORTED],
               job.line.data + position * job.line.stride, size);
        *(int64_t *)(job.positions + (first + i) * line.strides[FW_POSITIONS]) = position;
    }
}

static void normalise_bools(char *bools, int64_t stride, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        bools[i * stride] = (char)(bools[i * stride] != 0);
}

void fw_finish_items(const fw_sort_state *state, const fw_sort_job *job, fw_key_scale scale,
                     fw_item *items, fw_sort_scratch scratch, int64_t first, int64_t count) {
    const int64_t kept = fw_min(count, state->kept - first);
    state->kernels->sort(items, scratch, count);
    for (int64_t at = 0, end = 1; at < kept && scale.shift > 0; at = end++) {
        while (end < count && fw_digit_of(items[end]) == fw_digit_of(items[at]))
            end++;
        if (end - at > 1)
            break_tie(state, &job->line, scale, items + at, scratch, end - at);
    }
    switch (fw_size_of(job->line.dtype)) {
    case 1: write_results(1, state->line, *job, items, first, kept); break;
    case 2: write_results(2, state->line, *job, items, first, kept); break;
    case 4: write_results(4, state->line, *job, items, first, kept); break;
    default: write_results(8, state->line, *job, items, first, kept);
    }
    const int64_t stride = state->line.strides[FW_SORTED];
    if (job->line.dtype == FW_BOOL)
        normalise_bools(job->sorted + first * stride, stride, kept);
}

static void sort_line(const fw_sort_state *state, const fw_sort_job *job, char *workspace) {
    const fw_sort_kernels *kernels = state->kernels;
    fw_item *items = (fw_item *)(workspace + state->items);
    const fw_sort_scratch scratch = {(fw_item *)(workspace + state->spare),
                                     (uint32_t *)(workspace + state->histograms)};
    uint32_t *digits = (uint32_t *)(workspace + state->digits);
    int64_t count = state->line.size;
    const fw_key_scale scale = fw_size_of(job->line.dtype) == 8
                                   ? fw_scale_for(kernels->range(&job->line, 0, count))
                                   : (fw_key_scale){0, 0};
    kernels->digits(&job->line, 0, count, scale, digits);
    if (state->selects)
        count = kernels->select(digits, count, state->kept, items, scratch);
    else
        for (int64_t i = 0; i < count; i++)
            items[i] = fw_make_item(digits[i], i);
    fw_finish_items(state, job, scale, items, scratch, 0, count);
}

static void run(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_sort_state *state = plan->state;
    const fw_axis *axes = state->others.axes;
    while (fw_claim_tasks(tasks)) {
        for (fw_patch patch = {&state->others, tasks->begin, .end = tasks->end};
             fw_next_patch(&patch);) {
            for (int64_t row = 0; row < patch.rows; row++) {
                for (int64_t column = 0; column < patch.columns; column++) {
                    int64_t offsets[FW_SORT_OPERANDS];
                    for (int i = 0; i < FW_SORT_OPERANDS; i++)
                        offsets[i] = patch.offsets[i] + row * axes[1].strides[i] +
                                     column * axes[0].strides[i];
                    const fw_sort_job job = fw_sort_job_at(plan, data, offsets);
                    sort_line(state, &job, workspace);
                }
            }
        }
    }
}

fw_status fw_schedule_own_lines(fw_plan *plan) {
    enum { SORT_COST = 16, SELECTION_COST = 2 };
    fw_sort_state *state = plan->state;
    const int64_t length = state->line.size;
    state->digits = fw_reserve(&plan->workspace_size, length * (int64_t)sizeof(uint32_t));
    state->items = fw_reserve(&plan->workspace_size, length * (int64_t)sizeof(fw_item));
    state->spare = fw_reserve(&plan->workspace_size, length * (int64_t)sizeof(fw_item));
    state->histograms = fw_reserve(&plan->workspace_size, fw_histogram_bytes(length));
    return fw_add_kernel(plan, run, fw_iterator_count(&state->others),
                         plan->spans[0].count * (state->selects ? SELECTION_COST : SORT_COST));
}
