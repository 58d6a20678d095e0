#include "engines/convolution/pointwise.h"

#include <float.h>
#include <math.h>

#include "engines/gemm/matmul.h"

static bool is_pointwise(const fw_layer *layer) {
    return layer->groups == 1 && fw_is_pointwise(layer, FW_AXIS_D) &&
           fw_is_pointwise(layer, FW_AXIS_H) && fw_is_pointwise(layer, FW_AXIS_W);
}

void fw_orient_gradient(fw_layer *layer) {
    if (!layer->for_gradient || !is_pointwise(layer))
        return;
    // Vectors run along the result's channels. Unswapped, the gradient is transposed too.
    const double pixels = (double)fw_count_pixels(layer->result.volume.sizes),
                 inputs = (double)layer->inputs, outputs = (double)layer->outputs;
    if (inputs * pixels >= outputs * (pixels + inputs))
        return;
    fw_volume *weight = &layer->weight.volume;
    FW_SWAP(fw_layer_tensor, layer->source, layer->result);
    FW_SWAP(int64_t, layer->inputs, layer->outputs);
    FW_SWAP(int64_t, weight->sizes[FW_AXIS_N], weight->sizes[FW_AXIS_C]);
    FW_SWAP(int64_t, weight->strides[FW_AXIS_N], weight->strides[FW_AXIS_C]);
}

// A gradient sums over the images too, so those must continue each other.
static bool is_a_product(const fw_layer *layer) {
    const fw_volume *source = &layer->source.volume, *result = &layer->result.volume;
    if (!is_pointwise(layer) || layer->epilogue || layer->packed != FW_NO_TENSOR)
        return false;
    if (layer->for_gradient)
        return fw_count_pixels(source->sizes) ==
                   fw_max(source->sizes[FW_AXIS_N], source->sizes[FW_AXIS_W]) ||
               (source->sizes[FW_AXIS_D] * source->sizes[FW_AXIS_H] == 1 &&
                source->strides[FW_AXIS_N] ==
                    source->sizes[FW_AXIS_W] * source->strides[FW_AXIS_W] &&
                result->strides[FW_AXIS_N] ==
                    result->sizes[FW_AXIS_W] * result->strides[FW_AXIS_W]);
    return source->sizes[FW_AXIS_D] * source->sizes[FW_AXIS_H] == 1;
}

static bool suits_direct_kernels(const fw_layer *layer) {
    enum {
        FEW_CHANNELS = 32,
        FEW_WEIGHTS = 4096,
        LARGE_PLANE = 512,
        FEW_PIXELS = 32,
        MANY_PIXELS = 192
    };
    const fw_volume *result = &layer->result.volume;
    const int64_t pixels = fw_count_pixels(result->sizes), plane = result->sizes[FW_AXIS_W];
    // Few pixels leave a product bound by memory, where instructions for bfloat16 are no help.
    if (layer->bfloat16 && pixels > FEW_PIXELS)
        return true;
    if (fw_has_channels_last(result))
        return false;
    // They join small planes that would each leave over a tenth of their lanes idle.
    if (pixels >= MANY_PIXELS && 10 * fw_round_up(plane, layer->lanes) > 11 * plane)
        return result->sizes[FW_AXIS_N] > 1 && !layer->for_gradient;
    // They read a few large planes where they lie, with no packing.
    return plane >= LARGE_PLANE && layer->inputs <= FEW_CHANNELS &&
           layer->inputs * layer->outputs <= FEW_WEIGHTS;
}

double fw_estimate_product(const fw_layer *layer) {
    if (!is_a_product(layer))
        return INFINITY;
    return suits_direct_kernels(layer) ? DBL_MAX : 0;
}

static void set_matrix(fw_matmul *product, int matrix, const fw_layer_tensor *tensor, int rows,
                       int columns) {
    const fw_volume *own = &tensor->volume;
    product->each.matrices[matrix] =
        (fw_tile){NULL, own->dtype, own->strides[rows], own->strides[columns]};
    product->tensors[matrix] = tensor->tensor;
    product->offsets[matrix] = tensor->offset;
    product->batch_strides[matrix] =
        rows == FW_AXIS_C && columns == FW_AXIS_W ? own->strides[FW_AXIS_N] : 0;
}

fw_status fw_schedule_product(fw_job *job, const fw_layer *layer) {
    const int64_t *sizes = layer->result.volume.sizes;
    fw_matmul product = {{.rows = layer->outputs, .alpha = 1}, .batches = 1};
    if (layer->for_gradient) {
        const int pixels = sizes[FW_AXIS_W] > 1 ? FW_AXIS_W : FW_AXIS_N;
        product.each.columns = layer->inputs;
        product.each.depth = fw_count_pixels(sizes);
        set_matrix(&product, FW_LEFT, &layer->result, FW_AXIS_C, pixels);
        set_matrix(&product, FW_RIGHT, &layer->source, pixels, FW_AXIS_C);
        set_matrix(&product, FW_ADDEND, &layer->weight, FW_AXIS_N, FW_AXIS_C);
        set_matrix(&product, FW_RESULT, &layer->weight, FW_AXIS_N, FW_AXIS_C);
    } else {
        const int outputs = layer->transposed ? FW_AXIS_C : FW_AXIS_N;
        product.batches = sizes[FW_AXIS_N];
        product.each.columns = sizes[FW_AXIS_W];
        product.each.depth = layer->inputs;
        product.each.beta = layer->bias.tensor != FW_NO_TENSOR;
        set_matrix(&product, FW_LEFT, &layer->weight, outputs, FW_AXIS_N + FW_AXIS_C - outputs);
        set_matrix(&product, FW_RIGHT, &layer->source, FW_AXIS_C, FW_AXIS_W);
        set_matrix(&product, FW_ADDEND, product.each.beta ? &layer->bias : &layer->result,
                   FW_AXIS_C, FW_AXIS_W);
        set_matrix(&product, FW_RESULT, &layer->result, FW_AXIS_C, FW_AXIS_W);
    }
    job->state = &product;
    return fw_schedule_matmul(job);
}
