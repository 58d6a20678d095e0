// Products of matrices of bytes. A task is a block of rows by a few columns. A worker widens the
// rows of its block for itself, and keeps them while it stays in that block.
#include <string.h>

#include "base/tier.h"
#include "engines/quantized/kernels.h"
#include "loops/partition.h"
#include "loops/stage.h"

FW_DOT_TABLE(fw_integer_kernel, fw_integer_kernels, i32);

enum {
    DEEPEST = 4096,          // Terms at a time. A tile's rows of those stay in the L1 cache.
    BLOCK_BYTES = 128 << 10, // Of either factor at a time, which stay in L2.
    TILE_ROWS = 4,
    FEWEST_ROWS = 32,    // In a block, to repay reading the right factor.
    UNIT = 16,           // The columns of a task.
    LEAST_CLAIM = 4,     // Tasks, to repay widening their rows.
    TERMS_PER_COST = 24, // Those that take as long as an element of a simple operator,
    READING_ROWS = 4,    // and the rows that take as long as reading the right factor.
};

typedef struct {
    fw_integer_kernel multiply;
    int64_t block_rows, block_depth, breadth, units;
    fw_stage left, right;
} schedule;

static void widen_rows(const fw_job *job, fw_tile from, const fw_integer_product *product) {
    const int64_t bytes = product->depth * (int64_t)sizeof(int16_t);
    fw_copy_tile(job->tier, &product->a, &from, product->rows, product->depth);
    for (int64_t row = 0; bytes % FW_ALIGNMENT && row < product->rows; row++)
        memset(fw_shift_tile(product->a, row, product->depth).data, 0, -bytes & (FW_ALIGNMENT - 1));
}

static void run_tasks(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const schedule *self = job->state;
    const fw_tile a = fw_matrix_of(job, data, 0), b = fw_matrix_of(job, data, 1);
    const int64_t *sizes = job->tensors[2].sizes, depth = job->tensors[0].sizes[1];
    fw_integer_product product = {.a = fw_staged_tile(&self->left, workspace, a)};
    for (int64_t widened = -1; fw_claim_tasks(tasks);) {
        for (int64_t task = tasks->begin, count = 0; task < tasks->end; task += count) {
            const int64_t top = task / self->units * self->block_rows, unit = task % self->units;
            count = fw_min(fw_min(tasks->end - task, self->units - unit), self->breadth / UNIT);
            product.rows = fw_min(self->block_rows, sizes[0] - top);
            product.columns = fw_min(count * UNIT, sizes[1] - unit * UNIT);
            product.to = fw_shift_tile(fw_matrix_of(job, data, 2), top, unit * UNIT);
            for (int64_t front = 0; front < depth; front += self->block_depth) {
                product.depth = fw_min(self->block_depth, depth - front);
                product.accumulates = front > 0;
                if (top != widened || product.depth < depth)
                    widen_rows(job, fw_shift_tile(a, top, front), &product);
                const fw_tile columns = fw_flip_tile(fw_shift_tile(b, front, unit * UNIT));
                product.b = fw_flip_tile(fw_stage_tile_in(job->tier, &self->right, workspace,
                                                          columns, product.columns, product.depth));
                self->multiply(&product);
            }
            widened = top;
        }
    }
}

fw_status fw_schedule_integer_product(fw_job *job) {
    FW_TRY(fw_job_allocate(job, sizeof(schedule), &job->state));
    schedule *self = job->state;
    const int64_t *sizes = job->tensors[2].sizes, rows = sizes[0], depth = job->tensors[0].sizes[1];
    const int64_t cost = fw_cost_of((double)(rows + READING_ROWS) * (double)sizes[1] *
                                    (1 + (double)depth / TERMS_PER_COST));
    const int workers = fw_job_workers(job, cost);
    *self = (schedule){*fw_integer_kernels[fw_has_dot_products(job->tier)][job->tier],
                       .block_depth = fw_even_length(depth, DEEPEST, FW_ALIGNMENT),
                       .units = fw_ceil_div(sizes[1], UNIT)};
    const int64_t lines = BLOCK_BYTES / self->block_depth,
                  most = fw_min(lines / 2, fw_ceil_div(rows, workers));
    self->block_rows = fw_min(fw_even_length(rows, fw_max(most, FEWEST_ROWS), TILE_ROWS), rows);
    self->breadth = fw_round_up(fw_min(lines, sizes[1]), UNIT);
    int64_t *total = &job->workspace_size;
    self->left = fw_reserve_tile(total, FW_INT16, self->block_rows, self->block_depth, false);
    if (depth > 1 && job->tensors[1].strides[0] != 1)
        self->right = fw_reserve_tile(total, FW_INT8, self->breadth, self->block_depth, false);
    const int64_t tasks = fw_ceil_div(rows, self->block_rows) * self->units;
    return fw_add_pass(job, (fw_pass){run_tasks, tasks, cost,
                                      .least_claim = fw_min(LEAST_CLAIM, tasks / workers)});
}
