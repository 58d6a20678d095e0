// Running a chain: a block interpreter, as in NumExpr and vectorised databases.
//
// A tile is cut into blocks whose buffers fit the L1 cache, and each step runs its formula's loop
// over a whole block. A loop takes only whole pairs of vectors, from dense rows of one dtype. So an
// argument of another dtype is first cast into a buffer, one with an element for each row is
// repeated into a pair of vectors, and a row's tail is run apart.
#include "engines/map/lookup.h"
#include "engines/map/tuning.h"
#include "loops/bytes.h"

typedef struct {
    const fw_chain *chain;
    const fw_tile *operands;
    char *scratch;
    int64_t top, left, rows, columns;
} block;

// Each of a loop's operands has room for a pair of vectors in each row.
static char *spare_of(const block *at, int slot) {
    return at->scratch + slot * at->chain->block_rows * FW_MAX_PAIR_BYTES;
}

static fw_tile buffer_tile(const block *at, int buffer, fw_dtype dtype) {
    return (fw_tile){at->scratch + at->chain->buffers + buffer * at->chain->buffer_size, dtype,
                     at->columns * fw_size_of(dtype), fw_size_of(dtype)};
}

FW_INLINE fw_tile tile_of(const block *at, const fw_value *value) {
    if (value->operand == FW_IN_BUFFER)
        return buffer_tile(at, value->buffer, value->dtype);
    if (value->operand == FW_IMMEDIATE)
        return (fw_tile){(char *)value->element, value->dtype, 0, 0};
    return fw_shift_tile(at->operands[value->operand], at->top, at->left);
}

static void repeat_element(char *to, fw_dtype dtype, const char *element, fw_dtype from) {
    uint64_t words[2] = {0};
    if (from == dtype)
        memcpy(words, element, fw_size_of(dtype));
    else
        fw_store_scalar(dtype, words, fw_load_scalar(from, element));
    for (int64_t bits = 8 * fw_size_of(dtype); bits < 64; bits *= 2)
        words[0] |= words[0] << bits;
    words[1] = dtype == FW_COMPLEX128 ? words[1] : words[0];
    for (size_t at = 0; at < FW_MAX_PAIR_BYTES; at += sizeof words)
        memcpy(to + at, words, sizeof words);
}

static fw_tile repeat_rows(const block *at, const fw_chain_step *step, int slot, fw_tile from) {
    const fw_dtype dtype = step->tensors[slot].dtype;
    char *spare = spare_of(at, slot);
    if (from.row_stride == 0 || at->rows == 1) {
        repeat_element(spare, dtype, from.data, from.dtype);
        return (fw_tile){spare, dtype, 0, 0};
    }
    double cast[MAP_BLOCK_ROWS][2];
    if (from.dtype != dtype) {
        const fw_tile column = {(char *)cast, dtype, sizeof cast[0], 0};
        fw_copy_tile(at->chain->tier, &column, &from, at->rows, 1);
        from = column;
    }
    fw_copy_tile(at->chain->tier, &(fw_tile){spare, dtype, FW_MAX_PAIR_BYTES, fw_size_of(dtype)},
                 &from, at->rows, INT64_C(1) << step->pair_shift);
    return (fw_tile){spare, dtype, FW_MAX_PAIR_BYTES, 0};
}

static fw_tile copy_into(const block *at, fw_tile to, fw_tile from) {
    fw_copy_tile(at->chain->tier, &to, &from, at->rows, at->columns);
    return to;
}

static void pad_rows(const block *at, char *to, const char *from, int64_t row_step, int64_t bytes) {
    // In every dtype these bytes make a number that is neither a fault nor slow.
    enum { PADDING = 0x3B };
    for (int64_t row = 0; row < at->rows; row++, to += FW_MAX_PAIR_BYTES) {
        memset(to, PADDING, FW_MAX_PAIR_BYTES);
        copy_bytes(to, from + row * row_step, bytes);
    }
}

static bool overwrites_argument(const fw_chain_step *step, const fw_pointwise_rows *rows) {
    bool same = false;
    for (int result = 0; result < step->shape.results; result++)
        for (int i = 0; i < step->shape.tensors; i++)
            same |= rows->data[step->shape.tensors + result] == rows->data[i];
    return same;
}

// For tails that would step back over results, or that have nothing to step back over and so are
// padded. They are computed first, and stored last.
static bool run_tails_apart(const block *at, const fw_chain_step *step,
                            const fw_pointwise_rows *rows) {
    const int inputs = step->shape.tensors, slots = inputs + step->shape.results;
    const int64_t whole = at->columns >> step->pair_shift,
                  length = whole ? INT64_C(1) << step->pair_shift : at->columns,
                  start = at->columns - length;
    fw_pointwise_rows tails;
    tails.scalars = rows->scalars;
    tails.storage = rows->storage;
    tails.overlap = 0;
    for (int i = 0; i < slots; i++) {
        const int64_t size = rows->steps[i] >> step->pair_shift;
        const bool spare = i >= inputs || (!whole && size > 0);
        tails.data[i] = spare ? spare_of(at, i) : rows->data[i] + start * size;
        tails.steps[i] = 0;
        tails.row_steps[i] = spare ? FW_MAX_PAIR_BYTES : rows->row_steps[i];
        if (spare && i < inputs)
            pad_rows(at, tails.data[i], rows->data[i], rows->row_steps[i], length * size);
    }
    bool fault = step->loop(&tails, at->rows, 1);
    if (whole)
        fault |= step->loop(rows, at->rows, whole);
    for (int i = inputs; i < slots; i++) {
        const int64_t size = rows->steps[i] >> step->pair_shift;
        for (int64_t row = 0; row < at->rows; row++)
            copy_bytes(rows->data[i] + row * rows->row_steps[i] + start * size,
                       tails.data[i] + row * FW_MAX_PAIR_BYTES, length * size);
    }
    return fault;
}

static const void *bind_scalars(const block *at, const fw_chain_step *step,
                                fw_loop_scalars *scalars) {
    *scalars = step->constants;
    for (int i = 0; i < step->shape.scalars; i++) {
        const fw_value *value = step->scalars[i];
        if (value->operand != FW_IMMEDIATE)
            fw_put_scalar(step->formula, step->dtype,
                          fw_load_scalar(value->dtype, at->operands[value->operand].data), i,
                          scalars);
    }
    return scalars;
}

// A tile copy casts without a buffer, unless in place, and fills with no tails and no loads.
static bool copies_better(const block *at, const fw_chain_step *step, fw_tile from) {
    if (from.dtype == step->dtype)
        return from.column_stride == 0 && (at->rows > 1 || at->columns >= MAP_DENSE_TASK) &&
               from.dtype != FW_BOOL;
    return step->tensors[0].buffer == FW_NO_BUFFER || tile_of(at, step->results).data != from.data;
}

static bool run_step(const block *at, const fw_chain_step *step) {
    const int inputs = step->shape.tensors;
    fw_pointwise_rows rows;
    for (int i = 0; i < step->shape.results; i++) {
        const fw_tile to = tile_of(at, &step->results[i]);
        rows.data[inputs + i] = to.data;
        rows.steps[inputs + i] = fw_size_of(to.dtype) << step->pair_shift;
        rows.row_steps[inputs + i] = to.row_stride;
    }
    for (int i = 0; i < inputs; i++) {
        const fw_argument *argument = &step->tensors[i];
        fw_tile from = tile_of(at, argument->value);
        if (from.column_stride == 0)
            from = repeat_rows(at, step, i, from);
        if (step->formula == FW_FORMULA(identity, 1, 0) && copies_better(at, step, from)) {
            copy_into(at, tile_of(at, step->results), from);
            return false;
        }
        if (from.dtype != argument->dtype)
            from = copy_into(at, buffer_tile(at, argument->buffer, argument->dtype), from);
        rows.data[i] = from.data;
        rows.steps[i] = from.column_stride ? fw_size_of(from.dtype) << step->pair_shift : 0;
        rows.row_steps[i] = from.row_stride;
    }
    if (step->looks_up && fw_look_up(step, &rows, at->rows, at->columns))
        return false;
    fw_loop_scalars bound;
    rows.scalars = step->binds ? bind_scalars(at, step, &bound) : &step->constants;
    rows.storage = step->storage;
    const int64_t whole = at->columns >> step->pair_shift,
                  overlap = -at->columns & ((INT64_C(1) << step->pair_shift) - 1);
    const bool apart = overlap && (!whole || overwrites_argument(step, &rows));
    rows.overlap = apart ? 0 : overlap;
    return apart ? run_tails_apart(at, step, &rows) : step->loop(&rows, at->rows, whole);
}

bool fw_run_chain(const fw_chain *chain, const fw_tile *operands, int64_t rows, int64_t columns,
                  char *scratch) {
    const int64_t width = fw_min(columns, chain->block_elements);
    int64_t height = fw_min(rows, chain->block_rows);
    if (height * width > chain->block_elements)
        height = chain->block_elements / width;
    block at = {chain, operands, scratch, 0, 0, 0, 0};
    bool fault = false;
    for (at.top = 0; at.top < rows; at.top += height) {
        at.rows = fw_min(height, rows - at.top);
        for (at.left = 0; at.left < columns; at.left += width) {
            at.columns = fw_min(width, columns - at.left);
            for (const fw_chain_step *step = chain->steps; step; step = step->next)
                fault |= run_step(&at, step);
        }
    }
    return fault;
}
