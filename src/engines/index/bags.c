// A task is a few whole bags, so each sum has a fixed order.
#include "engines/index/bags.h"

#include <inttypes.h>
#include <string.h>

#include "base/status.h"
#include "engines/index/rows.h"
#include "loops/partition.h"

enum { TASK_ELEMENTS = 32768, ROW_COST = 16 }; // Finding a row costs as much as so many elements.
enum { NARROW = 64 }; // Rows so short cost less than a call of the kernel for each bag.

typedef struct {
    fw_index_checks checks;
    fw_bags how;
    fw_partition bags;
} bags_state;

static void inspect_bounds(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const int64_t *bounds = (const int64_t *)data[FW_BAG_BOUNDS],
                  picks = job->spans[FW_BAG_PICKS].count;
    (void)workspace;
    if (!fw_claim_tasks(tasks))
        return;
    for (int64_t i = 0; i < job->spans[FW_BAG_BOUNDS].count; i++) {
        if (i == 0 ? bounds[0] == 0 : bounds[i] >= bounds[i - 1] && bounds[i] <= picks)
            continue;
        (void)FW_FAIL(job, FW_ERROR_VALUE,
                      "offset %" PRId64 " is %" PRId64
                      ", but they must rise from 0 to at most %" PRId64,
                      i, bounds[i], picks);
        tasks->finding = FW_INVALID;
        return;
    }
}

static char *row_of(const fw_job *job, char *const *data, int operand, int64_t row) {
    const fw_tensor *matrix = &job->tensors[operand];
    return job->spans[operand].count
               ? data[operand] + row * matrix->strides[0] * fw_size_of(matrix->dtype)
               : NULL;
}

static int64_t count_kept(const fw_row_sum *sum) {
    int64_t kept = sum->count;
    for (int64_t k = 0; sum->skipped != FW_NONE_SKIPPED && k < sum->count; k++)
        kept -= sum->picks[k] == sum->skipped;
    return kept;
}

static void set_owners(const fw_job *job, char *const *data, int64_t first, int64_t end,
                       int64_t bag) {
    for (int64_t k = first; k < end && fw_has_operand(job, FW_BAG_OWNERS); k++)
        ((int64_t *)data[FW_BAG_OWNERS])[k] = bag;
}

static bool run_bag(const fw_job *job, char *const *data, int64_t bag,
                    const fw_row_kernels *kernels, fw_row_sum *sum) {
    const fw_bag_mode mode = ((const bags_state *)job->state)->how.mode;
    const int64_t *bounds = (const int64_t *)data[FW_BAG_BOUNDS], first = bounds[bag];
    sum->picks = (const int64_t *)row_of(job, data, FW_BAG_PICKS, first);
    sum->count = bounds[bag + 1] - first;
    sum->known = job->spans[FW_BAG_PICKS].count - first;
    sum->next_target = sum->target =
        row_of(job, data, mode == FW_BAG_DOTS ? FW_BAG_FACTORS : FW_BAG_RESULT, bag);
    if (mode == FW_BAG_DOTS)
        return kernels->dot(sum, row_of(job, data, FW_BAG_RESULT, first));
    const int64_t kept = count_kept(sum);
    if (fw_has_operand(job, FW_BAG_SIZES))
        ((int64_t *)data[FW_BAG_SIZES])[bag] = kept;
    set_owners(job, data, first, bounds[bag + 1], bag);
    if (mode == FW_BAG_MAX)
        return kernels->find_largest(sum, (int64_t *)row_of(job, data, FW_BAG_WINNERS, bag));
    sum->weights = row_of(job, data, FW_BAG_FACTORS, first);
    sum->divisor = mode == FW_BAG_MEAN ? (double)fw_max(kept, 1) : 1;
    return kernels->combine(sum);
}

static bool sum_bags(const fw_job *job, char *const *data, int64_t first, int64_t count,
                     const fw_row_kernels *kernels, fw_row_sum sum) {
    sum.target = row_of(job, data, FW_BAG_RESULT, first);
    sum.picks = (const int64_t *)data[FW_BAG_PICKS];
    sum.weights = row_of(job, data, FW_BAG_FACTORS, 0);
    sum.bounds = (const int64_t *)data[FW_BAG_BOUNDS] + first;
    sum.count = count;
    sum.known = job->spans[FW_BAG_PICKS].count;
    sum.divisor = 1;
    return kernels->combine(&sum);
}

static void finish_unbagged(const fw_job *job, char *const *data) {
    const bags_state *state = job->state;
    const int64_t first = ((const int64_t *)data[FW_BAG_BOUNDS])[state->bags.size],
                  end = job->spans[FW_BAG_PICKS].count;
    set_owners(job, data, first, end, state->bags.size);
    if (state->how.mode == FW_BAG_DOTS)
        memset(row_of(job, data, FW_BAG_RESULT, first), 0,
               (end - first) * fw_size_of(job->tensors[FW_BAG_RESULT].dtype));
}

static void run(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const bags_state *state = job->state;
    const fw_tensor *table = &job->tensors[FW_BAG_TABLE];
    fw_row_sum sum = {table->dtype,
                      FW_ADD,
                      .overwrites = true,
                      .source = data[FW_BAG_TABLE],
                      .source_step = table->strides[0] * fw_size_of(table->dtype),
                      .length = table->sizes[1],
                      .skipped = state->how.skipped,
                      .rows = table->sizes[0],
                      .scale = 1};
    const fw_row_kernels *kernels = fw_row_kernels_for(job, sum.storage);
    const bool together = state->how.mode == FW_BAG_SUM && sum.length <= NARROW &&
                          !fw_has_operand(job, FW_BAG_OWNERS) && !fw_has_operand(job, FW_BAG_SIZES);
    (void)workspace;
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        const int64_t first = task * state->bags.length;
        const int64_t count = fw_piece_length(&state->bags, task);
        bool valid = !together || sum_bags(job, data, first, count, kernels, sum);
        for (int64_t bag = first; !together && bag < first + count; bag++)
            valid &= run_bag(job, data, bag, kernels, &sum);
        if (!valid)
            tasks->finding = FW_INVALID;
        if (task == 0)
            finish_unbagged(job, data);
    }
}

fw_status fw_schedule_bags(fw_job *job) {
    const fw_tensor *table = &job->tensors[FW_BAG_TABLE];
    const int64_t bags = job->spans[FW_BAG_BOUNDS].count - 1,
                  picks = job->spans[FW_BAG_PICKS].count,
                  cost = fw_cost_of((double)(picks + bags) * (double)(table->sizes[1] + ROW_COST));
    void *memory = NULL;
    FW_TRY(fw_job_allocate(job, sizeof(bags_state), &memory));
    bags_state *state = memory;
    const int64_t each = fw_ceil_div(TASK_ELEMENTS, fw_max(cost / fw_max(bags, 1), 1));
    *state = (bags_state){NULL, *(const fw_bags *)job->state, fw_partition_axis(bags, each, 1)};
    job->state = state;
    const fw_index_scale scale = fw_scale_along(table, 0, false, &job->tensors[FW_BAG_PICKS]);
    if (picks > 0)
        FW_TRY(fw_add_index_inspection(job, FW_BAG_PICKS, 1, &scale));
    FW_TRY(fw_add_pass(job, (fw_pass){inspect_bounds, 1, bags, .inspects = 1 << FW_BAG_BOUNDS}));
    return fw_add_pass(job, (fw_pass){run, state->bags.count, .cost = cost});
}
