#include "engines/norm/layer.h"

#include <string.h>

#include "base/element.h"
#include "base/tier.h"
#include "engines/norm/layer_kernels.h"
#include "loops/tile.h"

FW_DECLARE_FLOAT_VARIANTS(fw_layer_kernels, fw_layer_norm)

enum { TILE = 4096, FEWEST_SUMMED = 8, MOST_SUMMED = 64, COST = 4 };

typedef struct {
    fw_layer_norm what;
    fw_lines lines;
    fw_layer_context context;
    int weight; // A forward's bias is the next tensor.
} layer_state;

static bool sums_rows(const fw_job *job) { return job->tensor_count > FW_LAYER_PARTIALS; }

static int64_t summed_rows(int64_t rows) {
    return fw_min(fw_max(rows / 16, FEWEST_SUMMED), MOST_SUMMED);
}

void fw_size_layer_partials(fw_dtype compute, int64_t rows, int64_t length, int64_t *sizes) {
    sizes[0] = fw_ceil_div(rows, summed_rows(rows));
    sizes[1] = 2;
    sizes[2] = fw_round_up(length, FW_LINE_GROUP_BYTES / fw_size_of(compute));
}

// Each operand is a matrix with a row for each line.
static void find_lines(fw_job *job, layer_state *state, int64_t count) {
    static const fw_layer_kernels *const variants[FW_DTYPE_COUNT][FW_TIER_COUNT] = {
        FW_FLOAT_VARIANTS(fw_layer_norm)};
    static const int forward[] = {0, 3, 4, 5},
                     full[] = {FW_LAYER_GRAD, FW_LAYER_INPUT, FW_LAYER_RESULT, FW_LAYER_MEAN,
                               FW_LAYER_RSTD},
                     partial[] = {FW_LAYER_GRAD, FW_LAYER_INPUT, FW_LAYER_MEAN, FW_LAYER_RSTD};
    fw_lines *lines = &state->lines;
    const fw_dtype compute = fw_compute_dtype(lines->storage = job->tensors[0].dtype);
    const fw_layer_kernels *kernels = variants[compute][job->tier];
    lines->kernel = state->what.backward ? kernels->backward : kernels->forward;
    lines->group = FW_LINE_GROUP_BYTES / fw_size_of(compute);
    lines->inputs = 1 + state->what.backward;
    lines->outputs = state->context.has_result = job->spans[job->input_count].count > 0;
    lines->count = lines->inputs + lines->outputs + 2;
    lines->along = true;
    lines->buffers_output = false;
    lines->line = (fw_axis){.size = state->what.length};
    lines->others.rank = 1;
    lines->others.axes[0] = (fw_axis){.size = count};
    for (int i = 0; i < lines->count; i++) {
        lines->tensors[i] = (!state->what.backward ? forward : lines->outputs ? full : partial)[i];
        const int64_t size = fw_size_of(job->tensors[lines->tensors[i]].dtype);
        const bool whole = i < lines->inputs + lines->outputs;
        lines->line.strides[i] = whole ? size : 0;
        lines->others.axes[0].strides[i] = whole ? size * state->what.length : size;
    }
}

static void fill_parameter(const fw_job *job, int tensor, char *data, char *to, double usual) {
    const layer_state *state = job->state;
    const fw_dtype compute = fw_compute_dtype(state->lines.storage);
    const bool given = fw_has_operand(job, tensor);
    double constant = 0;
    fw_store_scalar(compute, &constant, fw_float(usual));
    const fw_tile from = {given ? data : (char *)&constant,
                          given ? job->tensors[tensor].dtype : compute, 0,
                          given ? fw_size_of(job->tensors[tensor].dtype) : 0};
    memset(to, 0, FW_LINE_GROUP_BYTES);
    fw_load_tile(job->tier, &(fw_tile){to, compute, 0, fw_size_of(compute)}, &from, 1,
                 state->what.length, NULL);
    for (int64_t i = 0; i < state->what.length && state->lines.storage == FW_BFLOAT16 && given &&
                        from.dtype == FW_FLOAT32;
         i++)
        ((float *)to)[i] = (float)(isnan(((float *)to)[i]) ? NAN : ((float *)to)[i]);
}

static void run(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const layer_state *state = job->state;
    fw_layer_context context = state->context;
    char *weight = workspace + state->lines.scratch, *bias = weight + context.pitch;
    fill_parameter(job, state->weight, data[state->weight], weight, 1);
    if (!state->what.backward)
        fill_parameter(job, state->weight + 1, data[state->weight + 1], bias, 0);
    context.weight = weight;
    context.bias = bias;
    context.partials = sums_rows(job) ? data[FW_LAYER_PARTIALS] : NULL;
    fw_run_lines(job, &state->lines, data, tasks, workspace, &context);
}

fw_status fw_schedule_layer_norm(fw_job *job) {
    const fw_layer_norm what = *(const fw_layer_norm *)job->state;
    void *memory = NULL;
    FW_TRY(fw_job_allocate(job, sizeof(layer_state), &memory));
    layer_state *state = job->state = memory;
    state->what = what;
    state->weight = what.backward ? FW_LAYER_WEIGHT : 1;
    state->context.eps = what.eps;
    state->context.statistics = job->tensors[what.backward ? FW_LAYER_MEAN : 4].dtype;
    const int64_t elements = job->spans[0].count, count = elements / what.length;
    if (count == 0)
        return FW_OK;
    find_lines(job, state, count);
    const int64_t pitch = state->context.pitch = fw_round_up(
        what.length * fw_size_of(fw_compute_dtype(state->lines.storage)), FW_LINE_GROUP_BYTES);
    const int64_t batch = sums_rows(job)
                              ? summed_rows(count)
                              : fw_max(TILE / fw_max(what.length, state->lines.group), 1);
    fw_cut_lines(job, &state->lines, batch, what.length, 2 * pitch);
    return fw_add_pass(job, (fw_pass){run, state->lines.task_count, .cost = COST * elements});
}
