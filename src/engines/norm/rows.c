// The row norm. A forward finds a row's moments and then scales it, while it is in the cache. A
// backward likewise takes two sums and then writes. It also adds up the parameters' gradients over
// a batch of samples: on the way, or if those batches are too few for the workers, in a pass of its
// own over narrow strips, which adds in the same order.
#include "engines/norm/rows.h"

#include <math.h>
#include <string.h>

#include "base/tier.h"

FW_VARIANT_TABLE(fw_row_kernels, fw_row_norm, f32, f64);

enum {
    COST = 4,    // Of an element.
    TILE = 4096, // Elements, which stay in L1.
    // Longer rows are cut into pieces.
    LONGEST_ROW = 16384,
    PIECE = 8192,
    // Samples in a batch. Fewer make the partial sums large, and more make them inexact.
    FEWEST_SUMMED = 8,
    MOST_SUMMED = 32,
    BATCHES = 16, // Between those limits.
    // Shorter planes, or smaller samples, do not repay the channel norm's coefficients.
    SHORT_PLANE = 32,
    FEW_PIXELS = 4,
    SMALL_SAMPLE = 4096,
    MANY_GROUPS = 32,  // Of one channel each, which fill the vectors of those coefficients.
    MANY_SAMPLES = 16, // So many repay widening parameters that are halves.
};

typedef struct {
    fw_lines lines, strips;
    fw_row_context context, strip_context;
    fw_norm what;
} row_state;

bool fw_norm_suits_rows(const fw_norm *what) {
    // As rows, an instance norm's short planes would each be padded in a buffer.
    if (what->groups == what->channels && what->groups >= MANY_GROUPS && what->positions > 1 &&
        what->positions < SHORT_PLANE)
        return false;
    const bool small =
        what->channels * what->positions <= SMALL_SAMPLE && what->samples >= MANY_SAMPLES;
    return what->per_sample &&
           (what->positions < (what->channels_last ? FEW_PIXELS : SHORT_PLANE) || small);
}

static int64_t summed_samples(const fw_norm *what) {
    return fw_min(fw_max(what->samples / BATCHES, FEWEST_SUMMED), MOST_SUMMED);
}

void fw_size_norm_partials(const fw_norm *what, fw_dtype compute, int64_t *sizes) {
    sizes[0] = fw_ceil_div(what->samples, summed_samples(what));
    sizes[1] = 2;
    sizes[2] = what->groups;
    sizes[3] = fw_round_up(what->channels / what->groups * what->positions,
                           FW_LINE_GROUP_BYTES / fw_size_of(compute));
}

static void pool_notes(fw_line_note *note, const fw_line_note *later, double share) {
    fw_pool_moments(&note->first, &note->second, later->first, later->second, share);
}

static void add_notes(fw_line_note *note, const fw_line_note *later, double share) {
    (void)share;
    note->first += later->first;
    note->second += later->second;
}

static void find_lines(const fw_job *job, const row_state *state, const fw_row_context *context,
                       fw_lines *lines) {
    static const int operands[2][2][FW_MAX_OPERANDS] = {
        {[1] = {FW_NORM_INPUT, FW_NORM_RESULT, FW_NORM_NEW_MEAN, FW_NORM_NEW_RSTD}},
        {{FW_NORM_GRAD, FW_NORM_INPUT, FW_NORM_MEAN, FW_NORM_SPREAD},
         {FW_NORM_GRAD, FW_NORM_INPUT, FW_NORM_RESULT, FW_NORM_MEAN, FW_NORM_SPREAD}}};
    const fw_norm *what = &state->what;
    const fw_dtype compute = fw_compute_dtype(lines->storage = job->tensors[FW_NORM_INPUT].dtype);
    const fw_row_kernels *kernels = fw_row_norm[compute][job->tier];
    lines->kernel = what->backward ? kernels->backward : kernels->forward[what->uncentred];
    lines->merge = what->backward ? add_notes : pool_notes;
    lines->context = context;
    lines->group = FW_LINE_GROUP_BYTES / fw_size_of(compute);
    lines->inputs = 1 + what->backward;
    lines->sweeps = lines->outputs = context->has_result;
    lines->count = lines->inputs + lines->outputs + 2;
    lines->along = true;
    lines->takes_strides = lines->buffers_output = false;
    lines->scratch = 0;
    lines->line = (fw_axis){.size = state->context.length};
    lines->others.rank = 2;
    fw_axis *samples = &lines->others.axes[0], *groups = samples + 1;
    *samples = (fw_axis){.size = context->by_group ? what->samples : what->samples * what->groups};
    *groups = (fw_axis){.size = context->by_group ? what->groups : 1};
    for (int i = 0; i < lines->count; i++) {
        const bool lacks_mean = what->uncentred && i == lines->count - 2;
        lines->tensors[i] = operands[what->backward][lines->outputs][i + lacks_mean];
        const int64_t size = fw_size_of(job->tensors[lines->tensors[i]].dtype);
        const bool large = i < lines->inputs + lines->outputs;
        lines->line.strides[i] = large ? size : 0;
        groups->strides[i] = large ? size * state->context.length : size;
        samples->strides[i] = groups->strides[i] * groups->size;
    }
}

// Widens a group's weights or biases, and repeats each for its positions.
static void prepare(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const row_state *state = job->state;
    const fw_row_context *context = &state->context;
    const int64_t positions = state->what.positions, channels = state->context.length / positions,
                  size = fw_size_of(context->parameters);
    (void)workspace;
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        const int which = task >= context->groups;
        if (!context->given[which])
            continue;
        const fw_dtype dtype = job->tensors[FW_NORM_WEIGHT + which].dtype;
        char *row = tasks->shared + task * context->pitch;
        const fw_tile from = {data[FW_NORM_WEIGHT + which] +
                                  (task - which * context->groups) * channels * fw_size_of(dtype),
                              dtype, fw_size_of(dtype), 0};
        memset(row, 0, FW_LINE_GROUP_BYTES);
        fw_copy_tile(job->tier, &(fw_tile){row, context->parameters, positions * size, size}, &from,
                     channels, positions);
        // Rounding to bfloat16 relies on a NaN having no payload.
        if (job->tensors[FW_NORM_INPUT].dtype == FW_BFLOAT16 && dtype == FW_FLOAT32)
            for (float *each = (float *)row; each < (float *)row + state->context.length; each++)
                *each = isnan(*each) ? NAN : *each;
    }
}

static fw_status place_parameters(fw_job *job, row_state *state) {
    const fw_norm *what = &state->what;
    fw_row_context *context = &state->context;
    const fw_dtype storage = job->tensors[FW_NORM_INPUT].dtype, compute = fw_compute_dtype(storage);
    context->given[0] = fw_norm_has(job, FW_NORM_WEIGHT);
    context->given[1] = !what->backward && fw_norm_has(job, FW_NORM_BIAS);
    const fw_dtype dtype = job->tensors[FW_NORM_WEIGHT + !context->given[0]].dtype;
    const bool reads_halves = !what->backward && what->samples < MANY_SAMPLES && context->given[0];
    const bool direct = what->positions == 1 && dtype == storage &&
                        (dtype == compute || reads_halves) &&
                        state->context.length * fw_size_of(compute) >= FW_LINE_GROUP_BYTES;
    context->prepared = (context->given[0] || context->given[1]) && !direct;
    context->parameters = direct ? dtype : compute;
    context->parameter_pitch = direct ? state->context.length * fw_size_of(dtype) : context->pitch;
    const int64_t rows = context->prepared ? (1 + context->given[1]) * what->groups : 0;
    fw_reserve(&job->shared_size, rows * context->pitch);
    return fw_add_pass(job, (fw_pass){prepare, rows, .cost = rows * state->context.length});
}

static void run_strips(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    fw_run_lines(job, &((const row_state *)job->state)->strips, 0, data, tasks, workspace);
}

static fw_status add_strips(fw_job *job, row_state *state, int workers, int64_t cost) {
    fw_lines *strips = &state->strips;
    state->strip_context = state->context;
    state->strip_context.has_result = state->context.has_partials = false;
    state->strip_context.by_group = true;
    state->context.by_group = false;
    find_lines(job, state, &state->strip_context, strips);
    const int64_t all = state->context.batches * state->what.groups * state->context.length;
    const int64_t width =
        fw_task_size(all, workers, strips->group, TILE) / strips->group * strips->group;
    fw_cut_lines(job, strips, summed_samples(&state->what), width, cost);
    strips->spread = true;
    return fw_add_pass(
        job, (fw_pass){run_strips, strips->batches.count * strips->pieces.count, .cost = cost});
}

fw_status fw_schedule_row_norm(fw_job *job) {
    const fw_norm *what = job->state;
    const int64_t cost = COST * job->spans[FW_NORM_INPUT].count;
    if (cost == 0)
        return FW_OK;
    void *memory = NULL;
    FW_TRY(fw_job_allocate(job, sizeof(row_state), &memory));
    row_state *state = job->state = memory;
    state->what = *what;
    const int64_t length = what->channels / what->groups * what->positions,
                  piece = length > LONGEST_ROW ? PIECE : length;
    const fw_dtype compute = fw_compute_dtype(job->tensors[FW_NORM_INPUT].dtype);
    int64_t sizes[4];
    fw_size_norm_partials(what, compute, sizes);
    fw_row_context *context = &state->context;
    *context =
        (fw_row_context){what->eps,
                         job->tensors[what->backward ? FW_NORM_SPREAD : FW_NORM_NEW_RSTD].dtype,
                         length,
                         what->groups,
                         .batches = sizes[0],
                         .pitch = sizes[3] * fw_size_of(compute),
                         .uncentred = what->uncentred,
                         .has_result = fw_norm_has(job, FW_NORM_RESULT),
                         .has_partials = what->backward && fw_norm_has(job, FW_NORM_PARTIALS)};
    FW_TRY(place_parameters(job, state));
    const int workers = fw_job_workers(job, cost);
    // All groups of so many samples would not fit the buffers in which short rows are padded.
    context->by_group = context->has_partials && length * fw_size_of(compute) < FW_LINE_GROUP_BYTES;
    const int64_t together = context->by_group ? 1 : what->groups;
    if (context->has_partials &&
        (!context->has_result || sizes[0] * what->groups < workers * together))
        FW_TRY(add_strips(job, state, workers, cost));
    if (!context->has_result)
        return FW_OK;
    find_lines(job, state, context, &state->lines);
    context->batch =
        context->has_partials ? summed_samples(what) * together : fw_max(TILE / sizes[3], 1);
    fw_cut_lines(job, &state->lines, context->batch, piece, cost);
    return fw_add_line_passes(job, 0, cost);
}
