// Each line along the axis belongs to one task, so nothing is atomic. Where whole rows are added,
// the indices are sorted instead, and one task sums all that go to a row.
#include "engines/index/put.h"

#include "aten/arguments.h"
#include "base/element.h"
#include "base/tier.h"
#include "engines/index/rows.h"
#include "loops/partition.h"
#include "runtime/workers.h"

FW_DECLARE_FLOAT_VARIANTS(fw_row_adder, fw_add_rows)

enum { SOURCE, INDEX, TARGET, OPERANDS };
enum { TASK_ELEMENTS = 8192, BATCH = 4 };

typedef struct {
    fw_put how;
    fw_axis line;
    fw_index_scale scale;
    fw_iterator others; // Its first axis is cut.
    fw_partition pieces;
    int64_t tiles[FW_MAX_RANK];
    bool along; // Whether the line is the inner loop.

    fw_row_adder add_rows;
    fw_partition spans;    // Of the sorted indices.
    int64_t sorted, order; // In the shared workspace.
} put_state;

// Sets the operands' first elements in a tile, and returns its width.
static int64_t find_tile(const put_state *state, char *const *data, int64_t tile, char **corners) {
    int64_t index[FW_MAX_RANK] = {0};
    fw_unravel(tile, state->tiles, state->others.rank, index);
    corners[SOURCE] = data[SOURCE] + fw_corner_of(&state->others, &state->pieces, index, SOURCE);
    corners[INDEX] = data[INDEX] + fw_corner_of(&state->others, &state->pieces, index, INDEX);
    corners[TARGET] = data[TARGET] + fw_corner_of(&state->others, &state->pieces, index, TARGET);
    return fw_piece_length(&state->pieces, index[0]);
}

FW_INLINE void combine(fw_combination how, fw_dtype dtype, char *target, const char *source) {
    const bool adds = how == FW_ADD;
    if (how == FW_REPLACE) {
        memcpy(target, source, fw_size_of(dtype));
    } else if (dtype == FW_FLOAT32) {
        const float a = *(float *)target, b = *(const float *)source;
        *(float *)target = adds ? a + b : a * b;
    } else {
        const fw_scalar a = fw_load_element(dtype, target, 0),
                        b = fw_load_element(dtype, source, 0);
        const uint64_t x = a.integer, y = b.integer;
        fw_store_element(dtype, target, 0,
                         dtype == FW_FLOAT64 ? fw_float(adds ? a.real + b.real : a.real * b.real)
                                             : fw_int((int64_t)(adds ? x + y : x * y)));
    }
}

typedef struct {
    char *corners[OPERANDS];
    fw_axis outer, inner; // The target has no stride along the one that is the line.
    fw_index_scale scale;
} put_tile;

// These functions return false at an index that is out of range.

// A few addresses are found at once, since a load may wait for that of every earlier store.
FW_INLINE bool put_some(fw_combination how, fw_dtype dtype, int count, char *const *row,
                        const fw_axis *along, int64_t first, fw_index_scale scale) {
    char *places[BATCH];
#pragma GCC unroll 4
    for (int i = 0; i < count; i++) {
        const int64_t index =
            fw_load_index(scale.wide, row[INDEX] + (first + i) * along->strides[INDEX]);
        if (fw_is_stray(index, scale.last))
            return false;
        places[i] = row[TARGET] + (first + i) * along->strides[TARGET] + index * scale.bytes;
    }
#pragma GCC unroll 4
    for (int i = 0; i < count; i++)
        combine(how, dtype, places[i], row[SOURCE] + (first + i) * along->strides[SOURCE]);
    return true;
}

FW_INLINE bool put_row(fw_combination how, fw_dtype dtype, char *const *row, const fw_axis along,
                       fw_index_scale scale) {
    int64_t i = 0;
    for (; i + BATCH <= along.size; i += BATCH)
        if (!put_some(how, dtype, BATCH, row, &along, i, scale))
            return false;
    for (; i < along.size; i++)
        if (!put_some(how, dtype, 1, row, &along, i, scale))
            return false;
    return true;
}

static bool is_same_axis(const fw_axis *a, const fw_axis *b) {
    return memcmp(a, b, sizeof *a) == 0;
}

FW_INLINE bool put_elements(fw_combination how, fw_dtype dtype, const put_tile *tile) {
    const int64_t size = fw_size_of(dtype);
    const fw_index_scale scale = tile->scale;
    // The usual rows get loops of their own, in which the strides are constants.
    const fw_axis along = {tile->inner.size, {[SOURCE] = size, [INDEX] = sizeof(int64_t)}},
                  across = {tile->inner.size, {size, sizeof(int64_t), size}};
    const bool usual = size >= 4 && how != FW_MULTIPLY && scale.wide,
               is_along = usual && scale.bytes == size && is_same_axis(&tile->inner, &along),
               is_across = usual && is_same_axis(&tile->inner, &across);
    bool valid = true;
    for (int64_t row = 0; row < tile->outer.size && valid; row++) {
        char *starts[OPERANDS];
        for (int i = 0; i < OPERANDS; i++)
            starts[i] = tile->corners[i] + row * tile->outer.strides[i];
        if (is_along)
            valid = put_row(how, dtype, starts, along, (fw_index_scale){size, 0, scale.last, true});
        else if (is_across)
            valid = put_row(how, dtype, starts, across,
                            (fw_index_scale){scale.bytes, 0, scale.last, true});
        else
            valid = put_row(how, dtype, starts, tile->inner, scale);
    }
    return valid;
}

// Only the size of a replaced element matters, and int8 wraps round as uint8 does.
FW_INLINE bool put_in(fw_combination how, fw_dtype dtype, const put_tile *tile) {
    const int64_t size = fw_size_of(dtype);
    if (how != FW_REPLACE && dtype == FW_FLOAT32)
        return put_elements(how, FW_FLOAT32, tile);
    if (how != FW_REPLACE && dtype == FW_FLOAT64)
        return put_elements(how, FW_FLOAT64, tile);
    if (how != FW_REPLACE && dtype == FW_BOOL)
        return put_elements(how, FW_BOOL, tile);
    if (size == 1)
        return put_elements(how, FW_UINT8, tile);
    if (size == 2)
        return put_elements(how, FW_INT16, tile);
    if (size == 4)
        return put_elements(how, FW_INT32, tile);
    if (size == 8 || how != FW_REPLACE)
        return put_elements(how, FW_INT64, tile);
    return put_elements(how, FW_COMPLEX128, tile);
}

static bool put(fw_combination how, fw_dtype dtype, const put_tile *tile) {
    switch (how) {
    case FW_REPLACE: return put_in(FW_REPLACE, dtype, tile);
    case FW_ADD: return put_in(FW_ADD, dtype, tile);
    default: return put_in(FW_MULTIPLY, dtype, tile);
    }
}

static void run_elements(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace) {
    const put_state *state = plan->state;
    const fw_dtype dtype = plan->tensors[SOURCE].dtype;
    put_tile tile = {.scale = state->scale};
    fw_axis *line = state->along ? &tile.inner : &tile.outer,
            *across = state->along ? &tile.outer : &tile.inner;
    (void)workspace;
    *line = state->line;
    line->strides[TARGET] = 0;
    *across = state->others.axes[0];
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        across->size = find_tile(state, data, task, tile.corners);
        if (!put(state->how.combination, dtype, &tile))
            tasks->finding = FW_INVALID;
    }
}

static void run_rows(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace) {
    const put_state *state = plan->state;
    const int64_t *sorted = (const int64_t *)(tasks->shared + state->sorted),
                  count = state->line.size;
    fw_row_sum sum = {plan->tensors[SOURCE].dtype, .source_step = state->line.strides[SOURCE]};
    (void)workspace;
    if (fw_is_stray(sorted[0], state->scale.last) ||
        fw_is_stray(sorted[count - 1], state->scale.last)) {
        tasks->finding = FW_INVALID;
        return;
    }
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        char *corners[OPERANDS];
        sum.length = find_tile(state, data, task / state->spans.count, corners);
        sum.source = corners[SOURCE];
        int64_t at = task % state->spans.count * state->spans.length;
        const int64_t end = fw_min(at + state->spans.length, count);
        // A run of equal indices belongs to the task in which it starts.
        while (at > 0 && at < end && sorted[at] == sorted[at - 1])
            at++;
        for (; at < end; at += sum.count) {
            for (sum.count = 1; at + sum.count < count && sorted[at + sum.count] == sorted[at];)
                sum.count++;
            if (state->how.embeds && sorted[at] == state->how.padding)
                continue;
            sum.target = corners[TARGET] + sorted[at] * state->line.strides[TARGET];
            sum.next_target = corners[TARGET] + sorted[fw_min(at + sum.count, count - 1)] *
                                                    state->line.strides[TARGET];
            sum.picks = (const int64_t *)(tasks->shared + state->order) + at;
            sum.known = count - at;
            sum.scale =
                state->how.averages ? 1 / (double)sum.count : fw_real_part(state->how.alpha);
            state->add_rows(&sum);
        }
    }
}

static bool adds_rows(const fw_plan *plan, const put_state *state) {
    enum { SHORTEST_ROW = 16, FEWEST_ELEMENTS = 512 };
    const fw_dtype dtype = plan->tensors[SOURCE].dtype;
    const fw_axis *row = &state->others.axes[0];
    bool rows = state->how.combination == FW_ADD && fw_kind_of(dtype) == FW_SCALAR_FLOAT &&
                row->size >= SHORTEST_ROW && row->strides[SOURCE] == fw_size_of(dtype) &&
                row->strides[TARGET] == fw_size_of(dtype) &&
                (plan->spans[SOURCE].count >= FEWEST_ELEMENTS || fw_is_half(dtype));
    for (int axis = 0; axis < state->others.rank; axis++)
        rows &= state->others.axes[axis].strides[INDEX] == 0;
    return rows || state->how.embeds;
}

static fw_status cast_to_temporary(fw_plan *plan, fw_dtype dtype, fw_view *view) {
    const fw_view given = *view;
    FW_TRY(fw_make_temporary(plan, dtype, given.tensor.rank, given.tensor.sizes, view));
    return fw_add_copy(plan, view, &given);
}

static fw_status schedule_rows(fw_plan *plan, put_state *state) {
    enum { WIDEST_PIECE = 2048, PIECE_UNIT = 128 };
    static const fw_row_adder *const variants[FW_DTYPE_COUNT][FW_TIER_COUNT] = {
        FW_FLOAT_VARIANTS(fw_add_rows)};
    fw_view index = fw_view_of(plan, INDEX), results[2];
    const int64_t stride = index.tensor.strides[state->how.axis],
                  width = state->others.axes[0].size;
    fw_reshape(&index, 1, &state->line.size);
    index.tensor.strides[0] = stride;
    for (int i = 0; i < 2; i++)
        FW_TRY(fw_make_temporary(plan, FW_INT64, 1, &state->line.size, &results[i]));
    // Only a copy is sure to come out in order, since another thread may change the indices.
    FW_TRY(cast_to_temporary(plan, FW_INT64, &index));
    FW_TRY(fw_add_inner(
        plan, "sort",
        FW_ARGS(fw_arg_view(&index), fw_arg_scalar(fw_int(0)), fw_arg_scalar(fw_bool(false))),
        results));
    state->sorted = results[0].origin.offset;
    state->order = results[1].origin.offset;
    state->add_rows = *variants[fw_compute_dtype(plan->tensors[SOURCE].dtype)][plan->tier];
    state->pieces = fw_partition_axis(width, fw_even_length(width, WIDEST_PIECE, PIECE_UNIT), 1);
    state->spans = fw_partition_axis(state->line.size, TASK_ELEMENTS / state->pieces.length, 1);
    return fw_add_kernel(plan, run_rows,
                         state->spans.count *
                             fw_count_tiles(&state->others, &state->pieces, state->tiles),
                         plan->spans[SOURCE].count);
}

static fw_status schedule_elements(fw_plan *plan, put_state *state) {
    enum { SHORT = 8, WIDEST_PIECE = 256, PIECE_UNIT = 32 };
    const int64_t width = state->others.axes[0].size, cost = 4 * plan->spans[SOURCE].count;
    // Workers that find no other axis to share cut this one more finely.
    const int64_t parts = fw_ceil_div(fw_expected_workers(plan->whole->runner, cost),
                                      fw_iterator_count(&state->others) / width);
    state->along = fw_runs_along(&state->line, &state->others.axes[0], SHORT) || width == 1;
    int64_t piece = state->along
                        ? fw_ceil_div(TASK_ELEMENTS, state->line.size)
                        : fw_even_length(fw_ceil_div(width, fw_max(parts, 2)), WIDEST_PIECE, 1);
    // Two tasks do not write to one cache line.
    if (fw_abs(state->others.axes[0].strides[TARGET]) < FW_ALIGNMENT)
        piece = fw_round_up(piece, PIECE_UNIT);
    state->pieces = fw_partition_axis(width, piece, 1);
    return fw_add_kernel(plan, run_elements,
                         fw_count_tiles(&state->others, &state->pieces, state->tiles), cost);
}

// NOLINTBEGIN(misc-no-recursion): the inner step is on scaled sources in the compute dtype.

// Scales the source, and widens halves, before the elements are combined.
static fw_status schedule_through_temporaries(fw_plan *plan, fw_put how) {
    const fw_dtype dtype = plan->tensors[SOURCE].dtype;
    const fw_view result = fw_view_of(plan, plan->input_count), index = fw_view_of(plan, INDEX);
    fw_view source = fw_view_of(plan, SOURCE), target = result;
    FW_TRY(cast_to_temporary(plan, fw_compute_dtype(dtype), &source));
    if (fw_real_part(how.alpha) != 1)
        FW_TRY(fw_add_inner(plan, "mul.Scalar",
                            FW_ARGS(fw_arg_view(&source), fw_arg_scalar(how.alpha)), &source));
    if (fw_is_half(dtype))
        FW_TRY(cast_to_temporary(plan, FW_FLOAT32, &target));
    how.alpha = fw_int(1);
    FW_TRY(fw_add_put(plan, &target, &source, &index, &how));
    return fw_is_half(dtype) ? fw_add_copy(plan, &result, &target) : FW_OK;
}

static fw_status schedule(fw_plan *plan) {
    enum { SPARSE = 16, TINY = 256 };
    put_state *state = plan->state;
    const fw_tensor *tensors = plan->tensors;
    fw_iterator_around(&state->others, &state->line,
                       (const fw_tensor *[]){&tensors[SOURCE], &tensors[INDEX], fw_result_of(plan)},
                       OPERANDS, state->how.axis);
    state->scale = fw_scale_along(fw_result_of(plan), state->how.axis, false, &tensors[INDEX]);
    const bool rows = adds_rows(plan, state), widens = !rows && fw_is_half(tensors[SOURCE].dtype) &&
                                                       state->how.combination != FW_REPLACE;
    FW_TRY(rows ? schedule_rows(plan, state)
           : widens || fw_real_part(state->how.alpha) != 1
               ? schedule_through_temporaries(plan, state->how)
               : schedule_elements(plan, state));
    // Widening all of a target costs more than PyTorch's few updates of it.
    plan->prefers_torch =
        widens && plan->spans[TARGET].count > fw_max(SPARSE * plan->spans[SOURCE].count, TINY);
    return FW_OK;
}

fw_status fw_add_put(fw_plan *plan, const fw_view *target, const fw_view *source,
                     const fw_view *index, const fw_put *how) {
    fw_plan *inner = NULL;
    FW_TRY(fw_begin_inner(plan, FW_INTERNAL "put",
                          FW_ARGS(fw_arg_view(source), fw_arg_view(index), fw_arg_view(target)),
                          &inner));
    ((put_state *)inner->state)->how = *how;
    return inner->spans[SOURCE].count > 0 ? fw_finish_inner(inner, target) : FW_OK;
}

// NOLINTEND(misc-no-recursion)

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    (void)args;
    fw_copy_descriptor(&plan->tensors[plan->input_count], &plan->tensors[TARGET]);
    return FW_OK;
}

static const fw_driver driver = {.state_size = sizeof(put_state),
                                 .dtypes = fw_takes_any_dtype,
                                 .infer = infer,
                                 .schedule = schedule};

// clang-format off
const fw_operator fw_put_operators[] = {
    {{FW_INTERNAL "put"}, {FW_TENSOR(source), FW_TENSOR(index), FW_TENSOR(self)}, {"out"}, .driver = &driver},
    {.driver = NULL},
};
// clang-format on
