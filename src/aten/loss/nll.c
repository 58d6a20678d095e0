// The negative log likelihood, of a batch or of a batch of images. It is computed in double.
#include <inttypes.h>

#include "aten/loss/reduction.h"
#include "aten/steps.h"
#include "base/element.h"
#include "base/layout.h"
#include "loops/iterator.h"

enum { TASK = 1024, COST = 16 };

// The operands of the walk over the targets. SCORES is `self`, or a backward's result. EACH has the
// losses, or their gradients.
enum { TARGETS, SCORES, EACH, OPERANDS };

typedef struct {
    bool backward;
    int self; // The target and weight follow it, and then a backward's total weight.
    fw_loss_reduction reduction;
    bool reduces;
    int64_t ignored, classes, class_step, count;
    int tensors[OPERANDS];
    fw_iterator walk;
    int64_t partials;
} nll_state;

static fw_status check_shapes(fw_plan *plan, nll_state *state, fw_tensor *losses) {
    const bool images = *(const bool *)plan->overload->op->details;
    const int self = state->self, target = self + 1, weight = self + 2;
    const fw_tensor *x = &plan->tensors[self];
    FW_TRY(fw_check_dtype(plan, self, FW_FLOATS));
    FW_TRY(fw_check_dtype(plan, target, 1 << FW_INT64 | !images << FW_UINT8));
    FW_TRY(fw_check_same_dtype(plan, weight, self));
    FW_TRY(fw_check_rank(plan, self, images ? 4 : 1, images ? 4 : 2));
    state->classes = x->sizes[x->rank > 1];
    losses->dtype = x->dtype;
    losses->rank = x->rank - 1;
    for (int axis = 0; axis < losses->rank; axis++)
        losses->sizes[axis] = x->sizes[axis + (axis > 0)];
    if (x->rank > 1 || plan->tensors[target].rank != 1 || plan->spans[target].count != 1)
        FW_TRY(fw_check_shape(plan, target, losses));
    if (fw_is_given(plan, weight))
        FW_TRY(fw_check_shape(plan, weight, &(fw_tensor){.rank = 1, .sizes = {state->classes}}));
    state->reduces = state->reduction != FW_NO_REDUCTION || x->rank == 1;
    losses->rank = state->reduces ? 0 : losses->rank;
    fw_set_contiguous_strides(losses);
    return FW_OK;
}

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    nll_state *state = plan->state;
    fw_tensor *result = &plan->tensors[plan->input_count], losses;
    state->self = state->backward = plan->overload->output_count == 1;
    state->ignored = args[state->self + 4].as.scalar.integer;
    FW_TRY(fw_take_reduction(plan, args, &state->reduction));
    FW_TRY(check_shapes(plan, state, state->backward ? &losses : result));
    if (!state->backward) {
        result[1].dtype = result->dtype;
        result[1].rank = 0;
        return FW_OK;
    }
    FW_TRY(fw_check_same_dtype(plan, 0, 1));
    FW_TRY(fw_check_same_dtype(plan, 4, 1));
    if (!state->reduces || plan->tensors[0].rank != 1 || plan->spans[0].count != 1)
        FW_TRY(fw_check_shape(plan, 0, &losses));
    if (plan->spans[4].count != 1)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`%s` must have one element", "total_weight");
    fw_copy_shape(result, &plan->tensors[1]);
    if (result->rank == 4 && fw_is_contiguous(&plan->tensors[1]))
        fw_set_preserved_strides(result, &plan->tensors[1]);
    else
        fw_set_contiguous_strides(result);
    // PyTorch's backward would write out of bounds for some targets.
    plan->raises = FW_EXCEPTION_INDEX;
    return FW_OK;
}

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
FW_INLINE int64_t target_at(const fw_plan *plan, const run_of_targets *run, int64_t i) {
    const volatile void *target = element(run, TARGETS, i);
    return plan->tensors[run->state->self + 1].dtype == FW_INT64
               ? *(const volatile int64_t *)target
               : *(const volatile uint8_t *)target;
}

FW_INLINE bool is_stray(const nll_state *state, int64_t target) {
    return (uint64_t)target >= (uint64_t)state->classes && target != state->ignored;
}

FW_INLINE double weight_of(const fw_plan *plan, char *const *data, int64_t target) {
    const int tensor = ((const nll_state *)plan->state)->self + 2;
    const fw_tensor *weight = &plan->tensors[tensor];
    return fw_is_given(plan, tensor)
               ? fw_load_float(weight->dtype, data[tensor], target * weight->strides[0])
               : 1;
}

static fw_finding inspect(const fw_plan *plan, char *const *data, fw_tasks *tasks,
                          char *workspace) {
    const nll_state *state = plan->state;
    (void)workspace;
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        for (run_of_targets run = start_task(state, task); next_run(&run, data);) {
            for (int64_t i = 0; i < run.patch.columns; i++) {
                const int64_t target = target_at(plan, &run, i);
                if (is_stray(state, target)) {
                    (void)FW_REFUSE(plan, FW_ERROR_VALUE, "Target %" PRId64 " is out of bounds.",
                                    target);
                    return FW_INVALID;
                }
            }
        }
    }
    return FW_USUAL;
}

static void run_forward(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace) {
    const nll_state *state = plan->state;
    const fw_dtype dtype = plan->tensors[0].dtype;
    (void)workspace;
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        double losses = 0, weights = 0;
        for (run_of_targets run = start_task(state, task); next_run(&run, data);) {
            for (int64_t i = 0; i < run.patch.columns; i++) {
                const int64_t target = target_at(plan, &run, i);
                if (is_stray(state, target)) {
                    tasks->finding = FW_INVALID;
                    return;
                }
                const bool counts = target != state->ignored;
                const double weight = counts ? weight_of(plan, data, target) : 0;
                const double loss = counts ? -weight * fw_load_float(dtype,
                                                                     element(&run, SCORES, i) +
                                                                         target * state->class_step,
                                                                     0)
                                           : 0;
                losses += loss;
                weights += weight;
                if (!state->reduces)
                    fw_store_float(dtype, element(&run, EACH, i), 0, loss);
            }
        }
        memcpy(tasks->shared + state->partials + task * 2 * sizeof(double),
               (double[]){losses, weights}, 2 * sizeof(double));
    }
}

static void conclude(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace) {
    const nll_state *state = plan->state;
    const double *partials = (const double *)(tasks->shared + state->partials);
    const fw_dtype dtype = plan->tensors[0].dtype;
    (void)workspace;
    if (!fw_claim_tasks(tasks))
        return;
    double losses = 0, weights = 0;
    for (int64_t task = 0; task < plan->task_count && state->reduces; task++) {
        losses += partials[2 * task];
        weights += partials[2 * task + 1];
    }
    if (state->reduces)
        fw_store_float(dtype, data[3], 0,
                       state->reduction == FW_MEAN_REDUCTION ? losses / weights : losses);
    fw_store_float(dtype, data[4], 0, weights);
}

static void run_backward(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace) {
    const nll_state *state = plan->state;
    const fw_dtype dtype = plan->tensors[0].dtype;
    const double total =
        state->reduction == FW_MEAN_REDUCTION ? fw_load_float(dtype, data[4], 0) : 1;
    (void)workspace;
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        for (run_of_targets run = start_task(state, task); next_run(&run, data);) {
            for (int64_t i = 0; i < run.patch.columns; i++) {
                const int64_t target = target_at(plan, &run, i);
                if (is_stray(state, target)) {
                    tasks->finding = FW_INVALID;
                    return;
                }
                if (target != state->ignored)
                    fw_store_float(dtype, element(&run, SCORES, i) + target * state->class_step, 0,
                                   -weight_of(plan, data, target) *
                                       (fw_load_float(dtype, element(&run, EACH, i), 0) / total));
            }
        }
    }
}

// In the targets' own order, so that their layout does not change a sum.
static void plan_walk(const fw_plan *plan, nll_state *state) {
    state->tensors[TARGETS] = state->self + 1;
    state->tensors[SCORES] = state->backward ? plan->input_count : 0;
    state->tensors[EACH] = state->backward ? 0 : plan->input_count;
    const fw_tensor *targets = &plan->tensors[state->self + 1],
                    *scores = &plan->tensors[state->tensors[SCORES]],
                    *each = &plan->tensors[state->tensors[EACH]];
    const int64_t size = fw_size_of(scores->dtype);
    state->class_step = scores->strides[scores->rank > 1] * size;
    state->walk.rank = 0;
    for (int axis = scores->rank - 2; axis >= 0; axis--) {
        const fw_axis next = {targets->sizes[axis],
                              {targets->strides[axis] * fw_size_of(targets->dtype),
                               scores->strides[axis + (axis > 0)] * size,
                               state->reduces ? 0 : each->strides[axis] * size}};
        fw_iterator_add(&state->walk, &next, OPERANDS);
    }
    fw_iterator_finish(&state->walk);
}

static fw_status schedule(fw_plan *plan) {
    nll_state *state = plan->state;
    plan_walk(plan, state);
    state->count = plan->spans[state->self + 1].count;
    plan->task_count = fw_ceil_div(state->count, TASK);
    plan->cost = state->count;
    if (state->backward) {
        const fw_view result = fw_view_of(plan, plan->input_count);
        FW_TRY(fw_add_fill(plan, &result, fw_int(0)));
        plan->prefers_torch = false;
        return fw_add_kernel(plan, run_backward, plan->task_count, COST * state->count);
    }
    state->partials = fw_reserve_shared(plan, (plan->task_count + 1) * 2 * (int64_t)sizeof(double));
    FW_TRY(fw_add_kernel(plan, run_forward, plan->task_count, COST * state->count));
    return fw_add_kernel(plan, conclude, 1, 1);
}

static const fw_driver driver = {.state_size = sizeof(nll_state),
                                 .overlap = FW_READS_COPIES,
                                 .dtypes = fw_takes_floats,
                                 .infer = infer,
                                 .schedule = schedule,
                                 .inspect = inspect};

// clang-format off
#define CHOICES FW_TENSOR(target), FW_OPTIONAL_TENSOR(weight), FW_INTEGER(reduction), FW_INTEGER(ignore_index)
#define NLL(name, images, resizing)                                                                \
    {{name "_forward", NULL, name "_forward.output"}, {FW_TENSOR(self), CHOICES},                  \
     {"output", "total_weight"}, &driver, .details = &(const bool){images}},                        \
    {{name "_backward", NULL, name "_backward.grad_input"},                                        \
     {FW_TENSOR(grad_output), FW_UNREAD_TENSOR(self), CHOICES, FW_TENSOR(total_weight)},           \
     {"grad_input"}, &driver, &(const bool){images}, resizing}
// clang-format on

const fw_operator fw_nll_operators[] = {
    NLL("nll_loss", false, FW_RESIZES_NATURALLY),
    NLL("nll_loss2d", true, FW_RESIZES_QUIETLY),
    {.driver = NULL},
};
