// Each task sums a fixed run of targets in double, and one task then adds those sums in order.
#include "engines/nll/nll.h"

#include <inttypes.h>
#include <string.h>

#include "base/element.h"
#include "loops/iterator.h"

enum { TASK = 1024, COST = 16 };

// The operands of the walk over the targets. SCORES is `self`, or a backward's result. EACH has the
// losses, or their gradients.
enum { TARGETS, SCORES, EACH, OPERANDS };

typedef struct {
    fw_nll what;
    int64_t classes, class_step, count;
    int tensors[OPERANDS];
    fw_iterator walk;
} nll_state;

// A task's targets, a run along the innermost axis at a time.
typedef struct {
    const nll_state *state;
    fw_patch patch;
    int64_t row;
    char *data[OPERANDS];
} run_of_targets;

static run_of_targets start_task(const nll_state *state, int64_t task) {
    return (run_of_targets){state, .patch = {&state->walk, task * TASK,
                                             .end = fw_min(state->count, (task + 1) * TASK)}};
}

static bool next_run(run_of_targets *run, char *const *data) {
    run->row = run->row + 1 < run->patch.rows ? run->row + 1 : 0;
    if (run->row == 0 && !fw_next_patch(&run->patch))
        return false;
    for (int i = 0; i < OPERANDS; i++)
        run->data[i] = data[run->state->tensors[i]]
                           ? data[run->state->tensors[i]] + run->patch.offsets[i] +
                                 run->row * run->state->walk.axes[1].strides[i]
                           : NULL;
    return true;
}

FW_INLINE char *element(const run_of_targets *run, int operand, int64_t i) {
    return run->data[operand] + i * run->state->walk.axes[0].strides[operand];
}

// The load is volatile: another thread may change a target, so what is used must be what was
// checked.
FW_INLINE int64_t target_at(const fw_job *job, const run_of_targets *run, int64_t i) {
    const volatile void *target = element(run, TARGETS, i);
    return job->tensors[run->state->what.backward + 1].dtype == FW_INT64
               ? *(const volatile int64_t *)target
               : *(const volatile uint8_t *)target;
}

FW_INLINE bool is_stray(const nll_state *state, int64_t target) {
    return (uint64_t)target >= (uint64_t)state->classes && target != state->what.ignored;
}

FW_INLINE double weight_of(const fw_job *job, char *const *data, int64_t target) {
    const int tensor = ((const nll_state *)job->state)->what.backward + 2;
    const fw_tensor *weight = &job->tensors[tensor];
    return fw_has_operand(job, tensor)
               ? fw_load_float(weight->dtype, data[tensor], target * weight->strides[0])
               : 1;
}

static void inspect(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const nll_state *state = job->state;
    (void)workspace;
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        for (run_of_targets run = start_task(state, task); next_run(&run, data);) {
            for (int64_t i = 0; i < run.patch.columns; i++) {
                const int64_t target = target_at(job, &run, i);
                if (is_stray(state, target)) {
                    (void)FW_FAIL(job, FW_ERROR_VALUE, "Target %" PRId64 " is out of bounds.",
                                  target);
                    tasks->finding = FW_INVALID;
                    return;
                }
            }
        }
    }
}

static void run_forward(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const nll_state *state = job->state;
    const fw_dtype dtype = job->tensors[0].dtype;
    (void)workspace;
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        double losses = 0, weights = 0;
        for (run_of_targets run = start_task(state, task); next_run(&run, data);) {
            for (int64_t i = 0; i < run.patch.columns; i++) {
                const int64_t target = target_at(job, &run, i);
                if (is_stray(state, target)) {
                    tasks->finding = FW_INVALID;
                    return;
                }
                const bool counts = target != state->what.ignored;
                const double weight = counts ? weight_of(job, data, target) : 0;
                const double loss = counts ? -weight * fw_load_float(dtype,
                                                                     element(&run, SCORES, i) +
                                                                         target * state->class_step,
                                                                     0)
                                           : 0;
                losses += loss;
                weights += weight;
                if (!state->what.reduces)
                    fw_store_float(dtype, element(&run, EACH, i), 0, loss);
            }
        }
        memcpy(tasks->shared + task * 2 * sizeof(double), (double[]){losses, weights},
               2 * sizeof(double));
    }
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

static void run_backward(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const nll_state *state = job->state;
    const fw_dtype dtype = job->tensors[0].dtype;
    const double total = state->what.averages ? fw_load_float(dtype, data[4], 0) : 1;
    (void)workspace;
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        for (run_of_targets run = start_task(state, task); next_run(&run, data);) {
            for (int64_t i = 0; i < run.patch.columns; i++) {
                const int64_t target = target_at(job, &run, i);
                if (is_stray(state, target)) {
                    tasks->finding = FW_INVALID;
                    return;
                }
                if (target != state->what.ignored)
                    fw_store_float(dtype, element(&run, SCORES, i) + target * state->class_step, 0,
                                   -weight_of(job, data, target) *
                                       (fw_load_float(dtype, element(&run, EACH, i), 0) / total));
            }
        }
    }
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
    FW_TRY(fw_add_pass(job, (fw_pass){inspect, tasks, state->count, .inspects = 1U << targets}));
    if (what->backward)
        return fw_add_pass(job, (fw_pass){run_backward, tasks, .cost = cost});
    fw_reserve(&job->shared_size, (tasks + 1) * 2 * (int64_t)sizeof(double));
    FW_TRY(fw_add_pass(job, (fw_pass){run_forward, tasks, .cost = cost}));
    return fw_add_pass(job, (fw_pass){conclude, 1, .cost = 1});
}
