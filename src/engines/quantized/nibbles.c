// Products with ATen's 4-bit weights. The GEMM library runs them, with a packer that unpacks. A few
// rows would not repay its panels, and have a kernel of their own. A task is a block of rows by a
// unit of columns.
#include "base/tier.h"
#include "engines/gemm/gemm.h"
#include "engines/quantized/kernels.h"

FW_TIER_TABLE(fw_nibble_kernels, fw_nibble_kernel_table);

enum {
    FEW_ROWS = 4,
    TERMS_PER_COST = 16, // Those that take as long as an element of a simple operator,
    UNPACKING_ROWS = 2,  // and the rows that take as long as unpacking.
};

typedef struct {
    fw_nibble_layout layout;
    fw_gemm_plan plan;
    int64_t units;
    fw_stage few_rows, sums;
} schedule;

static void multiply_few(const fw_job *job, char *const *data, const fw_nibble_weights *weights,
                         int64_t left, char *workspace) {
    const schedule *self = job->state;
    const fw_tile result = fw_matrix_of(job, data, job->input_count),
                  a = fw_staged_tile(&self->few_rows, workspace, result),
                  sums = fw_staged_tile(&self->sums, workspace, result);
    for (int64_t top = 0; top < self->plan.gemm.rows; top += 2) {
        const int64_t rows = fw_min(self->plan.gemm.rows - top, 2);
        const fw_tile own = fw_shift_tile(a, top, 0);
        fw_nibble_kernel_table[job->tier]->multiply(weights, &own, rows, left, (float *)sums.data);
        fw_stage_tile_out(job->tier, fw_shift_tile(result, top, left), sums, rows, FW_NIBBLE_UNIT);
    }
}

static void run_tasks(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const schedule *self = job->state;
    const fw_gemm *gemm = &self->plan.gemm;
    const fw_nibble_weights weights = {self->layout,          data[FW_CODES], data[FW_SCALES],
                                       job->tensors[0].dtype, gemm->depth,    gemm->columns};
    fw_gemm_block block = {{[FW_LEFT] = data[FW_SOURCE], [FW_RESULT] = data[job->input_count]},
                           .depth = gemm->depth,
                           .workspace = workspace,
                           .context = &weights};
    fw_stage_tile_in(job->tier, &self->few_rows, workspace, fw_matrix_of(job, data, FW_SOURCE),
                     gemm->rows, gemm->depth);
    while (fw_claim_tasks(tasks)) {
        for (int64_t task = tasks->begin, count = 0; task < tasks->end; task += count) {
            const int64_t unit = task % self->units;
            count = self->few_rows.used ? 1 : fw_min(tasks->end - task, self->units - unit);
            block.top = task / self->units * self->plan.mc;
            block.left = unit * FW_NIBBLE_UNIT;
            block.rows = fw_min(self->plan.mc, gemm->rows - block.top);
            block.columns = fw_min(count * FW_NIBBLE_UNIT, gemm->columns - block.left);
            if (self->few_rows.used && block.columns == FW_NIBBLE_UNIT)
                multiply_few(job, data, &weights, block.left, workspace);
            else
                fw_run_gemm(&self->plan, &block);
        }
    }
}

fw_status fw_schedule_nibble_product(fw_job *job) {
    const fw_nibble_layout layout = *(const fw_nibble_layout *)job->state;
    FW_TRY(fw_job_allocate(job, sizeof(schedule), &job->state));
    schedule *self = job->state;
    const fw_tensor *a = &job->tensors[FW_SOURCE], *result = &job->tensors[job->input_count];
    const fw_gemm gemm = {{[FW_LEFT] = fw_matrix_like(a),
                           [FW_RIGHT] = {.dtype = FW_FLOAT32},
                           [FW_RESULT] = fw_matrix_like(result)},
                          .rows = a->sizes[0],
                          .columns = result->sizes[1],
                          .depth = a->sizes[1],
                          .alpha = 1,
                          .packers[FW_RIGHT] = fw_nibble_kernel_table[job->tier]->unpack};
    *self = (schedule){layout, .units = fw_ceil_div(gemm.columns, FW_NIBBLE_UNIT)};
    fw_plan_gemm(&self->plan, &gemm, job->tier);
    job->workspace_size = self->plan.workspace_size;
    if (gemm.rows <= FEW_ROWS) {
        self->few_rows =
            fw_reserve_tile(&job->workspace_size, FW_FLOAT32, gemm.rows, gemm.depth, false);
        self->sums = fw_reserve_tile(&job->workspace_size, FW_FLOAT32, 2, FW_NIBBLE_UNIT, true);
    }
    const int64_t cost = fw_cost_of((double)(gemm.rows + UNPACKING_ROWS) * (double)gemm.columns *
                                    (double)gemm.depth / TERMS_PER_COST);
    return fw_add_pass(
        job,
        (fw_pass){run_tasks, fw_ceil_div(gemm.rows, self->plan.mc) * self->units, .cost = cost});
}
