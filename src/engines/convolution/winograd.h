// Winograd's algorithm (winograd_kernels.h) for whole layers. At each position of a tile, the
// products are summed over the inputs by a matrix product of tiles by inputs by outputs.
//
// An axis of more than five taps, or with a stride, is cut into parts of equally many taps. Parts
// of the source count as further inputs. The phases of a transposed layer are further outputs. With
// a dilation, a tile's elements lie that far apart, and so many tiles interleave in one cell.
#pragma once

#include "engines/convolution/direct.h"
#include "engines/convolution/winograd_kernels.h"

typedef struct {
    int points, taps, outputs;
    int64_t pieces, phases; // Its parts are so many pieces of each phase.
} fw_winograd_axis;

typedef struct {
    const fw_layer *layer;
    fw_transform_kernel transform;
    fw_winograd_axis axes[FW_VOLUME_RANK];
    int64_t positions, source_parts, result_parts;
    fw_boxes boxes;          // Of the tiles' outputs, in one phase. A unit is a cell.
    int64_t inputs, outputs; // In a block.

    fw_layer_stage source, result;
    int64_t scratch; // In the workspace.
    fw_direct redo;  // For what is unsafe.
} fw_winograd;

// Chooses the transforms, and returns a rough time in cycles. That is infinity if there are none.
double fw_choose_winograd(fw_winograd *self, const fw_layer *layer);

int64_t fw_count_tiles(const fw_winograd *self, const int64_t *box);

// A block of the gradient has so many outputs, and so many inputs of all parts together.
enum { FW_GRADIENT_OUTPUTS = 128 };

static inline int64_t fw_gradient_depth(const fw_winograd *self) {
    return self->source_parts > 1 ? 128 : 64;
}

// The most tiles in a box, so that its positions are about a block of the L3 cache. Few channels
// allow more, and so longer rows of the images.
int64_t fw_most_tiles(const fw_winograd *self);

// Plans the stages and `redo`, once the blocks are chosen. Its own blocks have these channels.
fw_status fw_plan_winograd(fw_winograd *self, fw_job *job, int64_t inputs, int64_t outputs);

// A matrix for each position.
typedef struct {
    int64_t row_step, step; // In bytes, from row to row and from position to position.
    int64_t bytes;
} fw_position_matrices;

fw_position_matrices fw_lay_out_positions(const fw_winograd *self, int64_t rows, int64_t columns);

// Those of a block of the source: a row for each tile, and a column for each input of each part.
fw_position_matrices fw_lay_out_source(const fw_winograd *self);

void fw_spread_source(const fw_winograd *self, char *const *data, char *workspace,
                      const fw_layer_block *block, const fw_position_matrices *layout, char *to);

// The part of the result that a box covers.
fw_region fw_results_of_box(const fw_winograd *self, const fw_region *box);

// Transforms the tiles of one part of the result, or for the gradient from it. `transform` has its
// kind, channels, positions and bias, and a flag for each of the box's cells. `volume` is `region`.
void fw_transform_result(const fw_winograd *self, fw_transform transform, const fw_region *box,
                         int64_t part, const fw_volume *volume, const fw_region *region);

// Sets a transform's axes and elements to the taps of these parts, in packed weights.
void fw_select_taps(const fw_winograd *self, int64_t source_part, int64_t result_part,
                    const fw_weight_layout *layout, char *packed, fw_transform *transform);

// The product at each position. Its tables are regular.
typedef struct {
    fw_indirect_product first;
    int64_t a_step, b_step, to_step; // From one position to the next.
} fw_position_products;

// `row` and `term` are the steps of the tables, and the counts are the most.
fw_status fw_plan_products(const fw_winograd *self, fw_job *job, fw_offsets row, int64_t rows,
                           fw_offsets term, int64_t terms, fw_indirect_product *product);

// Unless the product has something else to prefetch, that is the next position's `b`.
void fw_multiply_positions(const fw_winograd *self, fw_position_products products);

fw_status fw_schedule_winograd(fw_job *job, const fw_winograd *chosen, int64_t cost,
                               int64_t *packed_size);
fw_status fw_schedule_winograd_gradient(fw_job *job, const fw_winograd *chosen, int64_t cost);
