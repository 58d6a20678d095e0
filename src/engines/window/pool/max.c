// The forward of max pooling. Planes that the kernel cannot take as they are get transposed, to
// make their channels its lanes.
#include "base/tier.h"
#include "engines/window/pool/kernels.h"
#include "engines/window/window.h"
#include "loops/stage.h"
#include "loops/walk.h"

FW_VARIANT_TABLE(fw_max_kernel, fw_max_search, f32, f64, i32, i64);

enum { SOURCE, VALUES, INDICES, TENSORS };
enum {
    STAGED_CHANNELS = 32,   // Whole vectors on every tier.
    TILE_BYTES = 128 << 10, // Stays in L2.
    SHORT_ROW = 32,         // Windows, below which a row's cut is mostly halo,
    LONG_ROW = 256,         // or mostly overhead, if they are the lanes.
    WHOLE_PER_CUT = 6,      // A window that the padding cuts takes as long as so many others.
};

typedef struct {
    fw_walk walk;
    const fw_max_kernel *kernel;
    fw_max_windows windows;
    fw_volume volumes[TENSORS];
    fw_stage stages[TENSORS];
} max_state;

// Short integers are widened as they are staged.
static fw_dtype kernel_dtype(fw_dtype dtype) {
    return fw_holds(FW_INT32, dtype) ? FW_INT32 : dtype;
}

static bool serves_as_it_is(const max_state *state, const fw_volume *volume) {
    if (state->windows.planar)
        return volume->strides[FW_AXIS_W] == fw_size_of(volume->dtype);
    return kernel_dtype(volume->dtype) == volume->dtype &&
           volume->sizes[FW_AXIS_C] >= state->kernel->lanes &&
           (volume->sizes[FW_AXIS_C] == 1 || fw_has_channels_last(volume));
}

// Windows make better lanes than channels do if few of them are cut by the padding, or if there are
// too few channels. Failing both, the taps of a large window do.
static void choose_lanes(max_state *state) {
    const fw_tap_rule *rule = &state->walk.rules[2];
    const fw_volume *source = &state->volumes[SOURCE];
    const int64_t kernel = rule->window.kernel, stride = rule->window.stride;
    const int64_t lanes = state->kernel->lanes, channels = source->sizes[FW_AXIS_C];
    const int64_t cut = 2 * fw_ceil_div(rule->window.padding, fw_max(stride, 1));
    const int64_t whole = rule->out - cut;
    const bool suits = stride == 1 || (stride == 2 && kernel > 1 && rule->window.dilation == 1);
    const bool pays = fw_has_channels_last(source)
                          ? 2 * channels < lanes
                          : channels < lanes || whole >= WHOLE_PER_CUT * cut;
    const bool side_by_side = suits && whole >= lanes && pays;
    const int64_t taps =
        rule->longest * state->walk.rules[1].longest * state->walk.rules[0].longest;
    const bool large = taps >= FW_LARGE_WINDOW && rule->longest > lanes &&
                       rule->window.dilation == 1 && 2 * channels <= lanes;
    state->windows.planar = state->kernel->takes_planes && (side_by_side || large);
    state->windows.kernel = side_by_side ? kernel : 0;
    state->windows.stride = stride;
}

static bool fits(const void *context, const int64_t *tile) {
    const max_state *state = context;
    const int64_t size = fw_size_of(kernel_dtype(state->volumes[SOURCE].dtype));
    int64_t source[FW_VOLUME_RANK];
    fw_estimate_source(&state->walk, tile, source);
    return fw_count_of(source) * size + fw_count_of(tile) * (size + 8) <= TILE_BYTES;
}

static fw_status describe_windows(const fw_job *job, max_state *state) {
    const fw_dtype dtype = state->volumes[SOURCE].dtype;
    int64_t stride = 1, reach = 0;
    for (int i = FW_SPATIAL_AXES - 1; i >= 0; stride *= state->walk.rules[i--].in) {
        const fw_tap_rule *rule = &state->walk.rules[i];
        state->windows.dilations[i] =
            rule->longest > 1 ? fw_min(rule->window.dilation, rule->in) : 1;
        state->windows.index_strides[i] = stride;
        reach += (rule->longest - 1) * stride;
    }
    state->windows.lowest = dtype == FW_UINT8 ? 0 : INT64_MIN >> (64 - 8 * fw_size_of(dtype));
    return reach < INT32_MAX - FW_ALIGNMENT
               ? FW_OK
               : FW_FAIL(job, FW_ERROR_NOT_SUPPORTED, "a window spans more than %s positions",
                         "2^31");
}

static void run(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const max_state *state = job->state;
    const bool has_indices = job->tensor_count == TENSORS;
    fw_walk_tile tile;
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        fw_open_tile(&state->walk, task, workspace, &tile);
        const fw_volume source = fw_crop(&state->volumes[SOURCE], data[SOURCE], &tile.source),
                        values = fw_crop(&state->volumes[VALUES], data[VALUES], &tile.result),
                        indices = fw_crop(&state->volumes[INDICES],
                                          data[has_indices ? INDICES : VALUES], &tile.result);
        const fw_volume from = fw_stage_volume_in(job->tier, &state->stages[SOURCE], workspace,
                                                  &source),
                        best = fw_staged_volume(&state->stages[VALUES], workspace, &values);
        fw_volume places = fw_staged_volume(&state->stages[INDICES], workspace, &indices);
        // Unwanted ones overwrite each other, and so stay in L1.
        for (int axis = 0; axis < FW_VOLUME_RANK && !has_indices; axis++)
            places.strides[axis] *= axis == (state->windows.planar ? FW_AXIS_W : FW_AXIS_C);
        state->kernel->run(&best, &places, &from, tile.tables, &state->windows);
        fw_stage_volume_out(job->tier, &values, &best);
        if (has_indices)
            fw_stage_volume_out(job->tier, &indices, &places);
    }
}

fw_status fw_schedule_max(fw_job *job) {
    const fw_tap_rules *taps = &((const fw_max_pooling *)job->state)->taps;
    FW_TRY(fw_job_allocate(job, sizeof(max_state), &job->state));
    max_state *state = job->state;
    fw_start_walk(&state->walk, taps);
    fw_volume *volumes = state->volumes;
    for (int i = 0; i < TENSORS; i++)
        volumes[i] = fw_volume_of(&job->tensors[i < job->tensor_count ? i : VALUES], taps->axes);
    fw_merge_batch(volumes, TENSORS);
    volumes[INDICES].dtype = FW_INT64;
    const fw_dtype dtype = kernel_dtype(volumes[SOURCE].dtype);
    state->kernel = fw_max_search[fw_compute_dtype(dtype)][job->tier];
    FW_TRY(describe_windows(job, state));
    choose_lanes(state);
    const bool planar = state->windows.planar;

    fw_tiling *tiling = &state->walk.tiling;
    *tiling = fw_start_tiling(volumes[VALUES].sizes);
    const bool last = fw_has_channels_last(&volumes[SOURCE]);
    const int64_t planes = planar ? 1 : STAGED_CHANNELS;
    const fw_halving cuts[] = {{FW_AXIS_N, 1},
                               {FW_AXIS_C, last ? FW_MAX_BYTES : planes},
                               {FW_AXIS_D, 1},
                               {FW_AXIS_H, 4},
                               {FW_AXIS_W, planar ? LONG_ROW : SHORT_ROW},
                               {FW_AXIS_H, 1},
                               {FW_AXIS_W, 1},
                               {FW_AXIS_C, last ? FW_MAX_BYTES : state->kernel->lanes}};
    const int64_t count = job->spans[VALUES].count, cost = job->spans[SOURCE].count + 4 * count;
    fw_cut_tiles(tiling, cuts, FW_COUNT(cuts), fits, state);
    const int64_t tiles = fw_limit_tiles(tiling, cuts, FW_COUNT(cuts),
                                         fw_task_size(count, fw_job_workers(job, cost), 1, count));

    int64_t source[FW_VOLUME_RANK];
    FW_TRY(fw_make_tables(job, &state->walk, FW_FLOAT64, source));
    // After a cut the last tile may have too few channels for a vector.
    const bool cut = !planar && tiling->counts[FW_AXIS_C] > 1;
    for (int i = 0; i < TENSORS; i++)
        state->stages[i] =
            !cut && i < job->tensor_count && serves_as_it_is(state, &volumes[i])
                ? (fw_stage){.used = false}
                : fw_reserve_volume(&job->workspace_size, kernel_dtype(volumes[i].dtype),
                                    fw_count_of(i == SOURCE ? source : tiling->tile), !planar);
    return fw_add_pass(job, (fw_pass){run, tiles, .cost = cost});
}
