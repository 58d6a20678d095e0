// Packing blocks of weights for a kernel, and gathering their gradient from such blocks.
#pragma once

#include "engines/convolution/layer.h"

// Bytes from one to the next. Taps are in row-major order, and outputs in panels of `width`.
typedef struct {
    int64_t group, panel, input, output, tap;
    int64_t width, bytes;
    bool paired; // Each even input holds the next too, as fw_bfloat16_kernels want.
} fw_weight_layout;

// For so many groups, and so many inputs and outputs in each. Vectors hold groups, outputs or
// neither, as the algorithm says. Panels have at most `widest` outputs.
fw_weight_layout fw_lay_out_weights(const fw_layer *layer, fw_convolution_algorithm algorithm,
                                    int64_t groups, int64_t inputs, int64_t outputs,
                                    int64_t widest);

static inline fw_weight_layout fw_lay_out_all_weights(const fw_layer *layer,
                                                      fw_convolution_algorithm algorithm) {
    return fw_lay_out_weights(layer, algorithm, layer->groups, layer->inputs, layer->outputs,
                              layer->nr);
}

// Where a block lies among all the weights. It starts a panel.
static inline int64_t fw_weight_offset(const fw_weight_layout *layout,
                                       const fw_layer_block *block) {
    return block->groups.begin * layout->group + block->inputs.begin * layout->input +
           block->outputs.begin / layout->width * layout->panel +
           block->outputs.begin % layout->width * layout->output;
}

// Lanes that pad a panel become 0.
void fw_pack_weights(const fw_layer *layer, const fw_weight_layout *layout, char *const *data,
                     const fw_layer_block *block, char *packed);

// The memory that fw_pack_weights() will read for a block.
fw_prefetch fw_weights_of_block(const fw_layer *layer, char *const *data,
                                const fw_layer_block *block);

// The job that `only_packs`, for any algorithm but Winograd's.
fw_status fw_schedule_packing(fw_job *job, const fw_layer *layer,
                              fw_convolution_algorithm algorithm, int64_t *packed_size);

// The weights' gradient sums over all pixels. So that many threads can share that, the boxes are
// split into runs. Each run has a partial gradient, and a last pass adds those in order. The splits
// depend on the shapes alone, and so the bits do too.
typedef struct {
    int64_t count, boxes;
} fw_gradient_splits;

// `blocks` of the weights can run side by side without any. A split needs `least` pixels to repay
// its partial gradient.
fw_gradient_splits fw_split_gradient(const fw_layer *layer, const fw_boxes *boxes, int64_t blocks,
                                     int64_t least);

static inline fw_range fw_boxes_of_split(const fw_gradient_splits *splits, int64_t split) {
    const int64_t begin = split * splits->boxes / splits->count;
    return (fw_range){begin, (split + 1) * splits->boxes / splits->count - begin};
}

// What the state of a job of the weights' gradient starts with.
typedef struct {
    fw_layer layer;
    fw_gradient_splits splits;
} fw_gradient_state;

// Stores a block of a split's gradient.
void fw_unpack_gradient(const fw_gradient_state *state, const fw_weight_layout *layout,
                        char *const *data, char *shared, int64_t split, const fw_layer_block *block,
                        char *packed);

// Adds the pass that computes the splits, and the one that sums them.
fw_status fw_add_gradient_passes(fw_job *job, fw_pass pass);
