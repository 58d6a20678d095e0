// A row of results is a sum over lines: the source's rows that its taps along D and H reach.
//
// The kernels slide a window by one or two pixels for each result. So with another stride along W,
// the taps are taken a phase at a time, and results that a dilation interleaves are separate rows.
#include "engines/convolution/depthwise.h"

#include <math.h>

#include "base/tier.h"
#include "engines/convolution/depthwise_kernels.h"
#include "engines/convolution/grid.h"
#include "engines/convolution/weights.h"

FW_VARIANT_TABLE(fw_depthwise_kernels, fw_depthwise_kernel_table, f32, f64);

enum {
    STAGED_ELEMENTS = 16384, // Of a block's larger image, so that both stages fit the L2 cache.
    STAGED_GROUPS = 128,     // More would spread a transposition over too many planes.
    WEIGHT_BYTES = 24 << 10, // They stay in L1.
    CACHED_BYTES = 4 << 20,  // A larger source is prefetched,
    LEAD_BYTES = 4096,       // at least so far ahead.
    UNSTAGED_PIXELS = 512,   // In a box. It only has to repay its start.
};

typedef struct {
    int64_t position, phase; // As fw_tap_position() and fw_tap_phase().
} tap_place;

typedef struct {
    fw_gradient_state common;
    const fw_depthwise_kernels *kernels;
    const tap_place *places[FW_VOLUME_RANK];
    int64_t period,
        spacing;   // Along W: the taps, and the grid's positions, between those of a window.
    int64_t slide; // The stride that the kernels take.
    bool prefetches, steps_back;
    int64_t first_taps;     // Those below it are the first of a phase of the result.
    fw_boxes boxes;         // Of the grid.
    int64_t groups, blocks; // In a block, and the number of those.
    fw_layer_stage source, result;
    fw_weight_layout weights;
    struct {
        int64_t weights, totals, bias, lines, epilogue;
    } at; // In the workspace.
} schedule;

// A block, where the kernels find it.
typedef struct {
    fw_region box, read, written;
    fw_volume source, result;
    fw_depthwise_row row;
} operands;

// `source` and `result` are at the start of the block's rows.
static void run_row(const schedule *self, const operands *block, const char *source, char *result) {
    const fw_layer *layer = &self->common.layer;
    const tap_place *places = self->places[FW_AXIS_W];
    const int64_t source_step = fw_source_step(layer, FW_AXIS_W),
                  result_step = fw_result_step(layer, FW_AXIS_W),
                  taps = layer->axes[FW_AXIS_W].taps, begin = block->box.begin[FW_AXIS_W],
                  apart = self->spacing * source_step / self->slide,
                  size = block->read.sizes[FW_AXIS_W];
    fw_depthwise_kernel *const *kernels = layer->for_gradient
                                              ? self->kernels->correlate[self->slide - 1]
                                              : self->kernels->convolve[self->slide - 1];
    fw_depthwise_row row = block->row;
    row.source_step = apart * block->source.strides[FW_AXIS_W];
    row.result_step = self->spacing * result_step * block->result.strides[FW_AXIS_W];
    row.fresh = INT64_MAX;
    if (self->prefetches && row.line_count &&
        row.source_step == row.vectors * layer->lanes * layer->size) {
        const int64_t tile = FW_ROW_TILE * self->slide * row.source_step,
                      rows = fw_min(fw_source_step(layer, FW_AXIS_H), row.line_count);
        row.ahead = tile < LEAD_BYTES ? LEAD_BYTES : tile;
        row.fresh = fw_max(row.lines[0].a, row.lines[row.line_count - 1].a) -
                    (rows - 1) * block->source.strides[FW_AXIS_H];
    }
    row.tap_step = (layer->transposed ? -self->period : self->period) * self->weights.tap;
    for (int64_t phase = 0; phase < self->period; phase++) {
        for (int64_t low = phase; low < taps; low += FW_MOST_ROW_TAPS * self->period) {
            const int64_t count = fw_min(fw_ceil_div(taps - low, self->period), FW_MOST_ROW_TAPS),
                          tap = layer->transposed ? low + (count - 1) * self->period : low;
            row.weights = block->row.weights + tap * self->weights.tap;
            row.accumulates = low >= self->first_taps;
            for (int64_t j = 0; j < self->spacing && places[tap].phase < result_step; j++) {
                const int64_t to = j * result_step + places[tap].phase,
                              from = (begin + j) * source_step + places[tap].position -
                                     block->read.begin[FW_AXIS_W];
                row.first = apart == 1 ? from : fw_floor_div(from, apart);
                row.size = fw_ceil_div(size - (from - row.first * apart), apart);
                row.source = source + (row.size ? from - row.first * apart : 0) *
                                          block->source.strides[FW_AXIS_W];
                row.count =
                    fw_ceil_div(block->written.sizes[FW_AXIS_W] - to, self->spacing * result_step);
                row.result = result + to * block->result.strides[FW_AXIS_W];
                kernels[count - 1](&row);
            }
        }
    }
}

// The offset in the block's source of what a tap reads, for the block's result `at` along an axis.
// False if that is padding, or the tap does not add to that result.
static bool find_line(const schedule *self, const operands *block, int axis, int64_t at,
                      int64_t tap, int64_t *offset) {
    const fw_layer *layer = &self->common.layer;
    const int64_t step = fw_result_step(layer, axis), j = step == 1 ? at : at / step,
                  from = (block->box.begin[axis] + j) * fw_source_step(layer, axis) +
                         self->places[axis][tap].position - block->read.begin[axis];
    if (self->places[axis][tap].phase != at - j * step || from < 0 ||
        from >= block->read.sizes[axis])
        return false;
    *offset = from * block->source.strides[axis];
    return true;
}

static void run_rows(const schedule *self, operands *block, fw_offsets *lines) {
    const fw_filter_axis *axes = self->common.layer.axes;
    const int64_t *sizes = block->written.sizes;
    block->row.lines = lines;
    for (int64_t n = 0; n < sizes[FW_AXIS_N]; n++) {
        for (int64_t d = 0; d < sizes[FW_AXIS_D]; d++) {
            for (int64_t h = 0; h < sizes[FW_AXIS_H]; h++) {
                fw_offsets *next = lines;
                for (int64_t i = 0, plane = 0, line = 0; i < axes[FW_AXIS_D].taps; i++) {
                    if (!find_line(self, block, FW_AXIS_D, d, i, &plane))
                        continue;
                    for (int64_t k = 0; k < axes[FW_AXIS_H].taps; k++)
                        if (find_line(self, block, FW_AXIS_H, h, k, &line))
                            *next++ = (fw_offsets){plane + line, (i * axes[FW_AXIS_H].taps + k) *
                                                                     axes[FW_AXIS_W].taps *
                                                                     self->weights.tap};
                }
                block->row.line_count = next - lines;
                run_row(self, block, block->source.data + n * block->source.strides[FW_AXIS_N],
                        block->result.data + fw_plane_offset(&block->result, n, 0, d) +
                            h * block->result.strides[FW_AXIS_H]);
            }
        }
    }
}

// Finds a block's regions and stages its source.
static operands start_block(const schedule *self, char *const *data, char *workspace,
                            const fw_layer_block *block) {
    const fw_layer *layer = &self->common.layer;
    operands own = {block->box, block->box, fw_results_of_block(layer, block),
                    .row = {.weights = workspace + self->at.weights,
                            .vectors = fw_ceil_div(block->groups.count, layer->lanes)}};
    fw_set_channels(&own.read, block->groups, block->inputs, 1);
    for (int axis = FW_AXIS_D; axis <= FW_AXIS_W; axis++) {
        const fw_range read =
            fw_positions_read(layer, axis, own.box.begin[axis], own.box.sizes[axis]);
        fw_set_clipped(&own.read, axis, read, layer->source.volume.sizes[axis]);
        fw_set_clipped(&own.written, axis,
                       (fw_range){own.written.begin[axis], own.written.sizes[axis]},
                       layer->result.volume.sizes[axis]);
    }
    const int64_t vectors = own.row.vectors * layer->lanes;
    own.row.last =
        ((self->steps_back ? block->groups.count : vectors) - layer->lanes) * layer->size;
    own.source =
        fw_stage_region_in(layer, &self->source, workspace, &layer->source, data, &own.read);
    return own;
}

// Lanes that are computed and dropped should not be slow denormals.
static void clear_padding(const schedule *self, char *workspace) {
    if (self->common.layer.groups % self->common.layer.lanes && !self->steps_back)
        memset(workspace, 0, (size_t)self->at.bias);
}

static fw_layer_block block_of(const schedule *self, int64_t number) {
    return (fw_layer_block){.groups = fw_piece(self->common.layer.groups, self->groups, number),
                            .inputs = {0, 1},
                            .outputs = {0, 1}};
}

static void convolve_blocks(const fw_job *job, char *const *data, fw_tasks *tasks,
                            char *workspace) {
    const schedule *self = job->state;
    const fw_layer *layer = &self->common.layer;
    const int64_t blocks = self->blocks;
    const bool has_gaps = fw_count_phases(layer, FW_AXIS_W) < fw_result_step(layer, FW_AXIS_W);
    clear_padding(self, workspace);
    for (int64_t task = 0, packed = -1; fw_next_task(tasks, &task);) {
        fw_layer_block block = block_of(self, task % blocks);
        block.box = fw_box_at(&self->boxes, task / blocks);
        operands own = start_block(self, data, workspace, &block);
        if (layer->packed != FW_NO_TENSOR)
            own.row.weights = data[layer->packed] + fw_weight_offset(&self->weights, &block);
        else if (packed != block.groups.begin)
            fw_pack_weights(layer, &self->weights, data, &block, own.row.weights);
        packed = block.groups.begin;
        own.result = fw_staged_region(&self->result, workspace, &layer->result, data, &own.written);
        own.row.bias = fw_stage_bias(layer, data, &own.written, workspace + self->at.bias);
        if (has_gaps)
            fw_fill_with_bias(layer, &own.result, own.row.bias);
        run_rows(self, &own, (fw_offsets *)(workspace + self->at.lines));
        fw_stage_region_out(layer, &own.result, data, &own.written);
        fw_run_epilogue(layer, data, &own.written, workspace + self->at.epilogue);
    }
}

// Each box is summed by itself first, which keeps the sums short.
static void correlate_blocks(const fw_job *job, char *const *data, fw_tasks *tasks,
                             char *workspace) {
    const schedule *self = job->state;
    const fw_layer *layer = &self->common.layer;
    const int64_t blocks = self->blocks;
    const fw_tile sums = {workspace + self->at.weights, layer->dtype, 0, layer->size},
                  totals = {workspace + self->at.totals, layer->dtype, 0, layer->size};
    clear_padding(self, workspace);
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        fw_layer_block block = block_of(self, task % blocks);
        const fw_range boxes = fw_boxes_of_split(&self->common.splits, task / blocks);
        memset(totals.data, 0, (size_t)self->weights.bytes);
        for (int64_t i = 0; i < boxes.count; i++) {
            block.box = fw_box_at(&self->boxes, boxes.begin + i);
            operands own = start_block(self, data, workspace, &block);
            own.result = fw_stage_region_in(layer, &self->result, workspace, &layer->result, data,
                                            &own.written);
            memset(sums.data, 0, (size_t)self->weights.bytes);
            run_rows(self, &own, (fw_offsets *)(workspace + self->at.lines));
            fw_add_tile(layer->tier, &totals, &sums, 1, self->weights.bytes / layer->size);
        }
        fw_unpack_gradient(&self->common, &self->weights, data, tasks->shared, task / blocks,
                           &block, totals.data);
    }
}

// The last vector can step back over the one before, if one block has all the groups and kernels do
// not add to the results that they find.
static bool can_step_back(const fw_layer *layer) {
    const fw_filter_axis *filter = &layer->axes[FW_AXIS_W];
    return !layer->for_gradient && !layer->transposed && layer->groups > layer->lanes &&
           filter->taps <= FW_MOST_ROW_TAPS && filter->stride <= 2 && filter->dilation == 1 &&
           filter->taps > filter->stride &&
           layer->groups * layer->taps * layer->size <= WEIGHT_BYTES;
}

static bool lies_in_vectors(const fw_layer *layer, const fw_layer_tensor *tensor) {
    return fw_has_vectors_along(layer, tensor, FW_AXIS_C) &&
           (layer->groups % layer->lanes == 0 ||
            (can_step_back(layer) && fw_has_vectors_along(layer, &layer->source, FW_AXIS_C)));
}

// Whether the kernels take the stride along W as it is.
static bool slides_by_two(const fw_layer *layer) {
    return fw_source_step(layer, FW_AXIS_W) == 2 && layer->axes[FW_AXIS_W].dilation == 1;
}

double fw_estimate_depthwise(const fw_layer *layer) {
    if (layer->inputs > 1 || layer->outputs > 1)
        return INFINITY;
    int64_t grid[FW_VOLUME_RANK];
    fw_find_grid(layer, grid);
    grid[FW_AXIS_W] = fw_round_up(grid[FW_AXIS_W], FW_ROW_TILE);
    const double vectors =
        (double)fw_ceil_div(layer->groups, layer->lanes) * (double)fw_count_pixels(grid);
    // Each phase of a stride loads and stores the results again.
    const int64_t phases = slides_by_two(layer) ? 1 : fw_tap_period(&layer->axes[FW_AXIS_W]);
    const double slowness = 1.1, finishing = 1.5;
    double time = vectors * ((double)layer->taps * fw_cycles.multiplying * slowness +
                             finishing * (double)phases);
    const fw_layer_tensor *images[] = {&layer->source, &layer->result};
    for (size_t i = 0; i < FW_COUNT(images); i++)
        time +=
            (double)fw_count_of(images[i]->volume.sizes) *
            (fw_cycles.copying + (lies_in_vectors(layer, images[i]) ? 0 : fw_cycles.transposing));
    return time;
}

static fw_status place_taps(schedule *self, fw_job *job) {
    const fw_layer *layer = &self->common.layer;
    for (int axis = FW_AXIS_D; axis <= FW_AXIS_W; axis++) {
        void *memory = NULL;
        FW_TRY(fw_job_allocate(job, layer->axes[axis].taps * (int64_t)sizeof(tap_place), &memory));
        tap_place *places = memory;
        for (int64_t tap = 0; tap < layer->axes[axis].taps; tap++)
            places[tap] =
                (tap_place){fw_tap_position(layer, axis, tap), fw_tap_phase(layer, axis, tap)};
        self->places[axis] = places;
    }
    const fw_filter_axis *filter = &layer->axes[FW_AXIS_W];
    self->period = fw_tap_period(filter);
    self->first_taps = layer->transposed ? self->period : 1;
    self->spacing = self->period * filter->dilation / filter->stride;
    self->slide = 1;
    if (slides_by_two(layer)) {
        self->slide = 2;
        self->period = self->spacing = 1;
    }
    // Rows shorter than a tile would gain nothing from the window.
    if (self->period == filter->taps ||
        (self->spacing > 1 && self->boxes.sizes[FW_AXIS_W] < self->spacing * FW_ROW_TILE / 2)) {
        self->period = filter->taps;
        self->spacing = 1;
    }
    return FW_OK;
}

static void set_units(schedule *self) {
    fw_boxes *boxes = &self->boxes;
    fw_find_overlaps(&self->common.layer, boxes->overlaps);
    // A box that is less than its overlap would mostly stage its neighbours.
    for (int axis = 0; axis < FW_VOLUME_RANK; axis++)
        if (boxes->overlaps[axis] > FW_ROW_TILE)
            boxes->units[axis] = boxes->overlaps[axis];
    boxes->units[FW_AXIS_W] = fw_round_up(boxes->units[FW_AXIS_W], self->spacing * FW_ROW_TILE);
}

// A gradient's boxes decide the order of its sums, and so do not follow the workers.
static void size_blocks(schedule *self, int workers) {
    const fw_layer *layer = &self->common.layer;
    const int64_t line = FW_ALIGNMENT / layer->size;
    const bool in_place = lies_in_vectors(layer, &layer->source);
    const int64_t *grid = self->boxes.sizes;
    set_units(self);
    const int64_t spread = fw_ceil_div(
        fw_max(fw_count_of(layer->source.volume.sizes), fw_count_of(layer->result.volume.sizes)) /
            layer->groups,
        fw_count_pixels(grid));
    const int64_t elements = STAGED_ELEMENTS / fw_max(spread, 1);
    int64_t groups =
        fw_has_channels_last(&layer->source.volume)
            ? WEIGHT_BYTES / layer->size / layer->taps
            : fw_min(elements / (fw_count_pixels(grid) / grid[FW_AXIS_N]), STAGED_GROUPS);
    self->steps_back = in_place && layer->groups % layer->lanes;
    self->groups = self->steps_back ? layer->groups : fw_even_block(layer->groups, groups, line);
    const int64_t pixels = in_place ? UNSTAGED_PIXELS : fw_max(elements / self->groups, 1);
    while (fw_count_pixels(self->boxes.largest) > pixels && fw_shrink_boxes(&self->boxes)) {
    }
    if (layer->for_gradient)
        self->common.splits = fw_split_gradient(
            layer, &self->boxes, fw_ceil_div(layer->groups, self->groups), pixels / 2 + 1);
    for (bool cuts = true; cuts;) {
        const int64_t parts =
            layer->for_gradient ? self->common.splits.count : fw_count_of(self->boxes.counts);
        const bool by_boxes = !layer->for_gradient && (in_place || self->groups <= line);
        cuts = !fw_shares_evenly(parts * fw_ceil_div(layer->groups, self->groups), workers) &&
               ((by_boxes && fw_shrink_boxes(&self->boxes)) ||
                (!self->steps_back && fw_shrink_block(layer->groups, &self->groups, line)));
    }
}

static void reserve_buffers(schedule *self, int64_t *total) {
    const fw_layer *layer = &self->common.layer;
    int64_t read[FW_VOLUME_RANK], written[FW_VOLUME_RANK];
    for (int axis = 0; axis < FW_VOLUME_RANK; axis++) {
        const int64_t size = self->boxes.largest[axis];
        read[axis] =
            fw_min(fw_positions_read(layer, axis, 0, size).count, layer->source.volume.sizes[axis]);
        written[axis] =
            fw_min(size * fw_result_step(layer, axis), layer->result.volume.sizes[axis]);
    }
    read[FW_AXIS_C] = written[FW_AXIS_C] = self->groups;
    if (!lies_in_vectors(layer, &layer->source))
        self->source = fw_reserve_stage(layer, total, read, true);
    self->prefetches =
        !self->source.used && fw_count_of(layer->source.volume.sizes) * layer->size > CACHED_BYTES;
    if (!lies_in_vectors(layer, &layer->result))
        self->result = fw_reserve_stage(layer, total, written, true);
    const bool prepacked = layer->packed != FW_NO_TENSOR;
    self->weights = fw_lay_out_weights(layer, FW_ALONG_GROUPS,
                                       prepacked ? layer->groups : self->groups, 1, 1, 1);
    self->at.weights = fw_reserve(total, prepacked ? 0 : self->weights.bytes);
    self->at.totals = fw_reserve(total, layer->for_gradient ? self->weights.bytes : 0);
    self->at.bias = fw_reserve(total, fw_round_up(self->groups, layer->lanes) * layer->size);
    self->at.lines =
        fw_reserve(total, layer->taps / layer->axes[FW_AXIS_W].taps * (int64_t)sizeof(fw_offsets));
    self->at.epilogue = fw_reserve_epilogue(layer, total);
}

fw_status fw_schedule_depthwise(fw_job *job, const fw_layer *layer, int64_t cost) {
    FW_TRY(fw_job_allocate(job, sizeof(schedule), &job->state));
    schedule *self = job->state;
    *self = (schedule){{*layer, {0, 0}},
                       .kernels = fw_depthwise_kernel_table[layer->dtype][layer->tier]};
    int64_t grid[FW_VOLUME_RANK];
    fw_find_grid(layer, grid);
    self->boxes = fw_start_boxes(grid);
    FW_TRY(place_taps(self, job));
    size_blocks(self, fw_job_workers(job, cost));
    reserve_buffers(self, &job->workspace_size);
    const int64_t blocks = self->blocks = fw_ceil_div(layer->groups, self->groups);
    if (layer->for_gradient)
        return fw_add_gradient_passes(
            job, (fw_pass){correlate_blocks, blocks * self->common.splits.count, .cost = cost});
    return fw_add_pass(
        job, (fw_pass){convolve_blocks, blocks * fw_count_of(self->boxes.counts), .cost = cost});
}
