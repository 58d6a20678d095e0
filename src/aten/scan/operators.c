// cumsum and cumprod.
#include "aten/arguments.h"
#include "aten/steps.h"
#include "base/tier.h"
#include "engines/scan/scan.h"

FW_DECLARE_FLOAT_VARIANTS(fw_scan_kernels, fw_scan)
FW_DECLARE_VARIANTS(fw_scan_kernels, fw_scan, i64)

typedef struct {
    fw_lines lines;
    int axis;
} scan_state;

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    const fw_tensor *x = &plan->tensors[0];
    fw_tensor *result = &plan->tensors[1];
    const bool asked = args[2].kind == FW_ARG_DTYPE;
    FW_TRY(fw_check_dtype(plan, 0, FW_REALS));
    FW_TRY(fw_wrap_axis(plan, "dim", args[1].as.scalar.integer, x,
                        &((scan_state *)plan->state)->axis));
    fw_copy_shape(result, x);
    fw_set_contiguous_strides(result);
    result->dtype = asked ? args[2].as.dtype : fw_is_integral(x->dtype) ? FW_INT64 : x->dtype;
    plan->casts_outputs = !asked;
    return FW_OK;
}

// The input is cast to the output's dtype first.
static fw_status schedule(fw_plan *plan) {
    enum {
        FEW_LINES = 8,
        WIDEST_TILE = 1024,
        STAGED_LINES = 32,
        STAGED_ELEMENTS = 4096,
        TINY = 256
    };
    static const fw_scan_kernels *const variants[FW_DTYPE_COUNT][FW_TIER_COUNT] = {
        FW_FLOAT_VARIANTS(fw_scan), [FW_INT64] = FW_VARIANTS(fw_scan, i64)};
    FW_TRY(fw_check_dtype(plan, 1, FW_INTEGERS | FW_FLOATS));
    scan_state *state = plan->state;
    fw_lines *lines = &state->lines;
    const fw_dtype dtype = plan->tensors[1].dtype;
    lines->storage = fw_is_integral(dtype) ? FW_INT64 : dtype;
    const fw_scan_kernels *kernels = variants[fw_compute_dtype(lines->storage)][plan->tier];
    lines->kernel = *(const bool *)plan->overload->op->details ? kernels->product : kernels->sum;
    lines->group = STAGED_LINES;
    fw_find_lines(plan, lines, state->axis);
    lines->group = 1;
    // Short lines and those of float16 are transposed through a buffer. The kernel transposes the
    // rest.
    const int64_t count = lines->others.axes[0].size, length = lines->line.size,
                  elements = plan->spans[0].count;
    const bool dense_lines = lines->line.strides[0] == fw_size_of(plan->tensors[0].dtype);
    lines->along = count < FEW_LINES ||
                   (dense_lines && (elements <= TINY || count < STAGED_LINES / 2 ||
                                    (length >= STAGED_LINES && lines->storage != FW_FLOAT16)));
    const bool staged = fw_needs_staging(plan, lines, 0) || fw_needs_staging(plan, lines, 1);
    int64_t batch = WIDEST_TILE;
    while (batch > STAGED_LINES && (staged ? batch * length > STAGED_ELEMENTS : 2 * batch > count))
        batch /= 2;
    batch = lines->along ? fw_round_up(fw_max(STAGED_ELEMENTS / length, 1), count < FEW_LINES ? 1
                                                                            : count < STAGED_LINES
                                                                                ? FEW_LINES
                                                                                : 2 * FEW_LINES)
                         : batch;
    fw_cut_lines(plan, lines, batch, staged ? fw_max(STAGED_ELEMENTS / batch, 1) : length,
                 fw_min(batch, count) * 8);
    plan->cost = elements;
    return FW_OK;
}

static void run(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace) {
    fw_run_lines(plan, plan->state, data, tasks, workspace, NULL);
}

static const fw_driver driver = {.state_size = sizeof(scan_state),
                                 .elementwise = true,
                                 .overlap = FW_CHECKS_OVERLAP,
                                 .dtypes = fw_takes_reals,
                                 .infer = infer,
                                 .schedule = schedule,
                                 .run = run};

// clang-format off
#define SCAN(name, multiplies)                                                                     \
    {{name, name "_", name ".out"}, {FW_TENSOR(self), FW_INTEGER(dim), FW_OPTIONAL_DTYPE(dtype)},  \
     {"out"}, &driver, .details = &(const bool){multiplies}}
// clang-format on

const fw_operator fw_scan_operators[] = {
    SCAN("cumsum", false), SCAN("cumprod", true), {.driver = NULL}};
