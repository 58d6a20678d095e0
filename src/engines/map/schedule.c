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
static bool promote_transposed_axis(const fw_plan *plan, fw_pointwise_state *state) {
    fw_iterator *iterator = &state->iterator;
    for (int i = 0; i < state->streams; i++) {
        const int64_t size = fw_size_of(fw_operand_tensor(plan, i)->dtype);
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

static fw_access choose_access(const fw_plan *plan, const fw_pointwise_state *state, int operand) {
    const fw_axis *columns = &state->iterator.axes[0], *rows = &state->iterator.axes[1];
    const int64_t across = columns->strides[operand], down = rows->strides[operand];
    const fw_dtype dtype = fw_operand_tensor(plan, operand)->dtype;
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
    const bool large = plan->spans[plan->input_count].count >= GATHER_MIN_ELEMENTS;
    return input && large && !dense && !copies_vectors ? FW_ACCESS_GATHERED : FW_ACCESS_STAGED;
}

static void reserve_buffers(fw_plan *plan, fw_pointwise_state *state) {
    int64_t widest_cast = 0;
    state->stages = false;
    for (int i = 0; i <= state->streams; i++) {
        fw_pointwise_operand *operand = &state->operands[i];
        const fw_dtype dtype = fw_operand_tensor(plan, i)->dtype;
        const int64_t size = fw_size_of(dtype),
                      row = state->tile_columns * fw_size_of(operand->dtype);
        operand->access = choose_access(plan, state, i);
        if (operand->access == FW_ACCESS_REPEATED) {
            operand->pitch = FW_MAX_BLOCK_BYTES;
            operand->buffer = fw_reserve(&plan->workspace_size, sizeof(fw_blocks));
        }
        if (operand->access < FW_ACCESS_STAGED)
            continue;
        state->stages = true;
        // The padding keeps a column's elements out of one cache set.
        operand->pitch = state->flat ? row : fw_round_up(row, FW_ALIGNMENT) | FW_ALIGNMENT;
        operand->buffer = fw_reserve(&plan->workspace_size, state->tile_rows * operand->pitch);
        if (operand->access == FW_ACCESS_GATHERED)
            operand->gather = fw_reserve(&plan->workspace_size,
                                         fw_gather_size(fw_gather_line_items(state), size));
        if (dtype != operand->dtype)
            widest_cast = fw_max(widest_cast, size);
    }
    state->scratch =
        fw_reserve(&plan->workspace_size, state->tile_rows * state->tile_columns * widest_cast);
}

// Gives each operand its dtype, and its access if the call is dense.
static bool describe_operands(const fw_plan *plan, fw_pointwise_state *state) {
    const fw_tensor *output = &plan->tensors[plan->input_count];
    const fw_span *span = &plan->spans[plan->input_count];
    bool dense = span->begin == 0 && span->end == span->count * fw_size_of(output->dtype);
    for (int i = 0; i <= state->streams; i++) {
        fw_pointwise_operand *operand = &state->operands[i];
        const fw_tensor *tensor = fw_operand_tensor(plan, i);
        const bool input = i < state->streams;
        const bool bools = input ? fw_reads_bools(state->traits, i) : state->traits & GIVES_BOOL;
        const fw_span *own = &plan->spans[state->sources[i]];
        const bool single = input && own->end - own->begin <= fw_size_of(tensor->dtype);
        operand->dtype = bools ? FW_BOOL : state->dtype;
        operand->access = single ? FW_ACCESS_REPEATED : FW_ACCESS_DIRECT;
        dense = dense && (single || (tensor->dtype == operand->dtype &&
                                     (!input || fw_same_strides(output, tensor))));
    }
    return dense;
}

// A copy needs no buffer, unless it casts to a strided output.
static bool can_copy_directly(const fw_plan *plan, const fw_pointwise_state *state) {
    if (state->formula != FW_FORMULA(identity, 1, 0))
        return false;
    const fw_access from = state->operands[0].access;
    const bool casts = fw_operand_tensor(plan, 0)->dtype != state->dtype ||
                       fw_operand_tensor(plan, 1)->dtype != state->dtype;
    return state->operands[1].access == FW_ACCESS_DIRECT
               ? from >= FW_ACCESS_STAGED && state->iterator.axes[0].size > 1
               : !casts;
}

static void schedule_tiles(fw_plan *plan, fw_pointwise_state *state) {
    fw_iterator *iterator = &state->iterator;
    const fw_tensor *tensors[FW_MAX_OPERANDS];
    for (int i = 0; i <= state->streams; i++)
        tensors[i] = fw_operand_tensor(plan, i);
    fw_iterator_create(iterator, tensors, state->streams + 1);
    shape_tiles(state, promote_transposed_axis(plan, state));
    reserve_buffers(plan, state);
    state->copies_directly = can_copy_directly(plan, state);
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
    plan->task_count = state->tiles[0] * state->tiles[1];
    for (int axis = 2; axis < iterator->rank; axis++) {
        state->tiles[axis] = iterator->axes[axis].size;
        plan->task_count *= state->tiles[axis];
    }
}

// The time to stage an element of this operand, in quarters of a scalar copy.
static int64_t staging_cost(const fw_plan *plan, const fw_pointwise_state *state, int operand) {
    const int64_t size = fw_size_of(fw_operand_tensor(plan, operand)->dtype);
    const int64_t across = fw_abs(state->iterator.axes[0].strides[operand]);
    if (state->operands[operand].access == FW_ACCESS_GATHERED)
        return fw_min(fw_max(size, across) / 2, size == 8 ? 8 : 4);
    const bool transposes = state->iterator.axes[1].strides[operand] == size;
    return across > size && !transposes ? 4 : 0;
}

// On strided data PyTorch runs one scalar loop. Where the arithmetic is a few instructions, that
// beats staging which moves little at a time. On short rows of floats it has less overhead too.
static bool tiles_lose(const fw_plan *plan, const fw_pointwise_state *state) {
    if (state->traits & COSTLY || state->copies_directly || fw_is_half(state->dtype))
        return false;
    int64_t cost = 0;
    for (int i = 0; i <= state->streams; i++)
        cost += staging_cost(plan, state, i);
    const bool short_float_rows = !(state->traits & (ON_BITS | GIVES_BOOL)) && !state->stages &&
                                  fw_kind_of(state->dtype) == FW_SCALAR_FLOAT &&
                                  state->tile_rows > 1 &&
                                  state->tile_columns * fw_size_of(state->dtype) < 1024;
    return cost >= 8 || state->tile_rows * state->tile_columns < 32 || short_float_rows;
}

// oneDNN's GELU reads its polynomial from a table, which AVX-512 holds in registers. That takes
// fewer steps than ours, which keeps its precision in the negative tail.
static bool loses_to_table(const fw_plan *plan, const fw_pointwise_state *state) {
    enum { REPAYS_ONEDNN = 65536 };
    return state->formula == FW_FORMULA(gelu, 1, 0) && state->dtype == FW_FLOAT32 &&
           plan->tier == FW_TIER_AVX512 && plan->cost > REPAYS_ONEDNN &&
           fw_is_contiguous(&plan->tensors[0]);
}

// PyTorch's vector loop for this rounds otherwise than its tail, so its bits vary with the number
// of threads.
static bool varies_in_torch(const fw_pointwise_state *state) {
    return state->formula == FW_FORMULA(lerp, 3, 0) && state->dtype == FW_COMPLEX64;
}

fw_status fw_pointwise_schedule(fw_plan *plan) {
    // Below this a call is mostly overhead, of which PyTorch has more.
    enum { TINY = 256, TINY_FOR_LIBM = 32 };
    fw_pointwise_state *state = plan->state;
    plan->cost = plan->spans[plan->input_count].count;
    state->dense = describe_operands(plan, state);
    if (state->dense)
        plan->task_count = fw_ceil_div(plan->cost, FW_DENSE_TASK);
    else
        schedule_tiles(plan, state);
    state->looks_up = fw_suits_lookup(plan);
    plan->prefers_torch = plan->cost > TINY && !varies_in_torch(state) &&
                          (plan->tier == FW_TIER_PORTABLE || loses_to_table(plan, state) ||
                           (!state->dense && tiles_lose(plan, state)));
    if (state->traits & LIBM_IN_DOUBLE && state->dtype == FW_FLOAT64)
        plan->prefers_torch = plan->cost > TINY_FOR_LIBM;
    return FW_OK;
}
