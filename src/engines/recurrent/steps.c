// A slice of a stage reads whole rows of what earlier stages wrote, and writes only its own
// columns.
#include "engines/recurrent/steps.h"

typedef fw_group_of_sequences group;

// Of rows or of columns.
typedef struct {
    int64_t first, count;
} range;

// The group's part of one step.
typedef struct {
    int64_t start; // The row of the batch's first sequence.
    int64_t end;   // The first of the group's sequences that is not running.
} step_rows;

// Steps are counted in the order in which the forward takes them. Beyond the ends nothing runs.
static step_rows rows_of(const group *self, int64_t step) {
    const fw_recurrence *layer = &self->plan->layer;
    if (step < 0 || step >= layer->steps)
        return (step_rows){0, self->first};
    const int64_t time = self->reversed ? layer->steps - 1 - step : step;
    if (!layer->starts)
        return (step_rows){time * layer->batch, self->end};
    const int64_t running = layer->starts[time + 1] - layer->starts[time];
    return (step_rows){layer->starts[time], fw_max(fw_min(running, self->end), self->first)};
}

static range between(int64_t first, int64_t end) { return (range){first, fw_max(end - first, 0)}; }

static range slice_of(int64_t total, int64_t share, int64_t slice) {
    return between(slice * share, fw_min((slice + 1) * share, total));
}

static fw_tile at(const group *self, int tensor, int64_t row, int64_t column) {
    return fw_shift_operand(self->tensors[tensor], row, column);
}

static void copy(const group *self, fw_tile to, fw_tile from, int64_t rows, range columns) {
    if (rows == 0 || columns.count == 0)
        return;
    to = fw_shift_tile(to, 0, columns.first);
    from = fw_shift_tile(from, 0, columns.first);
    fw_copy_tile(self->plan->tier, &to, &from, rows, columns.count);
}

// Some columns of result = left weights + addend. The addend may be NULL.
static void multiply(const group *self, int product, fw_tile result, fw_tile left, char *addend,
                     int64_t rows, range columns, int64_t step) {
    const fw_step_weights *weights = &self->plan->products[product];
    const fw_gemm_block block = {{left.data, self->weights[product], addend, result.data},
                                 .left = columns.first,
                                 .rows = rows,
                                 .columns = columns.count,
                                 .depth = weights->plan.gemm.depth,
                                 .workspace = self->workspace};
    if (rows > 0 && columns.count > 0)
        fw_multiply_by_step_weights(weights, &block, step % 2);
}

// The block's operands are set, each at the first unit of the layer.
static void run_cell(const group *self, fw_cell_block *block, int64_t rows, range units) {
    if (rows == 0 || units.count == 0)
        return;
    block->rows = rows;
    block->units = units.count;
    block->gate_step = self->plan->layer.units * self->sums.column_stride;
    for (int i = 0; i < FW_CELL_OPERANDS; i++)
        block->operands[i] = fw_shift_operand(block->operands[i], 0, units.first);
    self->plan->kernel(block);
}

// If nothing is saved, the first gate's place is free by then.
static fw_tile unprojected(const group *self, int64_t row) {
    return at(self, FW_RNN_GATES, row, self->plan->layer.saves ? self->plan->saved.unprojected : 0);
}

// Runs the cell for sequences that all start at this step, or that all ran in the last.
static void advance(const group *self, int64_t step, range sequences, bool start, int64_t slice) {
    if (sequences.count == 0)
        return;
    const fw_step_plan *plan = self->plan;
    const fw_recurrence *layer = &plan->layer;
    const range units = slice_of(layer->units, plan->slice_units, slice),
                columns = slice_of(layer->width, plan->slice_width, slice);
    const int64_t first = sequences.first, row = rows_of(self, step).start + first;
    const fw_tile hx = start ? at(self, FW_RNN_HX, first, 0)
                             : at(self, FW_RNN_OUTPUT, rows_of(self, step - 1).start + first, 0),
                  cx = at(self, start ? FW_RNN_CX : FW_RNN_CY, first, 0),
                  gates = at(self, FW_RNN_GATES, row, 0);
    const range products =
        plan->joins_gates ? between(0, fw_gate_count(layer->cell) * layer->units) : units;
    multiply(self, start ? FW_HX_BY_WEIGHT : FW_BY_WEIGHT, self->sums, hx,
             self->tensors[FW_RNN_BIAS].data, sequences.count, products, step);
    if (layer->saves && layer->cell != FW_GRU_CELL)
        copy(self, fw_shift_tile(gates, 0, plan->saved.hx), hx, sequences.count, columns);
    if (layer->saves && layer->cell == FW_LSTM_CELL)
        copy(self, fw_shift_tile(gates, 0, plan->saved.cx), cx, sequences.count, units);
    fw_cell_block block = {
        {[FW_CELL_INPUT_GATES] = gates,
         [FW_CELL_HIDDEN_GATES] = self->sums,
         [FW_CELL_STATE] = layer->cell == FW_LSTM_CELL ? cx : hx,
         [FW_CELL_HY] = layer->projects ? unprojected(self, row) : at(self, FW_RNN_OUTPUT, row, 0),
         [FW_CELL_CY] = at(self, FW_RNN_CY, first, 0),
         [FW_CELL_SAVE] = layer->saves ? gates : (fw_tile){.data = NULL}},
        .ahead = (rows_of(self, step + 1).start + first - row) * gates.row_stride};
    run_cell(self, &block, sequences.count, units);
}

void fw_run_forward_stage(const void *context, int64_t stage, int64_t slice) {
    const group *self = context;
    const fw_recurrence *layer = &self->plan->layer;
    const int64_t step = stage >> layer->projects;
    const step_rows now = rows_of(self, step);
    const range columns = slice_of(layer->width, self->plan->slice_width, slice);
    if (now.end == self->first)
        return;
    if (layer->projects && stage % 2 == 1) {
        const int64_t row = now.start + self->first;
        multiply(self, FW_BY_PROJECTION, at(self, FW_RNN_OUTPUT, row, 0), unprojected(self, row),
                 NULL, now.end - self->first, columns, step);
    } else {
        const int64_t continuing = fw_min(now.end, rows_of(self, step - 1).end);
        advance(self, step, between(self->first, continuing), false, slice);
        advance(self, step, between(continuing, now.end), true, slice);
        if (layer->projects)
            return;
    }
    const range ending = between(rows_of(self, step + 1).end, now.end);
    if (ending.count > 0)
        copy(self, at(self, FW_RNN_HY, ending.first, 0),
             at(self, FW_RNN_OUTPUT, now.start + ending.first, 0), ending.count, columns);
}

// Takes the gradient of a step's hidden gates to the hidden state that they came from. A GRU's cell
// has left the rest of that state's gradient there.
static void carry_back(const group *self, int64_t step, range columns) {
    const step_rows now = rows_of(self, step);
    const fw_tile grad_h = at(self, FW_RNN_GRAD_H, self->first, 0);
    if (now.end > self->first)
        multiply(self, FW_BY_WEIGHT, grad_h,
                 at(self, FW_RNN_GRAD_HIDDEN_GATES, now.start + self->first, 0),
                 self->plan->layer.cell == FW_GRU_CELL ? grad_h.data : NULL, now.end - self->first,
                 columns, step);
}

static void add_gradients(const group *self, int64_t row, int64_t rows, range columns) {
    if (columns.count == 0)
        return;
    const fw_tile total = at(self, FW_RNN_GRAD_PROJECTED, row, columns.first),
                  carried = at(self, FW_RNN_GRAD_H, self->first, columns.first),
                  own = at(self, FW_RNN_GRAD_OUTPUT, row, columns.first);
    fw_copy_tile(self->plan->tier, &total, &carried, rows, columns.count);
    fw_add_tile(self->plan->tier, &total, &own, rows, columns.count);
}

void fw_run_backward_stage(const void *context, int64_t stage, int64_t slice) {
    const group *self = context;
    const fw_step_plan *plan = self->plan;
    const fw_recurrence *layer = &plan->layer;
    const int64_t step = layer->steps - 1 - (stage >> layer->projects);
    const step_rows now = rows_of(self, step);
    const int64_t row = now.start + self->first, rows = now.end - self->first;
    const range units = slice_of(layer->units, plan->slice_units, slice),
                columns = slice_of(layer->width, plan->slice_width, slice);
    const bool after_projection = layer->projects && stage % 2 == 1;
    if (!after_projection)
        carry_back(self, step + 1, columns);
    if (rows == 0)
        return;
    if (layer->projects && !after_projection) {
        add_gradients(self, row, rows, columns);
        return;
    }
    const fw_tile grad_h = at(self, FW_RNN_GRAD_H, self->first, 0),
                  grad_c = at(self, FW_RNN_GRAD_C, self->first, 0),
                  saved = at(self, FW_RNN_SAVED, row, 0);
    fw_cell_block block = {
        {[FW_CELL_GRAD_HY] = layer->projects ? self->sums : grad_h,
         [FW_CELL_GRAD_CY] = grad_c,
         [FW_CELL_SAVED] = saved,
         [FW_CELL_SAVED_CX] = fw_shift_tile(saved, 0, plan->saved.cx),
         [FW_CELL_GRAD_INPUT_GATES] = at(self, FW_RNN_GRAD_INPUT_GATES, row, 0),
         [FW_CELL_GRAD_HIDDEN_GATES] = at(self, FW_RNN_GRAD_HIDDEN_GATES, row, 0),
         [FW_CELL_GRAD_STATE] = layer->cell == FW_LSTM_CELL ? grad_c : grad_h},
        .ahead = (rows_of(self, step - 1).start - now.start) * saved.row_stride};
    if (layer->projects)
        multiply(self, FW_BY_PROJECTION, self->sums, at(self, FW_RNN_GRAD_PROJECTED, row, 0), NULL,
                 rows, units, step);
    else
        block.operands[FW_CELL_MORE_GRAD_HY] = at(self, FW_RNN_GRAD_OUTPUT, row, 0);
    run_cell(self, &block, rows, units);
}
