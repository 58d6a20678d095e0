// How long the direct algorithms take, and the size of their blocks. The figures are from Zen 3.
#include "base/tier.h"
#include "engines/convolution/direct.h"

FW_VARIANT_TABLE(fw_direct_kernels, fw_direct_kernel_table, f32, f64);

enum {
    MOST_OUTPUTS = 256,    // More would leave room for few pixels.
    WIDTH_OUTPUTS = 4,     // In a tile of the kernels along the width.
    FEW_CHANNELS = 16,     // Of which such a tile keeps its part in L1.
    ENOUGH_OUTPUTS = 96,   // To repay reading the source, unless that leaves a phase
    FEWEST_TERMS = 64,     // too few terms to repay its finishing.
    MOST_LISTED = 1 << 16, // Taps of all phases and inputs.
    LEAST_SPLIT = 1024,    // Pixels.
    WIDTH_TILE_VECTORS = 3 // The fewest in such a tile.
};

// What a block may hold, in bytes: its weights, and its part of the source and the result. Both fit
// the L2 cache together. A gradient streams its source, and so can take more.
typedef struct {
    int64_t weights, pixels;
} budget;

static budget budget_of(const fw_direct *self) {
    if (self->algorithm == FW_ALONG_WIDTH)
        return (budget){24 << 10, 128 << 10};
    return self->layer->for_gradient ? (budget){200 << 10, 512 << 10}
                                     : (budget){144 << 10, 320 << 10};
}

static double padded_to(int64_t count, int64_t unit) {
    return (double)fw_round_up(count, unit) / (double)count;
}

// The time to stage an element, for a kernel that wants every step-th of a row side by side.
static double regrouping(const fw_volume *image, int64_t step) {
    const int ways = fw_has_channels_last(image) + (int)fw_min(step - 1, 2);
    const double times[] = {fw_cycles.copying, fw_cycles.transposing, fw_cycles.gathering};
    return times[fw_min(ways, 2)];
}

static double estimate_along_width(const fw_layer *layer, const int64_t *grid, double arithmetic) {
    // A tile with few outputs loads more for each multiplication.
    const double slowness[WIDTH_OUTPUTS + 1] = {0, 1.5, 1.25, 1.12, 1.07};
    // With many inputs, a tile's source no longer stays in L1.
    const double spilling = layer->inputs > FEW_CHANNELS ? 1.1 : 1;
    // A gradient adds up the lanes of each sum, once in a box.
    const double folding = 16, box = 1024, row_cost = 8; // The last is in elements.
    const fw_volume *source = &layer->source.volume, *result = &layer->result.volume;
    const int64_t width = grid[FW_AXIS_W], rows = fw_count_pixels(grid) / width,
                  vectors = rows * fw_ceil_div(width, layer->lanes);
    const double weights = (double)fw_count_of(layer->weight.volume.sizes),
                 padding = padded_to(width, layer->lanes) * padded_to(vectors, WIDTH_TILE_VECTORS),
                 reading = (double)fw_count_of(source->sizes) *
                           regrouping(source, fw_source_step(layer, FW_AXIS_W)),
                 writing = (double)fw_count_of(result->sizes) *
                           regrouping(result, fw_result_step(layer, FW_AXIS_W)),
                 time = arithmetic * padding * spilling *
                            slowness[fw_min(layer->outputs, WIDTH_OUTPUTS)] +
                        (reading + 1.5 * writing) * (1 + row_cost / (double)width);
    if (!layer->for_gradient)
        return time + weights * fw_cycles.transposing;
    // Both factors are vectors, and those of many outputs overflow the L1 cache.
    return time * (layer->outputs > FEW_CHANNELS ? 1.2 : 1) +
           weights * folding * (1 + (double)fw_count_pixels(grid) / box);
}

double fw_estimate_direct(const fw_layer *layer, fw_convolution_algorithm algorithm) {
    const fw_volume *result = &layer->result.volume;
    int64_t grid[FW_VOLUME_RANK];
    fw_find_grid(layer, grid);
    const double weights = (double)fw_count_of(layer->weight.volume.sizes),
                 arithmetic = weights * (double)fw_count_pixels(grid) * fw_cycles.multiplying /
                              (double)layer->lanes;
    if (algorithm == FW_ALONG_WIDTH)
        return estimate_along_width(layer, grid, arithmetic);
    const double padding = padded_to(layer->outputs, layer->lanes),
                 slowness = layer->outputs <= layer->lanes ? 1.25 : 1.05,
                 pairing = layer->bfloat16 ? padded_to(layer->inputs, 2) / 2 : 1,
                 writing = 2 * fw_cycles.copying * padding +
                           (fw_has_channels_last(result) ? 0 : fw_cycles.transposing);
    const double packing = layer->packed == FW_NO_TENSOR ? weights * fw_cycles.packing : 0;
    return fw_while_streaming(layer, arithmetic * padding * slowness * pairing, weights) +
           (double)fw_count_of(layer->source.volume.sizes) * fw_cycles.copying +
           (double)fw_count_of(result->sizes) * writing + packing;
}

double fw_size_staged_source(fw_direct *self, int64_t *sizes) {
    fw_choose_runs(&self->source, self->layer, self->boxes.largest,
                   self->algorithm == FW_ALONG_WIDTH, sizes);
    sizes[FW_AXIS_C] = self->groups * self->inputs;
    double bytes = (double)self->layer->size; // It could overflow while the boxes are large.
    for (int axis = 0; axis < FW_VOLUME_RANK; axis++)
        bytes *= (double)sizes[axis];
    return bytes;
}

void fw_size_staged_result(const fw_direct *self, int64_t *sizes) {
    for (int axis = 0; axis < FW_VOLUME_RANK; axis++)
        sizes[axis] = fw_round_up(self->boxes.largest[axis], self->boxes.units[axis]) *
                      fw_result_step(self->layer, axis);
    sizes[FW_AXIS_C] = self->groups * self->outputs;
}

static double block_bytes(fw_direct *self) {
    int64_t source[FW_VOLUME_RANK], result[FW_VOLUME_RANK];
    fw_size_staged_result(self, result);
    return fw_size_staged_source(self, source) +
           (double)fw_count_of(result) * (double)self->layer->size;
}

static int64_t output_unit(const fw_direct *self) {
    return self->algorithm == FW_ALONG_CHANNELS ? self->layer->nr : WIDTH_OUTPUTS;
}

// The inputs give each phase about as many terms as the GEMM library adds at once.
static void size_channels(fw_direct *self) {
    const fw_layer *layer = self->layer;
    const int64_t line = FW_ALIGNMENT / layer->size,
                  weights = budget_of(self).weights / layer->size;
    const int64_t phases = fw_count_all_phases(layer);
    int64_t inputs = layer->gemm->kc * phases / layer->taps;
    if (phases > 1)
        inputs =
            fw_min(inputs, fw_max(weights / layer->taps / fw_min(layer->outputs, ENOUGH_OUTPUTS),
                                  FEWEST_TERMS * phases / layer->taps));
    inputs = fw_min(inputs, MOST_LISTED / layer->taps);
    // Whole cache lines suit a source with its channels last.
    self->inputs = fw_even_block(layer->inputs, inputs,
                                 inputs >= line / 2 ? line : 1 + (layer->bfloat16 != NULL));
    self->outputs =
        fw_even_block(layer->outputs, fw_min(weights / (self->inputs * layer->taps), MOST_OUTPUTS),
                      output_unit(self));
    self->groups = 1;
}

// Blocks of small images take several groups, to repay the calls.
static void join_groups(fw_direct *self) {
    const fw_layer *layer = self->layer;
    if (self->algorithm == FW_ALONG_CHANNELS || self->inputs < layer->inputs ||
        self->outputs < layer->outputs)
        return;
    const budget most = budget_of(self);
    const int64_t weights = layer->inputs * layer->outputs * layer->taps * layer->size,
                  fitting = fw_min((int64_t)((double)most.pixels / block_bytes(self)),
                                   most.weights / weights);
    self->groups = fw_even_block(layer->groups, fitting, 1);
}

// One step towards more tasks. Smaller boxes pack the weights more often, and fewer outputs stage
// the source more often. A gradient's boxes decide the order of its sums, and so stay.
static bool cut_further(fw_direct *self) {
    const fw_layer *layer = self->layer;
    const int64_t unit = output_unit(self);
    if (fw_shrink_block(layer->groups, &self->groups, 1))
        return true;
    const bool outputs_first = layer->for_gradient ? self->inputs * layer->taps <= self->outputs
                                                   : fw_count_pixels(self->boxes.largest) <
                                                         2 * self->outputs * layer->taps;
    if (outputs_first && fw_shrink_block(layer->outputs, &self->outputs, unit))
        return true;
    if (layer->for_gradient ? fw_shrink_block(layer->inputs, &self->inputs, 1)
                            : fw_shrink_boxes(&self->boxes))
        return true;
    return fw_shrink_block(layer->outputs, &self->outputs, unit);
}

void fw_size_direct(fw_direct *self, const fw_layer *layer, fw_convolution_algorithm algorithm,
                    int workers) {
    int64_t grid[FW_VOLUME_RANK];
    fw_find_grid(layer, grid);
    *self = (fw_direct){layer, fw_direct_kernel_table[layer->dtype][layer->tier], algorithm,
                        .boxes = fw_start_boxes(grid)};
    fw_find_overlaps(layer, self->boxes.overlaps);
    if (algorithm == FW_ALONG_WIDTH)
        self->boxes.units[FW_AXIS_W] = layer->lanes;
    size_channels(self);
    while (block_bytes(self) > (double)budget_of(self).pixels && fw_shrink_boxes(&self->boxes)) {
    }
    join_groups(self);
    if (layer->for_gradient)
        self->splits =
            fw_split_gradient(layer, &self->boxes, fw_count_channel_blocks(self), LEAST_SPLIT);
    while (!fw_shares_evenly(fw_count_direct_tasks(self), workers) && cut_further(self)) {
    }
}
