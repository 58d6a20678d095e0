// Choosing the separable resampler's layout, order of passes, tiles and buffers.
#include "base/tier.h"
#include "engines/resample/separable/separable.h"

FW_VARIANT_TABLE(fw_combine_kernels, fw_combine, f32, f64, u8, i64);
FW_VARIANT_TABLE(fw_divide_kernel, fw_divide, f32, f64, i64);

enum {
    SMALL_BUFFER = 32 << 10,  // Stays in L1. A tile is this small if that costs nothing.
    LARGE_BUFFER = 256 << 10, // Stays in L2.
    MOST_ELEMENTS = 1 << 18,  // Of either tensor in a tile, so that there are tasks to share.
    MOST_TAPS = 4096,         // In a tile's own table, which then stays in L1.
    LONG_ROW = 4096,          // In bytes: enough for the prefetchers.
    SHORT_ROW = 256,          // In bytes: a shorter one is mostly overhead.
    BATCH_VECTORS = 4,        // As many as the kernel sums at once.
    STAGED_CHANNELS = 32,     // The same, for AVX2's floats.
    HALO_SHARE = 8, // Neighbouring tiles both resample the rows between them: about one in this.
};

// The pass across W is the dearer, so it goes where there are fewer rows. With bytes, whose first
// pass clamps, the order must be PyTorch's.
static void choose_passes(fw_separable *state) {
    const fw_tap_rule *rules = state->walk.rules;
    const int64_t *from = state->from.sizes, *to = state->to.sizes;
    state->goes_across = !fw_is_identity_rule(&rules[2]);
    state->goes_down =
        !fw_is_identity_rule(&rules[0]) || !fw_is_identity_rule(&rules[1]) || !state->goes_across;
    const bool rows_grow = from[FW_AXIS_D] * from[FW_AXIS_H] < to[FW_AXIS_D] * to[FW_AXIS_H];
    const bool divides_sums = state->divisor && !state->walk.transposed;
    state->across_first = state->buffer_dtype == FW_UINT8 || (rows_grow && !divides_sums);
}

// The larger tensor's layout decides, unless it is expanded. Planes whose rows hardly fill a vector
// are quicker when transposed into channels.
static void choose_layout(fw_separable *state) {
    const fw_volume *from = &state->from, *to = &state->to;
    const int64_t lanes = state->kernels->lanes;
    const bool source_decides =
        fw_count_of(from->sizes) >= fw_count_of(to->sizes) && from->strides[FW_AXIS_C] != 0;
    state->channels_last = fw_has_channels_last(source_decides ? from : to);
    if (!state->channels_last) {
        fw_volume both[] = {*from, *to};
        fw_merge_batch(both, 2);
        state->from = both[0];
        state->to = both[1];
        state->channels_last = to->sizes[FW_AXIS_C] >= lanes && state->goes_down &&
                               fw_max(from->sizes[FW_AXIS_W], to->sizes[FW_AXIS_W]) < 2 * lanes;
    }
    const bool narrow = !state->channels_last || to->sizes[FW_AXIS_C] < lanes;
    const int vectors = state->buffer_dtype == FW_UINT8 ? BATCH_VECTORS / 2 : BATCH_VECTORS;
    state->batch = narrow && state->goes_across && lanes > 1 ? vectors * lanes : 0;
    const fw_tap_rule *along = &state->walk.rules[2];
    state->fused = !narrow && fw_has_dense_rows(from, state->channels_last) && state->goes_down &&
                   state->goes_across && !state->across_first && !state->walk.transposed &&
                   along->out - 1 <= (along->in - 1) / along->longest;
}

// Before any cut, one side's rows times the other's length can overflow.
static int64_t capped_product(int64_t a, int64_t b) {
    int64_t product = 0;
    return __builtin_mul_overflow(a, b, &product) ? FW_MAX_BYTES : fw_min(product, FW_MAX_BYTES);
}

// What a tile needs, in elements.
typedef struct {
    int64_t rows; // That go across.
    int64_t source_row, result_row;
    int64_t buffer;
} needs;

static needs needs_of(const fw_separable *state, const int64_t *tile, const int64_t *source) {
    const int64_t width = state->channels_last ? tile[FW_AXIS_C] : 1;
    const int64_t *crossing = state->across_first ? source : tile;
    needs need = {tile[FW_AXIS_N] * (state->channels_last ? 1 : tile[FW_AXIS_C]) *
                      crossing[FW_AXIS_D] * crossing[FW_AXIS_H],
                  source[FW_AXIS_W] * width, tile[FW_AXIS_W] * width, 0};
    if (state->goes_down && state->goes_across && !state->fused)
        need.buffer =
            capped_product(need.rows, state->across_first ? need.result_row : need.source_row);
    return need;
}

static bool fits(const fw_separable *state, const int64_t *tile, bool snugly) {
    int64_t source[FW_VOLUME_RANK];
    fw_estimate_source(&state->walk, tile, source);
    const needs need = needs_of(state, tile, source);
    const int64_t row = fw_max(need.source_row, need.result_row);
    const int64_t size = fw_size_of(state->buffer_dtype);

    if (snugly && state->batch)
        return need.rows < 2 * state->batch ||
               capped_product(need.rows, row) * size <= SMALL_BUFFER;
    if (snugly)
        return (need.buffer ? need.buffer : capped_product(need.rows, row)) * size <= SMALL_BUFFER;
    return fw_max(need.buffer, capped_product(fw_min(need.rows, state->batch), row)) * size <=
               LARGE_BUFFER &&
           fw_max(fw_count_of(tile), fw_count_of(source)) <= MOST_ELEMENTS;
}

// A tile that makes its own table keeps that in the cache too.
static bool fits_with_table(const void *context, const int64_t *tile) {
    const fw_separable *state = context;
    const fw_tap_rule *rule = &state->walk.rules[2];
    int64_t source[FW_VOLUME_RANK];
    fw_estimate_source(&state->walk, tile, source);
    const int64_t outputs = (state->walk.transposed ? source : tile)[FW_AXIS_W];
    return outputs * rule->longest <= MOST_TAPS ||
           (state->walk.transposed && outputs <= HALO_SHARE);
}

static bool fits_snugly(const void *state, const int64_t *tile) { return fits(state, tile, true); }
static bool fits_at_all(const void *state, const int64_t *tile) { return fits(state, tile, false); }

// The positions of the result along an axis that read about `count` of the source.
static int64_t results_for(const fw_separable *state, int axis, int64_t count) {
    const double ratio = (double)state->to.sizes[axis] / (double)state->from.sizes[axis];
    const double results = (double)count * ratio, most = (double)state->to.sizes[axis];
    return fw_max((int64_t)(results < most ? results : most), 1);
}

static int64_t least_with_halo(const fw_separable *state, int axis, int64_t share, int64_t rows) {
    const int64_t longest = state->walk.rules[axis - FW_AXIS_D].longest;
    const int64_t halo = state->walk.transposed ? 2 : longest - 1;
    return results_for(state, axis, fw_max(halo * share, rows));
}

static int64_t least_along_row(const fw_separable *state, int64_t bytes) {
    const int64_t item = fw_size_of(state->buffer_dtype) *
                         (state->channels_last ? state->walk.tiling.tile[FW_AXIS_C] : 1);
    const int64_t items = fw_max(bytes / item, 1);
    return fw_min(items, results_for(state, FW_AXIS_W, items));
}

// Too few for transposing to fill a vector, or to pay where a backward leaves most results zero.
static bool has_few_long_rows(const fw_separable *state) {
    const fw_tap_rule *rule = &state->walk.rules[2];
    const int64_t *sizes = (state->across_first ? &state->from : &state->to)->sizes;
    const bool sparse =
        state->walk.transposed && rule->longest < rule->in / rule->out / FW_SPARSE_TAPS;
    return state->goes_across && fw_has_long_rows(&state->walk) &&
           state->buffer_dtype != FW_UINT8 &&
           (sparse || fw_count_of(sizes) / sizes[FW_AXIS_W] < state->kernels->lanes);
}

static int64_t cut_tiles(fw_separable *state, int workers) {
    fw_tiling *tiling = &state->walk.tiling;
    *tiling = fw_start_tiling(state->to.sizes);
    if (has_few_long_rows(state))
        fw_cut_tiles(tiling, &(fw_halving){FW_AXIS_W, 1}, 1, fits_with_table, state);
    // Cutting channels that lie last would leave rows that are not dense.
    const bool in_place = fw_has_dense_rows(&state->from, state->channels_last) ||
                          fw_has_dense_rows(&state->to, state->channels_last);
    int64_t channels = 1;
    if (state->channels_last)
        channels = in_place ? FW_MAX_BYTES : STAGED_CHANNELS;
    const bool halos = state->across_first && state->goes_down && state->goes_across;
    const fw_halving cheap[] = {
        {FW_AXIS_N, 1},
        {FW_AXIS_C, channels},
        {FW_AXIS_D, 1},
        {FW_AXIS_H, fw_max(state->batch, 1)},
        {FW_AXIS_W, state->batch ? FW_MAX_BYTES : least_along_row(state, SMALL_BUFFER / 2)}};
    const int64_t share = fw_task_size(fw_count_of(tiling->sizes), workers, 1, FW_MAX_BYTES);
    fw_cut_tiles(tiling, cheap, halos ? 2 : FW_COUNT(cheap), fits_snugly, state);
    // Long rows are cut along W instead, so that no two tiles make the same table.
    const int64_t count =
        fw_limit_tiles(tiling, cheap, fw_has_long_rows(&state->walk) ? 0 : 2, share);
    if (fw_count_of(tiling->tile) <= share && fits_at_all(state, tiling->tile))
        return count;
    const fw_halving dear[] = {
        {FW_AXIS_W, least_along_row(state, LONG_ROW)},
        {FW_AXIS_D, halos ? least_with_halo(state, FW_AXIS_D, HALO_SHARE / 2, 1) : 1},
        {FW_AXIS_H, halos ? least_with_halo(state, FW_AXIS_H, HALO_SHARE, state->batch) : 8},
        {FW_AXIS_W, least_along_row(state, SHORT_ROW)},
        {FW_AXIS_N, 1},
        {FW_AXIS_C, channels},
        {FW_AXIS_D, 1},
        {FW_AXIS_H, 1},
        {FW_AXIS_W, 1}};
    fw_cut_tiles(tiling, dear, FW_COUNT(dear), fits_at_all, state);
    return fw_limit_tiles(tiling, dear, FW_COUNT(dear), share);
}

// The side that is divided or spread to is staged in the compute dtype, if `computed`.
static fw_stage stage(fw_job *job, const fw_volume *volume, const int64_t *sizes, bool computed) {
    const fw_separable *state = job->state;
    if (!computed && fw_has_dense_rows(volume, state->channels_last))
        return (fw_stage){.dtype = volume->dtype};
    return fw_reserve_volume(&job->workspace_size, computed ? state->buffer_dtype : volume->dtype,
                             fw_count_of(sizes), state->channels_last);
}

fw_status fw_schedule_separable(fw_job *job) {
    const fw_weighted_sums *sums = job->state;
    const int last = job->tensor_count - 1;
    const int64_t cost = job->spans[0].count + job->spans[last].count;
    FW_TRY(fw_job_allocate(job, sizeof(fw_separable), &job->state));
    fw_separable *state = job->state;
    state->from = fw_volume_of(&job->tensors[0], sums->taps.axes);
    state->to = fw_volume_of(&job->tensors[last], sums->taps.axes);
    state->divisor = sums->divisor;
    state->buffer_dtype = fw_compute_dtype(state->to.dtype);
    state->kernels = fw_combine[state->buffer_dtype][job->tier];
    state->divide = state->divisor ? *fw_divide[state->buffer_dtype][job->tier] : NULL;
    fw_start_walk(&state->walk, &sums->taps);
    choose_passes(state);
    choose_layout(state);
    const int64_t tiles = cut_tiles(state, fw_job_workers(job, cost));

    const int64_t *tile = state->walk.tiling.tile, size = fw_size_of(state->buffer_dtype);
    int64_t source[FW_VOLUME_RANK];
    const bool divides = state->divisor != 0, transposed = state->walk.transposed;
    state->walk.spreads = transposed && has_few_long_rows(state);
    FW_TRY(fw_make_tables(job, &state->walk, state->buffer_dtype, source));
    const bool widens = state->walk.spreads && state->to.dtype != state->buffer_dtype;
    state->source = stage(job, &state->from, source, divides && transposed);
    state->result = stage(job, &state->to, tile, (divides && !transposed) || widens);
    const needs need = needs_of(state, tile, source);
    const int64_t item = fw_min(need.rows, state->batch) * size;
    state->buffer = fw_reserve(&job->workspace_size, need.buffer * size);
    state->batch_source = fw_reserve(&job->workspace_size, item * need.source_row);
    state->batch_result = fw_reserve(&job->workspace_size, item * need.result_row);
    return fw_add_pass(job, (fw_pass){fw_run_separable, tiles, .cost = cost});
}
