#include "loops/volume.h"

fw_volume fw_volume_of(const fw_tensor *tensor, int axes) {
    fw_volume volume = {.dtype = tensor->dtype, .sizes = {1, 1, 1, 1, 1}};
    for (int back = 1; back <= tensor->rank; back++) {
        const int axis = back <= axes ? FW_VOLUME_RANK - back : FW_AXIS_D - (back - axes);
        volume.sizes[axis] = tensor->sizes[tensor->rank - back];
        volume.strides[axis] = tensor->strides[tensor->rank - back] * fw_size_of(tensor->dtype);
    }
    return volume;
}

void fw_merge_batch(fw_volume *volumes, int count) {
    const int64_t channels = volumes[0].sizes[FW_AXIS_C];
    for (int i = 0; i < count; i++)
        if (channels > 1 &&
            volumes[i].strides[FW_AXIS_N] != channels * volumes[i].strides[FW_AXIS_C])
            return;
    for (fw_volume *volume = volumes; volume < volumes + count; volume++) {
        if (channels == 1)
            volume->strides[FW_AXIS_C] = volume->strides[FW_AXIS_N];
        volume->sizes[FW_AXIS_C] *= volume->sizes[FW_AXIS_N];
        volume->sizes[FW_AXIS_N] = 1;
    }
}

int64_t fw_position_step(const fw_volume *volume) {
    int64_t step = fw_size_of(volume->dtype), count = 1;
    for (int axis = FW_AXIS_W; axis >= FW_AXIS_D; count *= volume->sizes[axis--]) {
        int64_t wanted = 0;
        if (count == 1 && volume->sizes[axis] > 1)
            step = volume->strides[axis];
        else if (volume->sizes[axis] > 1 &&
                 (__builtin_mul_overflow(step, count, &wanted) || volume->strides[axis] != wanted))
            return 0;
    }
    return step;
}

void fw_iterate_volumes(fw_iterator *iterator, const fw_volume *to, const fw_volume *from) {
    iterator->rank = 0;
    for (int axis = FW_AXIS_W; axis >= 0; axis--)
        if (to->sizes[axis] != 1)
            fw_iterator_add(iterator,
                            &(fw_axis){to->sizes[axis], {to->strides[axis], from->strides[axis]}},
                            FW_TO);
    fw_iterator_finish(iterator);
}

typedef void tile_function(fw_tier tier, const fw_tile *to, const fw_tile *from, int64_t rows,
                           int64_t columns);

FW_INLINE void for_each_tile(tile_function *function, fw_tier tier, const fw_volume *to,
                             const fw_volume *from, fw_iterator *iterator) {
    // A tile of a few elements is mostly overhead, so a longer axis gives it more rows. Axes along
    // which `to` does not move keep their order.
    enum { FEW_ELEMENTS = 32 };
    const fw_axis *axes = iterator->axes;
    for (int axis = 2; axis < iterator->rank && axes[0].size * axes[1].size < FEW_ELEMENTS; axis++)
        if (axes[axis].size > axes[1].size && axes[axis].strides[FW_TO] != 0)
            fw_promote_axis(iterator, axis, 1);
    fw_cursor at;
    for (fw_seek_all(&at, iterator); fw_next_tile(&at);) {
        const fw_tile target = fw_tile_at(&at, FW_TO, to->data, to->dtype),
                      source = fw_tile_at(&at, FW_FROM, from->data, from->dtype);
        function(tier, &target, &source, at.rows, at.columns);
    }
}

void fw_copy_volume(fw_tier tier, const fw_volume *to, const fw_volume *from) {
    fw_iterator iterator;
    fw_iterate_volumes(&iterator, to, from);
    // If the layouts differ, the tile that holds both innermost axes can be transposed.
    for (int axis = 2; axis < iterator.rank; axis++)
        if (iterator.axes[axis].strides[FW_FROM] == fw_size_of(from->dtype) &&
            iterator.axes[0].strides[FW_FROM] != fw_size_of(from->dtype))
            fw_promote_axis(&iterator, axis, 1);
    for_each_tile(fw_copy_tile, tier, to, from, &iterator);
}

void fw_clear_volume(fw_tier tier, const fw_volume *to) {
    double zero[2] = {0, 0};
    fw_copy_volume(tier, to, &(fw_volume){.data = (char *)zero, .dtype = to->dtype});
}

void fw_add_volume(fw_tier tier, const fw_volume *to, const fw_volume *from) {
    fw_iterator iterator;
    fw_iterate_volumes(&iterator, to, from);
    // Vectors run along axes on which the sums move.
    for (int axis = 0, place = 0; axis < iterator.rank; axis++)
        if (iterator.axes[axis].strides[FW_TO] != 0)
            fw_promote_axis(&iterator, axis, place++);
    for_each_tile(fw_add_tile, tier, to, from, &iterator);
}
