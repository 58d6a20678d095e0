// Running the direct algorithms.
#include "engines/convolution/direct.h"

// Lists the places from `begin` up to `end` in each row of a box, `step` apart and at most `last`.
static fw_offsets *list_rows(const fw_direct *self, const int64_t *sizes, fw_range along,
                             int64_t step, int64_t last, fw_offsets *next) {
    fw_offsets steps[FW_VOLUME_RANK];
    for (int axis = 0; axis < FW_VOLUME_RANK; axis++) {
        const bool apart = axis == FW_AXIS_W && self->algorithm == FW_ALONG_WIDTH;
        steps[axis] = (fw_offsets){
            self->source.axes[axis].hop * self->source.stage.volume.strides[axis],
            (apart ? 1 : fw_result_step(self->layer, axis)) * self->result.volume.strides[axis]};
    }
    for (int64_t n = 0; n < sizes[FW_AXIS_N]; n++) {
        for (int64_t d = 0; d < sizes[FW_AXIS_D]; d++) {
            fw_offsets row = {n * steps[FW_AXIS_N].a + d * steps[FW_AXIS_D].a,
                              n * steps[FW_AXIS_N].other + d * steps[FW_AXIS_D].other};
            for (int64_t h = 0; h < sizes[FW_AXIS_H]; h++) {
                for (int64_t w = along.begin; w < along.begin + along.count; w += step)
                    *next++ = (fw_offsets){row.a + fw_min(w, last) * steps[FW_AXIS_W].a,
                                           row.other + fw_min(w, last) * steps[FW_AXIS_W].other};
                row.a += steps[FW_AXIS_H].a;
                row.other += steps[FW_AXIS_H].other;
            }
        }
    }
    return next;
}

const fw_offsets *fw_list_pixels(const fw_direct *self, fw_direct_worker *worker,
                                 const fw_region *box) {
    fw_offsets *list = (fw_offsets *)(worker->workspace + self->pixels);
    if (memcmp(worker->listed, box->sizes, sizeof box->sizes) == 0)
        return list;
    memcpy(worker->listed, box->sizes, sizeof box->sizes);
    const int64_t width = box->sizes[FW_AXIS_W],
                  step = self->algorithm == FW_ALONG_WIDTH ? self->layer->lanes : 1,
                  whole = self->layer->for_gradient ? width / step * step : width,
                  last = self->steps_back ? width - step : width;
    fw_offsets *end = list_rows(self, box->sizes, (fw_range){0, whole}, step, last, list);
    worker->whole = end - list;
    worker->partial =
        list_rows(self, box->sizes, (fw_range){whole, width - whole}, step, last, end) - end;
    return list;
}

static void multiply_group(const fw_direct *self, const fw_indirect_product *product,
                           fw_range lanes) {
    if (self->weights.paired)
        self->layer->bfloat16->paired.indirect(product);
    else if (self->algorithm == FW_ALONG_CHANNELS)
        self->layer->gemm->indirect(product);
    else if (self->layer->for_gradient)
        self->kernels->along_terms(product, lanes.begin, lanes.begin + lanes.count);
    else
        self->kernels->along_rows(product);
}

void fw_multiply_directly(const fw_direct *self, fw_indirect_product product, int64_t groups,
                          fw_range lanes) {
    const fw_layer *layer = self->layer;
    // How the weights and the result move, from group to group and across the columns.
    int64_t across[] = {self->weights.output, self->result.volume.strides[FW_AXIS_C]};
    const int64_t by_group[] = {self->weights.group, layer->outputs * across[1]};
    if (self->algorithm == FW_ALONG_CHANNELS) {
        across[0] = self->weights.width > layer->nr ? layer->nr * layer->size : self->weights.panel;
        across[1] = layer->nr * layer->size;
    }
    const int b = layer->for_gradient, to = !b;
    product.b_step = across[b];
    product.to_step = across[to];
    const int64_t terms = product.term_count, at_once = fw_terms_at_once(layer, terms);
    for (int64_t group = 0; group < groups; group++) {
        fw_indirect_product part = product;
        part.a += group * layer->inputs * self->source.stage.volume.strides[FW_AXIS_C];
        part.b += group * by_group[b];
        part.to += group * by_group[to];
        if (part.bias)
            part.bias += group * layer->outputs * layer->size;
        for (int64_t done = 0; done < terms; done += at_once, part.terms += at_once) {
            part.term_count = fw_min(at_once, terms - done);
            multiply_group(self, &part, lanes);
            part.bias = NULL;
            part.accumulates = true;
        }
    }
}

static const char *provide_weights(const fw_direct *self, fw_direct_worker *worker,
                                   const fw_layer_block *block) {
    if (self->prepacked)
        return worker->data[self->layer->packed] + fw_weight_offset(&self->weights, block);
    char *packed = worker->workspace + self->packed;
    const fw_range wanted[] = {block->groups, block->inputs, block->outputs};
    if (memcmp(wanted, worker->packed, sizeof wanted) != 0)
        fw_pack_weights(self->layer, &self->weights, worker->data, block, packed);
    memcpy(worker->packed, wanted, sizeof wanted);
    return packed;
}

// The next inputs, or else the first of the next outputs.
static fw_prefetch next_weights(const fw_direct *self, const fw_direct_worker *worker,
                                fw_layer_block block) {
    if (!fw_step_block(self->layer, &block, self->inputs, self->outputs))
        return (fw_prefetch){.rows = 0};
    if (!self->prepacked)
        return fw_weights_of_block(self->layer, worker->data, &block);
    // Kernels fetch several rows at once, so a lone panel is cut in as many.
    const int64_t panels = fw_ceil_div(block.outputs.count, self->weights.width),
                  rows = panels > 1 ? panels : FW_FETCHED_ROWS,
                  bytes = block.inputs.count * self->weights.input * panels / rows;
    return (fw_prefetch){worker->data[self->layer->packed] +
                             fw_weight_offset(&self->weights, &block),
                         panels > 1 ? self->weights.panel : bytes, rows, .bytes = bytes};
}

static void fill_gaps(const fw_direct *self, fw_direct_worker *worker, fw_volume sums,
                      const char *bias) {
    const fw_layer *layer = self->layer;
    if (self->result.used && !bias) {
        if (!worker->has_cleared_result)
            memset(sums.data, 0, (size_t)self->result.bytes);
        worker->has_cleared_result = true;
        return;
    }
    if (self->result.used)
        sums.sizes[FW_AXIS_W] = self->result.volume.sizes[FW_AXIS_W];
    fw_fill_with_bias(layer, &sums, bias);
}

// Writes rows whose phases are staged apart. They take the place of the axis N.
static void interleave_phases(const fw_direct *self, const fw_volume *target,
                              const fw_volume *sums) {
    const int64_t phases = fw_result_step(self->layer, FW_AXIS_W), width = target->sizes[FW_AXIS_W];
    for (int64_t n = 0; n < target->sizes[FW_AXIS_N]; n++) {
        fw_volume to = *target, from = *sums;
        to.data += n * to.strides[FW_AXIS_N];
        from.data += n * from.strides[FW_AXIS_N];
        to.strides[FW_AXIS_N] = to.strides[FW_AXIS_W];
        to.strides[FW_AXIS_W] *= phases;
        from.strides[FW_AXIS_N] = self->result.volume.sizes[FW_AXIS_W] / phases * self->layer->size;
        to.sizes[FW_AXIS_N] = phases;
        to.sizes[FW_AXIS_W] = width / phases;
        fw_copy_volume(self->layer->tier, &to, &from);
        if (width % phases == 0)
            continue;
        to.data += to.sizes[FW_AXIS_W] * to.strides[FW_AXIS_W];
        from.data += to.sizes[FW_AXIS_W] * from.strides[FW_AXIS_W];
        to.sizes[FW_AXIS_N] = width % phases;
        to.sizes[FW_AXIS_W] = 1;
        fw_copy_volume(self->layer->tier, &to, &from);
    }
}

// Writes only what lies within `bounds`, and returns that.
static fw_region convolve_block(const fw_direct *self, fw_direct_worker *worker,
                                fw_layer_block block, const fw_region *bounds) {
    const fw_layer *layer = self->layer;
    fw_region region = fw_results_of_block(layer, &block);
    fw_volume sums =
        fw_staged_region(&self->result, worker->workspace, &layer->result, worker->data, &region);
    fw_indirect_product product = {
        .bias = fw_stage_bias(layer, worker->data, &region, worker->workspace + self->bias),
        .rows = fw_list_pixels(self, worker, &block.box),
        .columns = block.outputs.count};
    product.row_count = worker->whole;
    if (self->has_gaps)
        fill_gaps(self, worker, sums, product.bias);
    const char *source = NULL;
    for (int64_t done = 0; done < layer->inputs; done += self->inputs) {
        block.inputs = (fw_range){done, fw_min(self->staged_inputs, layer->inputs - done)};
        if (done % self->staged_inputs == 0)
            source = fw_provide_source(&self->source, layer, worker->data, worker->workspace,
                                       &block, &worker->source);
        block.inputs.count = fw_min(self->inputs, layer->inputs - done);
        product.a =
            source + done % self->staged_inputs * self->source.stage.volume.strides[FW_AXIS_C];
        product.b = provide_weights(self, worker, &block);
        fw_prefetch next = next_weights(self, worker, block);
        product.next = &next;
        product.hurries = self->prepacked;
        for (const fw_phase_taps *phase = self->phases; phase < self->phases + self->phase_count;
             phase++) {
            product.to = sums.data + phase->offset;
            product.terms = phase->list;
            product.term_count = fw_count_terms(self, phase, block.inputs.count);
            fw_multiply_directly(self, product, block.groups.count, (fw_range){0, 0});
        }
        product.bias = NULL;
        product.accumulates = true;
    }
    if (!self->result.used)
        return region;
    for (int axis = FW_AXIS_D; axis <= FW_AXIS_W; axis++) {
        const int64_t skipped = fw_max(bounds->begin[axis] - region.begin[axis], 0);
        sums.data += skipped * sums.strides[axis];
        region.begin[axis] += skipped;
        region.sizes[axis] = fw_min(region.sizes[axis] - skipped,
                                    bounds->begin[axis] + bounds->sizes[axis] - region.begin[axis]);
    }
    const fw_volume target = fw_crop_tensor(&layer->result, worker->data, &region);
    if (self->algorithm == FW_ALONG_WIDTH && fw_result_step(layer, FW_AXIS_W) > 1)
        interleave_phases(self, &target, &sums);
    else
        fw_copy_volume(layer->tier, &target, &sums);
    return region;
}

void fw_convolve_region(const fw_direct *self, fw_direct_worker *worker, fw_layer_block block,
                        const fw_region *region) {
    fw_region part = *region;
    for (int axis = FW_AXIS_D; axis <= FW_AXIS_W; axis++) {
        const int64_t step = fw_result_step(self->layer, axis);
        part.begin[axis] /= step;
        part.sizes[axis] =
            fw_ceil_div(region->begin[axis] + region->sizes[axis], step) - part.begin[axis];
    }
    const fw_tiling boxes = fw_tile_within(&part, self->boxes.largest);
    for (int64_t i = 0; i < fw_count_of(boxes.counts); i++) {
        block.box = fw_tile_of(&boxes, &part, i);
        convolve_block(self, worker, block, region);
    }
}

typedef struct {
    fw_layer layer;
    fw_direct direct;
    int64_t scratch; // The epilogue's.
} schedule;

static void convolve_blocks(const fw_job *job, char *const *data, fw_tasks *tasks,
                            char *workspace) {
    const schedule *state = job->state;
    const fw_layer *layer = &state->layer;
    const fw_direct *self = &state->direct;
    const int64_t counts[] = {(layer->outputs - 1) / self->outputs + 1,
                              (layer->groups - 1) / self->groups + 1, INT64_MAX};
    fw_direct_worker worker = {data, .workspace = workspace};
    fw_region whole = {{0}, {0}};
    memcpy(whole.sizes, layer->result.volume.sizes, sizeof whole.sizes);
    for (int64_t task = 0, at[3]; fw_next_task(tasks, &task);) {
        fw_unravel(task, counts, 3, at);
        const fw_layer_block block = {fw_box_at(&self->boxes, at[2]),
                                      fw_piece(layer->groups, self->groups, at[1]),
                                      .outputs = fw_piece(layer->outputs, self->outputs, at[0])};
        const fw_region written = convolve_block(self, &worker, block, &whole);
        fw_run_epilogue(layer, data, &written, workspace + state->scratch);
    }
}

fw_status fw_schedule_direct(fw_job *job, const fw_layer *layer, fw_convolution_algorithm algorithm,
                             int64_t cost) {
    FW_TRY(fw_job_allocate(job, sizeof(schedule), &job->state));
    schedule *state = job->state;
    fw_direct *self = &state->direct;
    state->layer = *layer;
    fw_size_direct(self, &state->layer, algorithm, fw_job_workers(job, cost));
    FW_TRY(fw_plan_direct(self, job));
    state->scratch = fw_reserve_epilogue(layer, &job->workspace_size);
    return fw_add_pass(job, (fw_pass){convolve_blocks, fw_count_direct_tasks(self), .cost = cost});
}
