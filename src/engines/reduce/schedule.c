// Cutting a reduction into tiles and tasks.
#include <math.h>

#include "base/tier.h"
#include "engines/reduce/reduce.h"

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

void fw_infer_reduction(fw_plan *plan, fw_dtype first, fw_dtype second) {
    const fw_reduction *what = &((fw_reduce_state *)plan->state)->what;
    const fw_tensor *x = &plan->tensors[0];
    for (int i = plan->input_count; i < plan->tensor_count; i++) {
        fw_tensor *result = &plan->tensors[i];
        result->dtype = i == plan->input_count ? first : second;
        result->rank = 0;
        for (int axis = 0; axis < x->rank; axis++)
            if (what->keepdim || !(what->axes >> axis & 1))
                result->sizes[result->rank++] = what->axes >> axis & 1 ? 1 : x->sizes[axis];
        fw_set_contiguous_strides(result);
    }
}

static int64_t byte_stride(const fw_tensor *tensor, int axis) {
    return tensor->strides[axis] * fw_size_of(tensor->dtype);
}

static void sort_axes(const fw_plan *plan, fw_reduce_state *state, const fw_tensor *centre) {
    const fw_reduction *what = &state->what;
    const fw_tensor *x = &plan->tensors[0], *y = &plan->tensors[what->reducer == FW_COMOMENTS];
    state->kept.rank = state->reduced.rank = 0;
    state->count = 1;
    for (int axis = x->rank - 1, place = fw_result_of(plan)->rank - 1; axis >= 0; axis--) {
        const bool reduced = what->axes >> axis & 1;
        fw_axis next = {x->sizes[axis], {byte_stride(x, axis), byte_stride(y, axis)}};
        if (reduced) {
            next.strides[FW_INDEX] = what->reducer >= FW_FIRST_LARGEST ? state->count : 0;
            state->count *= next.size;
        } else {
            next.strides[FW_CENTRE] =
                fw_broadcast_stride(centre, x, axis) * fw_size_of(centre->dtype);
            for (int i = plan->input_count; i < plan->tensor_count; i++)
                next.strides[FW_FIRST_OUTPUT + i - plan->input_count] =
                    byte_stride(&plan->tensors[i], place);
        }
        place -= !reduced || what->keepdim;
        fw_iterator_add(reduced ? &state->reduced : &state->kept, &next, FW_X);
    }
    fw_iterator_finish(&state->kept);
    fw_iterator_finish(&state->reduced);
}

static void choose_kernels(fw_plan *plan, fw_reduce_state *state) {
    static const fw_folders *const totals[FW_DTYPE_COUNT][FW_TIER_COUNT] = {
        FW_FLOAT_VARIANTS(fw_totals), [FW_INT64] = FW_VARIANTS(fw_totals, i64)};
    static const fw_folders *const extremes[FW_DTYPE_COUNT][FW_TIER_COUNT] = {
        FW_REAL_VARIANTS(fw_extremes)};
    const fw_reduction *what = &state->what;
    const fw_dtype compute = what->storage == FW_BOOL ? FW_UINT8 : fw_compute_dtype(what->storage);
    state->group = FW_FOLD_GROUP_BYTES >> __builtin_ctzll(fw_size_of(compute));
    const bool extreme = what->reducer >= FW_LARGEST;
    state->folder = &(extreme ? extremes : totals)[compute][plan->tier]->folders[what->reducer];
    state->part_dtypes[0] = extreme || compute == FW_INT64 ? compute : FW_FLOAT64;
    state->part_dtypes[1] = what->reducer >= FW_FIRST_LARGEST ? FW_INT64 : state->part_dtypes[0];
    const fw_pointwise_loops *loops = fw_find_loops(compute, &plan->tier);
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

static void cut_tiles(const fw_plan *plan, fw_reduce_state *state) {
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
                                    plan->tensors[i].dtype != state->what.storage ||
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
        cut_across(state, plan->spans[0].count, staged ? capacity : 0);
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

static void reserve_workspace(fw_plan *plan, fw_reduce_state *state) {
    const int64_t results = fw_longest_piece(&state->kept_cut),
                  run = fw_longest_piece(&state->reduced_cut);
    const int64_t rows = state->along ? results : run, columns = state->along ? run : results;
    const int64_t levels = 65 - __builtin_clzll(fw_max(state->tiles_per_split, state->splits));
    int64_t *size = &plan->workspace_size;
    const int64_t group = state->group;
    state->part_bytes = fw_round_up((results + group) * 8, FW_ALIGNMENT);
    state->stack = fw_reserve(size, levels * 2 * state->part_bytes);
    state->centres = fw_reserve(size, state->part_bytes);
    state->pitch = fw_round_up(columns * fw_size_of(state->what.storage), FW_MAX_BLOCK_BYTES);
    // An odd number of lines keeps a column's elements out of one cache set.
    state->pitch += state->pitch % FW_CROWDED_PITCH ? 0 : FW_ALIGNMENT;
    for (int i = 0; i < 2; i++)
        state->buffers[i] = fw_reserve(size, state->staged[i] ? rows * state->pitch : 0);
    const fw_dtype given = plan->tensors[0].dtype, dtype = state->what.dtype;
    state->scratch[0] =
        fw_reserve(size, fw_max(state->part_bytes, given != dtype || dtype != state->what.storage
                                                       ? rows * columns * fw_size_of(given)
                                                       : 0));
    state->scratch[1] = fw_reserve(size, given != dtype && dtype != state->what.storage
                                             ? rows * columns * fw_size_of(dtype)
                                             : 0);
    state->partial_bytes = results * 8;
    if (state->splits > 1)
        state->partials =
            fw_reserve_shared(plan, state->result_tiles * state->splits * 2 * state->partial_bytes);
}

// Tiles report moments about a result's first element. Double leaves float32 room for that to be
// far from the mean, but float64 needs the mean itself, from a pass of its own. That pass too
// sums deviations from the first element, so the mean of a constant is exact and cannot overflow.
static fw_status find_centres(fw_plan *plan, fw_reduce_state *state, fw_view *centre) {
    const fw_reduction *what = &state->what;
    state->centre_tensor = what->reducer == FW_COMOMENTS ? 2 : 0;
    fw_take_view(centre, plan, state->centre_tensor);
    state->centre_dtype = centre->tensor.dtype;
    if (what->reducer != FW_MOMENTS || what->storage != FW_FLOAT64 || what->first_part == 1)
        return FW_OK;
    const fw_view x = *centre;
    int64_t axes[FW_MAX_RANK];
    size_t count = 0;
    for (int axis = 0; axis < x.tensor.rank; axis++) {
        if (what->axes >> axis & 1) {
            axes[count++] = axis;
            centre->tensor.sizes[axis] = 1;
        }
    }
    fw_set_contiguous_strides(&centre->tensor);
    FW_TRY(fw_place_temporary(plan, centre));
    state->centre_tensor = -1;
    state->centre_place = centre->origin.offset;
    return fw_add_inner(
        plan, FW_INTERNAL "centre",
        FW_ARGS(fw_arg_view(&x), fw_arg_ints(axes, count), fw_arg_scalar(fw_bool(true))), centre);
}

static fw_status fill_with_identity(fw_plan *plan, const fw_reduction *what) {
    const bool undefined = what->finish == FW_MEAN || what->reducer == FW_MOMENTS;
    const bool one = what->reducer == FW_PRODUCT || what->reducer == FW_SMALLEST;
    for (int i = plan->input_count; i < plan->tensor_count; i++) {
        const fw_view result = fw_view_of(plan, i);
        FW_TRY(fw_add_fill(plan, &result, undefined ? fw_float(NAN) : fw_int(one)));
    }
    return FW_OK;
}

fw_status fw_schedule_reduction(fw_plan *plan) {
    enum { TINY = 256 };
    fw_reduce_state *state = plan->state;
    const int64_t elements = plan->spans[0].count;
    if (elements == 0)
        return fill_with_identity(plan, &state->what);
    fw_view centre;
    FW_TRY(find_centres(plan, state, &centre));
    choose_kernels(plan, state);
    sort_axes(plan, state, &centre.tensor);
    cut_tiles(plan, state);
    split_results(state, elements);
    reserve_workspace(plan, state);
    // PyTorch multiplies in float32, and so twice as many at once. But it shares a lone result
    // among its threads, whose number then changes the bits.
    const bool long_product = state->what.reducer == FW_PRODUCT &&
                              state->what.storage == FW_FLOAT32 && state->along &&
                              state->reduced_cut.size > TINY && state->count < elements;
    plan->prefers_torch =
        plan->tier == FW_TIER_PORTABLE ? elements > TINY : long_product && elements > TASK_ELEMENTS;
    FW_TRY(fw_add_kernel(plan, fw_run_reduction, state->result_tiles * state->splits, elements));
    return state->splits == 1 ? FW_OK
                              : fw_add_kernel(plan, fw_merge_splits, state->result_tiles,
                                              plan->spans[plan->input_count].count * state->splits);
}
