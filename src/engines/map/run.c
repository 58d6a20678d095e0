// Running a pointwise call: calling the loop on rows of any length, a tile at a time.
#include "base/status.h"
#include "engines/map/lookup.h"
#include "engines/map/staging.h"
#include "loops/bytes.h"

// One worker's pass over the elements, with the formula's loop or with its guard's.
typedef struct {
    const fw_pointwise_state *state;
    bool guarding, found_fault;
    char *data[FW_MAX_OPERANDS];
    int64_t sizes[FW_MAX_OPERANDS]; // Of an element, as the loop sees it.
    double scalars[2 * FW_MAX_SCALARS];
} pass;

static void call_loop(pass *work, const fw_pointwise_rows *operands, int64_t rows, int64_t blocks) {
    work->found_fault |=
        (work->guarding ? work->state->guard : work->state->loop)(operands, rows, blocks);
}

// Rows shorter than a block go through padded blocks.
static void run_short_rows(pass *work, const fw_pointwise_rows *operands, int64_t rows,
                           int64_t count) {
    // In every dtype these bytes make a number that no guard objects to, and none that is slow.
    enum { PADDING = 0x3B };
    const int output = work->state->streams;
    _Alignas(FW_ALIGNMENT) char padded[FW_MAX_OPERANDS][FW_MAX_BLOCK_BYTES];
    fw_pointwise_rows copies = *operands;
    for (int64_t row = 0; row < rows; row++) {
        for (int i = 0; i < output; i++) {
            copies.data[i] = operands->data[i] + row * operands->row_steps[i];
            if (operands->steps[i] == 0)
                continue;
            memset(padded[i], PADDING, FW_MAX_BLOCK_BYTES);
            copy_bytes(padded[i], copies.data[i], count * work->sizes[i]);
            copies.data[i] = padded[i];
        }
        copies.data[output] = padded[output];
        call_loop(work, &copies, 1, 1);
        if (!work->guarding)
            copy_bytes(operands->data[output] + row * operands->row_steps[output], padded[output],
                       count * work->sizes[output]);
    }
}

// Runs up to FW_BATCH_ROWS rows of any length.
static void run_rows(pass *work, const fw_pointwise_rows *operands, int64_t rows, int64_t count) {
    const int64_t block = INT64_C(1) << work->state->block_shift,
                  whole = count >> work->state->block_shift;
    if (whole * block == count) {
        call_loop(work, operands, rows, whole);
        return;
    }
    if (whole == 0) {
        run_short_rows(work, operands, rows, count);
        return;
    }
    // A tail is a whole block that steps back over its neighbour. Tails are computed first, and
    // stored last, because the output may be an input.
    const int output = work->state->streams;
    fw_blocks tails;
    fw_pointwise_rows ends = *operands;
    for (int i = 0; i < output; i++)
        ends.data[i] += ends.steps[i] ? (count - block) * work->sizes[i] : 0;
    ends.data[output] = tails.rows[0];
    ends.row_steps[output] = FW_MAX_BLOCK_BYTES;
    call_loop(work, &ends, rows, 1);
    call_loop(work, operands, rows, whole);
    char *last = operands->data[output] + (count - block) * work->sizes[output];
    for (int64_t row = 0; row < rows && !work->guarding; row++)
        copy_bytes(last + row * operands->row_steps[output], tails.rows[row],
                   block * work->sizes[output]);
}

static void run_batches(pass *work, fw_map_buffers *stage, const fw_tile *tiles) {
    const fw_pointwise_state *state = work->state;
    const int64_t rows = state->flat ? 1 : stage->rows,
                  count = state->flat ? stage->rows * stage->columns : stage->columns;
    fw_pointwise_rows operands = {.scalars = work->scalars, .storage = state->storage};
    for (int64_t top = 0; top < rows; top += FW_BATCH_ROWS) {
        const int64_t batch = fw_min(FW_BATCH_ROWS, rows - top);
        for (int i = 0; i <= state->streams; i++) {
            const bool repeated = state->operands[i].access == FW_ACCESS_REPEATED;
            fw_tile part = fw_shift_tile(tiles[i], top, 0);
            part = repeated ? fw_repeat_elements(stage, i, part, batch) : part;
            operands.data[i] = part.data;
            operands.steps[i] = repeated ? 0 : work->sizes[i] << state->block_shift;
            operands.row_steps[i] = part.row_stride;
        }
        run_rows(work, &operands, batch, count);
    }
}

static void run_tile(pass *work, fw_map_buffers *stage, char *const *corners) {
    const fw_pointwise_state *state = work->state;
    const int output = state->streams;
    const fw_tile to = fw_tensor_tile(stage, output, corners[output]);
    const bool staged = state->operands[output].access == FW_ACCESS_STAGED;
    if (state->copies_directly) {
        fw_deliver_input(stage, 0, to, fw_tensor_tile(stage, 0, corners[0]));
        return;
    }
    fw_tile tiles[FW_MAX_OPERANDS];
    for (int i = 0; i < output; i++) {
        tiles[i] = fw_tensor_tile(stage, i, corners[i]);
        if (state->operands[i].access >= FW_ACCESS_STAGED) {
            fw_stage_input(stage, i, tiles[i]);
            tiles[i] = fw_buffer_tile(stage, i);
        }
    }
    tiles[output] = staged ? fw_buffer_tile(stage, output) : to;
    run_batches(work, stage, tiles);
    if (staged && !work->guarding)
        fw_store_tile(stage->job->tier, &to, &tiles[output], stage->rows, stage->columns,
                      stage->workspace + state->scratch);
}

static void run_tiles(pass *work, fw_map_buffers *stage, int64_t begin, int64_t end) {
    const fw_pointwise_state *state = work->state;
    const fw_axis *axes = state->iterator.axes;
    const int rank = state->iterator.rank;
    int64_t index[FW_MAX_RANK] = {0};
    fw_unravel(begin, state->tiles, rank, index);
    for (int64_t task = begin; task < end; task++, fw_advance(state->tiles, rank, index)) {
        const int64_t left = index[0] * state->tile_columns, top = index[1] * state->tile_rows;
        char *corners[FW_MAX_OPERANDS] = {NULL};
        for (int i = 0; i <= state->streams; i++) {
            int64_t offset = left * axes[0].strides[i] + top * axes[1].strides[i];
            for (int axis = 2; axis < rank; axis++)
                offset += index[axis] * axes[axis].strides[i];
            corners[i] = work->data[i] + offset;
        }
        stage->columns = fw_min(state->tile_columns, axes[0].size - left);
        stage->rows = fw_min(state->tile_rows, axes[1].size - top);
        run_tile(work, stage, corners);
    }
}

static void repeat_in_block(char *block, fw_dtype dtype, const char *element, fw_dtype from) {
    uint64_t words[2] = {0};
    if (from == dtype)
        memcpy(words, element, fw_size_of(dtype));
    else
        fw_store_scalar(dtype, words, fw_load_scalar(from, element));
    for (int64_t bits = 8 * fw_size_of(dtype); bits < 64; bits *= 2)
        words[0] |= words[0] << bits;
    words[1] = dtype == FW_COMPLEX128 ? words[1] : words[0];
    for (size_t at = 0; at < FW_MAX_BLOCK_BYTES; at += sizeof words)
        memcpy(block + at, words, sizeof words);
}

static void run_dense(pass *work, const fw_job *job, fw_tasks *tasks) {
    const fw_pointwise_state *state = work->state;
    _Alignas(FW_ALIGNMENT) char blocks[FW_MAX_OPERANDS][FW_MAX_BLOCK_BYTES];
    fw_pointwise_rows operands;
    operands.scalars = work->scalars;
    operands.storage = state->storage;
    for (int i = 0; i < FW_MAX_OPERANDS; i++) {
        const bool single = i < state->streams && state->operands[i].access == FW_ACCESS_REPEATED;
        if (single)
            repeat_in_block(blocks[i], state->operands[i].dtype, work->data[i],
                            fw_operand_tensor(job, i)->dtype);
        operands.data[i] = blocks[i];
        operands.steps[i] = single || i > state->streams ? 0 : work->sizes[i] << state->block_shift;
        operands.row_steps[i] = 0;
    }
    const uint16_t *table = state->looks_up ? fw_lookup_table(state) : NULL;
    while (fw_claim_tasks(tasks)) {
        const int64_t first = tasks->begin * FW_DENSE_TASK;
        for (int i = 0; i < FW_MAX_OPERANDS; i++)
            if (operands.steps[i])
                operands.data[i] = work->data[i] + first * work->sizes[i];
        const int64_t count = fw_min(tasks->end * FW_DENSE_TASK, state->count) - first;

        if (table)
            fw_look_up(table, operands.data[1], operands.data[0], count);
        else
            run_rows(work, &operands, 1, count);
    }
}

// False if the gauge's value does not fit.
static bool start_pass(pass *work, const fw_job *job, char *const *data, bool guarding) {
    const fw_pointwise_state *state = work->state = job->state;
    work->guarding = guarding;
    work->found_fault = false;
    for (int i = 0; i <= state->streams; i++) {
        work->data[i] = data[state->sources[i]];
        work->sizes[i] = fw_size_of(state->operands[i].dtype);
    }
    memcpy(work->scalars, state->scalars, sizeof work->scalars);
    return state->gauge < 0 ||
           fw_put_scalar(state,
                         fw_load_scalar(job->tensors[state->gauge].dtype, data[state->gauge]), 0,
                         work->scalars);
}

static void run_pass(pass *work, const fw_job *job, fw_tasks *tasks, char *workspace) {
    if (work->state->dense) {
        run_dense(work, job, tasks);
        return;
    }
    fw_map_buffers stage;
    fw_create_map_buffers(&stage, job, workspace, tasks->expected - tasks->end);
    while (fw_claim_tasks(tasks))
        run_tiles(work, &stage, tasks->begin, tasks->end);
}

void fw_inspect_map(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_pointwise_state *state = job->state;
    pass work;
    if (!start_pass(&work, job, data, true)) {
        (void)FW_FAIL(job, FW_ERROR_VALUE, "`%s` does not fit in %s",
                      job->tensor_names[state->gauge], fw_dtype_name(state->scalar_dtype));
        tasks->finding = FW_INVALID;
        return;
    }
    if (state->guard)
        run_pass(&work, job, tasks, workspace);
    if (!work.found_fault)
        return;
    (void)FW_FAIL(job, FW_ERROR_VALUE, "%s",
                  fw_is_integral(state->dtype) ? "integer division by zero"
                                               : "`self` and `target` must be between 0 and 1");
    tasks->finding = FW_INVALID;
}

void fw_run_map(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    pass work;
    start_pass(&work, job, data, false);
    run_pass(&work, job, tasks, workspace);
}
