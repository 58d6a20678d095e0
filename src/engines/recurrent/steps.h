// Taking a group of sequences through a layer's steps, in one direction.
#pragma once

#include "engines/recurrent/recurrent.h"
#include "engines/recurrent/team.h"
#include "engines/recurrent/weights.h"

// A forward's first product has a plan of its own, since hx and the output differ in their strides.
enum { FW_BY_WEIGHT, FW_BY_PROJECTION, FW_HX_BY_WEIGHT, FW_STEP_PRODUCTS };

typedef struct {
    fw_recurrence layer;
    fw_saved_columns saved;
    fw_tier tier;
    fw_cell_kernel *kernel;
    fw_step_weights products[FW_STEP_PRODUCTS];
    int64_t slice_units, slice_width; // A slice's share of the units, and of the hidden state.
    bool joins_gates;                 // With one slice, a forward takes all gates as one product.
    fw_stage sums; // A forward's hidden gates, or the gradient of an unprojected output.
} fw_step_plan;

typedef struct {
    const fw_step_plan *plan;
    bool reversed;
    int64_t first, end; // The sequences.
    // This direction's part of each of the job's tensors, with a parameter at its first place.
    fw_tile tensors[FW_RNN_TENSORS];
    char *weights[FW_STEP_PRODUCTS]; // Where they are read.
    fw_tile sums;
    char *workspace; // For products.
} fw_group_of_sequences;

// A step is one stage, or with a projection two. A backward ends with one more, for hx's gradient.
static inline int64_t fw_count_stages(const fw_recurrence *layer) {
    return (layer->steps << layer->projects) + layer->backward;
}

// Their context is an fw_group_of_sequences.
fw_slice_work fw_run_forward_stage, fw_run_backward_stage;
