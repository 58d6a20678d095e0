// A layer as all the algorithms see it, and what they all do with it.
//
// It maps a source to a result. The weights' gradient reads both, with the wide one as the source.
#pragma once

#include <math.h>
#include <string.h>

#include "engines/convolution/boxes.h"
#include "engines/convolution/convolution.h"
#include "engines/gemm/config.h"

// One axis of the weights.
typedef struct {
    int64_t taps, stride, dilation, padding;
} fw_filter_axis;

typedef struct {
    fw_volume volume; // With no data.
    int tensor;       // In the job.
    int64_t offset;   // Of the volume in that tensor, in bytes.
} fw_layer_tensor;

typedef struct {
    fw_tier tier;
    fw_dtype dtype; // To compute in.
    const fw_gemm_config *gemm;
    const fw_bfloat16_kernels *bfloat16; // NULL unless the products can take inputs in pairs.
    int64_t size, lanes, nr; // Of that dtype: the bytes of an element, and so many in a vector.
    bool transposed;         // The source is the narrow one.
    bool for_gradient, only_packs, compact;
    bool drops_taps;
    int64_t groups, inputs, outputs; // The last two are a group's channels in source and result.
    int64_t taps;
    fw_filter_axis axes[FW_VOLUME_RANK];
    fw_layer_tensor source, result, weight;
    fw_layer_tensor bias, operands[FW_MOST_EPILOGUE_INPUTS]; // Broadcast to the result.
    int packed;
    const fw_chain *epilogue;
} fw_layer;

// Rough times for the estimates: of a vector's multiply-add, and of moving an element.
static const struct {
    double multiplying, copying, transposing, packing, gathering, streaming;
} fw_cycles = {0.5, 0.12, 0.35, 0.7, 2, 0.8};

// Packed weights come from memory while the arithmetic goes on.
static inline double fw_while_streaming(const fw_layer *layer, double arithmetic, double weights) {
    const double streaming = layer->packed == FW_NO_TENSOR ? 0 : weights * fw_cycles.streaming;
    return fmax(arithmetic, streaming) + fmin(arithmetic, streaming) / 4;
}

// It drops taps that only ever meet padding and axes that have one position, and merges those along
// which a layer is 1x1.
void fw_describe_layer(fw_layer *layer, const fw_job *job, const fw_convolution *problem);

static inline bool fw_is_pointwise(const fw_layer *layer, int axis) {
    const fw_filter_axis *filter = &layer->axes[axis];
    return filter->taps == 1 && filter->stride == 1 && filter->padding == 0 &&
           layer->source.volume.sizes[axis] == layer->result.volume.sizes[axis];
}

// The positions in all images.
static inline int64_t fw_count_pixels(const int64_t *sizes) {
    return sizes[FW_AXIS_N] * sizes[FW_AXIS_D] * sizes[FW_AXIS_H] * sizes[FW_AXIS_W];
}

typedef struct {
    int64_t begin, count;
} fw_range;

// The piece of this number, when `size` is cut in pieces of `length`.
static inline fw_range fw_piece(int64_t size, int64_t length, int64_t number) {
    return (fw_range){number * length, fw_min(length, size - number * length)};
}

// Those i below `count` for which first + i * step is from 0 up to `size`. `step` is not 0.
static inline fw_range fw_clip(int64_t first, int64_t step, int64_t count, int64_t size) {
    if (step < 0) {
        first = size - 1 - first;
        step = -step;
    }
    if (first >= 0 && first + (count - 1) * step < size)
        return (fw_range){0, count};
    const int64_t begin = fw_min(fw_ceil_div(-first, step), count),
                  end = fw_min(fw_ceil_div(size - first, step), count);
    return (fw_range){begin, fw_max(end - begin, 0)};
}

// Sets an axis of a region to the part of a range that lies within `size`.
static inline void fw_set_clipped(fw_region *region, int axis, fw_range range, int64_t size) {
    const fw_range inside = fw_clip(range.begin, 1, range.count, size);
    region->begin[axis] = inside.count ? range.begin + inside.begin : 0;
    region->sizes[axis] = inside.count;
}

// Some of a layer's work. A block of several groups has all their inputs and outputs.
typedef struct {
    fw_region box; // Its pixels. The axis C is not used.
    fw_range groups, inputs, outputs;
} fw_layer_block;

// Moves to the next inputs, or else to the first of the next outputs. False if there are none.
static inline bool fw_step_block(const fw_layer *layer, fw_layer_block *block, int64_t inputs,
                                 int64_t outputs) {
    block->inputs.begin += inputs;
    if (block->inputs.begin >= layer->inputs) {
        block->inputs.begin = 0;
        block->outputs.begin += outputs;
    }
    block->inputs.count = fw_min(inputs, layer->inputs - block->inputs.begin);
    block->outputs.count = fw_min(outputs, layer->outputs - block->outputs.begin);
    return block->outputs.count > 0;
}

// Sets the axis C of a region to these channels of these groups.
static inline void fw_set_channels(fw_region *region, fw_range groups, fw_range channels,
                                   int64_t per_group) {
    region->begin[FW_AXIS_C] = groups.begin * per_group + channels.begin;
    region->sizes[FW_AXIS_C] = (groups.count - 1) * per_group + channels.count;
}

static inline char *fw_data_of(const fw_layer_tensor *tensor, char *const *data) {
    return data[tensor->tensor] + tensor->offset;
}

static inline fw_volume fw_crop_tensor(const fw_layer_tensor *tensor, char *const *data,
                                       const fw_region *region) {
    return fw_crop(&tensor->volume, fw_data_of(tensor, data), region);
}

// Whether a kernel can take a tensor where it lies, with vectors along this axis.
static inline bool fw_has_vectors_along(const fw_layer *layer, const fw_layer_tensor *tensor,
                                        int axis) {
    return tensor->volume.dtype == layer->dtype && tensor->volume.strides[axis] == layer->size;
}

// Lays out a buffer for volumes of up to these sizes, and sets `volume` to its strides. Channels
// that lie last are padded to whole vectors.
typedef struct {
    bool used;
    int64_t offset, bytes;
    fw_volume volume; // The tensor's own if the stage is not used.
} fw_layer_stage;

fw_layer_stage fw_reserve_stage(const fw_layer *layer, int64_t *workspace_size,
                                const int64_t *sizes, bool channels_last);

// The buffer, with the sizes of a region. Or else that region of the tensor.
fw_volume fw_staged_region(const fw_layer_stage *stage, char *workspace,
                           const fw_layer_tensor *tensor, char *const *data,
                           const fw_region *region);

// The same, with the tensor's elements in it.
fw_volume fw_stage_region_in(const fw_layer *layer, const fw_layer_stage *stage, char *workspace,
                             const fw_layer_tensor *tensor, char *const *data,
                             const fw_region *region);

// Copies a region of the result to its place, unless it is there already.
void fw_stage_region_out(const fw_layer *layer, const fw_volume *staged, char *const *data,
                         const fw_region *region);

// The length of the fewest equal blocks of up to about `most`, in multiples of `unit` if they are
// several.
static inline int64_t fw_even_block(int64_t size, int64_t most, int64_t unit) {
    return fw_min(fw_even_length(size, fw_max(most / unit, 1) * unit, unit), size);
}

// Cuts `size` into a few more equal blocks. False if a block is no more than a unit.
static inline bool fw_shrink_block(int64_t size, int64_t *block, int64_t unit) {
    if (*block <= unit)
        return false;
    *block = fw_even_block(size, *block - 1 - *block / 16, unit);
    return true;
}

// The bias of a region's channels, in the compute dtype and padded to whole vectors. NULL if there
// is none.
const char *fw_stage_bias(const fw_layer *layer, char *const *data, const fw_region *region,
                          char *buffer);

// For results that no tap reaches. `bias` is from fw_stage_bias().
void fw_fill_with_bias(const fw_layer *layer, const fw_volume *results, const char *bias);

static inline int64_t fw_reserve_epilogue(const fw_layer *layer, int64_t *workspace_size) {
    return fw_reserve(workspace_size, layer->epilogue ? layer->epilogue->scratch_size : 0);
}

// Runs the epilogue, if any, on a region of the result.
void fw_run_epilogue(const fw_layer *layer, char *const *data, const fw_region *region,
                     char *scratch);
