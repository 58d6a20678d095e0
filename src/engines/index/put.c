// Each line along the axis belongs to one task, so nothing is atomic. Where whole rows are added,
// the indices are sorted instead, and one task sums all that go to a row.
#include "engines/index/put.h"

#include "base/element.h"
#include "base/tier.h"
#include "engines/index/rows.h"
#include "loops/partition.h"

FW_DECLARE_FLOAT_VARIANTS(fw_row_adder, fw_add_rows)

enum { SOURCE, INDEX, TARGET, OPERANDS };
enum { SORTED = 2, ORDER, SUMS }; // A row sum has these after the source and the index.
enum { TASK_ELEMENTS = 8192, BATCH = 4 };

typedef struct {
    fw_index_checks checks;
    fw_put how;
    fw_axis line;
    fw_index_scale scale;
    fw_iterator others; // Its first axis is cut.
    fw_partition pieces;
    int64_t tiles[FW_MAX_RANK];
    bool along; // Whether the line is the inner loop.

    fw_row_adder add_rows;
    fw_partition spans; // Of the sorted indices.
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
            valid = put_row(how, dtype, starts, along,
                            (fw_index_scale){size, 0, scale.last, .wide = true});
        else if (is_across)
            valid = put_row(how, dtype, starts, across,
                            (fw_index_scale){scale.bytes, 0, scale.last, .wide = true});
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

static void run_elements(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const put_state *state = job->state;
    const fw_dtype dtype = job->tensors[SOURCE].dtype;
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

static void run_rows(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const put_state *state = job->state;
    const int64_t *sorted = (const int64_t *)data[SORTED], count = state->line.size;
    fw_row_sum sum = {job->tensors[SOURCE].dtype, .source_step = state->line.strides[SOURCE]};
    (void)workspace;
    if (fw_is_stray(sorted[0], state->scale.last) ||
        fw_is_stray(sorted[count - 1], state->scale.last)) {
        tasks->finding = FW_INVALID;
        return;
    }
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        char *corners[OPERANDS];
        sum.length = find_tile(state, (char *[]){data[SOURCE], data[INDEX], data[SUMS]},
                               task / state->spans.count, corners);
        sum.source = corners[SOURCE];
        int64_t at = task % state->spans.count * state->spans.length;
        const int64_t end = fw_min(at + state->spans.length, count);
        // A run of equal indices belongs to the task in which it starts.
        while (at > 0 && at < end && sorted[at] == sorted[at - 1])
            at++;
        for (; at < end; at += sum.count) {
            for (sum.count = 1; at + sum.count < count && sorted[at + sum.count] == sorted[at];)
                sum.count++;
            if (sorted[at] == state->how.skipped)
                continue;
            sum.target = corners[TARGET] + sorted[at] * state->line.strides[TARGET];
            sum.next_target = corners[TARGET] + sorted[fw_min(at + sum.count, count - 1)] *
                                                    state->line.strides[TARGET];
            sum.picks = (const int64_t *)data[ORDER] + at;
            sum.known = count - at;
            sum.scale = state->how.averages ? 1 / (double)sum.count : state->how.alpha;
            state->add_rows(&sum);
        }
    }
}

bool fw_suits_row_sums(const fw_tensor *const *tensors, int axis) {
    enum { SHORTEST_ROW = 16, FEWEST_ELEMENTS = 512 };
    const fw_dtype dtype = tensors[SOURCE]->dtype;
    fw_iterator others;
    fw_axis line;
    fw_iterator_around(&others, &line, tensors, OPERANDS, axis);
    const fw_axis *row = &others.axes[0];
    bool rows = fw_kind_of(dtype) == FW_SCALAR_FLOAT && row->size >= SHORTEST_ROW &&
                row->strides[SOURCE] == fw_size_of(dtype) &&
                row->strides[TARGET] == fw_size_of(dtype) &&
                (fw_element_count(tensors[SOURCE]) >= FEWEST_ELEMENTS || fw_is_half(dtype));
    for (int each = 0; each < others.rank; each++)
        rows &= others.axes[each].strides[INDEX] == 0;
    return rows;
}

// Replaces the job's state with a put_state, and adds the inspection. `walked` lends its strides to
// the index.
static fw_status begin_schedule(fw_job *job, const fw_tensor *walked) {
    const fw_tensor *target = &job->tensors[job->input_count];
    void *memory = NULL;
    FW_TRY(fw_job_allocate(job, sizeof(put_state), &memory));
    put_state *state = memory;
    state->checks = NULL;
    state->how = *(const fw_put *)job->state;
    job->state = state;
    fw_iterator_around(&state->others, &state->line,
                       (const fw_tensor *[]){&job->tensors[SOURCE], walked, target}, OPERANDS,
                       state->how.axis);
    state->scale = fw_scale_along(target, state->how.axis, false, &job->tensors[INDEX]);
    return fw_add_index_inspection(job, INDEX, 1, &state->scale);
}

fw_status fw_schedule_row_sums(fw_job *job) {
    enum { WIDEST_PIECE = 2048, PIECE_UNIT = 128 };
    static const fw_row_adder *const variants[FW_DTYPE_COUNT][FW_TIER_COUNT] = {
        FW_FLOAT_VARIANTS(fw_add_rows)};
    FW_TRY(begin_schedule(job, &(fw_tensor){.dtype = FW_INT64}));
    put_state *state = job->state;
    const int64_t width = state->others.axes[0].size;
    state->add_rows = *variants[fw_compute_dtype(job->tensors[SOURCE].dtype)][job->tier];
    state->pieces = fw_partition_axis(width, fw_even_length(width, WIDEST_PIECE, PIECE_UNIT), 1);
    state->spans = fw_partition_axis(state->line.size, TASK_ELEMENTS / state->pieces.length, 1);
    const int64_t tiles = fw_count_tiles(&state->others, &state->pieces, state->tiles);
    return fw_add_pass(
        job, (fw_pass){run_rows, state->spans.count * tiles, .cost = job->spans[SOURCE].count});
}

fw_status fw_schedule_put(fw_job *job) {
    enum { SHORT = 8, WIDEST_PIECE = 256, PIECE_UNIT = 32 };
    FW_TRY(begin_schedule(job, &job->tensors[INDEX]));
    put_state *state = job->state;
    const int64_t width = state->others.axes[0].size, cost = 4 * job->spans[SOURCE].count;
    // Workers that find no other axis to share cut this one more finely.
    const int64_t parts =
        fw_ceil_div(fw_job_workers(job, cost), fw_iterator_count(&state->others) / width);
    state->along = fw_runs_along(&state->line, &state->others.axes[0], SHORT) || width == 1;
    int64_t piece = state->along
                        ? fw_ceil_div(TASK_ELEMENTS, state->line.size)
                        : fw_even_length(fw_ceil_div(width, fw_max(parts, 2)), WIDEST_PIECE, 1);
    // Two tasks do not write to one cache line.
    if (fw_abs(state->others.axes[0].strides[TARGET]) < FW_ALIGNMENT)
        piece = fw_round_up(piece, PIECE_UNIT);
    state->pieces = fw_partition_axis(width, piece, 1);
    return fw_add_pass(job, (fw_pass){run_elements,
                                      fw_count_tiles(&state->others, &state->pieces, state->tiles),
                                      .cost = cost});
}
