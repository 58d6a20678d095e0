// Cutting a reduction into tiles and tasks.
//
// One kept axis and one reduced axis are cut into tiles. A kernel folds each tile along its rows or
// across them, whichever is dense, and the tiles' results are merged pairwise. The reduced axes are
// cut by their shape and strides alone, and a result's tiles are shared among tasks only in whole
// subtrees, so the number of threads never changes a bit.
#include "engines/reduce/schedule.h"

#include "base/tier.h"

FW_VARIANT_TABLE(fw_folders, fw_totals, f32, f64, i64);
FW_VARIANT_TABLE(fw_folders, fw_extremes, u8, i8, i16, i32, i64, f32, f64);

enum {
    TASK_ELEMENTS = 16384, // They bury a tile's overhead.
    SHORT_RUN = 2048, // For float64, which has no wider type to be added in, and for a second look.
    STAGED_BYTES = 16384, // Half of L1.
    STAGED_ROWS = 16,     // Of a staged tile that is folded across. That leaves them long.
    WIDEST_TILE = 1024,   // Columns, whose partial results stay in L1.
    TALLEST_TILE = 512,
    LOW_TILE = INT8_MAX + 1, // Rows that a byte can number, or that float64 may add in turn.
    ENOUGH_TASKS = 128,      // To share evenly among few workers. Each leaves a partial result.
    SHORT_AXIS = 64,         // Along a shorter one, folding the lanes is much of the work.
    MOST_WORKERS = 192,      // That the tiles of a large reduction allow for.
    JOINED_COLUMNS = 128,    // What a short kept axis is repeated to.
};

static int64_t byte_stride(const fw_tensor *tensor, int axis) {
    return tensor->strides[axis] * fw_size_of(tensor->dtype);
}

static bool has_index(const fw_reduce_state *state) {
    return state->what.reducer >= FW_FIRST_LARGEST;
}

static void sort_axes(const fw_job *job, fw_reduce_state *state) {
    const fw_reduction *what = &state->what;
    const fw_tensor *x = job->tensors, *outputs = x + job->input_count;
    state->kept.rank = state->reduced.rank = 0;
    state->count = state->repeats = 1;
    for (int axis = x->rank - 1, place = outputs->rank - 1; axis >= 0; axis--) {
        const bool reduced = what->axes >> axis & 1;
        fw_axis next = {.size = x->sizes[axis]};
        bool expanded = true;
        for (int i = 0; i < state->streams; i++) {
            next.strides[i] = byte_stride(&x[i], axis);
            expanded &= next.strides[i] == 0;
        }
        if (reduced) {
            next.strides[FW_INDEX] = has_index(state) ? state->count : 0;
            state->count *= next.size;
            state->repeats *= expanded ? next.size : 1;
            next.size = expanded ? 1 : next.size;
        } else {
            const fw_tensor *last = outputs - 1;
            next.strides[FW_CENTRE] = fw_broadcast_stride(last, x, axis) * fw_size_of(last->dtype);
            for (int i = 0; i < job->tensor_count - job->input_count; i++)
                next.strides[FW_FIRST_OUTPUT + i] = byte_stride(&outputs[i], place);
        }
        place -= !reduced || what->keepdim;
        fw_iterator_add(reduced ? &state->reduced : &state->kept, &next, 0);
    }
    fw_iterator_finish(&state->kept);
    fw_iterator_finish(&state->reduced);
}

static void choose_kernels(const fw_job *job, fw_reduce_state *state) {
    const fw_reduction *what = &state->what;
    const fw_dtype compute = what->storage == FW_BOOL ? FW_UINT8 : fw_compute_dtype(what->storage);
    const bool extreme = what->reducer >= FW_LARGEST;
    state->streams = what->prologue ? job->input_count : 1 + (what->reducer == FW_COMOMENTS);
    state->group = FW_FOLD_GROUP_BYTES >> __builtin_ctzll(fw_size_of(compute));
    state->kernels = (extreme ? fw_extremes : fw_totals)[compute][job->tier];
    state->part_dtypes[0] = extreme || compute == FW_INT64 ? compute : FW_FLOAT64;
    state->part_dtypes[1] = has_index(state) ? FW_INT64 : state->part_dtypes[0];
}

// Whether the two axes make one dense run in all streams.
static bool joins(const fw_job *job, const fw_reduce_state *state, const fw_axis *inner,
                  const fw_axis *outer) {
    bool all = inner->size > 1 && outer->size > 1 && !has_index(state);
    for (int i = 0; i < state->streams && all; i++)
        all = inner->strides[i] == fw_size_of(job->tensors[i].dtype) &&
              outer->strides[i] == inner->strides[i] * inner->size;
    return all;
}

// A short innermost axis makes long rows together with the next, if one is kept and the other
// reduced. Enough rows must be left to repay merging their columns.
static void join_short_axis(const fw_job *job, fw_reduce_state *state) {
    fw_axis *kept = &state->kept.axes[0], *reduced = &state->reduced.axes[0];
    const int64_t group = state->group;
    if (reduced->size < SHORT_AXIS && joins(job, state, reduced, kept) &&
        kept->size * reduced->size >= group &&
        fw_count_from(&state->reduced, 1) >= fw_max(FW_FOLD_ROWS, reduced->size / 4)) {
        state->width = reduced->size;
        state->adjacent = true;
        fw_drop_axes(&state->reduced, 1);
    } else if (kept->size < group && joins(job, state, kept, reduced)) {
        int64_t width = fw_min(JOINED_COLUMNS / kept->size, reduced->size / STAGED_ROWS);
        while (width * kept->size >= group && reduced->size % width)
            width--;
        if (width * kept->size < group)
            return;
        state->width = width;
        reduced->size /= width;
        for (int i = 0; i < state->streams; i++)
            reduced->strides[i] *= width;
    }
}

// A lone result's tiles may span two axes, which suits short rows and transposed inputs.
static bool packs(const fw_reduce_state *state) {
    const fw_axis *axes = state->reduced.axes;
    if (state->kept.axes[0].size > 1 || has_index(state) ||
        axes[0].size * axes[1].size < state->group)
        return false;
    bool awkward = axes[0].size < SHORT_AXIS;
    for (int i = 0; i < state->streams; i++)
        awkward |=
            axes[1].strides[i] != 0 && fw_abs(axes[1].strides[i]) < fw_abs(axes[0].strides[i]);
    return awkward && axes[1].size > 1;
}

// Returns whether a tile goes through any buffer.
static bool choose_access(const fw_job *job, fw_reduce_state *state) {
    const fw_axis *kept = &state->kept.axes[0], *reduced = &state->reduced.axes[0];
    if (state->width == 1 && !state->packed) {
        fw_promote_best_axis(&state->kept, state->group);
        fw_promote_best_axis(&state->reduced, state->group);
    }
    state->along =
        state->packed || (state->width == 1 && fw_runs_along(reduced, kept, state->group));
    const fw_axis *columns = state->along ? reduced : kept, *rows = state->along ? kept : reduced;
    bool staged = state->stages[state->streams].used = state->what.prologue;
    for (int i = 0; i < state->streams; i++) {
        const fw_dtype dtype = job->tensors[i].dtype;
        const int64_t down = state->row_strides[i] =
                          (state->packed ? reduced + 1 : rows)->strides[i],
                      across = state->column_strides[i] =
                          state->width > 1 ? fw_size_of(dtype) : columns->strides[i];
        const bool dense = across == fw_size_of(dtype) && !state->packed;
        // A prologue casts and repeats by itself.
        if (state->what.prologue)
            state->stages[i].used = !dense && (across != 0 || (state->packed && down != 0));
        else
            state->stages[i].used = !dense || dtype != state->what.storage ||
                                    columns->size * state->width < state->group;
        staged |= state->stages[i].used;
    }
    return staged;
}

// `capacity` is that of the buffers, or 0 without any.
static void cut_across(fw_reduce_state *state, int64_t elements, int workers, int64_t capacity) {
    const int64_t size = fw_size_of(state->what.storage), group = state->group;
    const int64_t rows = state->reduced.axes[0].size, results = state->kept.axes[0].size,
                  columns = results * state->width;
    const int64_t tallest = size == 1 || size == 8 ? LOW_TILE : TALLEST_TILE;
    int64_t height = fw_even_length(rows, capacity ? STAGED_ROWS : tallest, FW_FOLD_ROWS);
    int64_t width = fw_even_length(columns, WIDEST_TILE, group);
    // The height allows enough tiles for any number of workers. The width changes no bit, and is
    // cut only for those that there are, since whole rows are the quickest to read.
    const bool takes_turns = state->width > 1 && !state->adjacent;
    const int64_t narrowest = takes_turns ? columns : fw_min(2 * group, columns);
    while (height > LOW_TILE &&
           height * narrowest > fw_max(elements / MOST_WORKERS, TASK_ELEMENTS / 2))
        height = fw_round_up(height / 2, FW_FOLD_ROWS);
    const int64_t most = capacity ? capacity : elements / workers + elements / workers / 5;
    while (width > 2 * group && width * fw_min(height, rows) > most)
        width = fw_round_up(width / 2, group);
    const int64_t fewest = fw_ceil_div(group, state->width),
                  each = takes_turns ? results : fw_max(width / state->width, fewest);
    state->reduced_tiles = fw_cut_iterator(&state->reduced, fw_partition_axis(rows, height, 1), 1);
    state->kept_tiles =
        fw_cut_iterator(&state->kept, fw_partition_axis(results, fw_max(each, 1), fewest), 1);
}

static void cut_along(fw_reduce_state *state, int64_t capacity) {
    const fw_axis *kept = &state->kept.axes[0], *reduced = &state->reduced.axes[0];
    // A transposing copy needs several rows.
    const bool crosswise = fw_abs(kept->strides[0]) < fw_abs(reduced->strides[0]) && kept->size > 1;
    const bool short_runs = fw_size_of(state->what.storage) == 8 || has_index(state);
    const int64_t most =
        fw_min(short_runs ? SHORT_RUN : capacity, crosswise ? capacity / 4 : capacity);
    const fw_partition runs =
        fw_partition_axis(reduced->size, state->packed ? SHORT_AXIS : most, state->group);
    const int64_t rows = fw_max(capacity / runs.length, 1);
    fw_tiles *tiles = &state->reduced_tiles;
    *tiles = fw_cut_iterator(&state->reduced, runs, 1);
    if (state->packed) {
        tiles->rows =
            fw_partition_axis(reduced[1].size, rows, fw_ceil_div(state->group, runs.length));
        tiles->count = tiles->count / reduced[1].size * tiles->rows.count;
    }
    state->kept_tiles = fw_cut_iterator(
        &state->kept, fw_partition_axis(kept->size, fw_min(rows, WIDEST_TILE), 1), 1);
}

static void split_results(fw_reduce_state *state, int64_t elements, int workers) {
    // Few splits leave little to merge on one worker.
    const int64_t share = fw_max(elements / 16, TASK_ELEMENTS),
                  least = fw_task_size(elements, 2 * workers, 1,
                                       fw_min(share, INT64_C(4) * TASK_ELEMENTS)),
                  enough = fw_max(ENOUGH_TASKS, INT64_C(4) * workers);
    const int64_t tile = state->kept_tiles.columns.length * state->width *
                         state->reduced_tiles.columns.length * state->reduced_tiles.rows.length;
    int64_t each = 1, splits = state->reduced_tiles.count;
    while (splits > 1 && (each * tile < least || splits * state->kept_tiles.count > enough)) {
        each *= 2;
        splits = (splits + 1) / 2;
    }
    state->tiles_per_split = each;
    state->splits = splits;
}

static fw_status reserve_workspace(fw_job *job, fw_reduce_state *state) {
    const fw_reduction *what = &state->what;
    const int64_t results = fw_longest_piece(&state->kept_tiles.columns) * state->width,
                  run = fw_longest_piece(&state->reduced_tiles.columns),
                  runs = fw_longest_piece(&state->reduced_tiles.rows);
    const int64_t rows = state->along ? results * runs : run,
                  columns = state->along ? run : fw_max(results, state->group);
    const int64_t levels =
        65 - __builtin_clzll(fw_max(state->tiles_per_split, state->splits)) + (state->repeats > 1);
    int64_t *size = &job->workspace_size;
    for (int i = 0; i <= state->streams; i++) {
        const bool feeds_prologue = what->prologue && i < state->streams;
        if (state->stages[i].used)
            state->stages[i] =
                fw_reserve_tile(size, feeds_prologue ? job->tensors[i].dtype : what->storage, rows,
                                columns, state->packed);
    }
    state->part_bytes = fw_round_up((results + state->group) * 8, FW_ALIGNMENT);
    state->partial_bytes = results * 8;
    state->stack = fw_reserve(size, levels * 2 * state->part_bytes);
    state->centres = fw_reserve(size, state->part_bytes);
    if (what->prologue)
        FW_TRY(fw_finish_chain(what->prologue, state->packed ? 1 : rows,
                               state->packed ? rows * columns : columns, job->spans[0].count));
    state->scratch = fw_reserve(
        size, fw_max(state->part_bytes, what->prologue ? what->prologue->scratch_size : 0));
    if (state->splits > 1)
        fw_reserve(&job->shared_size, state->kept_tiles.count * state->splits *
                                          fw_part_count(what->reducer) * state->partial_bytes);
    return FW_OK;
}

fw_status fw_schedule_reduction(fw_job *job) {
    void *memory = NULL;
    FW_TRY(fw_job_allocate(job, sizeof(fw_reduce_state), &memory));
    fw_reduce_state *state = memory;
    state->what = *(const fw_reduction *)job->state;
    state->width = 1;
    state->adjacent = false;
    job->state = state;
    choose_kernels(job, state);
    sort_axes(job, state);
    const int64_t elements = job->spans[0].count / state->repeats,
                  cost = elements * (state->what.prologue ? 2 : 1);
    const int workers = fw_job_workers(job, cost);
    join_short_axis(job, state);
    state->packed = packs(state);
    const int64_t capacity =
        choose_access(job, state) ? STAGED_BYTES / fw_size_of(state->what.storage) : 0;
    if (state->along)
        cut_along(state, capacity ? capacity : TASK_ELEMENTS);
    else
        cut_across(state, elements, workers, capacity);
    split_results(state, elements, workers);
    FW_TRY(reserve_workspace(job, state));
    const int64_t tiles = state->kept_tiles.count, results = job->spans[job->input_count].count;
    FW_TRY(fw_add_pass(job, (fw_pass){fw_run_reduction, tiles * state->splits, .cost = cost}));
    return fw_add_pass(job, (fw_pass){fw_merge_splits, state->splits > 1 ? tiles : 0,
                                      .cost = results * state->width * state->splits});
}
