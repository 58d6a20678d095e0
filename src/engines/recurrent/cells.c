// Finding a cell's kernel, and the job of one step by itself. Its tasks are rows.
#include "engines/recurrent/cells.h"

#include "base/dtype.h"
#include "base/tier.h"

FW_VARIANT_TABLE(fw_cell_kernels, fw_cell_variants, f32, f64);

fw_cell_kernel *fw_cell_kernel_for(fw_tier tier, fw_dtype dtype, fw_cell cell, bool backward) {
    return fw_cell_variants[dtype][tier]->kernels[cell][backward];
}

static void run_rows(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_cell_step *step = job->state;
    const fw_dtype dtype = job->tensors[0].dtype;
    const int64_t size = fw_size_of(dtype);
    fw_cell_block block = {.units = step->units, .gate_step = step->units * size};
    (void)workspace;
    while (fw_claim_tasks(tasks)) {
        block.rows = tasks->end - tasks->begin;
        for (int i = 0; i < job->tensor_count; i++)
            if (fw_has_operand(job, i))
                block.operands[i] = fw_shift_tile(
                    (fw_tile){data[i], dtype, job->tensors[i].strides[0] * size, size},
                    tasks->begin, 0);
        fw_cell_kernel_for(job->tier, dtype, step->cell, step->backward)(&block);
    }
}

fw_status fw_schedule_cell(fw_job *job) {
    const fw_cell_step *step = job->state;
    const int64_t gates = step->rows * step->units * fw_gate_count(step->cell);
    return fw_add_pass(job, (fw_pass){run_rows, step->rows, .cost = FW_GATE_COST * gates});
}
