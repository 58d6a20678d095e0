// Batch and group normalisation, forward and backward. Each takes three steps:
//
// 1. A reduction finds two sums for each channel, of the batch or of each sample.
// 2. Those give each channel its coefficients, and the small outputs their values.
// 3. One pass makes (x - centre) slope + level, to which a backward adds grad gain.
//
// On long planes, one task takes all three for a group, while that is in the cache.
#include "base/element.h"
#include "base/tier.h"
#include "engines/norm/channel_kernels.h"

FW_DECLARE_FLOAT_VARIANTS(fw_channel_kernels, fw_channel)

enum { TILE = 8192 };

// A sample is a matrix whose rows are planes, or else pixels. A tile may run on into the next
// sample if that has the same coefficients for each row.
FW_INLINE fw_affine_rows tile_at(const fw_job *job, char *const *data, char *shared, int64_t sample,
                                 int64_t row, int64_t column, int64_t rows, int64_t columns) {
    const fw_channel_state *norm = job->state;
    const fw_dtype dtype = job->tensors[FW_NORM_INPUT].dtype;
    const bool only_scales = norm->what.backward && norm->what.uses_running;
    const int64_t pitch = norm->what.channels_last ? norm->what.channels : norm->what.positions;
    const int64_t offset =
        (sample * norm->what.channels * norm->what.positions + row * pitch + column) *
        fw_size_of(dtype);
    const int64_t first = (norm->what.per_sample ? sample * norm->what.channels : 0) +
                          (norm->what.channels_last ? column : row);
    fw_affine_rows tile;
    tile.x = data[only_scales ? FW_NORM_GRAD : FW_NORM_INPUT] + offset;
    tile.grad = !norm->what.backward || only_scales ? NULL : data[FW_NORM_GRAD] + offset;
    tile.result = data[FW_NORM_RESULT] + offset;
    tile.rows = rows;
    tile.columns = columns;
    tile.pitch = pitch;
    tile.storage = dtype;
    tile.per_column = norm->what.channels_last;
    for (int i = 0; i < FW_COEFFICIENTS; i++)
        tile.coefficients[i] = shared + norm->coefficients + i * norm->coefficient_pitch +
                               first * fw_size_of(fw_compute_dtype(dtype));
    return tile;
}

static void run_affine(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_channel_state *norm = job->state;
    const int64_t counts[] = {norm->column_cut.count, norm->row_cut.count, norm->what.samples};
    (void)workspace;
    for (int64_t task = 0, index[3]; fw_next_task(tasks, &task);) {
        fw_unravel(task, counts, 3, index);
        const fw_affine_rows tile =
            tile_at(job, data, tasks->shared, index[2], index[1] * norm->row_cut.length,
                    index[0] * norm->column_cut.length, fw_piece_length(&norm->row_cut, index[1]),
                    fw_piece_length(&norm->column_cut, index[0]));
        norm->kernels->affine(&tile);
    }
}

FW_INLINE fw_affine_rows planes_of(const fw_job *job, char *const *data, char *shared,
                                   int64_t sample, int64_t group, int64_t groups) {
    const fw_channel_state *norm = job->state;
    return tile_at(job, data, shared, sample, group * norm->group_size, 0,
                   groups * norm->group_size, norm->what.positions);
}

static void measure_group(const fw_job *job, char *const *data, char *shared, int64_t set,
                          int64_t group) {
    const fw_channel_state *norm = job->state;
    const fw_dtype dtype = job->tensors[0].dtype;
    const int64_t length = norm->group_size * norm->what.positions;
    fw_moments pooled = {0};
    for (int64_t sample = 0; sample < (norm->what.per_sample ? 1 : norm->what.samples); sample++) {
        const int64_t offset =
            ((set + sample) * norm->what.groups + group) * length * fw_size_of(dtype);
        fw_pool_moments(&pooled, sample,
                        norm->kernels->moments(dtype, data[0] + offset,
                                               data[FW_NORM_RESULT] + offset, length,
                                               norm->what.eps));
    }
    fw_normalise_group(job, data, shared, set, group, pooled);
}

static void sum_group(const fw_job *job, char *const *data, char *shared, int64_t set,
                      int64_t group) {
    const fw_channel_state *norm = job->state;
    const int64_t index = set * norm->what.groups + group;
    const double mean = fw_load_float(job->tensors[FW_NORM_MEAN].dtype, data[FW_NORM_MEAN], index);
    double *of_grad = (double *)(shared + norm->sums[0]) + index * norm->group_size,
           *of_products = (double *)(shared + norm->sums[1]) + index * norm->group_size;
    for (int64_t sample = 0; sample < (norm->what.per_sample ? 1 : norm->what.samples); sample++) {
        const fw_affine_rows tile = planes_of(job, data, shared, set + sample, group, 1);
        norm->kernels->sums(&tile, mean, sample > 0, of_grad, of_products);
    }
}

// A task is a few groups of one sample, or a few channels of all.
static void run_whole_groups(const fw_job *job, char *const *data, fw_tasks *tasks,
                             char *workspace) {
    const fw_channel_state *norm = job->state;
    char *shared = tasks->shared;
    (void)workspace;
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        const int64_t set = task / norm->row_cut.count, piece = task % norm->row_cut.count;
        const int64_t first = piece * norm->row_cut.length,
                      count = fw_piece_length(&norm->row_cut, piece);
        for (int64_t group = first; group < first + count; group++) {
            if (!norm->what.backward)
                measure_group(job, data, shared, set, group);
            else
                sum_group(job, data, shared, set, group);
        }
        for (int64_t group = first; group < first + count && norm->what.backward; group++)
            fw_differentiate_group(job, data, shared, set, group);
        for (int64_t sample = norm->what.per_sample ? 1 : norm->what.samples; sample-- > 0;) {
            const fw_affine_rows tile = planes_of(job, data, shared, set + sample, first, count);
            norm->kernels->affine(&tile);
        }
    }
}

bool fw_norm_sums_itself(const fw_channel_norm *what) {
    // A channel's planes are far apart, and so must be longer to be worth it.
    enum { SHORTEST_ROW = 32, SHORTEST_PLANE = 128, FEWEST_TASKS = 16, SMALL = 32768 };
    const int64_t row = what->positions * (what->backward ? 1 : what->channels / what->groups);
    return !what->uses_running && !what->channels_last &&
           row >= (what->per_sample ? SHORTEST_ROW : SHORTEST_PLANE) &&
           ((what->per_sample ? what->samples : 1) * what->groups >= FEWEST_TASKS ||
            what->samples * what->channels * what->positions <= SMALL);
}

static fw_status add_whole_groups(fw_job *job, fw_channel_state *norm) {
    const int64_t channels = norm->sets * norm->what.channels;
    const int64_t each = job->spans[0].count / norm->sets / norm->what.groups;
    norm->row_cut = fw_partition_axis(norm->what.groups, fw_max(TILE / 2 / each, 1), 1);
    FW_TRY(fw_add_pass(job, (fw_pass){run_whole_groups, norm->sets * norm->row_cut.count,
                                      .cost = 2 * job->spans[0].count}));
    if (!norm->what.backward)
        return FW_OK;
    for (int i = 0; i < 2; i++)
        norm->sums[i] = fw_reserve(&job->shared_size, channels * (int64_t)sizeof(double));
    return fw_add_pass(job,
                       (fw_pass){fw_parameter_gradients, norm->what.groups, .cost = 8 * channels});
}

static fw_status add_affine(fw_job *job, fw_channel_state *norm) {
    enum { SHORTEST = 64 };

    const int64_t matrices =
        norm->what.channels_last && !norm->what.per_sample ? 1 : norm->what.samples;
    const int64_t columns = norm->what.channels_last ? norm->what.channels : norm->what.positions,
                  elements = job->spans[FW_NORM_INPUT].count;

    norm->column_cut = fw_partition_axis(columns, TILE, SHORTEST);
    norm->row_cut = fw_partition_axis(elements / matrices / columns, fw_max(TILE / columns, 1), 1);
    return fw_add_pass(job, (fw_pass){run_affine,
                                      matrices * norm->row_cut.count * norm->column_cut.count,
                                      .cost = elements});
}

fw_status fw_schedule_channel_norm(fw_job *job) {
    enum { COST_PER_CHANNEL = 32 };
    static const fw_channel_kernels *const variants[FW_DTYPE_COUNT][FW_TIER_COUNT] = {
        FW_FLOAT_VARIANTS(fw_channel)};
    const fw_channel_norm *what = job->state;
    void *memory = NULL;
    FW_TRY(fw_job_allocate(job, sizeof(fw_channel_state), &memory));
    fw_channel_state *norm = job->state = memory;
    norm->what = *what;
    const fw_dtype compute = fw_compute_dtype(job->tensors[FW_NORM_INPUT].dtype);
    norm->sets = norm->what.per_sample ? norm->what.samples : 1;
    norm->group_size = norm->what.channels / norm->what.groups;
    norm->parts = job->spans[FW_NORM_SUMS].count / (norm->sets * what->groups);
    norm->kernels = variants[compute][job->tier];
    norm->coefficient_pitch =
        fw_round_up(norm->sets * norm->what.channels * fw_size_of(compute), FW_ALIGNMENT);
    norm->coefficients = fw_reserve(&job->shared_size, FW_COEFFICIENTS * norm->coefficient_pitch);
    if (!what->uses_running && !fw_has_tensor(job, FW_NORM_SUMS))
        return add_whole_groups(job, norm);
    FW_TRY(fw_add_pass(
        job,
        (fw_pass){!norm->what.backward ? fw_forward_coefficients : fw_backward_coefficients,
                  norm->what.groups, .cost = COST_PER_CHANNEL * norm->sets * norm->what.channels}));
    return fw_has_tensor(job, FW_NORM_RESULT) ? add_affine(job, norm) : FW_OK;
}
