// Each task sums a fixed run of targets in double, and one task then adds those sums in order.
#include "engines/nll/nll.h"

#include <inttypes.h>
#include <string.h>

#include "base/element.h"
#include "loops/cursor.h"

enum {
    TASK = 1024, // Targets. It fixes the order of the sums.
    COST = 16,   // Of one, whose score is in a cache line of its own.
};

// The operands of the walk over the targets. SCORES is `self`, or a backward's result. EACH has the
// losses, or their gradients.
enum { TARGETS, SCORES, EACH, OPERANDS };

typedef struct {
    fw_nll what;
    int64_t classes, class_step, count;
    int tensors[OPERANDS];
    fw_iterator walk;
} nll_state;

typedef enum { INSPECTION, FORWARD, BACKWARD } purpose;

// Returns false at a target that is out of bounds. `sums` has the losses' and the weights'.
FW_INLINE bool take_row(purpose why, const fw_job *job, char *const *data, const fw_cursor *at,
                        int64_t row, double *sums) {
    const nll_state *state = job->state;
    const fw_nll what = state->what;
    const fw_axis *axes = state->walk.axes, along = axes[0];
    const fw_dtype dtype = job->tensors[0].dtype;
    const int weights = what.backward + 2;
    const bool wide = job->tensors[weights - 1].dtype == FW_INT64,
               weighted = fw_has_operand(job, weights);
    const double total = why == BACKWARD && what.averages ? fw_load_float(dtype, data[4], 0) : 1;
    int64_t starts[OPERANDS];
    for (int i = 0; i < OPERANDS; i++)
        starts[i] = at->offsets[i] + row * axes[1].strides[i];
    char *const targets = data[state->tensors[TARGETS]],
                *const scores = data[state->tensors[SCORES]],
                *const losses = data[state->tensors[EACH]];
    for (int64_t i = 0, count = at->columns, classes = state->classes; i < count; i++) {
        // Another thread may change a target, so what is used must be what was checked.
        const volatile void *element = targets + starts[TARGETS] + i * along.strides[TARGETS];
        const int64_t target =
            wide ? *(const volatile int64_t *)element : *(const volatile uint8_t *)element;
        if ((uint64_t)target >= (uint64_t)classes && target != what.ignored) {
            (void)FW_FAIL(job, FW_ERROR_VALUE, "Target %" PRId64 " is out of bounds.", target);
            return false;
        }
        if (why == INSPECTION)
            continue;
        char *each = losses + starts[EACH] + i * along.strides[EACH];
        double loss = 0;
        if (target != what.ignored) {
            char *score =
                scores + starts[SCORES] + i * along.strides[SCORES] + target * state->class_step;
            const double weight =
                weighted
                    ? fw_load_float(dtype, data[weights], target * job->tensors[weights].strides[0])
                    : 1;
            loss = -weight * (why == BACKWARD ? fw_load_float(dtype, each, 0) / total
                                              : fw_load_float(dtype, score, 0));
            sums[0] += loss;
            sums[1] += weight;
            if (why == BACKWARD)
                fw_store_float(dtype, score, 0, loss);
        }
        if (why == FORWARD && !what.reduces)
            fw_store_float(dtype, each, 0, loss);
    }
    return true;
}

FW_INLINE void take_tasks(purpose why, const fw_job *job, char *const *data, fw_tasks *tasks) {
    const nll_state *state = job->state;
    fw_cursor at;
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        double sums[2] = {0, 0};
        fw_seek_elements(&at, &state->walk, task * TASK, fw_min(state->count, (task + 1) * TASK));
        while (fw_next_tile(&at)) {
            for (int64_t row = 0; row < at.rows; row++) {
                if (!take_row(why, job, data, &at, row, sums)) {
                    tasks->finding = FW_INVALID;
                    return;
                }
            }
        }
        if (why == FORWARD)
            memcpy(tasks->shared + task * sizeof sums, sums, sizeof sums);
    }
}

static void inspect(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    (void)workspace;
    take_tasks(INSPECTION, job, data, tasks);
}

static void run_forward(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    (void)workspace;
    take_tasks(FORWARD, job, data, tasks);
}

static void run_backward(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    (void)workspace;
    take_tasks(BACKWARD, job, data, tasks);
}

static void conclude(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const nll_state *state = job->state;
    const double *partials = (const double *)(tasks->shared);
    const fw_dtype dtype = job->tensors[0].dtype;
    (void)workspace;
    if (!fw_claim_tasks(tasks))
        return;
    double losses = 0, weights = 0;
    for (int64_t task = 0; task < fw_ceil_div(state->count, TASK) && state->what.reduces; task++) {
        losses += partials[2 * task];
        weights += partials[2 * task + 1];
    }
    if (state->what.reduces)
        fw_store_float(dtype, data[3], 0, state->what.averages ? losses / weights : losses);
    fw_store_float(dtype, data[4], 0, weights);
}

// In the targets' own order, so that their layout does not change a sum.
static void plan_walk(const fw_job *job, nll_state *state) {
    state->tensors[TARGETS] = state->what.backward + 1;
    state->tensors[SCORES] = state->what.backward ? job->input_count : 0;
    state->tensors[EACH] = state->what.backward ? 0 : job->input_count;
    const fw_tensor *targets = &job->tensors[state->what.backward + 1],
                    *scores = &job->tensors[state->tensors[SCORES]],
                    *each = &job->tensors[state->tensors[EACH]];
    const int64_t size = fw_size_of(scores->dtype);
    state->class_step = scores->strides[scores->rank > 1] * size;
    state->walk.rank = 0;
    for (int axis = scores->rank - 2; axis >= 0; axis--) {
        const fw_axis next = {targets->sizes[axis],
                              {targets->strides[axis] * fw_size_of(targets->dtype),
                               scores->strides[axis + (axis > 0)] * size,
                               state->what.reduces ? 0 : each->strides[axis] * size}};
        fw_iterator_add(&state->walk, &next, OPERANDS);
    }
    fw_iterator_finish(&state->walk);
}

fw_status fw_schedule_nll(fw_job *job) {
    const fw_nll *what = job->state;
    void *memory = NULL;
    FW_TRY(fw_job_allocate(job, sizeof(nll_state), &memory));
    nll_state *state = job->state = memory;
    const int targets = what->backward + 1;
    const fw_tensor *scores = &job->tensors[what->backward];
    state->what = *what;
    state->classes = scores->sizes[scores->rank > 1];
    state->count = job->spans[targets].count;
    plan_walk(job, state);
    const int64_t tasks = fw_ceil_div(state->count, TASK), cost = COST * state->count;
    // A forward that reduces writes no tensor until it concludes, and so is its own inspection.
    const bool only_sums = !what->backward && what->reduces;
    if (!only_sums)
        FW_TRY(
            fw_add_pass(job, (fw_pass){inspect, tasks, state->count, .inspects = 1U << targets}));
    if (what->backward)
        return fw_add_pass(job, (fw_pass){run_backward, tasks, .cost = cost});
    fw_reserve(&job->shared_size, (tasks + 1) * 2 * (int64_t)sizeof(double));
    FW_TRY(fw_add_pass(job, (fw_pass){run_forward, tasks, cost,
                                      .inspects = only_sums ? (1U << job->input_count) - 1 : 0}));
    return fw_add_pass(job, (fw_pass){conclude, 1, .cost = 1});
}
