// Cutting a pointwise call into tiles, and deciding how each operand reaches the loop.
#include "base/dtype.h"
#include "base/layout.h"
#include "base/overlap.h"
#include "base/util.h"
#include "engines/map/lookup.h"
#include "loops/gather.h"

enum {
    TILE_BYTES = 16384,    // Enough to bury a tile's overhead, and still near the L1 cache.
    SHORT_ROW_BYTES = 256, // Below this, a call of the loop per row costs more than staging.
    // A transposed tile lives in L2. Long rows matter most, for the other operands' prefetching.
    TRANSPOSED_COLUMNS = 2048,
    TRANSPOSED_ROWS = 64,
    UNBUFFERED_TILE = 16384, // Elements.
    GATHER_LINE_BYTES = 256,
    GATHER_MIN_ELEMENTS = 8192, // Fewer do not repay compiling a gather.
};

// If an input is dense along an outer axis, makes that axis the tiles' rows.
static bool promote_transposed_axis(const fw_job *job, fw_pointwise_state *state) {
    fw_iterator *iterator = &state->iterator;
    for (int i = 0; i < state->streams; i++) {
        const int64_t size = fw_size_of(fw_operand_tensor(job, i)->dtype);
        if (fw_abs(iterator->axes[0].strides[i]) <= size)
            continue;
        for (int axis = 1; axis < iterator->rank; axis++) {
            if (iterator->axes[axis].strides[i] == size) {
                fw_promote_axis(iterator, axis, 1);
                return true;
            }
        }
    }
    return false;
}

static void shape_tiles(fw_pointwise_state *state, bool transposed) {
    const int64_t columns = state->iterator.axes[0].size, rows = state->iterator.axes[1].size;
    const int64_t size = fw_size_of(state->dtype), capacity = TILE_BYTES >> __builtin_ctzll(size);
    state->flat = rows > 1 && columns * size < SHORT_ROW_BYTES;
    // A gather's line is a whole number of vectors.
    state->period = GATHER_LINE_BYTES >> __builtin_ctzll(size);
    if (state->flat) {
        state->period = fw_min(state->period, FW_ALIGNMENT) >> fw_min(__builtin_ctzll(columns), 4);
        state->tile_columns = columns;
        state->tile_rows = fw_max(capacity / columns / state->period, 1) * state->period;
    } else if (transposed) {
        state->tile_rows = TRANSPOSED_ROWS >> (size > 4);
        state->tile_columns = fw_round_up(
            fw_ceil_div(columns, fw_ceil_div(columns, TRANSPOSED_COLUMNS)), state->period);
    } else {
        state->tile_columns = capacity;
        state->tile_rows = rows > 1 ? fw_max(capacity / columns, 1) : 1;
    }
    state->tile_columns = fw_min(state->tile_columns, columns);
    state->tile_rows = fw_min(state->tile_rows, rows);
}

static fw_access choose_access(const fw_job *job, const fw_pointwise_state *state, int operand) {
    const fw_axis *columns = &state->iterator.axes[0], *rows = &state->iterator.axes[1];
    const int64_t across = columns->strides[operand], down = rows->strides[operand];
    const fw_dtype dtype = fw_operand_tensor(job, operand)->dtype;
    const int64_t size = fw_size_of(dtype);
    const bool input = operand < state->streams;
    const bool dense =
        columns->size == 1 || (across == size && (!state->flat || down == columns->size * size));
    if (dense && dtype == state->operands[operand].dtype)
        return FW_ACCESS_DIRECT;
    if (input && across == 0 && (!state->flat || down == 0))
        return FW_ACCESS_REPEATED;
    // A tile copy is at its best when it moves whole vectors, one way or the other.
    const bool wide = columns->size * size >= FW_ALIGNMENT;
    const bool copies_vectors = wide && (fw_abs(across) == size || across == 0 ||
                                         (down == size && rows->size * size >= 16));
    const bool large = job->spans[job->input_count].count >= GATHER_MIN_ELEMENTS;
    return input && large && !dense && !copies_vectors ? FW_ACCESS_GATHERED : FW_ACCESS_STAGED;
}

static void reserve_buffers(fw_job *job, fw_pointwise_state *state) {
    int64_t widest_cast = 0;
    state->stages = false;
    for (int i = 0; i <= state->streams; i++) {
        fw_pointwise_operand *operand = &state->operands[i];
        const fw_dtype dtype = fw_operand_tensor(job, i)->dtype;
        const int64_t size = fw_size_of(dtype),
                      row = state->tile_columns * fw_size_of(operand->dtype);
        operand->access = choose_access(job, state, i);
        if (operand->access == FW_ACCESS_REPEATED) {
            operand->pitch = FW_MAX_BLOCK_BYTES;
            operand->buffer = fw_reserve(&job->workspace_size, sizeof(fw_blocks));
        }
        if (operand->access < FW_ACCESS_STAGED)
            continue;
        state->stages = true;
        // The padding keeps a column's elements out of one cache set.
        operand->pitch = state->flat ? row : fw_round_up(row, FW_ALIGNMENT) | FW_ALIGNMENT;
        operand->buffer = fw_reserve(&job->workspace_size, state->tile_rows * operand->pitch);
        if (operand->access == FW_ACCESS_GATHERED)
            operand->gather =
                fw_reserve(&job->workspace_size, fw_gather_size(fw_gather_line_items(state), size));
        if (dtype != operand->dtype)
            widest_cast = fw_max(widest_cast, size);
    }
    state->scratch =
        fw_reserve(&job->workspace_size, state->tile_rows * state->tile_columns * widest_cast);
}

// Gives each operand its dtype, and its access if the call is dense.
static bool describe_operands(const fw_job *job, fw_pointwise_state *state) {
    const fw_tensor *output = &job->tensors[job->input_count];
    const fw_span *span = &job->spans[job->input_count];
    bool dense = span->begin == 0 && span->end == span->count * fw_size_of(output->dtype);
    for (int i = 0; i <= state->streams; i++) {
        fw_pointwise_operand *operand = &state->operands[i];
        const fw_tensor *tensor = fw_operand_tensor(job, i);
        const bool input = i < state->streams;
        const bool bools = input ? fw_reads_bools(state->traits, i) : state->traits & GIVES_BOOL;
        const fw_span *own = &job->spans[state->sources[i]];
        const bool single = input && own->end - own->begin <= fw_size_of(tensor->dtype);
        operand->dtype = bools ? FW_BOOL : state->dtype;
        operand->access = single ? FW_ACCESS_REPEATED : FW_ACCESS_DIRECT;
        dense = dense && (single || (tensor->dtype == operand->dtype &&
                                     (!input || fw_same_strides(output, tensor))));
    }
    return dense;
}

// A copy needs no buffer, unless it casts to a strided output.
static bool can_copy_directly(const fw_job *job, const fw_pointwise_state *state) {
    if (state->formula != FW_FORMULA(identity, 1, 0))
        return false;
    const fw_access from = state->operands[0].access;
    const bool casts = fw_operand_tensor(job, 0)->dtype != state->dtype ||
                       fw_operand_tensor(job, 1)->dtype != state->dtype;
    return state->operands[1].access == FW_ACCESS_DIRECT
               ? from >= FW_ACCESS_STAGED && state->iterator.axes[0].size > 1
               : !casts;
}

static int64_t schedule_tiles(fw_job *job, fw_pointwise_state *state) {
    fw_iterator *iterator = &state->iterator;
    const fw_tensor *tensors[FW_MAX_OPERANDS];
    for (int i = 0; i <= state->streams; i++)
        tensors[i] = fw_operand_tensor(job, i);
    fw_iterator_create(iterator, tensors, state->streams + 1);
    shape_tiles(state, promote_transposed_axis(job, state));
    reserve_buffers(job, state);
    state->copies_directly = can_copy_directly(job, state);
    if (state->copies_directly && state->operands[1].access != FW_ACCESS_DIRECT)
        state->operands[0].access = FW_ACCESS_STAGED;
    // With no buffers to fit, a tile need only be small enough to share the work evenly.
    if (!state->stages && !state->flat) {
        const int64_t elements = fw_max(state->tile_rows * state->tile_columns, UNBUFFERED_TILE);
        state->tile_columns = fw_min(iterator->axes[0].size, elements);
        state->tile_rows = fw_min(iterator->axes[1].size, elements / state->tile_columns);
    }
    state->tiles[0] = fw_ceil_div(iterator->axes[0].size, state->tile_columns);
    state->tiles[1] = fw_ceil_div(iterator->axes[1].size, state->tile_rows);
    int64_t tasks = state->tiles[0] * state->tiles[1];
    for (int axis = 2; axis < iterator->rank; axis++) {
        state->tiles[axis] = iterator->axes[axis].size;
        tasks *= state->tiles[axis];
    }
    return tasks;
}

fw_status fw_schedule_map(fw_job *job) {
    fw_pointwise_state *state = job->state;
    state->count = job->spans[job->input_count].count;
    state->dense = describe_operands(job, state);
    const int64_t tasks =
        state->dense ? fw_ceil_div(state->count, FW_DENSE_TASK) : schedule_tiles(job, state);
    state->looks_up = fw_suits_lookup(job);
    if (state->inspects)
        FW_TRY(fw_add_pass(job, (fw_pass){fw_inspect_map, tasks, state->count,
                                          .inspects = (1U << job->input_count) - 1}));
    return fw_add_pass(job, (fw_pass){fw_run_map, tasks, .cost = state->count});
}
