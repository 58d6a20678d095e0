// A line is one task. Its keys become 32-bit digits (keys.h), among which a kernel selects. Where a
// digit leaves out a key's low bits, it selects again among the elements that have that digit.
#include "engines/sort/rank.h"

#include "base/element.h"
#include "base/tier.h"
#include "engines/sort/lines.h"

FW_VARIANT_TABLE(fw_sort_kernels, fw_sorters, i32);
FW_TIER_TABLE(fw_rank_kernels, fw_rank_variants);

enum { ELEMENT_COST = 8 };

typedef struct {
    fw_sort_state sort;
    fw_selection how;
    uint64_t nan_key;  // For floats.
    int64_t positions; // In the workspace.
} rank_state;

static uint64_t key_at(const fw_sort_line *line, int64_t position) {
    return fw_key_of(line->dtype, line->data + position * line->stride);
}

// For a line that has NaNs, which are its last.
static int64_t rank_among_nans(const rank_state *state, const fw_sort_line *line) {
    const int64_t count = state->sort.line.size;
    int64_t numbers = 0;
    for (int64_t i = 0; i < count; i++)
        numbers += key_at(line, i) != state->nan_key;
    if (state->how.nans == FW_NAN_WINS)
        return fw_min(numbers, count - 1);
    return numbers > 0 ? (numbers - 1) / 2 : state->how.rank;
}

static int64_t select_position(const fw_job *job, const fw_sort_line *line, char *workspace) {
    const rank_state *state = job->state;
    const fw_rank_kernels *kernels = fw_rank_variants[job->tier];
    uint32_t *digits = (uint32_t *)(workspace + state->sort.items),
             *spare = (uint32_t *)(workspace + state->sort.spare),
             *positions = (uint32_t *)(workspace + state->positions);
    const int64_t count = state->sort.line.size;
    const fw_key_range range = state->sort.kernels->range(line, 0, count);
    const fw_key_scale scale = fw_scale_for(range);
    const bool has_nans = !fw_is_integral(line->dtype) && range.most == state->nan_key;
    int64_t rank = has_nans && state->how.nans ? rank_among_nans(state, line) : state->how.rank;
    state->sort.kernels->digits(line, 0, count, scale, digits);
    const uint32_t digit = kernels->find_digit(digits, count, &rank, spare);
    if (scale.shift == 0)
        return kernels->find_place(digits, count, digit, rank);
    int64_t ties = 0;
    for (int64_t i = 0; i < count; i++) {
        if (digits[i] == digit) {
            positions[ties] = (uint32_t)i;
            digits[ties++] = fw_low_bits(key_at(line, i), scale);
        }
    }
    const uint32_t low_bits = kernels->find_digit(digits, ties, &rank, spare);
    return positions[kernels->find_place(digits, ties, low_bits, rank)];
}

static void run(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    for (int64_t line = 0; fw_next_task(tasks, &line);) {
        const fw_sort_task task = fw_find_sort_task(job, data, line);
        const fw_item item = fw_make_item(0, select_position(job, &task.line, workspace));
        fw_write_items(job->state, &task, false, &item, 0, 1);
    }
}

fw_status fw_schedule_selection(fw_job *job) {
    const fw_tensor *tensors = job->tensors;
    const fw_selection how = *(const fw_selection *)job->state;
    FW_TRY(fw_job_allocate(job, sizeof(rank_state), &job->state));
    rank_state *state = job->state;
    fw_sort_state *sort = &state->sort;
    double nan = 0;
    if (!fw_is_integral(tensors->dtype))
        fw_store_float(tensors->dtype, &nan, 0, NAN);
    state->how = how;
    state->nan_key = fw_key_of(tensors->dtype, (const char *)&nan);
    sort->how = (fw_sort){how.axis, false};
    sort->kernels = fw_sorters[FW_INT32][job->tier];
    fw_iterator_around(&sort->others, &sort->line,
                       (const fw_tensor *[]){tensors, tensors + 1, tensors + 2}, FW_SORT_OPERANDS,
                       how.axis);
    const int64_t bytes = sort->line.size * (int64_t)sizeof(uint32_t);
    sort->items = fw_reserve(&job->workspace_size, bytes);
    sort->spare = fw_reserve(&job->workspace_size, bytes);
    state->positions =
        fw_reserve(&job->workspace_size, fw_size_of(tensors->dtype) == 8 ? bytes : 0);
    return fw_add_pass(job, (fw_pass){run, fw_iterator_count(&sort->others),
                                      .cost = ELEMENT_COST * job->spans[FW_UNSORTED].count});
}
