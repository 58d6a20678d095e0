// Sorting one line, or one bucket of a line, on one thread.
#include <string.h>

#include "base/tier.h"
#include "engines/sort/lines.h"

FW_DECLARE_VARIANTS(fw_sort_kernels, fw_sort, i32)

fw_sort_task fw_sort_task_at(const fw_job *job, char *const *data, const int64_t *offsets) {
    const fw_sort_state *state = job->state;
    return (fw_sort_task){{data[FW_UNSORTED] + offsets[FW_UNSORTED],
                           state->line.strides[FW_UNSORTED], job->tensors[0].dtype,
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
FW_INLINE void write_results(int size, const fw_axis line, const fw_sort_task task,
                             const fw_item *items, int64_t first, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const int64_t position = fw_position_of(items[i]);
        memcpy(task.sorted + (first + i) * line.strides[FW_SORTED],
               task.line.data + position * task.line.stride, size);
        *(int64_t *)(task.positions + (first + i) * line.strides[FW_POSITIONS]) = position;
    }
}

static void normalise_bools(char *bools, int64_t stride, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        bools[i * stride] = (char)(bools[i * stride] != 0);
}

void fw_finish_items(const fw_sort_state *state, const fw_sort_task *task, fw_key_scale scale,
                     fw_item *items, fw_sort_scratch scratch, int64_t first, int64_t count) {
    const int64_t kept = fw_min(count, state->kept - first);
    state->kernels->sort(items, scratch, count);
    for (int64_t at = 0, end = 1; at < kept && scale.shift > 0; at = end++) {
        while (end < count && fw_digit_of(items[end]) == fw_digit_of(items[at]))
            end++;
        if (end - at > 1)
            break_tie(state, &task->line, scale, items + at, scratch, end - at);
    }
    switch (fw_size_of(task->line.dtype)) {
    case 1: write_results(1, state->line, *task, items, first, kept); break;
    case 2: write_results(2, state->line, *task, items, first, kept); break;
    case 4: write_results(4, state->line, *task, items, first, kept); break;
    default: write_results(8, state->line, *task, items, first, kept);
    }
    const int64_t stride = state->line.strides[FW_SORTED];
    if (task->line.dtype == FW_BOOL)
        normalise_bools(task->sorted + first * stride, stride, kept);
}

static void sort_line(const fw_sort_state *state, const fw_sort_task *task, char *workspace) {
    const fw_sort_kernels *kernels = state->kernels;
    fw_item *items = (fw_item *)(workspace + state->items);
    const fw_sort_scratch scratch = {(fw_item *)(workspace + state->spare),
                                     (uint32_t *)(workspace + state->histograms)};
    uint32_t *digits = (uint32_t *)(workspace + state->digits);
    int64_t count = state->line.size;
    const fw_key_scale scale = fw_size_of(task->line.dtype) == 8
                                   ? fw_scale_for(kernels->range(&task->line, 0, count))
                                   : (fw_key_scale){0, 0};
    kernels->digits(&task->line, 0, count, scale, digits);
    if (state->selects)
        count = kernels->select(digits, count, state->kept, items, scratch);
    else
        for (int64_t i = 0; i < count; i++)
            items[i] = fw_make_item(digits[i], i);
    fw_finish_items(state, task, scale, items, scratch, 0, count);
}

static void run(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_sort_state *state = job->state;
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
                    const fw_sort_task task = fw_sort_task_at(job, data, offsets);
                    sort_line(state, &task, workspace);
                }
            }
        }
    }
}

static fw_status schedule_own_lines(fw_job *job) {
    enum { SORT_COST = 16, SELECTION_COST = 2 };
    fw_sort_state *state = job->state;
    const int64_t length = state->line.size;
    state->digits = fw_reserve(&job->workspace_size, length * (int64_t)sizeof(uint32_t));
    state->items = fw_reserve(&job->workspace_size, length * (int64_t)sizeof(fw_item));
    state->spare = fw_reserve(&job->workspace_size, length * (int64_t)sizeof(fw_item));
    state->histograms = fw_reserve(&job->workspace_size, fw_histogram_bytes(length));
    return fw_add_pass(job, (fw_pass){run, fw_iterator_count(&state->others),
                                      .cost = job->spans[0].count *
                                              (state->selects ? SELECTION_COST : SORT_COST)});
}

fw_status fw_schedule_sort(fw_job *job) {
    enum { LONG = 1 << 16, BEYOND_CACHE = 1 << 19, FEW_LINES = 4, SELECTION_ROWS = 3 };
    static const fw_sort_kernels *const variants[FW_TIER_COUNT] = FW_VARIANTS(fw_sort, i32);
    const fw_sort *how = job->state;
    const fw_tensor *tensors = job->tensors;
    void *memory = NULL;
    FW_TRY(fw_job_allocate(job, sizeof(fw_sort_state), &memory));
    fw_sort_state *state = job->state = memory;
    state->kept = tensors->rank ? tensors[FW_SORTED].sizes[how->axis] : 1;
    state->descending = how->descending;
    state->kernels = variants[job->tier];
    fw_iterator_around(&state->others, &state->line,
                       (const fw_tensor *[]){tensors, tensors + 1, tensors + 2}, FW_SORT_OPERANDS,
                       how->axis);
    const int64_t length = state->line.size;
    state->selects = length >= SELECTION_ROWS * fw_selection_width(state->kept);
    const bool shared =
        length >= (fw_iterator_count(&state->others) < FEW_LINES ? LONG : BEYOND_CACHE);
    return shared && !state->selects ? fw_schedule_shared_lines(job) : schedule_own_lines(job);
}
