// The pointwise part of one step of a recurrent layer, and its backward.
//
// Each operand has a dense row, in the compute dtype, for each sequence. A row of gates has them
// one after another, and so has a row of what a forward saves. That is PyTorch's workspace:
//
//   cell    gates     saved              state
//   plain   a         hy
//   GRU     r z n     r z n hx hidden_n  hx
//   LSTM    i f g o   i f g o            cx
#pragma once

#include "loops/tile.h"
#include "runtime/job.h"

typedef enum { FW_TANH_CELL, FW_RELU_CELL, FW_GRU_CELL, FW_LSTM_CELL, FW_CELL_KINDS } fw_cell;

static inline int fw_gate_count(fw_cell cell) {
    static const int counts[FW_CELL_KINDS] = {1, 1, 3, 4};
    return counts[cell];
}

// The places of a GRU's saved values, after its gates.
enum { FW_GRU_SAVED_HX = 3, FW_GRU_SAVED_HIDDEN_N, FW_GRU_SAVED_COUNT };

static inline int fw_saved_count(fw_cell cell) {
    return cell == FW_GRU_CELL ? FW_GRU_SAVED_COUNT : fw_gate_count(cell);
}

// A forward's operands.
enum {
    FW_CELL_INPUT_GATES, // Both have their biases added.
    FW_CELL_HIDDEN_GATES,
    FW_CELL_STATE,
    FW_CELL_HY,
    FW_CELL_CY,   // It may be the state.
    FW_CELL_SAVE, // Optional. It may start with the input's gates.
    FW_CELL_FORWARD_OPERANDS,
    FW_CELL_FORWARD_INPUTS = FW_CELL_HY
};

// A backward's.
enum {
    FW_CELL_GRAD_HY,
    FW_CELL_MORE_GRAD_HY, // Optional. It is added to the first.
    FW_CELL_GRAD_CY,
    FW_CELL_SAVED,
    FW_CELL_SAVED_CX,
    FW_CELL_SAVED_CY, // Optional, since it can be computed again.
    FW_CELL_GRAD_INPUT_GATES,
    FW_CELL_GRAD_HIDDEN_GATES, // Only for a GRU. In other cells they are the same.
    FW_CELL_GRAD_STATE,        // It may be the gradient of the new state.
    FW_CELL_OPERANDS,
    FW_CELL_BACKWARD_INPUTS = FW_CELL_GRAD_INPUT_GATES
};

typedef struct {
    fw_tile operands[FW_CELL_OPERANDS]; // At the block's first unit. Those left out have no data.
    int64_t rows, units;
    int64_t gate_step; // Bytes.
    int64_t ahead;     // Bytes from the input's gates, or from what is saved, to the next step's.
} fw_cell_block;

typedef void fw_cell_kernel(const fw_cell_block *block);

typedef struct {
    fw_cell_kernel *kernels[FW_CELL_KINDS][2]; // By whether it is the backward.
} fw_cell_kernels;

fw_cell_kernel *fw_cell_kernel_for(fw_tier tier, fw_dtype dtype, fw_cell cell, bool backward);

// The elements from this row and column on, unless the operand is left out.
static inline fw_tile fw_shift_operand(fw_tile tile, int64_t row, int64_t column) {
    return tile.data ? fw_shift_tile(tile, row, column) : tile;
}

enum { FW_GATE_COST = 4 }; // Of one element of a gate, most of it the exponential's.

// One step by itself. The job's tensors are the operands, as matrices, and this is its state.
typedef struct {
    fw_cell cell;
    bool backward;
    int64_t rows, units; // Neither is 0.
} fw_cell_step;

fw_scheduler fw_schedule_cell;
