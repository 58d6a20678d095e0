// Running a matrix product a block at a time. Each worker packs what it needs, so none waits.
#include <string.h>

#include "base/dtype.h"
#include "engines/gemm/schedule.h"

typedef struct {
    const fw_matmul_state *state;
    fw_tier tier;
    char *workspace, *scratch;
    fw_tile packed; // What the buffer of `b` holds.
    int64_t packed_columns, packed_depth;
} worker;

// The matrices from a block's corner on.
typedef struct {
    fw_tile tiles[FW_MATRICES];
    int64_t rows, columns, depth;
} block;

static fw_tile buffer_of(const worker *self, int matrix) {
    const fw_matmul_state *state = self->state;
    return (fw_tile){self->workspace + state->buffers[matrix], state->compute,
                     state->pitches[matrix], fw_size_of(state->compute)};
}

static void load(const worker *self, fw_tile to, fw_tile from, int64_t rows, int64_t columns) {
    fw_load_tile(self->tier, &to, &from, rows, columns, self->scratch);
}

static void pack_panels(const worker *self, fw_tile b, const fw_product *product) {
    const fw_product_kernels *kernels = self->state->kernels;
    if (b.column_stride == fw_size_of(b.dtype)) {
        kernels->pack(product, &b);
        return;
    }
    fw_tile panel = product->b;
    for (int64_t left = 0; left < product->columns;
         left += kernels->panel_columns, panel.data += product->panel_step) {
        const int64_t width = fw_min(kernels->panel_columns, product->columns - left);
        // Stray bits in the last vector could be slow subnormals.
        if (width % kernels->lanes)
            memset(panel.data, 0, product->panel_step);
        load(self, panel, fw_shift_tile(b, 0, left), product->depth, width);
    }
}

static void provide_right(worker *self, fw_tile b, fw_product *product) {
    const fw_matmul_state *state = self->state;
    if (!state->staged[FW_RIGHT]) {
        product->b = b;
        product->panel_step = state->kernels->panel_columns * fw_size_of(state->compute);
        return;
    }
    product->b = buffer_of(self, FW_RIGHT);
    // An odd number of rows keeps the panels out of each other's cache sets.
    product->panel_step = (product->depth | 1) * product->b.row_stride;
    if (state->method == FW_BY_DOTS) {
        product->b.dtype = b.dtype;
        product->b.column_stride = fw_size_of(b.dtype);
        load(self, product->b, fw_flip_tile(b), product->columns, product->depth);
        product->b = fw_flip_tile(product->b);
    } else if (b.data != self->packed.data || product->columns != self->packed_columns ||
               product->depth != self->packed_depth) {
        pack_panels(self, b, product);
        self->packed = b;
        self->packed_columns = product->columns;
        self->packed_depth = product->depth;
    }
}

// Takes a strip of rows through the depth from `first` on that `product` has.
static void multiply_strip(const worker *self, const block *work, int64_t top, int64_t first,
                           fw_product *product) {
    const fw_matmul_state *state = self->state;
    const fw_product_kernels *kernels = state->kernels;
    const fw_tile a = fw_shift_tile(work->tiles[FW_LEFT], top, first),
                  result = fw_shift_tile(work->tiles[FW_RESULT], top, 0);
    product->rows = fw_min(FW_STRIP_ROWS, work->rows - top);
    product->a = state->staged[FW_LEFT] ? buffer_of(self, FW_LEFT) : a;
    if (state->staged[FW_LEFT])
        load(self, product->a, a, product->rows, product->depth);
    product->to =
        state->staged[FW_RESULT]
            ? fw_shift_tile(buffer_of(self, FW_RESULT), product->depth < work->depth ? top : 0, 0)
            : result;
    product->addend = product->to;
    product->beta = first > 0 ? 1 : state->beta;
    if (first == 0 && !work->tiles[FW_ADDEND].data)
        product->addend.data = NULL;
    else if (first == 0 && !state->staged[FW_ADDEND])
        product->addend = fw_shift_tile(work->tiles[FW_ADDEND], top, 0);
    else if (first == 0)
        load(self, product->to, fw_shift_tile(work->tiles[FW_ADDEND], top, 0), product->rows,
             product->columns);
    (state->method == FW_BY_PANELS ? kernels->panels
     : state->method == FW_BY_DOTS ? kernels->dots
                                   : kernels->sweep)(product);
    if (state->staged[FW_RESULT] && first + product->depth == work->depth)
        fw_store_tile(self->tier, &result, &product->to, product->rows, product->columns,
                      self->scratch);
}

static void multiply_block(worker *self, const block *work) {
    const fw_partition depths =
        fw_partition_axis(work->depth, self->state->block_depth, FW_SHORTEST_DOT);
    fw_product product = {
        .columns = work->columns, .alpha = self->state->alpha, .scratch = self->scratch};
    for (int64_t piece = 0; piece < depths.count; piece++) {
        const int64_t first = piece * depths.length;
        product.depth = fw_piece_length(&depths, piece);
        provide_right(self, fw_shift_tile(work->tiles[FW_RIGHT], first, 0), &product);
        for (int64_t top = 0; top < work->rows; top += FW_STRIP_ROWS)
            multiply_strip(self, work, top, first, &product);
    }
}

static fw_tile matrix_at(const fw_matmul_state *state, char *const *data, int matrix,
                         int64_t batch) {
    const fw_matrices *own = &state->matrices[matrix];
    if (matrix == FW_ADDEND && state->beta == 0)
        return (fw_tile){.data = NULL};
    return (fw_tile){data[own->tensor] + batch * own->batch_stride, own->dtype, own->row_stride,
                     own->column_stride};
}

// Runs as many tasks from `task` on as make one block, and returns their number.
static int64_t run_block(worker *self, char *const *data, const fw_tasks *tasks, int64_t task) {
    const fw_matmul_state *state = self->state;
    const bool by_rows = state->units_are_rows;
    enum { UNIT, BLOCK, SPLIT, BATCH, PLACES };
    int64_t at[PLACES];
    fw_unravel(task, (int64_t[]){state->units, state->blocks, state->splits.count, state->batches},
               PLACES, at);
    const int64_t count =
        fw_even_length(fw_min(tasks->end - task, state->units - at[UNIT]),
                       (by_rows ? state->block_rows : state->block_columns) / state->unit, 1);
    const int64_t top = by_rows ? at[UNIT] * state->unit : at[BLOCK] * state->block_rows,
                  left = by_rows ? at[BLOCK] * state->block_columns : at[UNIT] * state->unit,
                  first = at[SPLIT] * state->splits.length;
    // The last unit takes all that is left.
    const int64_t length = at[UNIT] + count == state->units ? INT64_MAX : count * state->unit;
    block work = {.rows = fw_min(by_rows ? length : state->block_rows, state->rows - top),
                  .columns = fw_min(by_rows ? state->block_columns : length, state->columns - left),
                  .depth = fw_piece_length(&state->splits, at[SPLIT])};
    for (int i = 0; i < FW_MATRICES; i++) {
        fw_tile matrix =
            matrix_at(state, data, i, i == FW_RESULT && state->splits.count > 1 ? 0 : at[BATCH]);
        if (i == FW_RESULT && state->splits.count > 1)
            matrix.data = tasks->shared + (at[SPLIT] * state->batches + at[BATCH]) *
                                              state->matrices[i].batch_stride;
        if (matrix.data && (i != FW_ADDEND || first == 0))
            work.tiles[i] =
                fw_shift_tile(matrix, i == FW_RIGHT ? first : top, i == FW_LEFT ? first : left);
    }
    multiply_block(self, &work);
    return count;
}

static void run_elements(const fw_matmul_state *state, char *const *data, fw_tasks *tasks) {
    fw_product product = {.rows = state->rows,
                          .columns = state->columns,
                          .depth = state->depth,
                          .alpha = state->alpha,
                          .beta = state->beta};
    for (int64_t batch = 0; fw_next_task(tasks, &batch);) {
        product.a = matrix_at(state, data, FW_LEFT, batch);
        product.b = matrix_at(state, data, FW_RIGHT, batch);
        product.addend = matrix_at(state, data, FW_ADDEND, batch);
        product.to = matrix_at(state, data, FW_RESULT, batch);
        state->kernels->elements(&product);
    }
}

void fw_run_matmul(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    worker self = {job->state, job->tier, .workspace = workspace};
    if (self.state->method == FW_BY_ELEMENTS) {
        run_elements(self.state, data, tasks);
        return;
    }
    self.scratch = workspace ? workspace + self.state->scratch : NULL;
    while (fw_claim_tasks(tasks))
        for (int64_t task = tasks->begin; task < tasks->end;)
            task += run_block(&self, data, tasks, task);
}

// A task adds one row of the splits, pairwise.
void fw_sum_splits(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_matmul_state *state = job->state;
    const fw_matrices *partials = &state->matrices[FW_RESULT], *total = &state->total;
    const int64_t step = state->batches * partials->batch_stride;
    for (int64_t row = 0; fw_next_task(tasks, &row);) {
        const fw_tile sums = {tasks->shared + row * partials->row_stride, state->compute, step,
                              partials->column_stride};
        for (int64_t count = state->splits.count; count > 1; count -= count / 2) {
            const fw_tile upper = fw_shift_tile(sums, count - count / 2, 0);
            fw_add_tile(job->tier, &sums, &upper, count / 2, state->columns);
        }
        const fw_tile to = {data[total->tensor] + row / state->rows * total->batch_stride +
                                row % state->rows * total->row_stride,
                            total->dtype, 0, total->column_stride};
        fw_store_tile(job->tier, &to, &sums, 1, state->columns, workspace);
    }
}
