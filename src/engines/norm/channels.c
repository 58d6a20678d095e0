// The channel norm. It takes three steps:
//
// 1. Two sums for each channel or group: a reduction's, or its own of each long plane or of a
//    sample's few pixels.
// 2. Those give each channel its coefficients, and the small outputs their values.
// 3. One pass makes (x - centre) slope + level, to which a backward adds grad gain.
//
// With its own sums, one task takes all three for some groups while they are in the cache. If there
// are too few of those for the workers, each step is a pass, with the same bits.
#include "engines/norm/channels.h"

#include <math.h>

#include "base/element.h"
#include "base/tier.h"
#include "engines/reduce/folds.h"
#include "loops/tile.h"

FW_VARIANT_TABLE(fw_channel_kernels, fw_channel, f32, f64);
FW_VARIANT_TABLE(fw_coefficient_kernels, fw_coefficients, f32, f64);
FW_VARIANT_TABLE(fw_folders, fw_totals, f32, f64);

enum {
    TILE = 8192,          // Elements, which bury the cost of a block of coefficients.
    NARROWEST_TILE = 64,  // Columns, to fill the vectors.
    BLOCK_CHANNELS = 256, // Their arrays of doubles stay in L1.
    COST_PER_CHANNEL = 8,
    EVEN_SHARE = 4, // Tasks for each worker, with which they finish at about the same time.
    // A plane that it sums itself. Those of a batch of several are far apart, and so must be
    // longer.
    SHORTEST_PLANE = 32,
    SHORTEST_BATCH_PLANE = 128,
    // One task sums a plane or a group, so it may be longer than this only among so many.
    LONGEST_SUM = 32768,
    MANY_SUMS = 192,
    // Pixels that it sums itself. More repay a reduction's passes.
    MOST_PIXELS = 256,
    PIXEL_CHANNELS = 512, // In a block of those, since whole pixels are the quickest to read.
    // It sums their channels in multiples of this, with which a fold stays within its arrays.
    FOLDED_CHANNELS = FW_FOLD_GROUP_BYTES / sizeof(float),
};

bool fw_norm_sums_itself(const fw_norm *what) {
    if (what->channels_last)
        return what->per_sample && what->positions <= MOST_PIXELS &&
               what->channels % FOLDED_CHANNELS == 0;
    const bool far_apart = !what->per_sample && what->samples > 1;
    return !what->uses_running &&
           what->positions >= (far_apart ? SHORTEST_BATCH_PLANE : SHORTEST_PLANE) &&
           (what->positions <= LONGEST_SUM || what->samples * what->channels >= MANY_SUMS);
}

// A sample is a matrix whose rows are planes, or else pixels. A tile may run on into the next
// sample, unless its pixels have other coefficients.
FW_INLINE fw_affine_rows tile_at(const fw_channel_block *block, int64_t sample, int64_t row,
                                 int64_t column, int64_t rows, int64_t columns) {
    const fw_channel_state *state = block->job->state;
    const fw_norm *what = &state->what;
    const fw_dtype dtype = block->job->tensors[FW_NORM_INPUT].dtype;
    const bool only_scales = what->backward && what->uses_running;
    const int64_t pitch = what->channels_last ? what->channels : what->positions;
    const int64_t offset =
        (sample * what->channels * what->positions + row * pitch + column) * fw_size_of(dtype);
    const int64_t period = state->sets * what->channels,
                  first = (what->per_sample ? sample * what->channels : 0) +
                          (what->channels_last ? column : row);
    fw_affine_rows tile = {block->data[only_scales ? FW_NORM_GRAD : FW_NORM_INPUT] + offset,
                           what->backward && !only_scales ? block->data[FW_NORM_GRAD] + offset
                                                          : NULL,
                           block->data[FW_NORM_RESULT] + offset,
                           rows,
                           columns,
                           pitch,
                           dtype,
                           what->channels_last,
                           first < period ? first : first % period,
                           .period = period};
    for (int i = 0; i < FW_COEFFICIENTS; i++)
        tile.coefficients[i] = block->shared + state->coefficients + i * state->coefficient_pitch;
    return tile;
}

// Some channels of a sample.
FW_INLINE fw_affine_rows channels_at(const fw_channel_block *block, int64_t sample, int64_t first,
                                     int64_t count) {
    const fw_norm *what = &((const fw_channel_state *)block->job->state)->what;
    return what->channels_last ? tile_at(block, sample, 0, first, what->positions, count)
                               : tile_at(block, sample, first, 0, count, what->positions);
}

// The forward's mean for each of those, in the workspace.
static void load_means(const fw_channel_block *block, int64_t sample, int64_t first,
                       int64_t count) {
    const fw_channel_state *state = block->job->state;
    const fw_dtype dtype = block->job->tensors[FW_NORM_MEAN].dtype;
    const char *given = block->data[FW_NORM_MEAN];
    const int64_t size = state->group_size,
                  start = state->what.per_sample ? sample * state->what.groups : 0;
    double *means = (double *)block->workspace;
    for (int64_t i = 0, group = first / size; i < count; group++) {
        const double mean = fw_load_float(dtype, given, start + group);
        for (const int64_t end = fw_min((group + 1) * size - first, count); i < end; i++)
            means[i] = mean;
    }
}

// Folds some channels across a sample's pixels with a reduction's kernels. A backward's centres are
// in the workspace. Moments are about the first pixel, and in float64 then again about the mean.
static void sum_pixels(const fw_channel_block *block, int64_t sample, int64_t first, int64_t count,
                       double *const *sums) {
    const fw_channel_state *state = block->job->state;
    const fw_affine_rows tile = channels_at(block, sample, first, count);
    const fw_folders *totals = fw_totals[fw_compute_dtype(tile.storage)][block->job->tier];
    const int64_t size = fw_size_of(tile.storage);
    double *centres = (double *)block->workspace;
    const fw_fold fold = {tile.x,
                          tile.grad ? tile.grad : tile.x,
                          tile.pitch * size,
                          tile.pitch * size,
                          tile.rows,
                          count,
                          tile.storage,
                          centres,
                          .parts = {(char *)sums[0], (char *)sums[1]},
                          .scratch = (char *)(centres + count)};
    if (state->what.backward) {
        totals->folders[FW_COMOMENTS].across(&fold);
        return;
    }
    fw_copy_tile(block->job->tier, &(fw_tile){fold.parts[1], FW_FLOAT64, 0, sizeof(double)},
                 &(fw_tile){(char *)tile.x, tile.storage, 0, size}, 1, count);
    for (int round = 0; round <= (tile.storage == FW_FLOAT64); round++) {
        for (int64_t i = 0; i < count; i++)
            centres[i] = isfinite(sums[1][i]) ? sums[1][i] : 0;
        totals->folders[FW_MOMENTS].across(&fold);
        totals->finish(FW_VARIANCE, (double)tile.rows, 0, centres, fold.parts, count);
    }
}

// The first step for some parts of a sample.
static void sum_parts(const fw_channel_block *block, int64_t sample, int64_t first, int64_t count) {
    const fw_channel_state *state = block->job->state;
    const fw_norm *what = &state->what;
    const int64_t planes = state->group_size / state->parts,
                  place = sample * what->groups * state->parts + first;
    double *sums[] = {fw_channel_sums(block, 0) + place, fw_channel_sums(block, 1) + place};
    if (what->backward)
        load_means(block, sample, first, count);
    if (what->channels_last) {
        sum_pixels(block, sample, first, count, sums);
        return;
    }
    fw_affine_rows tile =
        tile_at(block, sample, first * planes, 0, count, planes * what->positions);
    tile.pitch = tile.columns;
    if (what->backward)
        state->kernels->sums(&tile, (const double *)block->workspace, sums[0], sums[1]);
    else
        state->kernels->moments(&tile, what->eps, sums[0], sums[1]);
}

static void run_sums(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_partition *cut = &((const fw_channel_state *)job->state)->part_cut;
    const fw_channel_block block = {job, data, tasks->shared, .workspace = workspace};
    for (int64_t task = 0; fw_next_task(tasks, &task);)
        sum_parts(&block, task / cut->count, task % cut->count * cut->length,
                  fw_piece_length(cut, task % cut->count));
}

static bool next_block(fw_channel_block *block, fw_tasks *tasks) {
    const fw_partition *cut = &((const fw_channel_state *)block->job->state)->blocks;
    int64_t task = 0;
    if (!fw_next_task(tasks, &task))
        return false;
    block->set = task / cut->count;
    block->first = task % cut->count * cut->length;
    block->groups = fw_piece_length(cut, task % cut->count);
    return true;
}

static void find_coefficients(const fw_channel_block *block) {
    const fw_channel_state *state = block->job->state;
    (state->what.backward ? state->coefficient_kernels->backward
                          : state->coefficient_kernels->forward)(block);
}

static void run_coefficients(const fw_job *job, char *const *data, fw_tasks *tasks,
                             char *workspace) {
    for (fw_channel_block block = {job, data, tasks->shared, .workspace = workspace};
         next_block(&block, tasks);)
        find_coefficients(&block);
}

static void run_parameter_gradients(const fw_job *job, char *const *data, fw_tasks *tasks,
                                    char *workspace) {
    for (fw_channel_block block = {job, data, tasks->shared, .workspace = workspace};
         next_block(&block, tasks);)
        ((const fw_channel_state *)job->state)->coefficient_kernels->parameter_gradients(&block);
}

static void run_affine(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_channel_state *state = job->state;
    const fw_partition *rows = &state->row_cut, *columns = &state->column_cut;
    const fw_channel_block block = {job, data, tasks->shared, .workspace = workspace};
    for (int64_t task = 0, index[3]; fw_next_task(tasks, &task);) {
        fw_unravel(task, (int64_t[]){columns->count, rows->count, state->sets}, 3, index);
        const fw_affine_rows tile =
            tile_at(&block, index[2], index[1] * rows->length, index[0] * columns->length,
                    fw_piece_length(rows, index[1]), fw_piece_length(columns, index[0]));
        state->kernels->affine(&tile);
    }
}

static void run_all_steps(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_channel_state *state = job->state;
    for (fw_channel_block block = {job, data, tasks->shared, .workspace = workspace};
         next_block(&block, tasks);) {
        for (int64_t layer = 0; layer < state->layers; layer++)
            sum_parts(&block, block.set + layer, block.first * state->parts,
                      block.groups * state->parts);
        find_coefficients(&block);
        for (int64_t layer = state->layers; layer-- > 0;) {
            const fw_affine_rows tile =
                channels_at(&block, block.set + layer, block.first * state->group_size,
                            block.groups * state->group_size);
            state->kernels->affine(&tile);
        }
    }
}

static fw_status add_affine(fw_job *job, fw_channel_state *state) {
    const fw_norm *what = &state->what;
    const int64_t matrices = what->channels_last ? state->sets : 1,
                  columns = what->channels_last ? what->channels : what->positions,
                  elements = job->spans[FW_NORM_INPUT].count;
    state->column_cut = fw_partition_axis(columns, TILE, NARROWEST_TILE);
    state->row_cut = fw_partition_axis(elements / matrices / columns, fw_max(TILE / columns, 1), 1);
    const int64_t tasks = matrices * state->row_cut.count * state->column_cut.count;
    return fw_add_pass(job, (fw_pass){run_affine, tasks, .cost = elements});
}

// Sets `fused` if that takes care of all three steps.
static fw_status add_own_sums(fw_job *job, fw_channel_state *state, bool *fused) {
    const fw_norm *what = &state->what;
    const int64_t elements = job->spans[FW_NORM_INPUT].count,
                  length = state->group_size * what->positions;
    const bool by_channel = what->backward || what->channels_last ||
                            (length > LONGEST_SUM && what->samples * what->groups < MANY_SUMS);
    state->layers = what->samples / state->sets;
    state->parts = by_channel ? state->group_size : 1;
    const int64_t parts = what->groups * state->parts;
    for (int i = 0; i < 2; i++)
        state->sums[i] =
            fw_reserve(&job->shared_size, what->samples * parts * (int64_t)sizeof(double));
    int64_t groups = fw_max(TILE / length / state->layers, 1);
    if (what->channels_last)
        groups = fw_max(PIXEL_CHANNELS / state->group_size, 1);
    while (what->channels_last && groups * state->group_size % FOLDED_CHANNELS)
        groups++;
    const fw_partition blocks = fw_partition_axis(what->groups, groups, 1);
    const int64_t workers = fw_job_workers(job, 2 * elements);
    *fused = workers == 1 || state->sets * blocks.count >= EVEN_SHARE * workers;
    if (*fused) {
        state->blocks = blocks;
        return fw_add_pass(
            job, (fw_pass){run_all_steps, state->sets * blocks.count, .cost = 2 * elements});
    }
    int64_t each = fw_max(TILE * state->parts / length, 1);
    each = what->channels_last ? fw_round_up(each, NARROWEST_TILE) : each;
    // Their centres borrow a block's arrays, which have room for twice so many.
    state->part_cut = fw_partition_axis(parts, fw_min(each, BLOCK_CHANNELS), 1);
    return fw_add_pass(
        job, (fw_pass){run_sums, what->samples * state->part_cut.count, .cost = elements});
}

fw_status fw_schedule_channel_norm(fw_job *job) {
    const fw_norm *what = job->state;
    void *memory = NULL;
    FW_TRY(fw_job_allocate(job, sizeof(fw_channel_state), &memory));
    fw_channel_state *state = job->state = memory;
    const fw_dtype compute = fw_compute_dtype(job->tensors[FW_NORM_INPUT].dtype);
    state->what = *what;
    state->kernels = fw_channel[compute][job->tier];
    state->coefficient_kernels = fw_coefficients[compute][job->tier];
    state->sets = what->per_sample ? what->samples : 1;
    state->group_size = what->channels / what->groups;
    state->layers = 1;
    state->parts = job->spans[FW_NORM_SUMS].count / (state->sets * what->groups);
    state->blocks =
        fw_partition_axis(what->groups, fw_max(BLOCK_CHANNELS / state->group_size, 1), 1);
    const int64_t channels = state->sets * what->channels;
    state->coefficient_pitch = fw_round_up(channels * fw_size_of(compute), FW_ALIGNMENT);
    state->coefficients = fw_reserve(&job->shared_size, FW_COEFFICIENTS * state->coefficient_pitch);
    bool fused = false;
    if (!what->uses_running && !fw_norm_has(job, FW_NORM_SUMS))
        FW_TRY(add_own_sums(job, state, &fused));
    fw_reserve(&job->workspace_size, FW_BLOCK_ARRAYS * state->blocks.length * state->group_size *
                                         (int64_t)sizeof(double));
    if (!fused && fw_norm_has(job, FW_NORM_RESULT)) {
        FW_TRY(fw_add_pass(job, (fw_pass){run_coefficients, state->sets * state->blocks.count,
                                          .cost = COST_PER_CHANNEL * channels}));
        FW_TRY(add_affine(job, state));
    }
    if (!what->backward ||
        !(fw_norm_has(job, FW_NORM_GRAD_WEIGHT) || fw_norm_has(job, FW_NORM_GRAD_BIAS)))
        return FW_OK;
    return fw_add_pass(job, (fw_pass){run_parameter_gradients, state->blocks.count,
                                      .cost = 2 * channels * state->layers});
}
