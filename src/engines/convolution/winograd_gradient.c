// The weights' gradient by Winograd's algorithm. A task sums a block of it at each position, over
// the tiles of one split, and combines the positions only once.
#include "engines/convolution/winograd.h"

enum {
    CELL_INPUTS = 16, // A cell of the gradient is safe or not as a whole.
    CELL_OUTPUTS = 16,
    LEAST_SPLIT = 160, // Tiles, to repay combining the positions.
};

typedef struct {
    fw_gradient_state gradient;
    fw_winograd plan;
    fw_position_matrices sources, results, sums;
    fw_position_products products;
    struct {
        int64_t sources, results, sums;
    } at; // In the workspace.
} schedule;

static int64_t cell_outputs(const fw_layer *layer) { return fw_min(layer->nr, CELL_OUTPUTS); }

static void evaluate_result(const schedule *self, char *const *data, char *workspace,
                            const fw_layer_block *block) {
    const fw_winograd *plan = &self->plan;
    const fw_layer *layer = plan->layer;
    fw_region region = block->box;
    fw_set_channels(&region, block->groups, block->outputs, layer->outputs);
    // Lanes that pad a vector count when a cell is judged.
    if (block->outputs.count % layer->lanes)
        memset(workspace + plan->result.offset, 0, (size_t)plan->result.bytes);
    const fw_volume staged =
        fw_stage_region_in(layer, &plan->result, workspace, &layer->result, data, &region);
    const fw_transform transform = {FW_EVALUATE,
                                    .positions = workspace + self->at.results,
                                    .position_tile_step = self->results.row_step,
                                    .position_step = self->results.step,
                                    .vectors = fw_ceil_div(block->outputs.count, layer->lanes),
                                    .scratch = workspace + plan->scratch};
    fw_transform_result(plan, transform, &block->box, 0, &staged, &region);
}

static void add_box(const schedule *self, char *const *data, char *workspace,
                    const fw_layer_block *block, bool accumulates) {
    const fw_winograd *plan = &self->plan;
    const fw_layer *layer = plan->layer;
    fw_spread_source(plan, data, workspace, block, &self->sources, workspace + self->at.sources);
    evaluate_result(self, data, workspace, block);
    fw_position_products products = self->products;
    fw_indirect_product *product = &products.first;
    product->a = workspace + self->at.sources;
    product->b = workspace + self->at.results;
    product->to = workspace + self->at.sums;
    product->accumulates = accumulates;
    product->row_count = plan->source_parts * block->inputs.count;
    product->term_count = fw_count_tiles(plan, block->box.sizes);
    product->columns = fw_round_up(block->outputs.count, layer->lanes);
    fw_multiply_positions(plan, products);
}

// Puts a cell of a block's gradient where the direct algorithm would. False if it is unsafe.
static bool combine_cell(const schedule *self, char *workspace, const fw_layer_block *block,
                         const fw_layer_block *cell) {
    const fw_winograd *plan = &self->plan;
    bool unsafe = false;
    fw_transform transform = {FW_COMBINE,
                              .position_tile_step = self->sums.row_step,
                              .position_step = self->sums.step,
                              .tiles = cell->inputs.count,
                              .vectors = fw_ceil_div(cell->outputs.count, plan->layer->lanes),
                              .scratch = workspace + plan->scratch,
                              .unsafe = &unsafe,
                              .together = true};
    for (int64_t part = 0; part < plan->source_parts; part++) {
        const int64_t row = part * block->inputs.count + cell->inputs.begin - block->inputs.begin;
        transform.positions = workspace + self->at.sums + row * self->sums.row_step +
                              (cell->outputs.begin - block->outputs.begin) * plan->layer->size;
        fw_select_taps(plan, part, 0, &plan->redo.weights, workspace + plan->redo.packed,
                       &transform);
        plan->transform(&transform);
    }
    return !unsafe;
}

static void redo_cell(const fw_winograd *plan, fw_direct_worker *worker, fw_layer_block cell,
                      fw_range boxes) {
    for (int64_t i = 0; i < boxes.count; i++) {
        const fw_region box = fw_box_at(&plan->boxes, boxes.begin + i);
        const fw_tiling within = fw_tile_within(&box, plan->redo.boxes.largest);
        for (int64_t j = 0; j < fw_count_of(within.counts); j++) {
            cell.box = fw_tile_of(&within, &box, j);
            fw_correlate_block(&plan->redo, worker, cell, i + j > 0, NULL);
        }
    }
}

static fw_range piece_of(fw_range whole, int64_t length, int64_t done) {
    return (fw_range){whole.begin + done, fw_min(length, whole.count - done)};
}

static void correlate_blocks(const fw_job *job, char *const *data, fw_tasks *tasks,
                             char *workspace) {
    const schedule *self = job->state;
    const fw_winograd *plan = &self->plan;
    const fw_layer *layer = plan->layer;
    enum { INPUTS, OUTPUTS, GROUP, SPLIT, PLACES };
    const int64_t counts[] = {fw_ceil_div(layer->inputs, plan->inputs),
                              fw_ceil_div(layer->outputs, plan->outputs), layer->groups, INT64_MAX};
    fw_direct_worker worker = {data, .workspace = workspace};
    for (int64_t task = 0, at[PLACES]; fw_next_task(tasks, &task);) {
        fw_unravel(task, counts, PLACES, at);
        fw_layer_block block = {.groups = {at[GROUP], 1},
                                .inputs = fw_piece(layer->inputs, plan->inputs, at[INPUTS]),
                                .outputs = fw_piece(layer->outputs, plan->outputs, at[OUTPUTS])};
        const fw_range boxes = fw_boxes_of_split(&self->gradient.splits, at[SPLIT]);
        for (int64_t i = 0; i < boxes.count; i++) {
            block.box = fw_box_at(&plan->boxes, boxes.begin + i);
            add_box(self, data, workspace, &block, i > 0);
        }
        fw_layer_block cell = block;
        for (int64_t left = 0; left < block.outputs.count; left += cell_outputs(layer)) {
            for (int64_t top = 0; top < block.inputs.count; top += CELL_INPUTS) {
                cell.inputs = piece_of(block.inputs, CELL_INPUTS, top);
                cell.outputs = piece_of(block.outputs, cell_outputs(layer), left);
                if (!combine_cell(self, workspace, &block, &cell))
                    redo_cell(plan, &worker, cell, boxes);
                fw_unpack_gradient(&self->gradient, &plan->redo.weights, data, tasks->shared,
                                   at[SPLIT], &cell, workspace + plan->redo.packed);
            }
        }
    }
}

static int64_t count_blocks(const fw_winograd *plan) {
    const fw_layer *layer = plan->layer;
    return layer->groups * fw_ceil_div(layer->inputs, plan->inputs) *
           fw_ceil_div(layer->outputs, plan->outputs);
}

// The boxes and splits decide the order of the sums. So only the blocks of channels follow the
// workers, in whole cells.
static void size_blocks(schedule *self, int workers) {
    fw_winograd *plan = &self->plan;
    const fw_layer *layer = plan->layer;
    plan->inputs =
        fw_even_block(layer->inputs, fw_gradient_depth(plan) / plan->source_parts, CELL_INPUTS);
    plan->outputs = fw_even_block(layer->outputs, FW_GRADIENT_OUTPUTS, layer->nr);
    while (fw_count_tiles(plan, plan->boxes.largest) > fw_most_tiles(plan) &&
           fw_shrink_boxes(&plan->boxes)) {
    }
    const int64_t tile =
        fw_ceil_div(fw_count_pixels(plan->boxes.sizes), fw_count_tiles(plan, plan->boxes.sizes));
    self->gradient.splits =
        fw_split_gradient(layer, &plan->boxes, count_blocks(plan), LEAST_SPLIT * tile);
    for (bool cuts = true; cuts;)
        cuts = !fw_shares_evenly(self->gradient.splits.count * count_blocks(plan), workers) &&
               ((plan->outputs >= plan->inputs &&
                 fw_shrink_block(layer->outputs, &plan->outputs, layer->nr)) ||
                fw_shrink_block(layer->inputs, &plan->inputs, CELL_INPUTS) ||
                fw_shrink_block(layer->outputs, &plan->outputs, layer->nr) ||
                fw_shrink_block(layer->outputs, &plan->outputs, cell_outputs(layer)));
}

fw_status fw_schedule_winograd_gradient(fw_job *job, const fw_winograd *chosen, int64_t cost) {
    FW_TRY(fw_job_allocate(job, sizeof(schedule), &job->state));
    schedule *self = job->state;
    fw_winograd *plan = &self->plan;
    const fw_layer *layer = &self->gradient.layer;
    self->gradient.layer = *chosen->layer;
    *plan = *chosen;
    plan->layer = layer;
    size_blocks(self, fw_job_workers(job, cost));
    FW_TRY(fw_plan_winograd(plan, job, fw_min(CELL_INPUTS, layer->inputs),
                            fw_min(cell_outputs(layer), layer->outputs)));
    self->sources = fw_lay_out_source(plan);
    self->results =
        fw_lay_out_positions(plan, fw_count_tiles(plan, plan->boxes.largest), plan->outputs);
    self->sums = fw_lay_out_positions(plan, plan->source_parts * plan->inputs, plan->outputs);
    self->products =
        (fw_position_products){.a_step = self->sources.step, self->results.step, self->sums.step};
    FW_TRY(fw_plan_products(plan, job, (fw_offsets){layer->size, self->sums.row_step},
                            plan->source_parts * plan->inputs,
                            (fw_offsets){self->sources.row_step, self->results.row_step},
                            fw_count_tiles(plan, plan->boxes.largest), &self->products.first));
    self->at.sources = fw_reserve(&job->workspace_size, self->sources.bytes);
    self->at.results = fw_reserve(&job->workspace_size, self->results.bytes);
    self->at.sums = fw_reserve(&job->workspace_size, self->sums.bytes);
    const int64_t tasks = self->gradient.splits.count * count_blocks(plan);
    return fw_add_gradient_passes(job, (fw_pass){correlate_blocks, tasks, .cost = cost});
}
