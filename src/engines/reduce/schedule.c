// Cutting a reduction into tiles and tasks.
//
// One kept axis and one reduced axis are cut into tiles. A kernel folds each tile along its rows or
// across them, whichever is dense, and the tiles' results are merged pairwise. The tiles depend on
// the shape and strides alone, and a result's tiles are shared among tasks only in whole subtrees,
// so the number of threads never changes a bit.
#include "engines/reduce/schedule.h"

#include "base/tier.h"

FW_DECLARE_FLOAT_VARIANTS(fw_folders, fw_totals)
FW_DECLARE_VARIANTS(fw_folders, fw_totals, i64)
FW_DECLARE_REAL_VARIANTS(fw_folders, fw_extremes)

enum {
    LONGEST_RUN = 16384,
    SHORT_RUN = 2048, // For float64, which has no wider type to be added in, and for a second look.

    TALLEST_TILE = 512,
    STAGED_BYTES = 16384,
    STAGED_ROWS = 16,
    ENOUGH_TASKS = 128,
    TASK_ELEMENTS = 16384,
};

static int64_t byte_stride(const fw_tensor *tensor, int axis) {
    return tensor->strides[axis] * fw_size_of(tensor->dtype);
}

static void sort_axes(const fw_job *job, fw_reduce_state *state) {
    const fw_tensor *centre = &job->tensors[job->input_count - 1];
    const fw_reduction *what = &state->what;
    const fw_tensor *x = &job->tensors[0], *y = &job->tensors[what->reducer == FW_COMOMENTS];
    state->kept.rank = state->reduced.rank = 0;
    state->count = 1;
    for (int axis = x->rank - 1, place = job->tensors[job->input_count].rank - 1; axis >= 0;
         axis--) {
        const bool reduced = what->axes >> axis & 1;
        fw_axis next = {x->sizes[axis], {byte_stride(x, axis), byte_stride(y, axis)}};
        if (reduced) {
            next.strides[FW_INDEX] = what->reducer >= FW_FIRST_LARGEST ? state->count : 0;
            state->count *= next.size;
        } else {
            next.strides[FW_CENTRE] =
                fw_broadcast_stride(centre, x, axis) * fw_size_of(centre->dtype);
            for (int i = job->input_count; i < job->tensor_count; i++)
                next.strides[FW_FIRST_OUTPUT + i - job->input_count] =
                    byte_stride(&job->tensors[i], place);
        }
        place -= !reduced || what->keepdim;
        fw_iterator_add(reduced ? &state->reduced : &state->kept, &next, FW_X);
    }
    fw_iterator_finish(&state->kept);
    fw_iterator_finish(&state->reduced);
}

static void choose_kernels(fw_job *job, fw_reduce_state *state) {
    static const fw_folders *const totals[FW_DTYPE_COUNT][FW_TIER_COUNT] = {
        FW_FLOAT_VARIANTS(fw_totals), [FW_INT64] = FW_VARIANTS(fw_totals, i64)};
    static const fw_folders *const extremes[FW_DTYPE_COUNT][FW_TIER_COUNT] = {
        FW_REAL_VARIANTS(fw_extremes)};
    const fw_reduction *what = &state->what;
    const fw_dtype compute = what->storage == FW_BOOL ? FW_UINT8 : fw_compute_dtype(what->storage);
    state->group = FW_FOLD_GROUP_BYTES >> __builtin_ctzll(fw_size_of(compute));
    const bool extreme = what->reducer >= FW_LARGEST;
    state->folder = &(extreme ? extremes : totals)[compute][job->tier]->folders[what->reducer];
    state->part_dtypes[0] = extreme || compute == FW_INT64 ? compute : FW_FLOAT64;
    state->part_dtypes[1] = what->reducer >= FW_FIRST_LARGEST ? FW_INT64 : state->part_dtypes[0];
    const fw_pointwise_loops *loops = fw_find_loops(compute, &job->tier);
    state->map = loops->loops[what->map];
    state->map_shift = loops->block_shift;
}

// `capacity` is that of the buffer, or 0 without one.
static void cut_across(fw_reduce_state *state, int64_t elements, int64_t capacity) {
    enum { FEWEST_TILES = 4, LOW_TILE = INT8_MAX + 1 };
    const int64_t size = fw_size_of(state->what.storage), group = state->group;
    const int64_t rows = state->reduced.axes[0].size, columns = state->kept.axes[0].size;
    const int64_t tallest = capacity                 ? STAGED_ROWS
                            : size == 1 || size == 8 ? LOW_TILE
                                                     : TALLEST_TILE;
    int64_t height = fw_even_length(rows, tallest, FW_FOLD_ROWS);
    int64_t width = fw_even_length(columns, FW_WIDEST_FOLD, group);
    // Smaller tiles make enough tasks, or fit the buffer. Whole rows are the quickest to read.
    while (height > LOW_TILE &&
           elements < FEWEST_TILES * (height - FW_FOLD_ROWS) * fw_min(width, columns))
        height = fw_round_up(height / 2, FW_FOLD_ROWS);
    while (width > 4 * group &&
           width * fw_min(height, rows) > (capacity ? capacity : elements * 3 / 5))
        width = fw_round_up(width / 2, group);
    state->reduced_cut = fw_partition_axis(rows, height, 1);
    state->kept_cut = fw_partition_axis(columns, width, group);
}

static void cut_tiles(const fw_job *job, fw_reduce_state *state) {
    const int64_t size = fw_size_of(state->what.storage);
    const int64_t group = state->group;
    fw_promote_best_axis(&state->kept, group);
    fw_promote_best_axis(&state->reduced, group);
    const fw_axis *kept = &state->kept.axes[0], *reduced = &state->reduced.axes[0];
    state->along = fw_runs_along(reduced, kept, group);
    const fw_axis *columns = state->along ? reduced : kept;
    for (int i = 0; i < 2; i++) {
        const bool used = i == FW_X || state->what.reducer == FW_COMOMENTS;
        state->staged[i] = used && (columns->size < group || columns->strides[i] != size ||
                                    job->tensors[i].dtype != state->what.storage ||
                                    state->what.dtype != state->what.storage || state->map);
    }
    const bool staged = state->staged[FW_X] || state->staged[FW_Y];
    const int64_t capacity = staged ? STAGED_BYTES / size : TASK_ELEMENTS;
    if (state->along) {
        // A transposing copy needs several rows.
        const bool crosswise =
            fw_abs(kept->strides[FW_X]) < fw_abs(reduced->strides[FW_X]) && kept->size > 1;
        const int64_t run =
            fw_min(size == 8 || state->what.reducer >= FW_FIRST_LARGEST ? SHORT_RUN : LONGEST_RUN,
                   crosswise ? capacity / 4 : capacity);
        state->reduced_cut = fw_partition_axis(reduced->size, run, group);
        const int64_t rows = kept->size == 1 ? 1 : fw_max(capacity / state->reduced_cut.length, 1);
        state->kept_cut = fw_partition_axis(kept->size, fw_min(rows, FW_WIDEST_FOLD), 1);
    } else {
        cut_across(state, job->spans[0].count, staged ? capacity : 0);
    }
    state->result_tiles = fw_count_tiles(&state->kept, &state->kept_cut, state->kept_tiles);
    state->tiles_per_result =
        fw_count_tiles(&state->reduced, &state->reduced_cut, state->reduced_tiles);
}

static void split_results(fw_reduce_state *state, int64_t elements) {
    // A split along has few results to merge, and so can be small enough to share evenly.
    const int64_t share = elements / (state->along ? 64 : 16),
                  least = fw_min(fw_max(share, TASK_ELEMENTS), INT64_C(4) * TASK_ELEMENTS);
    const int64_t tile = state->kept_cut.length * state->reduced_cut.length;
    int64_t each = 1, splits = state->tiles_per_result;
    while (splits > 1 && (each * tile < least || splits * state->result_tiles > ENOUGH_TASKS)) {
        each *= 2;
        splits = (splits + 1) / 2;
    }
    state->tiles_per_split = each;
    state->splits = splits;
}

static void reserve_workspace(fw_job *job, fw_reduce_state *state) {
    const int64_t results = fw_longest_piece(&state->kept_cut),
                  run = fw_longest_piece(&state->reduced_cut);
    const int64_t rows = state->along ? results : run, columns = state->along ? run : results;
    const int64_t levels = 65 - __builtin_clzll(fw_max(state->tiles_per_split, state->splits));
    int64_t *size = &job->workspace_size;
    const int64_t group = state->group;
    state->part_bytes = fw_round_up((results + group) * 8, FW_ALIGNMENT);
    state->stack = fw_reserve(size, levels * 2 * state->part_bytes);
    state->centres = fw_reserve(size, state->part_bytes);
    state->pitch = fw_round_up(columns * fw_size_of(state->what.storage), FW_MAX_PAIR_BYTES);
    // An odd number of lines keeps a column's elements out of one cache set.
    state->pitch += state->pitch % FW_CROWDED_PITCH ? 0 : FW_ALIGNMENT;
    for (int i = 0; i < 2; i++)
        state->buffers[i] = fw_reserve(size, state->staged[i] ? rows * state->pitch : 0);
    const fw_dtype given = job->tensors[0].dtype, dtype = state->what.dtype;
    state->scratch[0] =
        fw_reserve(size, fw_max(state->part_bytes, given != dtype || dtype != state->what.storage
                                                       ? rows * columns * fw_size_of(given)
                                                       : 0));
    state->scratch[1] = fw_reserve(size, given != dtype && dtype != state->what.storage
                                             ? rows * columns * fw_size_of(dtype)
                                             : 0);
    state->partial_bytes = results * 8;
    if (state->splits > 1)
        state->partials = fw_reserve(&job->shared_size, state->result_tiles * state->splits * 2 *
                                                            state->partial_bytes);
}

fw_status fw_schedule_reduction(fw_job *job) {
    const int64_t elements = job->spans[0].count;
    void *memory = NULL;
    FW_TRY(fw_job_allocate(job, sizeof(fw_reduce_state), &memory));
    fw_reduce_state *state = memory;
    state->what = *(const fw_reduction *)job->state;
    job->state = state;
    choose_kernels(job, state);
    sort_axes(job, state);
    cut_tiles(job, state);
    split_results(state, elements);
    reserve_workspace(job, state);
    FW_TRY(fw_add_pass(
        job, (fw_pass){fw_run_reduction, state->result_tiles * state->splits, .cost = elements}));
    return fw_add_pass(job, (fw_pass){fw_merge_splits, state->splits > 1 ? state->result_tiles : 0,
                                      .cost = job->spans[job->input_count].count * state->splits});
}
