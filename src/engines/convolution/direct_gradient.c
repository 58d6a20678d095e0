// The weights' gradient by the direct algorithms. A task keeps a block of it in the workspace, and
// adds the boxes of one split in order.
#include "engines/convolution/direct.h"

static const char *provide_result(const fw_direct *self, fw_direct_worker *worker,
                                  const fw_layer_block *block) {
    const fw_layer *layer = self->layer;
    fw_region region = block->box;
    fw_set_channels(&region, block->groups, block->outputs, layer->outputs);
    // Lanes that are computed and dropped should not be slow denormals.
    if (self->result.used && !worker->has_cleared_result)
        memset(worker->workspace + self->result.offset, 0, (size_t)self->result.bytes);
    worker->has_cleared_result = true;
    return fw_stage_region_in(layer, &self->result, worker->workspace, &layer->result, worker->data,
                              &region)
        .data;
}

void fw_correlate_block(const fw_direct *self, fw_direct_worker *worker, fw_layer_block block,
                        bool accumulates, fw_prefetch *next) {
    const fw_layer *layer = self->layer;
    fw_indirect_product product = {.a = fw_provide_source(&self->source, layer, worker->data,
                                                          worker->workspace, &block,
                                                          &worker->source),
                                   .b = provide_result(self, worker, &block),
                                   .to = worker->workspace + self->packed,
                                   .accumulates = accumulates,
                                   .rows = self->phases->list,
                                   .terms = fw_list_pixels(self, worker, &block.box),
                                   .row_count = block.inputs.count * layer->taps,
                                   .columns = block.outputs.count,
                                   .next = next};
    product.term_count = worker->whole;
    fw_multiply_directly(self, product, block.groups.count, (fw_range){0, layer->lanes});
    if (worker->partial == 0)
        return;
    const int64_t lanes = block.box.sizes[FW_AXIS_W] % layer->lanes;
    product.accumulates |= worker->whole > 0;
    product.terms += worker->whole;
    product.term_count = worker->partial;
    fw_multiply_directly(self, product, block.groups.count,
                         (fw_range){self->steps_back ? layer->lanes - lanes : 0, lanes});
}

typedef struct {
    fw_gradient_state gradient;
    fw_direct direct;
} schedule;

static void correlate_blocks(const fw_job *job, char *const *data, fw_tasks *tasks,
                             char *workspace) {
    const schedule *state = job->state;
    const fw_direct *self = &state->direct;
    const fw_layer *layer = self->layer;
    enum { INPUTS, OUTPUTS, GROUPS, SPLIT, PLACES };
    const int64_t counts[] = {fw_ceil_div(layer->inputs, self->inputs),
                              fw_ceil_div(layer->outputs, self->outputs),
                              fw_ceil_div(layer->groups, self->groups), self->splits.count};
    fw_direct_worker worker = {data, .workspace = workspace};
    for (int64_t task = 0, at[PLACES]; fw_next_task(tasks, &task);) {
        fw_unravel(task, counts, PLACES, at);
        fw_layer_block block = {.groups = fw_piece(layer->groups, self->groups, at[GROUPS]),
                                .inputs = fw_piece(layer->inputs, self->inputs, at[INPUTS]),
                                .outputs = fw_piece(layer->outputs, self->outputs, at[OUTPUTS])};
        const fw_range boxes = fw_boxes_of_split(&self->splits, at[SPLIT]);
        for (int64_t i = 0; i < boxes.count; i++) {
            block.box = fw_box_at(&self->boxes, boxes.begin + i);
            fw_prefetch target = {.rows = 0};
            if (self->splits.count == 1 && i + 1 == boxes.count)
                target = fw_weights_of_block(layer, data, &block);
            fw_correlate_block(self, &worker, block, i > 0, &target);
        }
        fw_unpack_gradient(&state->gradient, &self->weights, data, tasks->shared, at[SPLIT], &block,
                           workspace + self->packed);
    }
}

fw_status fw_schedule_direct_gradient(fw_job *job, const fw_layer *layer,
                                      fw_convolution_algorithm algorithm, int64_t cost) {
    FW_TRY(fw_job_allocate(job, sizeof(schedule), &job->state));
    schedule *state = job->state;
    fw_direct *self = &state->direct;
    state->gradient.layer = *layer;
    fw_size_direct(self, &state->gradient.layer, algorithm, fw_job_workers(job, cost));
    state->gradient.splits = self->splits;
    FW_TRY(fw_plan_direct(self, job));
    return fw_add_gradient_passes(
        job, (fw_pass){correlate_blocks, fw_count_direct_tasks(self), .cost = cost});
}
