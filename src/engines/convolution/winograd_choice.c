// Choosing Winograd's transforms for a layer: those with the least estimate. Its figures are from
// Zen 3.
#include <math.h>

#include "base/tier.h"
#include "engines/convolution/winograd.h"

FW_VARIANT_TABLE(fw_transform_kernel, fw_transform_tiles, f32, f64);

enum {
    MOST_PARTS = 32,       // Each takes a call for each row of tiles.
    MOST_CELL_TILES = 256, // A box is at least a cell.
    MOST_POSITIONS = 144,  // Six points along all three axes would not be accurate enough.
    FEWEST_OUTPUTS = 8,    // Fewer are too often all near 0, which makes a tile seem unsafe.
};

// What an axis may have: its points, and the most taps in a piece.
static const int choices[][2] = {{1, 1}, {4, 3}, {6, 3}, {6, 4}, {6, 5}};

static int64_t grid_size(const fw_layer *layer, int axis) {
    const fw_filter_axis *filter = &layer->axes[axis];
    const int64_t size = layer->result.volume.sizes[axis];
    if (axis == FW_AXIS_C || !layer->transposed)
        return axis == FW_AXIS_C ? 1 : size;
    return (size - 1 + filter->padding % filter->stride) / filter->stride + 1;
}

// False if the axis does not allow this choice.
static bool cut_axis(const fw_layer *layer, int axis, const int *choice, fw_winograd_axis *cut) {
    const fw_filter_axis *filter = &layer->axes[axis];
    const int64_t phases = fw_min(filter->stride, filter->taps),
                  in_phase = fw_ceil_div(filter->taps, filter->stride),
                  pieces = fw_ceil_div(in_phase, choice[1]);
    const int points = choice[0], taps = (int)fw_ceil_div(in_phase, pieces);
    *cut = (fw_winograd_axis){points, taps, points - taps + 1, pieces, phases};
    if ((filter->dilation > 1 && filter->stride > 1) ||
        (layer->transposed && phases < filter->stride))
        return false;
    if (points > 1)
        return taps > 1 && choice[1] <= fw_max(in_phase, 3);
    // With no transform, nothing would stand in for padding.
    return in_phase == 1 && filter->padding == 0 &&
           (!layer->transposed || axis == FW_AXIS_C ||
            grid_size(layer, axis) == layer->source.volume.sizes[axis]);
}

// Sets the numbers of positions and parts. False if they are beyond the limits.
static bool count_parts(fw_winograd *self) {
    const fw_layer *layer = self->layer;
    double pieces = 1, phases = 1, cell = 1;
    self->positions = 1;
    for (int axis = FW_AXIS_D; axis <= FW_AXIS_W; axis++) {
        self->positions *= self->axes[axis].points;
        pieces *= (double)self->axes[axis].pieces;
        phases *= (double)self->axes[axis].phases;
        cell *= (double)fw_min(layer->axes[axis].dilation, self->boxes.sizes[axis]);
    }
    if (self->positions == 1 || self->positions > MOST_POSITIONS || pieces * phases > MOST_PARTS ||
        cell > MOST_CELL_TILES)
        return false;
    self->source_parts = (int64_t)(layer->transposed ? pieces : pieces * phases);
    self->result_parts = layer->transposed ? (int64_t)phases : 1;
    return true;
}

// The time to transpose an image, unless its channels lie last.
static double moving(const fw_layer_tensor *image) {
    return fw_has_channels_last(&image->volume)
               ? 0
               : (double)fw_count_of(image->volume.sizes) * fw_cycles.transposing;
}

static double estimate(const fw_winograd *self) {
    // Cycles for each vector in a sweep, for each position of a sweep's lines, and for each tile.
    const double sweeping = 1.3, starting_lines = 2, starting_tile = 100;
    // Finishing a product's sums takes as long as a few terms. A box's source overlaps the next.
    const double finishing = 1.125, overlap = 1.3;
    // Parts have more to lose when the core is shared, and gain less.
    const double margin = self->source_parts > 1 ? 1.25 : 1.05;
    const fw_layer *layer = self->layer;
    int sweeps = 0;
    for (int axis = FW_AXIS_D; axis <= FW_AXIS_W; axis++)
        sweeps += self->axes[axis].points > 1;
    const double tiles = (double)fw_count_tiles(self, self->boxes.sizes),
                 positions = (double)self->positions,
                 depth = (double)(layer->inputs * self->source_parts),
                 inputs = (double)(fw_ceil_div(layer->inputs, layer->lanes) * self->source_parts),
                 outputs = (double)(fw_ceil_div(layer->outputs, layer->lanes) * self->result_parts);
    // A gradient transforms each image again for each block of the other's channels.
    const double reads =
                     layer->for_gradient ? ceil((double)layer->outputs / FW_GRADIENT_OUTPUTS) : 1,
                 writes = layer->for_gradient ? ceil(depth / (double)fw_gradient_depth(self)) : 1,
                 weights = layer->packed == FW_NO_TENSOR ? 1 : 0;
    const double terms = layer->for_gradient ? tiles : depth,
                 products = tiles * depth * outputs * fmax(finishing, 1 + 8 / terms),
                 vectors =
                     tiles * (inputs * reads + outputs * writes) + weights * 0.75 * depth * outputs,
                 parts = tiles * (double)(self->source_parts + self->result_parts),
                 group = positions * (fw_while_streaming(layer, products * fw_cycles.multiplying,
                                                         depth * outputs * (double)layer->lanes) +
                                      vectors * (sweeps + 0.5) * sweeping) +
                         parts * (positions * sweeps * starting_lines + starting_tile);
    return margin * ((double)layer->groups * group + overlap * reads * moving(&layer->source) +
                     writes * moving(&layer->result) +
                     weights * (double)fw_count_of(layer->weight.volume.sizes) * fw_cycles.packing);
}

double fw_choose_winograd(fw_winograd *self, const fw_layer *layer) {
    int64_t grid[FW_VOLUME_RANK], counts[FW_VOLUME_RANK] = {0}, at[FW_VOLUME_RANK];
    fw_winograd_axis cuts[FW_VOLUME_RANK][FW_COUNT(choices)];
    for (int axis = 0; axis < FW_VOLUME_RANK; axis++) {
        for (size_t i = 0; i < FW_COUNT(choices); i++)
            counts[axis] += cut_axis(layer, axis, choices[i], &cuts[axis][counts[axis]]);
        grid[axis] = grid_size(layer, axis);
    }
    *self = (fw_winograd){layer, *fw_transform_tiles[layer->dtype][layer->tier],
                          .boxes = fw_start_boxes(grid)};
    double least = INFINITY;
    int64_t best = -1;
    const int64_t count = layer->outputs >= FEWEST_OUTPUTS ? fw_count_of(counts) : 0;
    // The last round takes the best again.
    for (int64_t round = 0; round < count || (round == count && best >= 0); round++) {
        fw_unravel(round < count ? round : best, counts, FW_VOLUME_RANK, at);
        for (int axis = 0; axis < FW_VOLUME_RANK; axis++) {
            const fw_winograd_axis *own = &cuts[axis][at[axis]];
            const int64_t dilation = layer->axes[axis].dilation;
            self->axes[axis] = *own;
            self->boxes.units[axis] = own->outputs * dilation;
            self->boxes.overlaps[axis] = (own->taps * own->pieces - 1) * dilation;
        }
        const double time = count_parts(self) ? estimate(self) : INFINITY;
        best = time < least ? round : best;
        least = fmin(time, least);
    }
    return least;
}
