// A quantised linear layer. A task is a block of rows by a tile's width of channels. A worker
// rounds the rows of its block for itself, so none waits. The weights are read where they lie.
#include <string.h>

#include "base/tier.h"
#include "engines/quantized/kernels.h"
#include "loops/partition.h"
#include "loops/stage.h"

FW_DOT_TABLE(fw_linear_kernels, fw_linear_kernel_table, f32);

enum {
    BLOCK_BYTES = 192 << 10, // Of rounded rows, which stay in the L2 cache.
    MOST_ROWS = 192,         // In a block.
    FEWEST_ROWS = 32,        // To repay reading the weights.
    STAGED_GROUPS = 32,      // Of a row, while they are rounded.
    STAGED_RESULTS = 4096,   // Floats, which stay in L1 until they are cast.
    FEWEST_CHANNELS = 64,    // In a claim, to repay rounding its rows.
    FETCH_AHEAD = 1024,      // Bytes, which cover the latency of memory.
    TERMS_PER_COST = 32,     // Those that take as long as an element of a simple operator,
    READING_ROWS = 4,        // and the rows that take as long as reading the weights.
};

typedef struct {
    const fw_linear_kernels *kernels;
    bool nibbles;
    int64_t groups, block_rows;
    int64_t unit, units; // The channels of a task, and the tasks of a block.
    int64_t breadth;     // The channels that are staged at a time.
    fw_stage results;
    fw_epilogue epilogue;
    int64_t input, floats, bias, scratch; // Offsets in the workspace.
} schedule;

static void quantize_rows(const fw_job *job, fw_tile source, int64_t rows, char *workspace) {
    const schedule *self = job->state;
    const int64_t terms = job->tensors[FW_SOURCE].sizes[1], tallest = self->kernels->rows;
    float *floats = (float *)(workspace + self->floats);
    const fw_tile staged = {(char *)floats, FW_FLOAT32, 0, sizeof(float)};
    for (int64_t row = 0; row < rows; row++) {
        const int64_t top = row / tallest * tallest, height = fw_min(tallest, rows - top);
        fw_input_group *to = (fw_input_group *)(workspace + self->input) + top * self->groups;
        for (int64_t group = 0; group < self->groups; group += STAGED_GROUPS) {
            const int64_t count = fw_min(STAGED_GROUPS, self->groups - group),
                          given = fw_min(count * FW_GROUP_TERMS, terms - group * FW_GROUP_TERMS);
            const fw_tile from = fw_shift_tile(source, row, group * FW_GROUP_TERMS);
            fw_copy_tile(job->tier, &staged, &from, 1, given);
            memset(floats + given, 0, (count * FW_GROUP_TERMS - given) * sizeof(float));
            self->kernels->quantize_input(to + group * height + row - top, height, floats, count,
                                          self->nibbles);
        }
    }
}

// Runs all rows past one tile's panels. Several tiles share the prefetching of the next panels.
static void multiply_panels(const schedule *self, fw_linear_tile tile, int64_t rows) {
    fw_linear_kernel *const *by_rows = self->kernels->multiply[self->nibbles];
    const int64_t tallest = self->kernels->rows;
    if (rows == 1) {
        by_rows[0](&tile);
        return;
    }
    if (rows > tallest) {
        tile.fetch = self->groups * tile.fetch_step;
        tile.fetch_step /= fw_ceil_div(rows, tallest);
    }
    for (; rows > 0; rows -= tallest) {
        by_rows[fw_min(rows, tallest)](&tile);
        tile.input += tallest * self->groups;
        tile.to += tallest * tile.to_pitch;
        tile.fetch += self->groups * tile.fetch_step;
    }
}

static void multiply_block(const fw_job *job, char *const *data, int64_t top, int64_t rows,
                           int64_t left, int64_t columns, char *workspace) {
    const schedule *self = job->state;
    const fw_tile result = fw_shift_tile(fw_matrix_of(job, data, job->input_count), top, left),
                  staged = fw_staged_tile(&self->results, workspace, result);
    const int64_t group_bytes = job->tensors[FW_CODES].sizes[2] * FW_CODE_ROW_BYTES;
    float *bias = NULL;
    if (fw_has_operand(job, FW_QUANTIZED_BIAS)) {
        bias = (float *)(workspace + self->bias);
        const fw_tile given = fw_shift_tile(fw_matrix_of(job, data, FW_QUANTIZED_BIAS), 0, left);
        memset(bias + columns, 0, (fw_round_up(columns, self->unit) - columns) * sizeof(float));
        fw_copy_tile(job->tier, &(fw_tile){(char *)bias, FW_FLOAT32, 0, sizeof(float)}, &given, 1,
                     columns);
    }
    const int64_t first = left / FW_PANEL_CHANNELS * self->groups,
                  panels = fw_ceil_div(columns, FW_PANEL_CHANNELS);
    fw_linear_tile tile = {(const fw_input_group *)(workspace + self->input),
                           self->groups,
                           .codes = data[FW_CODES] + first * group_bytes,
                           .scales = data[FW_SCALES] + first * FW_SCALE_ROW_BYTES,
                           .bias = bias,
                           .to = staged.data,
                           .to_pitch = staged.row_stride,
                           .fetch = FETCH_AHEAD,
                           .fetch_step = group_bytes};
    // Each of a tile's panels is the next of a long stream, which the processor prefetches well.
    const int64_t streams = rows == 1 ? FW_LONE_ROW_PANELS : self->kernels->panels,
                  spread = fw_ceil_div(panels, streams);
    for (int64_t done = 0; done < spread; done++) {
        for (int i = 0; i < streams; i++)
            tile.panels[i] = fw_min(done + i * spread, panels - 1);
        multiply_panels(self, tile, rows);
    }
    fw_stage_tile_out(job->tier, result, staged, rows, columns);
    if (self->epilogue.chain)
        fw_finish_results(job, data, &self->epilogue, top, left, rows, columns,
                          workspace + self->scratch);
}

static void run_tasks(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const schedule *self = job->state;
    const int64_t *sizes = job->tensors[job->input_count].sizes;
    for (int64_t rounded = -1; fw_claim_tasks(tasks);) {
        for (int64_t task = tasks->begin, count = 0; task < tasks->end; task += count) {
            const int64_t top = task / self->units * self->block_rows, unit = task % self->units,
                          rows = fw_min(self->block_rows, sizes[0] - top), left = unit * self->unit;
            if (top != rounded)
                quantize_rows(job, fw_shift_tile(fw_matrix_of(job, data, FW_SOURCE), top, 0), rows,
                              workspace);
            rounded = top;
            count =
                fw_min(fw_min(tasks->end - task, self->units - unit), self->breadth / self->unit);
            multiply_block(job, data, top, rows, left, fw_min(count * self->unit, sizes[1] - left),
                           workspace);
        }
    }
}

fw_status fw_schedule_quantized_linear(fw_job *job) {
    const fw_epilogue epilogue = *(const fw_epilogue *)job->state;
    FW_TRY(fw_job_allocate(job, sizeof(schedule), &job->state));
    schedule *self = job->state;
    const int64_t *sizes = job->tensors[job->input_count].sizes, rows = sizes[0];
    *self = (schedule){fw_linear_kernel_table[fw_has_dot_products(job->tier)][job->tier],
                       .nibbles = job->tensors[FW_CODES].sizes[2] == 4,
                       .groups = job->tensors[FW_CODES].sizes[1], .epilogue = epilogue};
    const int64_t tallest = self->kernels->rows,
                  row_bytes = self->groups * (int64_t)sizeof(fw_input_group);
    const int64_t cost = fw_cost_of((double)(rows + READING_ROWS) * (double)sizes[1] *
                                    (double)(self->groups * FW_GROUP_TERMS) / TERMS_PER_COST);
    const int workers = fw_job_workers(job, cost);
    const int64_t most = fw_min(fw_min(BLOCK_BYTES / fw_max(row_bytes, 1), MOST_ROWS),
                                fw_max(fw_ceil_div(rows, workers), FEWEST_ROWS));
    self->block_rows = fw_min(fw_even_length(rows, fw_max(most, tallest), tallest), rows);
    self->unit = (int64_t)self->kernels->panels * FW_PANEL_CHANNELS;
    self->units = fw_ceil_div(sizes[1], self->unit);
    self->breadth = fw_round_up(STAGED_RESULTS / self->block_rows, self->unit);
    int64_t *total = &job->workspace_size;
    self->input = fw_reserve(total, self->block_rows * row_bytes);
    self->floats = fw_reserve(total, sizeof(float[STAGED_GROUPS][FW_GROUP_TERMS]));
    self->bias = fw_reserve(total, self->breadth * (int64_t)sizeof(float));
    self->scratch = fw_reserve(total, epilogue.chain ? epilogue.chain->scratch_size : 0);
    self->results = fw_reserve_tile(total, FW_FLOAT32, self->block_rows, self->breadth, false);
    const int64_t tasks = fw_ceil_div(rows, self->block_rows) * self->units;
    return fw_add_pass(
        job, (fw_pass){run_tasks, tasks, cost,
                       .least_claim = fw_min(FEWEST_CHANNELS / self->unit, tasks / workers)});
}
