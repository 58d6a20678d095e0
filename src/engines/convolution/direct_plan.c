// What the direct algorithms stage, and the table of their taps.
#include "engines/convolution/direct.h"

enum {
    FEW_TAPS = 4, // In a phase.
    MANY_OUTPUTS = 64,
    FEW_PLANES = 8,          // A kernel can read from so many where they lie.
    MOST_STAGED = 1 << 20,   // Bytes of a source that is kept for several blocks of outputs.
    MOST_IN_PLACE_PANELS = 2 // Wider rows would spread a panel over too few cache sets.
};

// A last vector can step back if every box is as wide as one. It must not add to any result twice.
static bool can_step_back(const fw_direct *self) {
    const fw_layer *layer = self->layer;
    const int64_t size = self->boxes.sizes[FW_AXIS_W],
                  last =
                      fw_box_at(&self->boxes, self->boxes.counts[FW_AXIS_W] - 1).sizes[FW_AXIS_W];
    if (size % layer->lanes == 0)
        return true;
    return last >= layer->lanes &&
           (layer->for_gradient ||
            (self->inputs == layer->inputs &&
             fw_terms_at_once(layer, layer->inputs * layer->taps) == layer->inputs * layer->taps));
}

static bool takes_source_in_place(const fw_direct *self) {
    const fw_layer *layer = self->layer;
    const fw_volume *source = &layer->source.volume;
    if (self->redoes || source->dtype != layer->dtype ||
        !fw_reads_no_padding(layer, self->boxes.sizes))
        return false;
    if (self->algorithm == FW_ALONG_WIDTH)
        return self->steps_back && source->strides[FW_AXIS_W] == layer->size &&
               (layer->transposed || layer->axes[FW_AXIS_W].stride == 1);
    // The terms should follow one another, or at least lie in few places.
    if (!fw_has_channels_last(source))
        return layer->for_gradient ? source->strides[FW_AXIS_C] % FW_CROWDED_PITCH
                                   : layer->inputs <= FEW_PLANES;
    return !layer->for_gradient ||
           (layer->taps == 1 && source->strides[FW_AXIS_W] % FW_CROWDED_PITCH);
}

static bool takes_result_in_place(const fw_direct *self) {
    const fw_layer *layer = self->layer;
    bool whole_phases = !self->redoes;
    for (int axis = FW_AXIS_D; axis <= FW_AXIS_W; axis++)
        whole_phases &= layer->result.volume.sizes[axis] % fw_result_step(layer, axis) == 0;
    if (self->algorithm == FW_ALONG_WIDTH)
        return whole_phases && self->steps_back && fw_result_step(layer, FW_AXIS_W) == 1 &&
               fw_has_vectors_along(layer, &layer->result, FW_AXIS_W);
    // A gradient reads whole vectors of it, down many pixels.
    const bool suits_gradient =
        layer->outputs % layer->lanes == 0 && layer->outputs <= MOST_IN_PLACE_PANELS * layer->nr;
    return whole_phases && fw_has_vectors_along(layer, &layer->result, FW_AXIS_C) &&
           (!layer->for_gradient || suits_gradient);
}

// The taps of the phase whose first tap along each axis is given, for the first input.
static int64_t list_taps(const fw_direct *self, const int64_t *first, const int64_t *periods,
                         fw_offsets *list) {
    const fw_filter_axis *axes = self->layer->axes;
    int64_t count = 0;
    for (int64_t d = first[FW_AXIS_D]; d < axes[FW_AXIS_D].taps; d += periods[FW_AXIS_D]) {
        for (int64_t h = first[FW_AXIS_H]; h < axes[FW_AXIS_H].taps; h += periods[FW_AXIS_H]) {
            const int64_t row = fw_tap_offset(&self->source, self->layer, FW_AXIS_D, d) +
                                fw_tap_offset(&self->source, self->layer, FW_AXIS_H, h),
                          tap = (d * axes[FW_AXIS_H].taps + h) * axes[FW_AXIS_W].taps;
            for (int64_t w = first[FW_AXIS_W]; w < axes[FW_AXIS_W].taps; w += periods[FW_AXIS_W])
                list[count++] =
                    (fw_offsets){row + fw_tap_offset(&self->source, self->layer, FW_AXIS_W, w),
                                 (tap + w) * self->weights.tap};
        }
    }
    return count;
}

// False if the phase lies beyond the result.
static bool place_phase(const fw_direct *self, const int64_t *first, fw_phase_taps *phase) {
    const fw_layer *layer = self->layer;
    const fw_volume *result = &self->result.volume;
    phase->offset = 0;
    for (int axis = FW_AXIS_D; axis <= FW_AXIS_W && layer->transposed; axis++) {
        const int64_t place = fw_tap_phase(layer, axis, first[axis]);
        if (place >= fw_result_step(layer, axis))
            return false;
        // Along the width, each phase of a row is staged by itself.
        const bool apart = axis == FW_AXIS_W && self->algorithm == FW_ALONG_WIDTH;
        phase->offset += place * result->strides[axis] *
                         (apart ? result->sizes[axis] / fw_result_step(layer, axis) : 1);
    }
    return true;
}

static fw_status list_phases(fw_direct *self, fw_job *job) {
    const fw_layer *layer = self->layer;
    int64_t periods[FW_VOLUME_RANK], first[FW_VOLUME_RANK], places = 1;
    for (int axis = 0; axis < FW_VOLUME_RANK; axis++) {
        periods[axis] = layer->transposed ? fw_tap_period(&layer->axes[axis]) : 1;
        places *= fw_result_step(layer, axis);
    }
    const int64_t count = fw_count_of(periods);
    void *phases = NULL, *offsets = NULL;
    FW_TRY(fw_job_allocate(job, count * (int64_t)sizeof(fw_phase_taps), &phases));
    FW_TRY(
        fw_job_allocate(job, self->inputs * layer->taps * (int64_t)sizeof(fw_offsets), &offsets));
    self->phases = phases;
    fw_offsets *list = offsets;
    for (int64_t each = 0; each < count; each++) {
        fw_phase_taps *phase = (fw_phase_taps *)phases + self->phase_count;
        fw_unravel(each, periods, FW_VOLUME_RANK, first);
        if (!place_phase(self, first, phase))
            continue;
        phase->list = list;
        phase->taps = list_taps(self, first, periods, list);
        const int64_t apart = 1 + self->weights.paired,
                      length = fw_count_terms(self, phase, self->inputs);
        for (int64_t i = phase->taps; i < length; i++)
            list[i] = (fw_offsets){list[i - phase->taps].a +
                                       apart * self->source.stage.volume.strides[FW_AXIS_C],
                                   list[i - phase->taps].other + apart * self->weights.input};
        list += length;
        self->phase_count++;
    }
    self->has_gaps = self->phase_count < places;
    return FW_OK;
}

// A tile should read each cache line for several terms.
static bool stages_channels_last(const fw_direct *self) {
    const fw_layer *layer = self->layer;
    if (self->algorithm == FW_ALONG_WIDTH || self->source.paired)
        return false;
    if (fw_has_channels_last(&layer->source.volume))
        return !layer->for_gradient || layer->taps == 1;
    return !layer->for_gradient && layer->outputs >= MANY_OUTPUTS &&
           layer->taps <= FEW_TAPS * fw_count_all_phases(layer);
}

static void plan_source(fw_direct *self, int64_t *total) {
    const fw_layer *layer = self->layer;
    self->staged_inputs = self->inputs;
    if (takes_source_in_place(self)) {
        fw_skip_staging(&self->source, layer);
        return;
    }
    int64_t sizes[FW_VOLUME_RANK];
    const double bytes =
        fw_size_staged_source(self, sizes) * (double)fw_ceil_div(layer->inputs, self->inputs);
    if (!layer->for_gradient && self->outputs < layer->outputs && bytes <= MOST_STAGED)
        sizes[FW_AXIS_C] = self->staged_inputs = layer->inputs;
    self->source.paired = self->weights.paired;
    const bool last = sizes[FW_AXIS_C] >= layer->lanes && stages_channels_last(self);
    self->source.stage = fw_reserve_stage(layer, total, sizes, last);
}

static void plan_weights(fw_direct *self, int64_t *total) {
    const fw_layer *layer = self->layer;
    self->prepacked = layer->packed != FW_NO_TENSOR && !self->redoes;
    if (self->prepacked) {
        self->weights = fw_lay_out_all_weights(layer, self->algorithm);
        return;
    }
    // Where a transposition takes one input at a time, one wide panel makes that fewer and longer.
    const int64_t widest = layer->transposed || layer->for_gradient ? INT64_MAX : layer->nr;
    self->weights = fw_lay_out_weights(layer, self->algorithm, self->groups, self->inputs,
                                       self->outputs, widest);
    self->packed = fw_reserve(total, self->weights.bytes);
}

fw_status fw_plan_direct(fw_direct *self, fw_job *job) {
    const fw_layer *layer = self->layer;
    const bool along_width = self->algorithm == FW_ALONG_WIDTH;
    int64_t *total = &job->workspace_size, sizes[FW_VOLUME_RANK];
    self->steps_back = along_width && can_step_back(self);
    plan_weights(self, total);
    plan_source(self, total);
    fw_size_staged_result(self, sizes);
    self->result = takes_result_in_place(self)
                       ? (fw_layer_stage){.volume = layer->result.volume}
                       : fw_reserve_stage(layer, total, sizes, !along_width);
    self->bias = fw_reserve(total, self->groups * self->outputs * layer->size + FW_ALIGNMENT);
    self->pixels =
        fw_reserve(total, fw_count_pixels(self->boxes.largest) * (int64_t)sizeof(fw_offsets));
    return list_phases(self, job);
}
