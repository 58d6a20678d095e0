#include "engines/convolution/layer.h"

#include "loops/stage.h"

enum { MOST_IMAGES = 3 + FW_MOST_EPILOGUE_INPUTS };

static fw_layer_tensor describe(const fw_job *job, int tensor) {
    const fw_tensor *own = &job->tensors[tensor];
    return (fw_layer_tensor){fw_volume_of(own, own->rank - 2), tensor, 0};
}

static fw_layer_tensor describe_broadcast(const fw_job *job, int tensor, const fw_tensor *result) {
    fw_tensor whole;
    fw_copy_descriptor(&whole, result);
    whole.dtype = job->tensors[tensor].dtype;
    for (int axis = 0; axis < result->rank; axis++)
        whole.strides[axis] = fw_broadcast_stride(&job->tensors[tensor], result, axis);
    return (fw_layer_tensor){fw_volume_of(&whole, whole.rank - 2), tensor, 0};
}

// Merges an axis into the next, or else moves it there if that one has a single position.
static bool merge_axis(fw_layer *layer, fw_volume *const *images, int count, int outer) {
    const int inner = outer + 1;
    if (!fw_is_pointwise(layer, inner))
        return false;
    const bool moves = images[0]->sizes[inner] == 1;
    bool merges = fw_is_pointwise(layer, outer);
    for (int i = 0; i < count && merges; i++)
        merges = images[i]->strides[outer] == images[i]->sizes[inner] * images[i]->strides[inner];
    if (!moves && !merges)
        return false;
    for (int i = 0; i <= count; i++) {
        fw_volume *volume = i < count ? images[i] : &layer->weight.volume;
        volume->sizes[inner] *= volume->sizes[outer];
        volume->sizes[outer] = 1;
        if (moves)
            volume->strides[inner] = volume->strides[outer];
    }
    FW_SWAP(fw_filter_axis, layer->axes[outer], layer->axes[inner]);
    return true;
}

static void simplify_axes(fw_layer *layer) {
    fw_volume *images[MOST_IMAGES] = {&layer->source.volume, &layer->result.volume,
                                      &layer->bias.volume};
    const int operands = layer->epilogue ? layer->epilogue->operand_count - 1 : 0;
    for (int i = 0; i < operands; i++)
        images[3 + i] = &layer->operands[i].volume;
    for (int round = 0; round < 2; round++)
        for (int axis = FW_AXIS_H; axis >= FW_AXIS_D; axis--)
            merge_axis(layer, images, 3 + operands, axis);
}

// At least one tap stays, and the padding does not turn negative.
static void drop_idle_taps(fw_layer *layer, int axis, int64_t wide, int64_t narrow) {
    fw_filter_axis *filter = &layer->axes[axis];
    const int64_t last_start = (narrow - 1) * filter->stride - filter->padding,
                  end = fw_min((wide - 1 + filter->padding) / filter->dilation + 1, filter->taps),
                  begin = fw_min(fw_ceil_div(-last_start, filter->dilation),
                                 fw_min(filter->padding / filter->dilation, end - 1));
    layer->drops_taps |= end - begin < filter->taps;
    layer->weight.offset += begin * layer->weight.volume.strides[axis];
    layer->weight.volume.sizes[axis] = filter->taps = end - begin;
    filter->padding -= begin * filter->dilation;
}

static void describe_axis(fw_layer *layer, int axis, const fw_convolution *problem, int given) {
    const int64_t source = layer->source.volume.sizes[axis],
                  result = layer->result.volume.sizes[axis],
                  narrow = layer->transposed ? source : result;
    fw_filter_axis *filter = &layer->axes[axis];
    *filter =
        (fw_filter_axis){layer->weight.volume.sizes[axis], narrow > 1 ? problem->stride[given] : 1,
                         problem->dilation[given], problem->padding[given]};
    // The taps that are left take longer to pack, which few pixels do not repay.
    enum { FEW_PIXELS = 8 };
    if (fw_count_pixels(layer->result.volume.sizes) > FEW_PIXELS)
        drop_idle_taps(layer, axis, layer->transposed ? result : source, narrow);
    if (filter->taps == 1)
        filter->dilation = 1;
    // With one narrow position any stride will do. Transposed, a long one gives each tap a phase of
    // its own, so that none reads padding.
    if (narrow == 1 && layer->transposed)
        filter->stride =
            fw_max((filter->taps - 1) * filter->dilation + 1, result + filter->padding);
}

void fw_describe_layer(fw_layer *layer, const fw_job *job, const fw_convolution *problem) {
    const bool transposed = problem->computes == FW_WIDE;
    const int *tensors = problem->tensors;
    const fw_tensor *result = &job->tensors[tensors[transposed ? FW_WIDE : FW_NARROW]];
    const fw_gemm_config *gemm = fw_gemm_config_for(job->tier, result->dtype);
    const bool pairs = result->dtype == FW_BFLOAT16 && problem->computes != FW_WEIGHT;
    *layer = (fw_layer){job->tier,
                        gemm->dtype,
                        gemm,
                        pairs ? fw_bfloat16_kernels_for(job->tier) : NULL,
                        fw_size_of(gemm->dtype),
                        gemm->lanes,
                        gemm->nr,
                        transposed,
                        .for_gradient = problem->computes == FW_WEIGHT,
                        .only_packs = problem->only_packs,
                        .compact = problem->compact,
                        .groups = problem->groups,
                        .source = describe(job, tensors[transposed ? FW_NARROW : FW_WIDE]),
                        .result = describe(job, tensors[transposed ? FW_WIDE : FW_NARROW]),
                        .weight = describe(job, tensors[FW_WEIGHT]),
                        .packed = tensors[FW_PACKED],
                        .epilogue = problem->epilogue};
    layer->inputs = layer->source.volume.sizes[FW_AXIS_C] / layer->groups;
    layer->outputs = layer->result.volume.sizes[FW_AXIS_C] / layer->groups;
    layer->bias = (fw_layer_tensor){layer->result.volume, tensors[FW_BIAS], 0};
    memset(layer->bias.volume.strides, 0, sizeof layer->bias.volume.strides);
    if (tensors[FW_BIAS] != FW_NO_TENSOR)
        layer->bias.volume.strides[FW_AXIS_C] =
            job->tensors[tensors[FW_BIAS]].strides[0] * fw_size_of(result->dtype);
    for (int i = 1; layer->epilogue && i < layer->epilogue->operand_count; i++)
        layer->operands[i - 1] = describe_broadcast(job, problem->epilogue_tensors[i - 1], result);

    layer->taps = 1;
    for (int axis = 0, given = result->rank - 2 - FW_VOLUME_RANK; axis < FW_VOLUME_RANK;
         axis++, given++) {
        layer->axes[axis] = (fw_filter_axis){1, 1, 1, 0};
        if (given >= 0)
            describe_axis(layer, axis, problem, given);
        layer->taps *= layer->axes[axis].taps;
    }
    simplify_axes(layer);
}

fw_layer_stage fw_reserve_stage(const fw_layer *layer, int64_t *workspace_size,
                                const int64_t *sizes, bool channels_last) {
    enum { SMALL_PLANE = 4 * FW_ALIGNMENT }; // Padding one of fewer bytes would waste the cache.
    fw_volume volume = fw_dense_volume(NULL, layer->dtype, sizes, channels_last);
    if (channels_last) {
        int64_t padded[FW_VOLUME_RANK];
        memcpy(padded, sizes, sizeof padded);
        padded[FW_AXIS_C] = fw_round_up(sizes[FW_AXIS_C], layer->lanes);
        if (padded[FW_AXIS_C] * layer->size % FW_CROWDED_PITCH == 0)
            padded[FW_AXIS_C] += FW_ALIGNMENT / layer->size;
        volume = fw_dense_volume(NULL, layer->dtype, padded, true);
        volume.sizes[FW_AXIS_C] = sizes[FW_AXIS_C];
    } else if (volume.strides[FW_AXIS_C] >= SMALL_PLANE) {
        volume.strides[FW_AXIS_C] = fw_pitch(volume.strides[FW_AXIS_C]);
        volume.strides[FW_AXIS_N] = sizes[FW_AXIS_C] * volume.strides[FW_AXIS_C];
    }
    // A vector may reach past the last row.
    const int64_t bytes = sizes[FW_AXIS_N] * volume.strides[FW_AXIS_N] + FW_ALIGNMENT;
    return (fw_layer_stage){true, fw_reserve(workspace_size, bytes), bytes, volume};
}

fw_volume fw_staged_region(const fw_layer_stage *stage, char *workspace,
                           const fw_layer_tensor *tensor, char *const *data,
                           const fw_region *region) {
    if (!stage->used)
        return fw_crop_tensor(tensor, data, region);
    fw_volume staged = stage->volume;
    staged.data = workspace + stage->offset;
    memcpy(staged.sizes, region->sizes, sizeof staged.sizes);
    return staged;
}

fw_volume fw_stage_region_in(const fw_layer *layer, const fw_layer_stage *stage, char *workspace,
                             const fw_layer_tensor *tensor, char *const *data,
                             const fw_region *region) {
    const fw_volume given = fw_crop_tensor(tensor, data, region);
    if (!stage->used)
        return given;
    const fw_volume staged = fw_staged_region(stage, workspace, tensor, data, region);
    fw_copy_volume(layer->tier, &staged, &given);
    return staged;
}

void fw_stage_region_out(const fw_layer *layer, const fw_volume *staged, char *const *data,
                         const fw_region *region) {
    const fw_volume target = fw_crop_tensor(&layer->result, data, region);
    fw_stage_volume_out(layer->tier, &target, staged);
}

const char *fw_stage_bias(const fw_layer *layer, char *const *data, const fw_region *region,
                          char *buffer) {
    if (layer->bias.tensor == FW_NO_TENSOR)
        return NULL;
    const fw_volume bias = fw_crop_tensor(&layer->bias, data, region);
    const int64_t count = region->sizes[FW_AXIS_C];
    fw_copy_tile(layer->tier, &(fw_tile){buffer, layer->dtype, 0, layer->size},
                 &(fw_tile){bias.data, bias.dtype, 0, bias.strides[FW_AXIS_C]}, 1, count);
    memset(buffer + count * layer->size, 0, (size_t)(-count & (layer->lanes - 1)) * layer->size);
    return buffer;
}

void fw_fill_with_bias(const fw_layer *layer, const fw_volume *results, const char *bias) {
    if (bias)
        fw_copy_volume(layer->tier, results,
                       &(fw_volume){(char *)bias, layer->dtype, {0}, {[FW_AXIS_C] = layer->size}});
    else
        fw_clear_volume(layer->tier, results);
}

void fw_run_epilogue(const fw_layer *layer, char *const *data, const fw_region *region,
                     char *scratch) {
    if (!layer->epilogue)
        return;
    const int count = layer->epilogue->operand_count;
    fw_volume volumes[FW_MAX_OPERANDS];
    for (int i = 0; i < count; i++)
        volumes[i] = fw_crop_tensor(i ? &layer->operands[i - 1] : &layer->result, data, region);
    fw_iterator iterator = {.rank = 0};
    for (int axis = FW_AXIS_W; axis >= 0; axis--) {
        fw_axis each = {region->sizes[axis], {0}};
        for (int i = 0; i < count; i++)
            each.strides[i] = volumes[i].strides[axis];
        fw_iterator_add(&iterator, &each, 0);
    }
    fw_iterator_finish(&iterator);
    // A chain needs dense rows, which are of one element if nothing longer is.
    bool dense = true;
    for (int i = 0; i < count; i++)
        dense &= iterator.axes[0].strides[i] == fw_size_of(volumes[i].dtype) ||
                 (i > 0 && iterator.axes[0].strides[i] == 0);
    if (!dense) {
        iterator.axes[iterator.rank] = (fw_axis){1, {0}};
        for (int i = 0; i < count; i++)
            iterator.axes[iterator.rank].strides[i] = fw_size_of(volumes[i].dtype);
        fw_promote_axis(&iterator, iterator.rank++, 0);
    }
    fw_cursor at;
    for (fw_seek_all(&at, &iterator); fw_next_tile(&at);) {
        fw_tile tiles[FW_MAX_OPERANDS];
        for (int i = 0; i < count; i++)
            tiles[i] = fw_tile_at(&at, i, volumes[i].data, volumes[i].dtype);
        fw_run_chain(layer->epilogue, tiles, at.rows, at.columns, scratch);
    }
}
