// The backward of max pooling. A task clears a band of the result, along the outermost spatial
// axis, and scatters into it. Usually only the windows over a band can point into it. If the
// inspection finds an index outside its window, or -1, every band looks at them all.
#include <inttypes.h>

#include "base/tier.h"
#include "engines/window/pool/kernels.h"
#include "engines/window/window.h"
#include "loops/stage.h"
#include "loops/tiling.h"

FW_VARIANT_TABLE(fw_scatter_kernels, fw_scatter, f32, f64);

enum { GRADIENTS, INDICES, RESULT };
enum {
    TILE_ELEMENTS = 1 << 16, // They stay in L2 from being cleared to being added to.
    MOST_BANDS = 256,        // Which bounds the time that stray indices can take.
    LEAST_SLICE = 64,        // Thinner ones cost more to inspect one by one than bands save.
    HALO_SHARE = 8,          // Two bands read the windows on their border: about one in this.
    SPARSE = 16, // Results for each gradient, beyond which clearing and rounding take longest.
    LAST_CHANNELS = 64, // Fewer would leave runs too short for the prefetchers.
};

typedef struct {
    int axis; // Along which the bands lie.
    const fw_tap_rule *rule;
    int64_t least_index;
    const fw_scatter_kernels *kernels;
    fw_volume volumes[3];
    fw_tiling tiling;
    int64_t slice; // Positions in a band of thickness 1.
    fw_stage stage;
    bool sparse; // Few halves get a gradient, so they are first tried without the stage.
} backward_state;

// The gradients of a tile's channels: all, or those whose windows lie over its band.
static fw_region source_of(const backward_state *state, const fw_region *tile, bool all) {
    const int axis = state->axis;
    fw_region source = *tile;
    for (int i = FW_AXIS_D; i < FW_VOLUME_RANK; i++) {
        source.begin[i] = 0;
        source.sizes[i] = state->volumes[GRADIENTS].sizes[i];
    }
    if (!all) {
        const fw_range reach =
            fw_reach(state->rule, true, (fw_range){tile->begin[axis], tile->sizes[axis]});
        source.begin[axis] = reach.first;
        source.sizes[axis] = reach.count;
    }
    return source;
}

static bool stays_in_windows(const backward_state *state, char *data, fw_region source) {
    const int axis = state->axis;
    const fw_tap_rule *rule = state->rule;
    const int64_t end = source.begin[axis] + source.sizes[axis];
    for (source.sizes[axis] = 1; source.begin[axis] < end; source.begin[axis]++) {
        const fw_range span = rule->span(rule, source.begin[axis]);
        const fw_volume slice = fw_crop(&state->volumes[INDICES], data, &source);
        if (!state->kernels->within(&slice, span.first * state->slice,
                                    (span.first + span.count) * state->slice))
            return false;
    }
    return true;
}

static fw_finding report(const fw_job *job, const fw_volume *indices, int64_t positions) {
    const backward_state *state = job->state;
    fw_iterator iterator;
    fw_iterate_volumes(&iterator, indices, indices);
    const fw_tiles each =
        fw_cut_iterator(&iterator, fw_partition_axis(iterator.axes[0].size, 1, 1), 1);
    fw_cursor at;
    int64_t index = 0;
    fw_seek_tiles(&at, &iterator, &each, 0, each.count);
    while (index >= state->least_index && index < positions && fw_next_tile(&at))
        index = *(const int64_t *)(indices->data + at.offsets[FW_TO]);
    (void)FW_FAIL(job, FW_ERROR_VALUE,
                  "`indices` holds %" PRId64 ", which is out of range for the %" PRId64
                  " positions in a channel of `self`",
                  index, positions);
    return FW_INVALID;
}

static void inspect(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    (void)workspace;
    const backward_state *state = job->state;
    const fw_tiling *tiling = &state->tiling;
    const int axis = state->axis;
    const int64_t positions = state->slice * tiling->sizes[axis];
    char *given = data[job->input_count - 1];
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        const fw_region tile = fw_tile_region(tiling, task),
                        source = source_of(state, &tile, false);
        const fw_volume indices = fw_crop(&state->volumes[INDICES], given, &source);
        if (tiling->counts[axis] > 1 ? stays_in_windows(state, given, source)
                                     : state->kernels->within(&indices, 0, positions))
            continue;
        if (!state->kernels->within(&indices, state->least_index, positions)) {
            tasks->finding = report(job, &indices, positions);
            return;
        }
        tasks->finding = FW_UNUSUAL;
    }
}

// The windows that lie wholly over the band. They come between those that straddle its edges.
static fw_range inner_windows(const backward_state *state, const fw_region *tile, fw_range all) {
    const int axis = state->axis;
    const fw_tap_rule *rule = state->rule;
    const int64_t begin = tile->begin[axis], end = begin + tile->sizes[axis];
    if (begin > 0) {
        const fw_range before = fw_reach(rule, true, (fw_range){0, begin});
        all = (fw_range){fw_max(before.count, all.first),
                         all.first + all.count - fw_max(before.count, all.first)};
    }
    if (end < rule->in)
        all.count = fw_min(all.count,
                           fw_reach(rule, true, (fw_range){end, rule->in - end}).first - all.first);
    return (fw_range){all.first, fw_max(all.count, 0)};
}

static bool scatter_tile(const fw_job *job, char *const *data, const fw_region *tile,
                         const fw_volume *sums, bool usual) {
    const backward_state *state = job->state;
    fw_clear_volume(job->tier, sums);
    const int axis = state->axis;
    fw_region source = source_of(state, tile, !usual);
    const fw_range all = {source.begin[axis], source.sizes[axis]};
    const fw_range inner = usual ? inner_windows(state, tile, all) : (fw_range){all.first, 0};
    const int64_t ends[] = {all.first, inner.first, inner.first + inner.count,
                            all.first + all.count};
    for (int part = 0; part < 3; part++) {
        source.begin[axis] = ends[part];
        source.sizes[axis] = ends[part + 1] - ends[part];
        if (source.sizes[axis] == 0)
            continue;
        const fw_volume gradients = fw_crop(&state->volumes[GRADIENTS], data[0], &source),
                        indices =
                            fw_crop(&state->volumes[INDICES], data[job->input_count - 1], &source);
        if (!state->kernels->scatter(sums, tile->begin[axis] * state->slice, &gradients, &indices,
                                     part != 1))
            return false;
    }
    return true;
}

static void run(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const backward_state *state = job->state;
    bool sparse = state->sparse; // Once two gradients have met, others are likely to.
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        const fw_region tile = fw_tile_region(&state->tiling, task);
        const fw_volume result = fw_crop(&state->volumes[RESULT], data[job->input_count], &tile),
                        sums = fw_staged_volume(&state->stage, workspace, &result);
        const bool usual = tasks->finding == FW_USUAL;
        sparse = sparse && scatter_tile(job, data, &tile, &result, usual);
        if (sparse)
            continue;
        scatter_tile(job, data, &tile, &sums, usual);
        fw_stage_volume_out(job->tier, &result, &sums);
    }
}

fw_status fw_schedule_max_backward(fw_job *job) {
    const fw_max_pooling *pooling = job->state;
    FW_TRY(fw_job_allocate(job, sizeof(backward_state), &job->state));
    backward_state *state = job->state;
    const int axes = pooling->taps.axes, axis = state->axis = FW_VOLUME_RANK - axes,
              output = job->input_count;
    state->rule = &pooling->taps.rules[axis - FW_AXIS_D];
    state->least_index = pooling->least_index;
    fw_volume *volumes = state->volumes, *result = &volumes[RESULT];
    volumes[GRADIENTS] = fw_volume_of(&job->tensors[0], axes);
    volumes[INDICES] = fw_volume_of(&job->tensors[output - 1], axes);
    *result = fw_volume_of(&job->tensors[output], axes);
    const fw_dtype compute = fw_compute_dtype(result->dtype);
    state->kernels = fw_scatter[compute][job->tier];

    const bool last = fw_has_channels_last(result);
    state->slice = result->sizes[FW_AXIS_W] * (axis == FW_AXIS_D ? result->sizes[FW_AXIS_H] : 1);
    const bool banded = state->slice * (last ? result->sizes[FW_AXIS_C] : 1) >= LEAST_SLICE;
    const int64_t thinnest = banded ? fw_ceil_div(result->sizes[axis], MOST_BANDS) : FW_MAX_BYTES,
                  shared = state->rule->longest - 1;
    // The last two are only for the sake of idle workers.
    const fw_halving cuts[] = {{FW_AXIS_N, 1},
                               {FW_AXIS_C, last ? LAST_CHANNELS : 1},
                               {axis, fw_max(thinnest, HALO_SHARE * shared)},
                               {axis, fw_max(thinnest, shared + 1)},
                               {FW_AXIS_C, FW_ALIGNMENT / fw_size_of(result->dtype)}};
    const int64_t count = job->spans[output].count, cost = count + 4 * job->spans[0].count;
    state->tiling = fw_start_tiling(result->sizes);
    fw_limit_tiles(&state->tiling, cuts, FW_COUNT(cuts) - 2, TILE_ELEMENTS);
    const int64_t tiles = fw_limit_tiles(&state->tiling, cuts, FW_COUNT(cuts),
                                         fw_task_size(count, fw_job_workers(job, cost), 1, count));
    state->stage = result->dtype == compute && fw_position_step(result)
                       ? (fw_stage){.used = false}
                       : fw_reserve_volume(&job->workspace_size, compute,
                                           fw_count_of(state->tiling.tile), last);
    state->sparse = result->dtype != compute && fw_position_step(result) &&
                    count >= SPARSE * job->spans[0].count;
    FW_TRY(fw_add_pass(job, (fw_pass){inspect, tiles, cost, .inspects = 1U << (output - 1)}));
    return fw_add_pass(job, (fw_pass){run, tiles, .cost = cost});
}
