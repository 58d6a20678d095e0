// The result by Winograd's algorithm. A task is a block of outputs in a box.
//
// One factor is transformed once for all tasks, and the other by the task that uses it, while it is
// in the cache. With many tiles the shared one is the weights, and with few it is the source.
#include "engines/convolution/winograd.h"

enum {
    DEPTH = 64,       // Terms that are added at once. More would be less accurate, and no quicker.
    OUTPUTS = 64,     // In a block, if the weights are shared.
    OWN_OUTPUTS = 32, // Otherwise, so that their transform stays in the L2 cache.
    SHARING_TILES = 200, // In a box then, since each box transforms the weights again.
    REPAYING_TILES = 48, // Fewer are not cut further, unless workers would be idle.
    PACKED_INPUTS = 16,  // At a time, so that they stay in L1 until they are transformed.
    FEW_BLOCKS = 8,
    // Layers of so few have the largest weights. Keeping only their taps makes a loaded ResNet-50
    // 48 MB smaller and 2% slower.
    COMPACT_TILES = 16,
};

typedef struct {
    fw_layer layer;
    fw_winograd plan;
    bool shares_source;
    // Weights that come packed are only the taps, a quarter of the bytes, and not their transform.
    bool packs_taps;
    int64_t packed_block; // The bytes of a block of them, either way.
    int64_t input_blocks, output_blocks;
    fw_weight_layout taps; // Of a few inputs, on their way to being transformed.
    int64_t packed_inputs; // Those few.
    fw_position_matrices sources, weights, sums;
    fw_position_products products;
    struct {
        int64_t taps, sources, weights, sums, bias, flags, epilogue;
    } at; // In the workspace.
} schedule;

static void pack_taps(const schedule *self, char *const *data, fw_layer_block block, int64_t done,
                      char *to) {
    block.inputs = (fw_range){block.inputs.begin + done,
                              fw_min(self->packed_inputs, block.inputs.count - done)};
    fw_pack_weights(&self->layer, &self->taps, data, &block, to);
}

// `packed` has the block's taps, unless it is NULL.
static void transform_weights(const schedule *self, char *const *data, char *workspace,
                              fw_layer_block block, char *packed, fw_range parts, char *to) {
    const fw_winograd *plan = &self->plan;
    const fw_range inputs = block.inputs;
    fw_transform transform = {FW_EVALUATE, .position_tile_step = self->weights.row_step,
                              .position_step = self->weights.step,
                              .vectors = fw_ceil_div(block.outputs.count, self->layer.lanes),
                              .scratch = workspace + plan->scratch};
    for (int64_t done = 0; done < inputs.count; done += self->packed_inputs) {
        transform.tiles = fw_min(self->packed_inputs, inputs.count - done);
        char *taps = packed ? packed + done / self->packed_inputs * self->taps.bytes
                            : workspace + self->at.taps;
        if (!packed)
            pack_taps(self, data, block, done, taps);
        for (int64_t part = 0; part < parts.count; part++) {
            for (int64_t from = 0; from < plan->source_parts; from++) {
                fw_select_taps(plan, from, parts.begin + part, &self->taps, taps, &transform);
                transform.positions = to + part * self->weights.bytes +
                                      (from * inputs.count + done) * self->weights.row_step;
                plan->transform(&transform);
            }
        }
    }
}

// Blocks of the weights are numbered by group, outputs and inputs, and those of the source by box,
// group and inputs.
static fw_layer_block block_of(const schedule *self, int64_t group, int64_t inputs,
                               int64_t outputs) {
    return (fw_layer_block){.groups = {group, 1},
                            .inputs = fw_piece(self->layer.inputs, self->plan.inputs, inputs),
                            .outputs = fw_piece(self->layer.outputs, self->plan.outputs, outputs)};
}

static char *all_weights(const schedule *self, char *const *data, char *shared) {
    return self->layer.packed == FW_NO_TENSOR ? shared : data[self->layer.packed];
}

static void share_weights(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const schedule *self = job->state;
    const int64_t counts[] = {self->input_blocks, self->output_blocks, INT64_MAX};
    for (int64_t task = 0, at[3]; fw_next_task(tasks, &task);) {
        fw_unravel(task, counts, 3, at);
        const fw_layer_block block = block_of(self, at[2], at[0], at[1]);
        char *to = all_weights(self, data, tasks->shared) + task * self->packed_block;
        if (!self->packs_taps)
            transform_weights(self, data, workspace, block, NULL,
                              (fw_range){0, self->plan.result_parts}, to);
        for (int64_t done = 0; self->packs_taps && done < block.inputs.count;
             done += self->packed_inputs, to += self->taps.bytes)
            pack_taps(self, data, block, done, to);
    }
}

static void share_source(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const schedule *self = job->state;
    const int64_t counts[] = {self->input_blocks, self->layer.groups, INT64_MAX};
    for (int64_t task = 0, at[3]; fw_next_task(tasks, &task);) {
        fw_unravel(task, counts, 3, at);
        fw_layer_block block = block_of(self, at[1], at[0], 0);
        block.box = fw_box_at(&self->plan.boxes, at[2]);
        fw_spread_source(&self->plan, data, workspace, &block, &self->sources,
                         tasks->shared + task * self->sources.bytes);
    }
}

// Computes each run of unsafe cells along W again, directly.
static void redo_cells(const schedule *self, fw_direct_worker *worker, const fw_layer_block *block,
                       const bool *flags) {
    const fw_winograd *plan = &self->plan;
    const fw_tiling cells = fw_tile_within(&block->box, plan->boxes.units);
    const int64_t count = fw_count_of(cells.counts);
    for (int64_t cell = 0; cell < count; cell++) {
        if (!flags[cell])
            continue;
        fw_region run = fw_tile_of(&cells, &block->box, cell);
        while ((cell + 1) % cells.counts[FW_AXIS_W] && flags[cell + 1])
            run.sizes[FW_AXIS_W] += fw_tile_region(&cells, ++cell).sizes[FW_AXIS_W];
        const fw_region region = fw_results_of_box(plan, &run);
        fw_convolve_region(&plan->redo, worker, *block, &region);
    }
}

// Sums over the inputs, for one part of the result. `number` is that of the block's first weights.
static void multiply_part(const schedule *self, const fw_direct_worker *worker, char *shared,
                          fw_layer_block block, const char *sources, int64_t number, int64_t part) {
    const fw_layer *layer = &self->layer;
    const fw_winograd *plan = &self->plan;
    char *workspace = worker->workspace;
    fw_position_products products = self->products;
    fw_indirect_product *product = &products.first;
    product->to = workspace + self->at.sums;
    product->row_count = fw_count_tiles(plan, block.box.sizes);
    product->columns = fw_round_up(block.outputs.count, layer->lanes);
    for (int64_t i = 0; i < self->input_blocks; i++) {
        block.inputs = fw_piece(layer->inputs, plan->inputs, i);
        product->a = sources + i * self->sources.bytes;
        product->term_count = plan->source_parts * block.inputs.count;
        product->accumulates = i > 0;
        fw_prefetch next = {.rows = 0};
        const bool unpacked = self->shares_source && layer->packed == FW_NO_TENSOR;
        char *packed =
            unpacked ? NULL
                     : all_weights(self, worker->data, shared) + (number + i) * self->packed_block;
        if (unpacked || self->packs_taps) {
            product->b = workspace + self->at.weights;
            transform_weights(self, worker->data, workspace, block, packed, (fw_range){part, 1},
                              workspace + self->at.weights);
            const int64_t row = self->packed_block / FW_FETCHED_ROWS;
            fw_layer_block following = block;
            if (packed)
                next = (fw_prefetch){packed + self->packed_block, row, FW_FETCHED_ROWS, row, 0};
            else if (fw_step_block(layer, &following, plan->inputs, plan->outputs))
                next = fw_weights_of_block(layer, worker->data, &following);
            product->next = &next;
        } else {
            product->b = packed + part * self->weights.bytes;
        }
        fw_multiply_positions(plan, products);
    }
}

static void convolve_block(const schedule *self, fw_direct_worker *worker, char *shared,
                           const fw_layer_block *block, const char *sources, int64_t number) {
    const fw_layer *layer = &self->layer;
    const fw_winograd *plan = &self->plan;
    char *workspace = worker->workspace;
    fw_region region = fw_results_of_box(plan, &block->box);
    fw_set_channels(&region, block->groups, block->outputs, layer->outputs);
    const fw_volume staged =
        fw_staged_region(&plan->result, workspace, &layer->result, worker->data, &region);
    const fw_transform transform = {
        FW_COMBINE,
        .positions = workspace + self->at.sums,
        .position_tile_step = self->sums.row_step,
        .position_step = self->sums.step,
        .vectors = fw_ceil_div(block->outputs.count, layer->lanes),
        .scratch = workspace + plan->scratch,
        .bias = fw_stage_bias(layer, worker->data, &region, workspace + self->at.bias),
        .unsafe = (bool *)(workspace + self->at.flags)};
    const size_t tiles = (size_t)fw_count_tiles(plan, block->box.sizes);
    memset(transform.unsafe, 0, tiles);
    for (int64_t part = 0; part < plan->result_parts; part++) {
        multiply_part(self, worker, shared, *block, sources, number, part);
        fw_transform_result(plan, transform, &block->box, part, &staged, &region);
    }
    fw_stage_region_out(layer, &staged, worker->data, &region);
    if (memchr(transform.unsafe, true, tiles))
        redo_cells(self, worker, block, transform.unsafe);
    fw_run_epilogue(layer, worker->data, &region, workspace + self->at.epilogue);
}

static void convolve_blocks(const fw_job *job, char *const *data, fw_tasks *tasks,
                            char *workspace) {
    const schedule *self = job->state;
    const int64_t counts[] = {self->output_blocks, self->layer.groups, INT64_MAX};
    fw_direct_worker worker = {data, .workspace = workspace};
    int64_t held = -1; // The box and group whose source is in the workspace.
    for (int64_t task = 0, at[3]; fw_next_task(tasks, &task);) {
        fw_unravel(task, counts, 3, at);
        const int64_t wanted = task / self->output_blocks;
        fw_layer_block block = block_of(self, at[1], 0, at[0]);
        block.box = fw_box_at(&self->plan.boxes, at[2]);
        char *sources = self->shares_source
                            ? tasks->shared + wanted * self->input_blocks * self->sources.bytes
                            : workspace + self->at.sources;
        for (int64_t i = 0; !self->shares_source && held != wanted && i < self->input_blocks; i++) {
            block.inputs = fw_piece(self->layer.inputs, self->plan.inputs, i);
            fw_spread_source(&self->plan, data, workspace, &block, &self->sources,
                             sources + i * self->sources.bytes);
        }
        held = wanted;
        convolve_block(self, &worker, tasks->shared, &block, sources,
                       (at[1] * self->output_blocks + at[0]) * self->input_blocks);
    }
}

// The blocks of channels decide the order of the sums and which tiles are unsafe. So only the boxes
// follow the workers.
static void size_channels(schedule *self) {
    const fw_layer *layer = &self->layer;
    fw_winograd *plan = &self->plan;
    const int64_t tiles = fw_count_tiles(plan, plan->boxes.sizes);
    self->shares_source = tiles <= layer->outputs * plan->result_parts;
    self->packs_taps = self->shares_source && layer->compact && tiles <= COMPACT_TILES;
    plan->inputs =
        fw_even_block(layer->inputs, DEPTH / plan->source_parts, FW_ALIGNMENT / layer->size);
    plan->outputs =
        fw_even_block(layer->outputs, self->shares_source ? OWN_OUTPUTS : OUTPUTS, layer->nr);
    // They may be all the tasks, of which a few should not be odd.
    const int64_t blocks = fw_ceil_div(layer->outputs, plan->outputs);
    if (self->shares_source && blocks < FEW_BLOCKS && blocks % 2)
        plan->outputs = fw_min(layer->nr, layer->outputs);
    self->input_blocks = fw_ceil_div(layer->inputs, plan->inputs);
    self->output_blocks = fw_ceil_div(layer->outputs, plan->outputs);
}

static bool needs_more_boxes(const schedule *self, int workers) {
    const fw_winograd *plan = &self->plan;
    const int64_t boxes = fw_count_of(plan->boxes.counts) * self->layer.groups,
                  tasks = boxes * self->output_blocks,
                  tiles = fw_count_tiles(plan, plan->boxes.largest);
    if (!self->shares_source)
        return tiles > fw_most_tiles(plan) || !fw_shares_evenly(boxes, workers);
    return tiles > SHARING_TILES ||
           (tiles < REPAYING_TILES ? tasks < workers : !fw_shares_evenly(tasks, workers));
}

static void reserve_buffers(schedule *self, int64_t *total) {
    const fw_layer *layer = &self->layer;
    const fw_winograd *plan = &self->plan;
    const int64_t tiles = fw_count_tiles(plan, plan->boxes.largest),
                  width = fw_round_up(plan->outputs, layer->lanes);
    self->packed_inputs = fw_min(PACKED_INPUTS, plan->inputs);
    self->taps = fw_lay_out_weights(layer, FW_BY_WINOGRAD, 1, self->packed_inputs, width, width);
    self->sources = fw_lay_out_source(plan);
    self->weights = fw_lay_out_positions(plan, plan->source_parts * plan->inputs, width);
    self->sums = fw_lay_out_positions(plan, tiles, width);
    self->at.taps = fw_reserve(total, self->taps.bytes);
    self->at.sources =
        fw_reserve(total, self->shares_source ? 0 : self->input_blocks * self->sources.bytes);
    self->at.weights = fw_reserve(total, self->shares_source ? self->weights.bytes : 0);
    self->at.sums = fw_reserve(total, self->sums.bytes);
    self->at.bias = fw_reserve(total, width * layer->size);
    self->at.flags = fw_reserve(total, tiles);
    self->at.epilogue = fw_reserve_epilogue(layer, total);
}

fw_status fw_schedule_winograd(fw_job *job, const fw_winograd *chosen, int64_t cost,
                               int64_t *packed_size) {
    FW_TRY(fw_job_allocate(job, sizeof(schedule), &job->state));
    schedule *self = job->state;
    fw_winograd *plan = &self->plan;
    const fw_layer *layer = &self->layer;
    self->layer = *chosen->layer;
    *plan = *chosen;
    plan->layer = layer;
    size_channels(self);
    while (needs_more_boxes(self, fw_job_workers(job, cost)) && fw_shrink_boxes(&plan->boxes)) {
    }
    FW_TRY(fw_plan_winograd(plan, job, plan->inputs, plan->outputs));
    reserve_buffers(self, &job->workspace_size);
    self->products =
        (fw_position_products){.a_step = self->sources.step, self->weights.step, self->sums.step};
    FW_TRY(fw_plan_products(plan, job, (fw_offsets){self->sources.row_step, self->sums.row_step},
                            fw_count_tiles(plan, plan->boxes.largest),
                            (fw_offsets){layer->size, self->weights.row_step},
                            plan->source_parts * plan->inputs, &self->products.first));

    const int64_t boxes = fw_count_of(plan->boxes.counts) * layer->groups,
                  weight_blocks = layer->groups * self->output_blocks * self->input_blocks,
                  source_blocks = boxes * self->input_blocks;
    self->packed_block = self->packs_taps
                             ? fw_ceil_div(plan->inputs, self->packed_inputs) * self->taps.bytes
                             : plan->result_parts * self->weights.bytes;
    *packed_size = weight_blocks * self->packed_block;
    const fw_pass weights = {share_weights, weight_blocks, .cost = *packed_size / layer->size};
    if (layer->only_packs)
        return fw_add_pass(job, weights);
    if (self->shares_source) {
        fw_reserve(&job->shared_size, source_blocks * self->sources.bytes);
        FW_TRY(fw_add_pass(
            job, (fw_pass){share_source, source_blocks, .cost = job->shared_size / layer->size}));
    } else if (layer->packed == FW_NO_TENSOR) {
        fw_reserve(&job->shared_size, *packed_size);
        FW_TRY(fw_add_pass(job, weights));
    }
    return fw_add_pass(job,
                       (fw_pass){convolve_blocks, boxes * self->output_blocks, cost,
                                 .least_claim = self->shares_source ? 1 : self->output_blocks});
}
