#include "engines/convolution/padding.h"

// From the least position of a run's taps to the greatest.
static fw_range run_positions(const fw_layer *layer, int axis, int64_t runs, int64_t run) {
    const int64_t taps = layer->axes[axis].taps,
                  last_tap = runs == 1 ? taps - 1 : run + (taps - 1 - run) / runs * runs,
                  first = fw_tap_position(layer, axis, run),
                  last = fw_tap_position(layer, axis, last_tap);
    return (fw_range){fw_min(first, last), fw_abs(last - first) + 1};
}

bool fw_reads_no_padding(const fw_layer *layer, const int64_t *grid) {
    for (int axis = FW_AXIS_D; axis <= FW_AXIS_W; axis++) {
        const fw_range read = fw_positions_read(layer, axis, 0, grid[axis]);
        if (read.begin < 0 || read.begin + read.count > layer->source.volume.sizes[axis])
            return false;
    }
    return true;
}

static fw_padded_axis in_runs(const fw_layer *layer, int axis, int64_t size, int64_t runs,
                              int64_t step) {
    const int64_t hop = fw_source_step(layer, axis) / step,
                  reach = (run_positions(layer, axis, runs, 0).count - 1) / step;
    return (fw_padded_axis){runs, step, hop, reach, (size - 1) * hop + reach + 1};
}

void fw_choose_runs(fw_padded_source *source, const fw_layer *layer, const int64_t *box,
                    bool dense_width, int64_t *sizes) {
    // Several runs take more calls to stage, and so must save a part of the length.
    const double worth_it = 0.75;
    for (int axis = 0; axis < FW_VOLUME_RANK; axis++) {
        const fw_filter_axis *filter = &layer->axes[axis];
        const int64_t step = fw_source_step(layer, axis);
        fw_padded_axis *best = &source->axes[axis];
        const fw_padded_axis others[] = {
            in_runs(layer, axis, box[axis], step > 1 ? fw_tap_period(filter) : 1, step),
            in_runs(layer, axis, box[axis], filter->taps, step)};
        *best =
            dense_width && axis == FW_AXIS_W ? others[0] : in_runs(layer, axis, box[axis], 1, 1);
        for (size_t i = 0; i < FW_COUNT(others); i++)
            if ((double)others[i].runs * (double)others[i].length <
                worth_it * (double)best->runs * (double)best->length)
                *best = others[i];
        sizes[axis] = best->runs * best->length;
    }
}

void fw_skip_staging(fw_padded_source *source, const fw_layer *layer) {
    source->stage = (fw_layer_stage){.volume = layer->source.volume};
    for (int axis = 0; axis < FW_VOLUME_RANK; axis++)
        source->axes[axis] = in_runs(layer, axis, 1, 1, 1);
}

int64_t fw_tap_offset(const fw_padded_source *source, const fw_layer *layer, int axis,
                      int64_t tap) {
    const fw_padded_axis *own = &source->axes[axis];
    const int64_t run = tap % own->runs, first = run_positions(layer, axis, own->runs, run).begin;
    return (run * own->length + (fw_tap_position(layer, axis, tap) - first) / own->step) *
           source->stage.volume.strides[axis];
}

// The zeros of one box also serve the next, if the source ends at the same places in both.
static void clear_padding(const fw_padded_source *source, const fw_layer *layer, char *buffer,
                          const fw_region *region, fw_staged_source *staged) {
    bool padded = false, same = true;
    for (int axis = FW_AXIS_D; axis <= FW_AXIS_W; axis++) {
        const fw_range read =
            fw_positions_read(layer, axis, region->begin[axis], region->sizes[axis]);
        const int64_t size = layer->source.volume.sizes[axis], first = read.begin,
                      end = first + read.count;
        const int64_t before = fw_max(-first, 0), after = end > size ? size - first : INT64_MAX;
        padded |= before > 0 || end > size;
        same &= before == staged->before[axis] && after == staged->after[axis];
        staged->before[axis] = before;
        staged->after[axis] = after;
    }
    // Lanes that are computed and dropped should not be slow denormals either.
    if ((padded && !same) || staged->region.sizes[FW_AXIS_N] == 0)
        memset(buffer, 0, (size_t)source->stage.bytes);
}

// Narrows `to` and `from` along one axis to the part of a run that is no padding.
static bool find_run(const fw_padded_source *source, const fw_layer *layer, const fw_region *region,
                     int axis, int64_t run, fw_volume *to, fw_volume *from) {
    const fw_padded_axis *own = &source->axes[axis];
    const int64_t first = region->begin[axis] * fw_source_step(layer, axis) +
                          run_positions(layer, axis, own->runs, run).begin;
    const fw_range inside =
        fw_clip(first, own->step, (region->sizes[axis] - 1) * own->hop + own->reach + 1,
                layer->source.volume.sizes[axis]);
    if (inside.count == 0)
        return false;
    to->data += (run * own->length + inside.begin) * to->strides[axis];
    to->sizes[axis] = inside.count;
    from->data += (first + inside.begin * own->step) * from->strides[axis];
    from->strides[axis] *= inside.count > 1 ? own->step : 1;
    return true;
}

const char *fw_provide_source(const fw_padded_source *source, const fw_layer *layer,
                              char *const *data, char *workspace, const fw_layer_block *block,
                              fw_staged_source *staged) {
    fw_region region = block->box;
    fw_set_channels(&region, block->groups, block->inputs, layer->inputs);
    fw_volume whole = layer->source.volume;
    whole.data = data[layer->source.tensor] +
                 fw_plane_offset(&whole, region.begin[FW_AXIS_N], region.begin[FW_AXIS_C], 0);
    if (!source->stage.used) {
        for (int axis = FW_AXIS_D; axis <= FW_AXIS_W; axis++)
            whole.data +=
                fw_positions_read(layer, axis, region.begin[axis], 1).begin * whole.strides[axis];
        return whole.data;
    }
    const fw_volume buffer =
        fw_staged_region(&source->stage, workspace, &layer->source, data, &region);
    if (memcmp(&region, &staged->region, sizeof region) == 0)
        return buffer.data;
    clear_padding(source, layer, buffer.data, &region, staged);
    staged->region = region;
    const int64_t runs[] = {source->axes[FW_AXIS_W].runs, source->axes[FW_AXIS_H].runs,
                            source->axes[FW_AXIS_D].runs};
    for (int64_t each = 0, run[3]; each < runs[0] * runs[1] * runs[2]; each++) {
        fw_unravel(each, runs, 3, run);
        fw_volume to = buffer, from = whole;
        bool inside = true;
        for (int i = 0; i < 3 && inside; i++)
            inside = find_run(source, layer, &region, FW_AXIS_W - i, run[i], &to, &from);
        if (inside)
            fw_copy_volume(layer->tier, &to, &from);
    }
    const int64_t plane = buffer.strides[FW_AXIS_C];
    for (int64_t n = 0; source->paired && n < region.sizes[FW_AXIS_N]; n++)
        layer->bfloat16->pair_rows(buffer.data + n * buffer.strides[FW_AXIS_N], plane,
                                   region.sizes[FW_AXIS_C], plane / layer->size);
    return buffer.data;
}
