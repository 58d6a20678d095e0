// Cutting a pointwise call into tiles, and deciding how each operand reaches the loop.
#include "core/dtype.h"
#include "core/overlap.h"
#include "core/util.h"
#include "move/gather.h"
#include "ops/pointwise/pointwise.h"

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
static bool face_transposed_input(const fw_plan *plan, fw_iterator *iterator) {
    for (int i = 0; i < plan->input_count; i++) {
        const int64_t size = fw_size_of(plan->tensors[i].dtype);
        if (fw_abs(iterator->axes[0].strides[i]) <= size)
            continue;
        for (int axis = 1; axis < iterator->rank; axis++) {
            if (iterator->axes[axis].strides[i] == size) {
                for (; axis > 1; axis--)
                    FW_SWAP(fw_axis, iterator->axes[axis], iterator->axes[axis - 1]);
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
    // The padding keeps a column's elements out of one cache set.
    state->pitch = state->flat
                       ? columns * size
                       : fw_round_up(state->tile_columns * size, FW_ALIGNMENT) | FW_ALIGNMENT;
}

static fw_access choose_access(const fw_plan *plan, const fw_pointwise_state *state, int operand) {
    const fw_axis *columns = &state->iterator.axes[0], *rows = &state->iterator.axes[1];
    const int64_t across = columns->strides[operand], down = rows->strides[operand];
    const fw_dtype dtype = plan->tensors[operand].dtype;
    const int64_t size = fw_size_of(dtype);
    const bool input = operand < plan->input_count;
    const bool dense =
        columns->size == 1 || (across == size && (!state->flat || down == columns->size * size));
    if (dense && dtype == state->dtype)
        return FW_ACCESS_DIRECT;
    if (input && across == 0 && (!state->flat || down == 0))
        return FW_ACCESS_REPEATED;
    // A tile copy is at its best when it moves whole vectors, one way or the other.
    const bool wide = columns->size * size >= FW_ALIGNMENT;
    const bool copies_vectors =
        wide && (across == size || across == 0 || (down == size && rows->size * size >= 16));
    const bool large = plan->spans[plan->input_count].count >= GATHER_MIN_ELEMENTS;
    return input && large && !dense && !copies_vectors ? FW_ACCESS_GATHERED : FW_ACCESS_STAGED;
}

static void reserve_buffers(fw_plan *plan, fw_pointwise_state *state) {
    int64_t widest_cast = 0;
    for (int i = 0; i < plan->tensor_count; i++) {
        fw_pointwise_operand *operand = &state->operands[i];
        const int64_t size = fw_size_of(plan->tensors[i].dtype);
        operand->access = choose_access(plan, state, i);
        if (operand->access == FW_ACCESS_DIRECT || operand->access == FW_ACCESS_REPEATED)
            continue;
        operand->buffer = fw_reserve(&plan->workspace_size, state->tile_rows * state->pitch);
        if (operand->access == FW_ACCESS_GATHERED)
            operand->gather = fw_reserve(&plan->workspace_size,
                                         fw_gather_size(fw_gather_line_items(state), size));
        if (plan->tensors[i].dtype != state->dtype)
            widest_cast = fw_max(widest_cast, size);
    }
    state->scratch =
        fw_reserve(&plan->workspace_size, state->tile_rows * state->tile_columns * widest_cast);
}

static bool is_dense(const fw_plan *plan, fw_dtype dtype) {
    const fw_tensor *output = &plan->tensors[plan->input_count];
    const fw_span *span = &plan->spans[plan->input_count];
    bool dense =
        output->dtype == dtype && span->begin == 0 && span->end == span->count * fw_size_of(dtype);
    for (int i = 0; dense && i < plan->input_count; i++)
        dense = plan->tensors[i].dtype == dtype && fw_same_positions(output, &plan->tensors[i]);
    return dense;
}

static void schedule_tiles(fw_plan *plan, fw_pointwise_state *state) {
    fw_iterator *iterator = &state->iterator;
    fw_iterator_create(iterator, plan->tensors, plan->tensor_count);
    shape_tiles(state, face_transposed_input(plan, iterator));
    reserve_buffers(plan, state);
    // With no buffers to fit, a tile need only be small enough to share the work evenly.
    if (plan->workspace_size == 0 && !state->flat) {
        const int64_t elements = fw_max(state->tile_rows * state->tile_columns, UNBUFFERED_TILE);
        state->tile_columns = fw_min(iterator->axes[0].size, elements);
        state->tile_rows = fw_min(iterator->axes[1].size, elements / state->tile_columns);
    }
    state->tiles[0] = fw_ceil_div(iterator->axes[0].size, state->tile_columns);
    state->tiles[1] = fw_ceil_div(iterator->axes[1].size, state->tile_rows);
    plan->task_count = state->tiles[0] * state->tiles[1];
    for (int axis = 2; axis < iterator->rank; axis++) {
        state->tiles[axis] = iterator->axes[axis].size;
        plan->task_count *= state->tiles[axis];
    }
}

// The time to stage an element of this operand, in quarters of a scalar copy.
static int64_t staging_cost(const fw_plan *plan, const fw_pointwise_state *state, int operand) {
    const int64_t size = fw_size_of(plan->tensors[operand].dtype);
    const int64_t across = fw_abs(state->iterator.axes[0].strides[operand]);
    if (state->operands[operand].access == FW_ACCESS_GATHERED)
        return fw_min(fw_max(size, across) / 2, size == 8 ? 8 : 4);
    const bool transposes = state->iterator.axes[1].strides[operand] == size;
    return across > size && !transposes ? 4 : 0;
}

// On strided data PyTorch runs one scalar loop. Where the arithmetic is a few instructions, that
// beats staging which moves little at a time. On short rows of floats it has less overhead too.
static bool tiles_lose(const fw_plan *plan, const fw_pointwise_state *state) {
    const fw_pointwise_rules *rules = plan->overload->op->details;
    if (rules->costly || fw_is_half(state->dtype))
        return false;
    int64_t cost = 0;
    for (int i = 0; i < plan->tensor_count; i++)
        cost += staging_cost(plan, state, i);
    const bool short_float_rows =
        plan->workspace_size == 0 && fw_kind_of(state->dtype) == FW_SCALAR_FLOAT &&
        state->tile_rows > 1 && state->tile_columns * fw_size_of(state->dtype) < 1024;
    return cost >= 8 || state->tile_rows * state->tile_columns < 32 || short_float_rows;
}

fw_status fw_pointwise_schedule(fw_plan *plan) {
    // Below this a call is mostly overhead, of which PyTorch has more.
    enum { TINY = 256 };
    fw_pointwise_state *state = plan->state;
    plan->cost = plan->spans[plan->input_count].count;
    state->dense = is_dense(plan, state->dtype);
    if (state->dense)
        plan->task_count = fw_ceil_div(plan->cost, FW_DENSE_TASK);
    else
        schedule_tiles(plan, state);
    plan->prefers_torch = plan->cost > TINY && (plan->tier == FW_TIER_PORTABLE ||
                                                (!state->dense && tiles_lose(plan, state)));
    return FW_OK;
}
