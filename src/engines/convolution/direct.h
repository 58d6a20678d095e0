// The direct algorithms, which multiply each tap as the definition does.
//
// A block is an indirect product (gemm/config.h) of two tables: one of its pixels, and one of its
// inputs' taps. For the result the pixels are the rows and the taps the terms, and for the weights'
// gradient it is the other way round. So no image is unfolded, and a stride or a dilation only
// changes the tables. The algorithms differ in which index their vectors run along.
#pragma once

#include "engines/convolution/direct_kernels.h"
#include "engines/convolution/padding.h"
#include "engines/convolution/weights.h"

// The taps that add to one phase of the result. There is one phase unless the layer is transposed.
typedef struct {
    int64_t offset;         // Of its first result, in bytes.
    int64_t taps;           // For each input.
    const fw_offsets *list; // In the source and in the weights, for a whole block of inputs.
} fw_phase_taps;

typedef struct {
    const fw_layer *layer;
    const fw_direct_kernels *kernels;
    fw_convolution_algorithm algorithm;
    bool redoes;     // It runs on regions that Winograd's algorithm has failed on.
    bool steps_back; // Along the width, a row's last vector ends at its end.
    bool has_gaps;   // Some phases have no tap.
    bool prepacked;
    fw_boxes boxes;                  // Of the grid (grid.h).
    int64_t groups, inputs, outputs; // In a block.
    fw_gradient_splits splits;

    fw_padded_source source;
    int64_t staged_inputs; // All, if several blocks of outputs can share them. Or else a block's.
    fw_layer_stage result;
    fw_weight_layout weights;
    const fw_phase_taps *phases;
    int64_t phase_count;
    int64_t packed, bias, pixels; // Offsets in the workspace.
} fw_direct;

// A rough time in cycles.
double fw_estimate_direct(const fw_layer *layer, fw_convolution_algorithm algorithm);

// Chooses the blocks. The caller may change `outputs`, `redoes` and, for a gradient, `inputs`.
void fw_size_direct(fw_direct *self, const fw_layer *layer, fw_convolution_algorithm algorithm,
                    int workers);

// The sizes of a block's stages. The first also chooses the source's runs, and returns its bytes.
double fw_size_staged_source(fw_direct *self, int64_t *sizes);
void fw_size_staged_result(const fw_direct *self, int64_t *sizes);

// Makes the tables, and adds to the job's workspace.
fw_status fw_plan_direct(fw_direct *self, fw_job *job);

static inline int64_t fw_count_channel_blocks(const fw_direct *self) {
    const fw_layer *layer = self->layer;
    return fw_ceil_div(layer->groups, self->groups) * fw_ceil_div(layer->outputs, self->outputs) *
           (layer->for_gradient ? fw_ceil_div(layer->inputs, self->inputs) : 1);
}

static inline int64_t fw_count_direct_tasks(const fw_direct *self) {
    return fw_count_channel_blocks(self) *
           (self->layer->for_gradient ? self->splits.count : fw_count_of(self->boxes.counts));
}

static inline int64_t fw_count_terms(const fw_direct *self, const fw_phase_taps *phase,
                                     int64_t inputs) {
    return (self->weights.paired ? (inputs + 1) / 2 : inputs) * phase->taps;
}

// Few enough that a kernel's sums stay accurate.
static inline int64_t fw_terms_at_once(const fw_layer *layer, int64_t terms) {
    return terms <= INT64_C(2) * layer->gemm->kc ? terms
                                                 : fw_even_length(terms, layer->gemm->kc, 1);
}

// What a worker keeps from one block to the next. The caller sets the first two, and zeroes the
// rest.
typedef struct {
    char *const *data;
    char *workspace;
    fw_staged_source source;
    int64_t listed[FW_VOLUME_RANK]; // The sizes of the box whose pixels are in the table.
    int64_t whole, partial;         // Its entries. Only a gradient lists partial vectors apart.
    fw_range packed[3];             // The groups, inputs and outputs whose weights are.
    bool has_cleared_result;
} fw_direct_worker;

const fw_offsets *fw_list_pixels(const fw_direct *self, fw_direct_worker *worker,
                                 const fw_region *box);

// Runs the kernel for each group. In a gradient along the width, only `lanes` of a term count.
void fw_multiply_directly(const fw_direct *self, fw_indirect_product product, int64_t groups,
                          fw_range lanes);

// Computes a region of the result, whose axis C is not used, for the block's groups and outputs.
void fw_convolve_region(const fw_direct *self, fw_direct_worker *worker, fw_layer_block block,
                        const fw_region *region);

// Sets, or with `accumulates` adds to, the packed weights in the workspace: the block's gradient.
void fw_correlate_block(const fw_direct *self, fw_direct_worker *worker, fw_layer_block block,
                        bool accumulates, fw_prefetch *next);

fw_status fw_schedule_direct(fw_job *job, const fw_layer *layer, fw_convolution_algorithm algorithm,
                             int64_t cost);
fw_status fw_schedule_direct_gradient(fw_job *job, const fw_layer *layer,
                                      fw_convolution_algorithm algorithm, int64_t cost);
