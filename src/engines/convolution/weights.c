#include "engines/convolution/weights.h"

#include "loops/stage.h"

enum {
    ENOUGH_TASKS = 192,       // For the largest machines.
    MOST_PARTIALS = 1 << 20,  // Elements in all partial gradients.
    SUMMED_AT_ONCE = 2048,    // Elements of a gradient, which then stay in L1.
    SUMMED_IN_TASK = 1 << 14, // Those of all splits. More would leave a large machine idle.
};

fw_weight_layout fw_lay_out_weights(const fw_layer *layer, fw_convolution_algorithm algorithm,
                                    int64_t groups, int64_t inputs, int64_t outputs,
                                    int64_t widest) {
    const int64_t size = layer->size;
    if (algorithm == FW_ALONG_GROUPS) {
        const int64_t tap = fw_round_up(groups, layer->lanes) * size;
        return (fw_weight_layout){size, 0, size, size, tap, 1, .bytes = layer->taps * tap};
    }
    if (algorithm == FW_ALONG_WIDTH) {
        const int64_t inner = layer->taps * size,
                      row = (layer->transposed ? outputs : inputs) * inner,
                      outer = row % FW_CROWDED_PITCH ? row : fw_pitch(row),
                      group = (layer->transposed ? inputs : outputs) * outer;
        return (fw_weight_layout){group,
                                  0,
                                  layer->transposed ? outer : inner,
                                  layer->transposed ? inner : outer,
                                  size,
                                  layer->outputs,
                                  .bytes = groups * group};
    }
    const int64_t width = fw_min(fw_round_up(outputs, layer->lanes), widest), tap = width * size,
                  input = layer->taps * tap;
    // An odd number of rows keeps the panels out of each other's cache sets.
    const int64_t panel = (inputs * layer->taps | 1) * tap,
                  group = fw_ceil_div(outputs, width) * panel;
    return (fw_weight_layout){
        group, panel, input,          size,
        tap,   width, groups * group, algorithm == FW_ALONG_CHANNELS && layer->bfloat16};
}

static void move_weights(const fw_layer *layer, const fw_weight_layout *layout,
                         const fw_volume *weights, const fw_layer_block *block, char *packed) {
    const int outputs_axis = layer->transposed ? FW_AXIS_C : FW_AXIS_N,
              inputs_axis = FW_AXIS_N + FW_AXIS_C - outputs_axis;
    const int64_t narrow = weights->sizes[FW_AXIS_N] / layer->groups;
    fw_region region;
    fw_volume panel = {packed, layer->dtype, {0}, {0}};
    for (int64_t axis = FW_AXIS_W, step = layout->tap; axis >= FW_AXIS_D;
         step *= weights->sizes[axis--]) {
        region.begin[axis] = 0;
        region.sizes[axis] = weights->sizes[axis];
        panel.strides[axis] = step;
    }
    panel.strides[outputs_axis] = layout->output;
    panel.strides[inputs_axis] = layout->input;
    for (int64_t done = 0; done < block->outputs.count;
         done += layout->width, panel.data += layout->panel) {
        region.begin[inputs_axis] = block->inputs.begin;
        region.sizes[inputs_axis] = block->inputs.count;
        region.begin[outputs_axis] = block->outputs.begin + done;
        region.sizes[outputs_axis] = fw_min(layout->width, block->outputs.count - done);
        const bool padded = layout->panel && region.sizes[outputs_axis] % layer->lanes;
        region.begin[FW_AXIS_N] += block->groups.begin * narrow;
        region.sizes[FW_AXIS_N] += (block->groups.count - 1) * narrow;
        memcpy(panel.sizes, region.sizes, sizeof panel.sizes);
        const fw_volume own = fw_crop(weights, weights->data, &region);
        if (layer->for_gradient) {
            fw_copy_volume(layer->tier, &own, &panel);
            continue;
        }
        if (padded)
            memset(panel.data, 0, (size_t)(block->inputs.count * layout->input));
        fw_copy_volume(layer->tier, &panel, &own);
        if (layout->paired)
            layer->bfloat16->pair_rows(panel.data, layout->input, block->inputs.count,
                                       layout->input / layer->size);
    }
}

void fw_pack_weights(const fw_layer *layer, const fw_weight_layout *layout, char *const *data,
                     const fw_layer_block *block, char *packed) {
    fw_volume weights = layer->weight.volume;
    weights.data = fw_data_of(&layer->weight, data);
    move_weights(layer, layout, &weights, block, packed);
}

fw_prefetch fw_weights_of_block(const fw_layer *layer, char *const *data,
                                const fw_layer_block *block) {
    const fw_volume *weights = &layer->weight.volume;
    const fw_range narrow = layer->transposed ? block->inputs : block->outputs,
                   wide = layer->transposed ? block->outputs : block->inputs;
    const int64_t first =
        block->groups.begin * (weights->sizes[FW_AXIS_N] / layer->groups) + narrow.begin;
    // With the channels last, each tap has a row of its own.
    const int64_t rows = fw_has_channels_last(weights) ? layer->taps : 1;
    return (fw_prefetch){fw_data_of(&layer->weight, data) +
                             fw_plane_offset(weights, first, wide.begin, 0),
                         weights->strides[FW_AXIS_N] / rows, narrow.count * rows,
                         .bytes = wide.count * weights->strides[FW_AXIS_C]};
}

typedef struct {
    fw_layer layer;
    fw_weight_layout layout;
    int64_t groups; // At a time.
} packing;

static void pack_all(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const packing *self = job->state;
    const fw_layer *layer = &self->layer;
    fw_layer_block block = {.inputs = {0, layer->inputs}, .outputs = {0, layer->outputs}};
    (void)workspace;
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        memset(data[layer->packed], 0, (size_t)self->layout.bytes);
        for (int64_t group = 0; group < layer->groups; group += self->groups) {
            block.groups = (fw_range){group, self->groups};
            fw_pack_weights(layer, &self->layout, data, &block,
                            data[layer->packed] + fw_weight_offset(&self->layout, &block));
        }
    }
}

fw_status fw_schedule_packing(fw_job *job, const fw_layer *layer,
                              fw_convolution_algorithm algorithm, int64_t *packed_size) {
    FW_TRY(fw_job_allocate(job, sizeof(packing), &job->state));
    packing *self = job->state;
    // A panel of channels belongs to one group.
    *self = (packing){*layer, fw_lay_out_all_weights(layer, algorithm),
                      algorithm == FW_ALONG_CHANNELS ? 1 : layer->groups};
    *packed_size = self->layout.bytes;
    return fw_add_pass(job, (fw_pass){pack_all, .task_count = 1});
}

fw_gradient_splits fw_split_gradient(const fw_layer *layer, const fw_boxes *boxes, int64_t blocks,
                                     int64_t least) {
    const int64_t total = fw_count_of(boxes->counts);
    int64_t most = fw_min(fw_min(total, fw_count_pixels(boxes->sizes) / least),
                          fw_min(MOST_PARTIALS / fw_count_of(layer->weight.volume.sizes),
                                 fw_ceil_div(ENOUGH_TASKS, blocks)));
    // Few splits come out even on more machines if they are a power of two.
    while (most < ENOUGH_TASKS / 8 && most & (most - 1))
        most--;
    return (fw_gradient_splits){fw_max(most, 1), total};
}

// In the order of the gradient's own elements, so that the last pass need not transpose.
static fw_volume partial_gradient(const fw_layer *layer, char *shared, int64_t split) {
    const fw_volume *whole = &layer->weight.volume;
    return fw_dense_volume(shared + split * fw_count_of(whole->sizes) * layer->size, layer->dtype,
                           whole->sizes, fw_has_channels_last(whole));
}

void fw_unpack_gradient(const fw_gradient_state *state, const fw_weight_layout *layout,
                        char *const *data, char *shared, int64_t split, const fw_layer_block *block,
                        char *packed) {
    const fw_layer *layer = &state->layer;
    fw_volume target = layer->weight.volume;
    target.data = fw_data_of(&layer->weight, data);
    if (state->splits.count > 1)
        target = partial_gradient(layer, shared, split);
    move_weights(layer, layout, &target, block, packed);
}

static int64_t rows_summed_at_once(const fw_gradient_state *state) {
    const fw_volume *weights = &state->layer.weight.volume;
    const int64_t elements = fw_min(SUMMED_AT_ONCE, SUMMED_IN_TASK / state->splits.count);
    return fw_max(elements / (fw_count_of(weights->sizes) / weights->sizes[FW_AXIS_N]), 1);
}

static void add_splits(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_gradient_state *state = job->state;
    const fw_layer *layer = &state->layer;
    const fw_volume first = partial_gradient(layer, tasks->shared, 0);
    const int64_t step = fw_count_of(first.sizes) * layer->size;
    (void)workspace;
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        const fw_range rows = fw_piece(first.sizes[FW_AXIS_N], rows_summed_at_once(state), task);
        fw_region region = {{rows.begin}, {0}};
        memcpy(region.sizes, first.sizes, sizeof region.sizes);
        region.sizes[FW_AXIS_N] = rows.count;
        const fw_volume sums = fw_crop(&first, first.data, &region),
                        target = fw_crop_tensor(&layer->weight, data, &region);
        fw_add_tile(layer->tier, &(fw_tile){sums.data, layer->dtype, 0, layer->size},
                    &(fw_tile){sums.data + step, layer->dtype, step, layer->size},
                    state->splits.count - 1, fw_count_of(region.sizes));
        fw_copy_volume(layer->tier, &target, &sums);
    }
}

fw_status fw_add_gradient_passes(fw_job *job, fw_pass pass) {
    const fw_gradient_state *state = job->state;
    const fw_volume *weights = &state->layer.weight.volume;
    FW_TRY(fw_add_pass(job, pass));
    if (state->splits.count == 1)
        return FW_OK;
    const int64_t partials = state->splits.count * fw_count_of(weights->sizes);
    fw_reserve(&job->shared_size, partials * state->layer.size);
    const int64_t tasks = fw_ceil_div(weights->sizes[FW_AXIS_N], rows_summed_at_once(state));
    return fw_add_pass(job, (fw_pass){add_splits, tasks, partials, .needs_no_workspace = true});
}
