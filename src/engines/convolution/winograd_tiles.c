// Finding the elements of Winograd's tiles, in images and in weights.
#include "engines/convolution/winograd.h"
#include "loops/stage.h"

static int64_t tiles_along(const fw_winograd *self, int axis, int64_t size) {
    const int64_t cell = self->boxes.units[axis], dilation = self->layer->axes[axis].dilation;
    return size / cell * dilation + fw_min(size % cell, dilation);
}

int64_t fw_count_tiles(const fw_winograd *self, const int64_t *box) {
    int64_t count = box[FW_AXIS_N];
    for (int axis = FW_AXIS_D; axis <= FW_AXIS_W; axis++)
        count *= tiles_along(self, axis, box[axis]);
    return count;
}

int64_t fw_most_tiles(const fw_winograd *self) {
    enum { BYTES = 1300 << 10, FEWEST = 40, MOST = 256 };
    const int64_t channels = self->inputs * self->source_parts + self->outputs;
    return fw_max(fw_min(BYTES / (self->positions * channels * self->layer->size), MOST), FEWEST);
}

// Along one axis, where the elements of one part's tiles lie in a tensor: the tile at the grid's
// position j has `count` of them, from j * step + first on, `step * dilation` apart.
typedef struct {
    int64_t first, step, count;
} placement;

// Splits a part's number into its piece and its phase along each axis.
static void find_part(const fw_winograd *self, int64_t source_part, int64_t result_part,
                      int64_t *pieces, int64_t *phases) {
    int64_t *phased = self->layer->transposed ? &result_part : &source_part;
    for (int axis = FW_AXIS_W; axis >= FW_AXIS_D; axis--) {
        const fw_winograd_axis *own = &self->axes[axis];
        pieces[axis] = phases[axis] = 0;
        if (own->phases > 1) {
            phases[axis] = *phased % own->phases;
            *phased /= own->phases;
        }
        if (own->pieces > 1) {
            pieces[axis] = source_part % own->pieces;
            source_part /= own->pieces;
        }
    }
}

// How many strides lie between a phase's first tap and the first that a piece meets. A transposed
// layer meets its taps backwards.
static int64_t first_of_piece(const fw_winograd *self, int axis, int64_t piece) {
    const fw_winograd_axis *own = &self->axes[axis];
    return self->layer->transposed ? (own->pieces - piece) * own->taps - 1 : piece * own->taps;
}

static placement place_source(const fw_winograd *self, int axis, int64_t piece, int64_t phase) {
    const fw_filter_axis *filter = &self->layer->axes[axis];
    const int64_t strides = first_of_piece(self, axis, piece), points = self->axes[axis].points;
    if (self->layer->transposed)
        return (placement){filter->padding / filter->stride - strides * filter->dilation, 1,
                           points};
    return (placement){(phase + strides * filter->stride) * filter->dilation - filter->padding,
                       filter->stride, points};
}

static placement place_result(const fw_winograd *self, int axis, int64_t phase) {
    const fw_filter_axis *filter = &self->layer->axes[axis];
    if (!self->layer->transposed)
        return (placement){0, 1, self->axes[axis].outputs};
    return (placement){phase - filter->padding % filter->stride, filter->stride,
                       self->axes[axis].outputs};
}

// What the tiles of a box cover along an axis, from the part that starts first to the last.
static fw_range cover(const fw_winograd *self, int axis, fw_range box, placement one,
                      placement other) {
    const int64_t dilation = self->layer->axes[axis].dilation,
                  cells = fw_ceil_div(box.count, self->boxes.units[axis]),
                  last = (cells - 1) * self->boxes.units[axis] + fw_min(dilation, box.count) - 1 +
                         (one.count - 1) * dilation;
    return (fw_range){box.begin * one.step + fw_min(one.first, other.first),
                      last * one.step + fw_abs(other.first - one.first) + 1};
}

static fw_range cover_source(const fw_winograd *self, int axis, fw_range box) {
    const fw_winograd_axis *own = &self->axes[axis];
    return cover(self, axis, box, place_source(self, axis, 0, 0),
                 place_source(self, axis, own->pieces - 1, own->phases - 1));
}

static fw_range cover_result(const fw_winograd *self, int axis, fw_range box) {
    return cover(self, axis, box, place_result(self, axis, 0),
                 place_result(self, axis, self->axes[axis].phases - 1));
}

typedef fw_range covering(const fw_winograd *self, int axis, fw_range box);

static fw_region cover_box(const fw_winograd *self, covering *covers, const fw_volume *tensor,
                           const fw_region *box) {
    fw_region region = *box;
    for (int axis = FW_AXIS_D; axis <= FW_AXIS_W; axis++) {
        fw_set_clipped(&region, axis,
                       covers(self, axis, (fw_range){box->begin[axis], box->sizes[axis]}),
                       tensor->sizes[axis]);
    }
    return region;
}

fw_region fw_results_of_box(const fw_winograd *self, const fw_region *box) {
    return cover_box(self, cover_result, &self->layer->result.volume, box);
}

static fw_layer_stage plan_stage(const fw_winograd *self, fw_job *job, covering *covers,
                                 const fw_layer_tensor *tensor, int64_t channels, int64_t block) {
    const fw_layer *layer = self->layer;
    if (fw_has_vectors_along(layer, tensor, FW_AXIS_C) && channels % layer->lanes == 0)
        return (fw_layer_stage){.volume = tensor->volume};
    int64_t sizes[FW_VOLUME_RANK] = {self->boxes.largest[FW_AXIS_N], block};
    for (int axis = FW_AXIS_D; axis <= FW_AXIS_W; axis++)
        sizes[axis] = fw_min(covers(self, axis, (fw_range){0, self->boxes.largest[axis]}).count,
                             tensor->volume.sizes[axis]);
    return fw_reserve_stage(layer, &job->workspace_size, sizes, true);
}

fw_status fw_plan_winograd(fw_winograd *self, fw_job *job, int64_t inputs, int64_t outputs) {
    const fw_layer *layer = self->layer;
    self->source = plan_stage(self, job, cover_source, &layer->source, layer->inputs, self->inputs);
    self->result =
        plan_stage(self, job, cover_result, &layer->result, layer->outputs, self->outputs);
    const int64_t widest = fw_round_up(fw_max(self->inputs, self->outputs), layer->lanes);
    self->scratch = fw_reserve(&job->workspace_size,
                               fw_transform_scratch(self->positions, widest * layer->size));
    fw_size_direct(&self->redo, layer, FW_ALONG_CHANNELS, 1);
    self->redo.redoes = true;
    self->redo.outputs = outputs;
    if (layer->for_gradient)
        self->redo.inputs = inputs;
    return fw_plan_direct(&self->redo, job);
}

fw_position_matrices fw_lay_out_positions(const fw_winograd *self, int64_t rows, int64_t columns) {
    int64_t row_step = fw_round_up(columns, self->layer->lanes) * self->layer->size;
    row_step += row_step % (FW_CROWDED_PITCH / 2) ? 0 : FW_ALIGNMENT;
    const int64_t step = fw_pitch(rows * row_step);
    return (fw_position_matrices){row_step, step, self->positions * step};
}

// The last vector of each part reaches into the next, which then overwrites that.
fw_position_matrices fw_lay_out_source(const fw_winograd *self) {
    return fw_lay_out_positions(self, fw_count_tiles(self, self->boxes.largest),
                                (self->source_parts - 1) * self->inputs +
                                    fw_round_up(self->inputs, self->layer->lanes));
}

// A walk over the tiles of a box, in rows along W.
typedef struct {
    const fw_winograd *plan;
    const fw_region *box, *region;
    const fw_volume *volume; // The region's.
    placement places[FW_VOLUME_RANK];
    fw_transform transform;
} walk;

// Sets an axis of the transform to the tile `offset` into the box, and returns its first element's
// offset in the volume.
static int64_t select_tile(walk *self, int axis, int64_t offset, fw_transform_axis *own) {
    const placement *place = &self->places[axis];
    const int64_t step = place->step * self->plan->layer->axes[axis].dilation,
                  first = (self->box->begin[axis] + offset) * place->step + place->first -
                          self->region->begin[axis];
    const fw_range inside = fw_clip(first, step, place->count, self->region->sizes[axis]);
    *own =
        (fw_transform_axis){self->plan->axes[axis].points, (int)place->count, (int)inside.begin,
                            (int)(inside.begin + inside.count), step * self->volume->strides[axis]};
    return inside.count ? (first + inside.begin * step) * self->volume->strides[axis] : 0;
}

// Neighbours that the edges cut alike go in one call.
static void transform_row(walk *self, char *row, bool *flags) {
    fw_transform *transform = &self->transform;
    fw_transform_axis *own = &transform->axes[FW_TILE_AXES - 1], next;
    const int64_t width = self->box->sizes[FW_AXIS_W], cell = self->plan->boxes.units[FW_AXIS_W];
    transform->element_tile_step =
        cell * self->places[FW_AXIS_W].step * self->volume->strides[FW_AXIS_W];
    for (int64_t first = 0; first < fw_min(self->plan->layer->axes[FW_AXIS_W].dilation, width);
         first++) {
        for (int64_t at = first, number = 0; at < width; number += transform->tiles) {
            transform->elements = row + select_tile(self, FW_AXIS_W, at, own);
            transform->unsafe = flags ? flags + number : NULL;
            for (transform->tiles = 1, at += cell; at < width; transform->tiles++, at += cell) {
                select_tile(self, FW_AXIS_W, at, &next);
                if (next.begin != own->begin || next.end != own->end || next.begin == next.end)
                    break;
            }
            self->plan->transform(transform);
            transform->positions += transform->tiles * transform->position_tile_step;
        }
    }
}

// The offset into a box of a tile, of those along an axis.
static int64_t tile_offset(const fw_winograd *self, int axis, int64_t tile) {
    const int64_t dilation = self->layer->axes[axis].dilation;
    return tile / dilation * self->boxes.units[axis] + tile % dilation;
}

static void transform_box(walk *self) {
    const fw_winograd *plan = self->plan;
    const int64_t *sizes = self->box->sizes;
    int64_t tiles[FW_VOLUME_RANK], cells[FW_VOLUME_RANK];
    for (int axis = FW_AXIS_D; axis <= FW_AXIS_W; axis++) {
        tiles[axis] = tiles_along(plan, axis, sizes[axis]);
        cells[axis] = fw_ceil_div(sizes[axis], plan->boxes.units[axis]);
    }
    bool *flags = self->transform.unsafe;
    for (int64_t n = 0; n < sizes[FW_AXIS_N]; n++) {
        for (int64_t d = 0; d < tiles[FW_AXIS_D]; d++) {
            char *plane = self->volume->data + n * self->volume->strides[FW_AXIS_N] +
                          select_tile(self, FW_AXIS_D, tile_offset(plan, FW_AXIS_D, d),
                                      &self->transform.axes[0]);
            const int64_t cell = n * cells[FW_AXIS_D] + d / plan->layer->axes[FW_AXIS_D].dilation;
            for (int64_t h = 0; h < tiles[FW_AXIS_H]; h++) {
                const int64_t row =
                    cell * cells[FW_AXIS_H] + h / plan->layer->axes[FW_AXIS_H].dilation;
                transform_row(self,
                              plane + select_tile(self, FW_AXIS_H, tile_offset(plan, FW_AXIS_H, h),
                                                  &self->transform.axes[1]),
                              flags ? flags + row * cells[FW_AXIS_W] : NULL);
            }
        }
    }
}

void fw_spread_source(const fw_winograd *self, char *const *data, char *workspace,
                      const fw_layer_block *block, const fw_position_matrices *layout, char *to) {
    const fw_layer *layer = self->layer;
    fw_region region = cover_box(self, cover_source, &layer->source.volume, &block->box);
    fw_set_channels(&region, block->groups, block->inputs, layer->inputs);
    const fw_volume staged =
        fw_stage_region_in(layer, &self->source, workspace, &layer->source, data, &region);
    walk tiles = {self, &block->box, &region, &staged,
                  .transform = {FW_SPREAD, .position_tile_step = layout->row_step,
                                .position_step = layout->step,
                                .vectors = fw_ceil_div(block->inputs.count, layer->lanes),
                                .scratch = workspace + self->scratch}};
    for (int64_t part = 0, pieces[FW_VOLUME_RANK], phases[FW_VOLUME_RANK];
         part < self->source_parts; part++) {
        find_part(self, part, 0, pieces, phases);
        for (int axis = FW_AXIS_D; axis <= FW_AXIS_W; axis++)
            tiles.places[axis] = place_source(self, axis, pieces[axis], phases[axis]);
        tiles.transform.positions = to + part * block->inputs.count * layer->size;
        transform_box(&tiles);
    }
}

void fw_transform_result(const fw_winograd *self, fw_transform transform, const fw_region *box,
                         int64_t part, const fw_volume *volume, const fw_region *region) {
    walk tiles = {self, box, region, volume, .transform = transform};
    int64_t pieces[FW_VOLUME_RANK], phases[FW_VOLUME_RANK];
    find_part(self, 0, part, pieces, phases);
    for (int axis = FW_AXIS_D; axis <= FW_AXIS_W; axis++)
        tiles.places[axis] = place_result(self, axis, phases[axis]);
    transform_box(&tiles);
}

void fw_select_taps(const fw_winograd *self, int64_t source_part, int64_t result_part,
                    const fw_weight_layout *layout, char *packed, fw_transform *transform) {
    int64_t pieces[FW_VOLUME_RANK], phases[FW_VOLUME_RANK];
    find_part(self, source_part, result_part, pieces, phases);
    transform->elements = packed;
    transform->element_tile_step = layout->input;
    for (int64_t axis = FW_AXIS_W, bytes = layout->tap; axis >= FW_AXIS_D; axis--) {
        const fw_filter_axis *filter = &self->layer->axes[axis];
        const fw_winograd_axis *own = &self->axes[axis];
        const int64_t first = phases[axis] +
                              first_of_piece(self, (int)axis, pieces[axis]) * filter->stride,
                      step = self->layer->transposed ? -filter->stride : filter->stride;
        const fw_range inside = fw_clip(first, step, own->taps, filter->taps);
        transform->axes[axis - FW_AXIS_D] =
            (fw_transform_axis){own->points, own->taps, (int)inside.begin,
                                (int)(inside.begin + inside.count), step * bytes};
        transform->elements += inside.count ? (first + inside.begin * step) * bytes : 0;
        bytes *= filter->taps;
    }
}

fw_status fw_plan_products(const fw_winograd *self, fw_job *job, fw_offsets row, int64_t rows,
                           fw_offsets term, int64_t terms, fw_indirect_product *product) {
    void *memory = NULL;
    FW_TRY(fw_job_allocate(job, (rows + terms) * (int64_t)sizeof(fw_offsets), &memory));
    fw_offsets *table = memory;
    for (int64_t i = 0; i < rows; i++)
        table[i] = (fw_offsets){i * row.a, i * row.other};
    for (int64_t i = 0; i < terms; i++)
        table[rows + i] = (fw_offsets){i * term.a, i * term.other};
    const int64_t panel = self->layer->nr * self->layer->size;
    *product = (fw_indirect_product){
        .rows = table, .terms = table + rows, .b_step = panel, .to_step = panel};
    return FW_OK;
}

void fw_multiply_positions(const fw_winograd *self, fw_position_products products) {
    fw_indirect_product *product = &products.first;
    fw_prefetch *given = product->next, next;
    const int64_t part = products.b_step / FW_FETCHED_ROWS;
    for (int64_t position = 0; position < self->positions; position++) {
        next = (fw_prefetch){product->b + products.b_step, part, FW_FETCHED_ROWS, part, 0};
        product->next = given ? given : &next;
        product->hurries = !given && self->layer->packed != FW_NO_TENSOR;
        self->layer->gemm->indirect(product);
        product->a += products.a_step;
        product->b += products.b_step;
        product->to += products.to_step;
    }
}
