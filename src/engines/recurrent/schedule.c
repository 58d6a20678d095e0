// A first pass lays out the weights. In the second, directions and groups of sequences go through
// all steps without waiting for each other. If those are too few for the workers, a team shares
// each group by slices of the hidden units, so that a member's weights stay in its own cache.
//
// Only the method of the products changes bits, and it follows the sizes alone.
#include "engines/recurrent/steps.h"

enum {
    THIN = 2,               // Up to this many sequences, a microkernel would wait on its own sums.
    FEW_ROWS = 8,           // In all steps together. They do not repay packing.
    FEW_STEPS = 32,         // They do not repay a copy that only aligns the weights.
    SHORTEST_DOT = 16,      // A group of lanes.
    MOST_SEQUENCES = 96,    // In a group. More would gain nothing, and their gates would leave L2.
    FEWEST_SEQUENCES = 4,   // In a group, for a microkernel to run at full speed,
    FEWEST_FROM_AFAR = 48,  // and to hide the fetching of weights that the L2 cache cannot hold.
    NEAR_BYTES = 384 << 10, // Weights that it can.
    SLICE_TERMS = 32768,    // The fewest weights, times pairs of rows, that repay a team's meeting.
    MOST_SLICES = 32,       // Beyond it the meetings outweigh the gain.
    TERMS_PER_COST = 16,    // Those that take as long as an element of a simple operator.
};

typedef struct {
    fw_step_plan steps;
    int64_t groups, group_size; // In each direction.
    int slices;
    int64_t units_to_lay_out;
    int64_t laid_out[2][FW_HX_BY_WEIGHT], teams; // Offsets in the shared workspace, by direction.
    int64_t product_workspace;                   // An offset in a worker's.
} schedule;

static const int tensor_of_product[FW_STEP_PRODUCTS] = {FW_RNN_WEIGHT, FW_RNN_PROJECTION,
                                                        FW_RNN_WEIGHT};

// The last two axes. A bias is the same for every row.
static fw_tile layout_of(const fw_job *job, int index) {
    const fw_tensor *tensor = &job->tensors[index];
    const int64_t size = fw_size_of(tensor->dtype);
    return (fw_tile){NULL, tensor->dtype,
                     tensor->rank > 1 ? tensor->strides[tensor->rank - 2] * size : 0, size};
}

static fw_team *team_at(const schedule *self, char *shared, int64_t index) {
    return self->slices > 1 ? (fw_team *)(shared + self->teams) + index : NULL;
}

// A task is a unit of columns in one direction. The first also starts the teams.
static void lay_out_weights(const fw_job *job, char *const *data, fw_tasks *tasks,
                            char *workspace) {
    const schedule *self = job->state;
    const fw_recurrence *layer = &self->steps.layer;
    const int64_t unit = fw_slice_unit(self->steps.products->plan.config);
    (void)workspace;
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        const int64_t direction = task / self->units_to_lay_out,
                      left = task % self->units_to_lay_out * unit;
        for (int64_t i = 0; task == 0 && self->slices > 1 && i < layer->directions * self->groups;
             i++)
            fw_start_team(team_at(self, tasks->shared, i), self->slices);
        for (int i = 0; i <= layer->projects; i++) {
            const fw_step_weights *weights = &self->steps.products[i];
            const int64_t columns = fw_min(unit, weights->plan.gemm.columns - left);
            if (weights->size > 0 && columns > 0)
                fw_lay_out_step_weights(weights, data[tensor_of_product[i] + direction],
                                        tasks->shared + self->laid_out[direction][i], left,
                                        columns);
        }
    }
}

static void find_tensors(const fw_job *job, char *const *data, char *shared, int direction,
                         fw_group_of_sequences *group) {
    const schedule *self = job->state;
    const fw_recurrence *layer = &self->steps.layer;
    for (int i = FW_RNN_MATRICES; i < job->tensor_count; i++) {
        const fw_tensor *tensor = &job->tensors[i];
        if (!fw_has_operand(job, i))
            continue;
        group->tensors[i] = layout_of(job, i);
        if (tensor->rank == 3)
            group->tensors[i].data =
                data[i] + direction * tensor->strides[0] * fw_size_of(tensor->dtype);
    }
    if (!layer->backward)
        group->tensors[FW_RNN_BIAS].data = data[FW_RNN_BIAS + direction];
    for (int i = 0; i <= layer->projects; i++)
        group->weights[i] = self->steps.products[i].size > 0
                                ? shared + self->laid_out[direction][i]
                                : data[tensor_of_product[i] + direction];
    group->weights[FW_HX_BY_WEIGHT] = group->weights[FW_BY_WEIGHT];
}

// A task is a member of the team of one group, in one direction.
static void run_groups(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const schedule *self = job->state;
    const fw_recurrence *layer = &self->steps.layer;
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        const int64_t team = task / self->slices, first = team % self->groups * self->group_size;
        const int direction = (int)(team / self->groups);
        fw_group_of_sequences group = {
            &self->steps,
            direction == 1,
            first,
            fw_min(first + self->group_size, layer->batch),
            .sums = fw_staged_tile(&self->steps.sums, workspace, (fw_tile){.data = NULL}),
            .workspace = workspace + self->product_workspace};
        find_tensors(job, data, tasks->shared, direction, &group);
        fw_work_in_team(team_at(self, tasks->shared, team), self->slices,
                        (int)(task % self->slices), fw_count_stages(layer),
                        layer->backward ? fw_run_backward_stage : fw_run_forward_stage, &group);
    }
}

static int64_t count_weights(const fw_recurrence *layer) {
    return (fw_gate_count(layer->cell) + layer->projects) * layer->units * layer->width;
}

static void cut_tasks(const fw_job *job, schedule *self, int workers) {
    const fw_recurrence *layer = &self->steps.layer;
    const fw_dtype dtype = job->tensors[FW_RNN_WEIGHT].dtype;
    const int64_t each_way = fw_max(workers / layer->directions, 1), weights = count_weights(layer),
                  fewest = weights * fw_size_of(dtype) <= NEAR_BYTES ? FEWEST_SEQUENCES
                                                                     : FEWEST_FROM_AFAR,
                  abreast = fw_max(fw_min(each_way, layer->batch / fewest), 1);
    self->group_size =
        fw_ceil_div(layer->batch, fw_round_up(fw_ceil_div(layer->batch, MOST_SEQUENCES), abreast));
    self->groups = fw_ceil_div(layer->batch, self->group_size);

    const int64_t unit = fw_slice_unit(fw_gemm_config_for(job->tier, dtype)),
                  repaid =
                      (weights >> layer->projects) * fw_ceil_div(self->group_size, 2) / SLICE_TERMS,
                  slices = fw_max(fw_min(fw_min(each_way / abreast, repaid), MOST_SLICES), 1);
    self->steps.slice_units = fw_round_up(fw_ceil_div(layer->units, slices), unit);
    self->steps.slice_width = fw_round_up(fw_ceil_div(layer->width, slices), unit);
    self->slices = (int)fw_max(fw_ceil_div(layer->units, self->steps.slice_units),
                               fw_ceil_div(layer->width, self->steps.slice_width));
    self->steps.joins_gates = self->slices == 1;
}

// result = left weights + addend, or with the weights' transpose in a forward.
static void plan_product(const fw_job *job, schedule *self, int product, fw_tile left,
                         fw_tile addend, fw_tile result) {
    const fw_recurrence *layer = &self->steps.layer;
    const int tensor = tensor_of_product[product];
    const int64_t *sizes = job->tensors[tensor].sizes;
    const bool by_gates = !layer->backward && tensor == FW_RNN_WEIGHT && !self->steps.joins_gates;
    const int parts = by_gates ? fw_gate_count(layer->cell) : 1;
    const fw_tile weights = layout_of(job, tensor);
    fw_gemm each = {{left, layer->backward ? weights : fw_flip_tile(weights), addend, result},
                    .rows = fw_min(layer->batch, MOST_SEQUENCES),
                    .columns = sizes[layer->backward] / parts,
                    .depth = sizes[!layer->backward],
                    .alpha = 1,
                    .beta = 1};
    const bool thin = layer->batch <= THIN || (layer->rows <= FEW_ROWS && !layer->backward);
    each.method = thin && each.depth >= SHORTEST_DOT ? FW_BY_DOTS : FW_BY_PANELS;
    fw_plan_step_weights(&self->steps.products[product], &each, parts, layer->steps > FEW_STEPS,
                         job->tier);
}

static void plan_products(const fw_job *job, schedule *self) {
    const fw_recurrence *layer = &self->steps.layer;
    const fw_stage *stage = &self->steps.sums;
    const fw_tile sums = {NULL, stage->dtype, stage->pitch, fw_size_of(stage->dtype)},
                  row = {NULL, stage->dtype, 0, sums.column_stride};
    if (layer->backward) {
        const fw_tile grad_h = layout_of(job, FW_RNN_GRAD_H);
        plan_product(job, self, FW_BY_WEIGHT, layout_of(job, FW_RNN_GRAD_HIDDEN_GATES), grad_h,
                     grad_h);
        if (layer->projects)
            plan_product(job, self, FW_BY_PROJECTION, layout_of(job, FW_RNN_GRAD_PROJECTED), row,
                         sums);
        return;
    }
    const fw_tile output = layout_of(job, FW_RNN_OUTPUT);
    plan_product(job, self, FW_BY_WEIGHT, output, row, sums);
    plan_product(job, self, FW_HX_BY_WEIGHT, layout_of(job, FW_RNN_HX), row, sums);
    if (layer->projects)
        plan_product(job, self, FW_BY_PROJECTION, layout_of(job, FW_RNN_GATES), row, output);
}

// Returns the elements that the first pass writes.
static int64_t reserve_workspace(fw_job *job, schedule *self) {
    const fw_recurrence *layer = &self->steps.layer;
    int64_t most = 0, widest = 0;
    for (int i = 0; i <= layer->projects; i++) {
        const fw_step_weights *weights = &self->steps.products[i];
        most = fw_max(most, weights->plan.workspace_size);
        widest = fw_max(widest, weights->plan.gemm.columns);
        for (int direction = 0; direction < layer->directions; direction++)
            self->laid_out[direction][i] =
                fw_reserve(&job->shared_size, weights->parts * weights->size);
    }
    self->units_to_lay_out = fw_ceil_div(widest, fw_slice_unit(self->steps.products->plan.config));
    self->product_workspace = fw_reserve(&job->workspace_size, most);
    const int64_t elements = job->shared_size / fw_size_of(self->steps.sums.dtype);
    if (self->slices > 1)
        self->teams = fw_reserve(&job->shared_size,
                                 layer->directions * self->groups * (int64_t)sizeof(fw_team));
    return elements;
}

fw_status fw_schedule_recurrence(fw_job *job) {
    const fw_recurrence *layer = job->state;
    FW_TRY(fw_job_allocate(job, sizeof(schedule), &job->state));
    schedule *self = job->state;
    const fw_dtype dtype = job->tensors[FW_RNN_WEIGHT].dtype;
    const int64_t gates = fw_gate_count(layer->cell) * layer->units;
    self->steps.layer = *layer;
    self->steps.saved = fw_saved_columns_of(layer);
    self->steps.tier = job->tier;
    self->steps.kernel = fw_cell_kernel_for(job->tier, dtype, layer->cell, layer->backward);

    const int64_t row_cost = count_weights(layer) / fw_min(4 * layer->batch, TERMS_PER_COST) +
                             FW_GATE_COST * gates,
                  rows = layer->directions * layer->rows,
                  cost = row_cost < FW_MAX_BYTES / rows ? row_cost * rows : FW_MAX_BYTES;
    cut_tasks(job, self, fw_job_workers(job, cost));
    self->steps.sums = fw_reserve_tile(&job->workspace_size, dtype, self->group_size, gates, false);
    plan_products(job, self);
    const int64_t elements = reserve_workspace(job, self);
    if (job->shared_size > 0)
        FW_TRY(
            fw_add_pass(job, (fw_pass){lay_out_weights, layer->directions * self->units_to_lay_out,
                                       elements, .needs_no_workspace = true}));
    return fw_add_pass(
        job, (fw_pass){run_groups, layer->directions * self->groups * self->slices, .cost = cost});
}
