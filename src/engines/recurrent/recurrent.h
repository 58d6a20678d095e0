// The engine of recurrent layers: the part of a layer, or of its backward, that must go step by
// step. Products with the input, and the weights' gradients, take all steps at once elsewhere.
//
// The sequences are packed. Each step has a row for each sequence that is still running, the
// longest first, and the steps' rows follow one another. A second direction takes the steps in
// reverse.
#pragma once

#include "engines/recurrent/cells.h"

typedef struct {
    fw_cell cell;
    bool backward;
    bool saves;    // A forward keeps what its backward needs.
    bool projects; // An LSTM multiplies its cell's output by a matrix.
    int directions;
    int64_t steps, batch, rows; // No size is 0.
    int64_t units;              // In a gate.
    int64_t width;              // Of the hidden state. Without a projection it is `units`.
    const int64_t *starts;      // Each step's first row, and `rows`. NULL if all have `batch`.
} fw_recurrence;

// A job's tensors. They are in the compute dtype, and their last axis is dense. A parameter has a
// tensor for each of two directions, and the others have the direction as the first of three axes.
// Those that a layer has no use for are absent.
enum { FW_RNN_WEIGHT = 0, FW_RNN_PROJECTION = 2, FW_RNN_MATRICES = 4 };

// Then in a forward:
enum {
    FW_RNN_BIAS = FW_RNN_MATRICES,
    FW_RNN_HX = FW_RNN_BIAS + 2,
    FW_RNN_CX,
    FW_RNN_GATES, // The input's, which are overwritten. If it saves, they start the saved rows.
    FW_RNN_OUTPUT,
    FW_RNN_HY,
    FW_RNN_CY,
    FW_RNN_TENSORS,
    FW_RNN_FORWARD_INPUTS = FW_RNN_GATES
};

// Or in a backward:
enum {
    FW_RNN_SAVED = FW_RNN_MATRICES,
    FW_RNN_GRAD_OUTPUT,
    FW_RNN_GRAD_H, // These two come as the final state's gradients, and leave as the initial's.
    FW_RNN_GRAD_C,
    FW_RNN_GRAD_INPUT_GATES,
    FW_RNN_GRAD_HIDDEN_GATES, // Unless the cell is a GRU, it is the same tensor.
    FW_RNN_GRAD_PROJECTED,    // Of each step's hidden state, if there is a projection.
    FW_RNN_BACKWARD_TENSORS,
    FW_RNN_BACKWARD_INPUTS = FW_RNN_GRAD_H
};

// The columns of a saved row: what the cell saves, and then those of these that it lacks.
typedef struct {
    int64_t cx, hx;
    int64_t unprojected; // The cell's output.
    int64_t width;
} fw_saved_columns;

static inline fw_saved_columns fw_saved_columns_of(const fw_recurrence *layer) {
    const int64_t own = fw_saved_count(layer->cell) * layer->units;
    if (layer->cell == FW_GRU_CELL)
        return (fw_saved_columns){.hx = FW_GRU_SAVED_HX * layer->units, .width = own};
    const int64_t hx = own + (layer->cell == FW_LSTM_CELL ? layer->units : 0),
                  end = hx + layer->width;
    return (fw_saved_columns){own, hx, end, end + (layer->projects ? layer->units : 0)};
}

// The job's state is an fw_recurrence, which it only reads.
fw_scheduler fw_schedule_recurrence;
