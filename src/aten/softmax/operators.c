// Softmax and its logarithm, forward and backward.
#include "aten/arguments.h"
#include "aten/steps.h"
#include "base/tier.h"
#include "engines/softmax/softmax.h"

FW_DECLARE_FLOAT_VARIANTS(fw_softmax_kernels, fw_softmax)

typedef struct {
    fw_lines lines;
    int axis;
} softmax_state;

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    const int inputs = plan->input_count;
    const fw_tensor *x = &plan->tensors[0];
    FW_TRY(fw_check_dtype(plan, 0, FW_FLOATS));
    FW_TRY(fw_wrap_axis(plan, "dim", args[inputs].as.scalar.integer, x,
                        &((softmax_state *)plan->state)->axis));
    if (inputs == 1 ? args[2].as.scalar.integer : args[3].as.dtype != x->dtype)
        return FW_REFUSE(plan, FW_ERROR_TYPE, "`%s` cannot change the dtype",
                         inputs == 1 ? "half_to_float" : "input_dtype");
    FW_TRY(fw_check_same_dtype(plan, inputs - 1, 0));
    // PyTorch's backward would read past a smaller one.
    plan->raises = FW_EXCEPTION_RUNTIME;
    FW_TRY(fw_check_shape(plan, inputs - 1, x));
    fw_copy_shape(&plan->tensors[inputs], x);
    fw_set_contiguous_strides(&plan->tensors[inputs]);
    return FW_OK;
}

static fw_status schedule(fw_plan *plan) {
    enum { TILE = 4096, WIDEST_TILE = 256, CROWD = 32, TINY = 256, COST = 4 };
    static const fw_softmax_kernels *const variants[FW_DTYPE_COUNT][FW_TIER_COUNT] = {
        FW_FLOAT_VARIANTS(fw_softmax)};
    softmax_state *state = plan->state;
    fw_lines *lines = &state->lines;
    const bool backward = plan->input_count == 2,
               of_log = *(const bool *)plan->overload->op->details;
    const fw_dtype compute = fw_compute_dtype(lines->storage = plan->tensors[0].dtype);
    lines->kernel = variants[compute][plan->tier]->kernels[backward][of_log];
    lines->group = FW_LINE_GROUP_BYTES / fw_size_of(compute);
    fw_find_lines(plan, lines, state->axis);
    const int64_t length = lines->line.size,
                  steps = lines->along ? fw_ceil_div(length, lines->group) : length;
    // Many rows that are whole pages apart share a few cache sets, and would evict each other.
    const bool crowded =
        !lines->along && length >= CROWD && lines->line.strides[lines->inputs] % FW_SET_PERIOD == 0;
    lines->buffers_output = crowded;
    const int64_t fitting = fw_max(TILE / length, 1);
    const int64_t batch =
        lines->along ? fitting : fw_min(fw_round_up(4 * fitting, lines->group), WIDEST_TILE);
    fw_cut_lines(plan, lines, batch, length, backward ? 0 : steps * FW_LINE_GROUP_BYTES);
    plan->cost = COST * plan->spans[0].count;
    // With nothing to convert or exponentiate, PyTorch runs at the memory's speed across lines. On
    // crowded ones that is slow enough to hide one of the two. Along lines, its bits vary with the
    // number of threads.
    const bool converts = fw_is_half(lines->storage),
               only_moves = backward && (crowded ? !(of_log && converts) : !of_log && !converts);
    const bool awkward =
        length >= lines->group && !lines->along && state->axis < plan->tensors[0].rank - 1;
    plan->prefers_torch = plan->spans[0].count > (plan->tier == FW_TIER_PORTABLE ? TINY
                                                  : only_moves && awkward        ? INT64_C(8) * TILE
                                                                                 : INT64_MAX);
    return FW_OK;
}

static void run(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace) {
    fw_run_lines(plan, plan->state, data, tasks, workspace, NULL);
}

static const fw_driver driver = {.state_size = sizeof(softmax_state),
                                 .overlap = FW_READS_COPIES,
                                 .dtypes = fw_takes_floats,
                                 .infer = infer,
                                 .schedule = schedule,
                                 .run = run};

// clang-format off
#define SOFTMAX(name, of_log, grad_input)                                                          \
    {{name, NULL, name ".out"}, {FW_TENSOR(self), FW_INTEGER(dim), FW_INTEGER(half_to_float)},     \
     {"out"}, &driver, .details = &(const bool){of_log}},                                          \
    {{name "_backward_data", NULL, name "_backward_data.out"},                                     \
     {FW_TENSOR(grad_output), FW_TENSOR(output), FW_INTEGER(dim), FW_DTYPE(input_dtype)},          \
     {grad_input}, &driver, .details = &(const bool){of_log}}
// clang-format on

const fw_operator fw_softmax_operators[] = {
    SOFTMAX("_softmax", false, "grad_input"),
    SOFTMAX("_log_softmax", true, "out"),
    {.driver = NULL},
};
