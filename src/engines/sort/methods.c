// Every method sorts items: 32 bits of an ordered key, above a position (keys.h). The order is
// stable, so the answer is unique, and the choice of method may depend on the number of threads.
//
// - Short lines go through an insertion network, side by side in the lanes of vectors.
// - Another line is one task: a rank sort or a radix sort. If few results are kept, a bound is
//   found first, and only what is within it is sorted.
// - If very few of a long line are kept, k say, all workers find the least key of each group of
//   neighbours. The answer lies in the k groups that have the least, so only those are searched.
// - Other long lines are dealt into buckets by all workers (buckets.c).
#include <math.h>

#include "base/tier.h"
#include "engines/sort/lines.h"

FW_VARIANT_TABLE(fw_sort_kernels, fw_sorters, i32);

enum {
    // A network has a step for each element and result, and beyond these it loses to a rank sort.
    MOST_NETWORK_STEPS = 512,
    LONGEST_IN_NETWORK = 128,
    FEWEST_LINES_IN_NETWORK = 4, // Fewer leave most lanes empty.
    SHORTEST_SELECTED = 48,      // Ranking fewer takes no longer than finding a bound.
    SHORTEST_GROUPED = 8192,     // A shorter line's digits stay in L1.
    GROUP_UNIT = 16,             // The widest vector.
    GROUPS_PER_RESULT = 4,       // With fewer, most of the line would be read twice.
    GROUPED_TASK = 8192,         // Elements.
    // Buckets let workers share a line of LONG elements, and keep one of BEYOND_CACHE within L2.
    LONG = 1 << 16,
    BEYOND_CACHE = 1 << 19,
    FEW_LINES = 4,
    // For each element, against a simple operator.
    SORT_COST = 16,
    SELECTION_COST = 2, // If one in FEW_KEPT is kept, or fewer.
    FEW_KEPT = 6,
};

static void run_networks(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_sort_state *state = job->state;
    const fw_axis *across = state->others.axes;
    const int64_t length = state->line.size, blocks = state->chunks.count;
    const fw_dtype dtype = job->tensors[0].dtype;
    const int64_t size = fw_size_of(dtype);
    fw_item *items = (fw_item *)(workspace + state->items);
    for (int64_t number = 0; fw_next_task(tasks, &number);) {
        const int64_t first = number % blocks * FW_NETWORK_LINES,
                      lines = fw_piece_length(&state->chunks, number % blocks);
        const fw_sort_task task =
            fw_find_sort_task(job, data, number / blocks * across->size + first);
        const fw_tile from = {(char *)task.line.data, dtype, task.line.stride,
                              across->strides[FW_UNSORTED]},
                      to = {workspace + state->candidates, dtype, lines * size, size};
        fw_copy_tile(job->tier, &to, &from, length, lines);
        state->kernels->network(&(fw_sort_line){to.data, size, dtype, task.line.descending}, length,
                                lines, state->kept, workspace + state->spare, items);
        for (int64_t rank = 0; rank < state->kept; rank++)
            fw_write_items(state, &task, true, items + rank * FW_NETWORK_LINES, rank, lines);
    }
}

static fw_status schedule_networks(fw_job *job, int64_t lines) {
    fw_sort_state *state = job->state;
    const int64_t width = state->others.axes[0].size, length = state->line.size,
                  row = FW_NETWORK_LINES * (int64_t)sizeof(fw_item);
    state->chunks = fw_partition_axis(width, FW_NETWORK_LINES, 1);
    state->candidates = fw_reserve(&job->workspace_size, length * row);
    state->items = fw_reserve(&job->workspace_size, state->kept * row);
    state->spare = fw_reserve(&job->workspace_size, (length + 2 * state->kept) * row);
    return fw_add_pass(job, (fw_pass){run_networks, lines / width * state->chunks.count,
                                      .cost = lines * length * (SELECTION_COST + state->kept / 2)});
}

static bool selects(int64_t count, int64_t wanted) {
    return count >= fw_max(2 * wanted, SHORTEST_SELECTED);
}

static fw_sort_scratch scratch_in(const fw_sort_state *state, char *workspace) {
    return (fw_sort_scratch){(fw_item *)(workspace + state->spare),
                             (uint32_t *)(workspace + state->histograms)};
}

// Gives the items of the first `state->kept` of a line's `count` elements, in order.
static fw_item *find_least(const fw_sort_state *state, const fw_sort_line *line, int64_t count,
                           char *workspace) {
    const fw_sort_kernels *kernels = state->kernels;
    const fw_sort_scratch scratch = scratch_in(state, workspace);
    fw_item *items = (fw_item *)(workspace + state->items);
    uint32_t *digits = (uint32_t *)scratch.spare;
    const fw_key_scale scale = fw_size_of(line->dtype) == 8
                                   ? fw_scale_for(kernels->range(line, 0, count))
                                   : (fw_key_scale){0};
    kernels->digits(line, 0, count, scale, digits);
    if (selects(count, state->kept))
        count = kernels->select(digits, count, state->kept, scale.exact, items);
    else
        for (int64_t i = 0; i < count; i++)
            items[i] = fw_make_item(digits[i], i);
    fw_order_items(kernels, line, scale, items, scratch, count, state->kept);
    return items;
}

static void reserve_items(fw_job *job, int64_t count) {
    fw_sort_state *state = job->state;
    state->items = fw_reserve(&job->workspace_size, count * (int64_t)sizeof(fw_item));
    state->spare = fw_reserve(&job->workspace_size, count * (int64_t)sizeof(fw_item));
    state->histograms = fw_reserve(&job->workspace_size, fw_histogram_bytes(count));
}

static void run_lines(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_sort_state *state = job->state;
    for (int64_t line = 0; fw_next_task(tasks, &line);) {
        const fw_sort_task task = fw_find_sort_task(job, data, line);
        fw_write_items(state, &task, false,
                       find_least(state, &task.line, state->line.size, workspace), 0, state->kept);
    }
}

// The shared workspace has the least key of each group of each line.
static void measure_groups(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_sort_state *state = job->state;
    const int64_t groups = fw_ceil_div(state->line.size, state->group);
    (void)workspace;
    for (int64_t number = 0; fw_next_task(tasks, &number);) {
        const int64_t line = number / state->chunks.count, chunk = number % state->chunks.count,
                      first = chunk * state->chunks.length;
        const fw_sort_task task = fw_find_sort_task(job, data, line);
        state->kernels->minima(&task.line, first, fw_piece_length(&state->chunks, chunk),
                               state->group,
                               (int64_t *)tasks->shared + line * groups + first / state->group);
    }
}

static void search_groups(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_sort_state *state = job->state;
    const int64_t group = state->group, groups = fw_ceil_div(state->line.size, group),
                  size = fw_size_of(job->tensors[0].dtype);
    fw_item *chosen = (fw_item *)(workspace + state->groups);
    char *candidates = workspace + state->candidates;
    for (int64_t line = 0; fw_next_task(tasks, &line);) {
        const fw_sort_task task = fw_find_sort_task(job, data, line);
        const fw_sort_line *own = &task.line,
                           minima = {(char *)((int64_t *)tasks->shared + line * groups),
                                     sizeof(int64_t), FW_INT64, false};
        fw_item *items = find_least(state, &minima, groups, workspace);
        // The groups are copied in their order in the line, which keeps the sort stable.
        for (int64_t i = 0; i < state->kept; i++)
            chosen[i] = fw_make_item((uint32_t)(fw_position_of(items[i]) * group), 0);
        state->kernels->sort(chosen, scratch_in(state, workspace), state->kept);
        int64_t count = 0;
        for (int64_t i = 0, length = 0; i < state->kept; i++, count += length) {
            const int64_t first = fw_digit_of(chosen[i]);
            length = fw_min(group, state->line.size - first);
            fw_copy_tile(
                job->tier, &(fw_tile){candidates + count * size, own->dtype, 0, size},
                &(fw_tile){(char *)own->data + first * own->stride, own->dtype, 0, own->stride}, 1,
                length);
        }
        items = find_least(state, &(fw_sort_line){candidates, size, own->dtype, own->descending},
                           count, workspace);
        for (int64_t i = 0; i < state->kept; i++)
            items[i] = fw_digit_of(chosen[fw_position_of(items[i]) / group]) +
                       fw_position_of(items[i]) % group;
        fw_write_items(state, &task, false, items, 0, state->kept);
    }
}

static fw_status schedule_groups(fw_job *job, int64_t lines) {
    fw_sort_state *state = job->state;
    const int64_t length = state->line.size;
    // A group costs about what four candidates do, and this makes the sum of both least.
    state->group =
        (int64_t)(2 * sqrt((double)length / (double)state->kept)) / GROUP_UNIT * GROUP_UNIT;
    const int64_t groups = fw_ceil_div(length, state->group),
                  candidates = state->kept * state->group;
    state->chunks = fw_partition_axis(length, fw_round_up(GROUPED_TASK, state->group), 1);
    reserve_items(job, fw_max(groups, candidates));
    state->groups = fw_reserve(&job->workspace_size, state->kept * (int64_t)sizeof(fw_item));
    state->candidates =
        fw_reserve(&job->workspace_size, candidates * fw_size_of(job->tensors[0].dtype));
    fw_reserve(&job->shared_size, lines * groups * (int64_t)sizeof(int64_t));
    FW_TRY(fw_add_pass(job, (fw_pass){measure_groups, lines * state->chunks.count,
                                      .cost = lines * length, .needs_no_workspace = true}));
    return fw_add_pass(job,
                       (fw_pass){search_groups, lines, .cost = lines * candidates * SORT_COST});
}

fw_status fw_schedule_sort(fw_job *job) {
    const fw_tensor *tensors = job->tensors;
    void *memory = NULL;
    FW_TRY(fw_job_allocate(job, sizeof(fw_sort_state), &memory));
    fw_sort_state *state = memory;
    state->how = *(const fw_sort *)job->state;
    job->state = state;
    state->kernels = fw_sorters[FW_INT32][job->tier];
    fw_iterator_around(&state->others, &state->line,
                       (const fw_tensor *[]){tensors, tensors + 1, tensors + 2}, FW_SORT_OPERANDS,
                       state->how.axis);
    const int64_t length = state->line.size, lines = fw_iterator_count(&state->others),
                  kept = state->kept = job->spans[FW_SORTED].count / lines;
    if (length <= LONGEST_IN_NETWORK && kept * (length - kept / 2) <= MOST_NETWORK_STEPS) {
        fw_promote_best_axis(&state->others, FW_NETWORK_LINES / 2);
        if (state->others.axes[0].size >= FEWEST_LINES_IN_NETWORK)
            return schedule_networks(job, lines);
    }
    if (length >= fw_max(SHORTEST_GROUPED, kept * GROUPS_PER_RESULT * GROUP_UNIT))
        return schedule_groups(job, lines);
    const int workers = fw_job_workers(job, lines * length * SELECTION_COST);
    const bool keeps_few = length >= FEW_KEPT * kept,
               few_lines = lines < FEW_LINES || 2 * lines < workers,
               selection_wins = keeps_few && workers < lines * (SORT_COST / SELECTION_COST);
    if (length >= (few_lines ? LONG : BEYOND_CACHE) && !selection_wins)
        return fw_schedule_buckets(job, workers);
    const int64_t cost = keeps_few ? SELECTION_COST : SORT_COST;
    reserve_items(job, length);
    return fw_add_pass(job, (fw_pass){run_lines, lines, .cost = lines * length * cost});
}
