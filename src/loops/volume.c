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

static uint64_t depth_in_memory(int64_t stride) { return (uint64_t)fw_abs(stride) - 1; }

fw_pair fw_pair_volumes(const fw_volume *to, const fw_volume *from) {
    fw_pair pair;
    fw_pair_axis *axes = pair.axes;
    int rank = 0;
    for (int axis = FW_AXIS_W; axis >= 0; axis--) {
        if (to->sizes[axis] == 1)
            continue;
        int at = rank++;
        for (; at > 0 && depth_in_memory(axes[at - 1].to) > depth_in_memory(to->strides[axis]);
             at--)
            axes[at] = axes[at - 1];
        axes[at] = (fw_pair_axis){to->sizes[axis], to->strides[axis], from->strides[axis]};
    }
    pair.rank = rank > 0;
    for (int axis = 1; axis < rank; axis++) {
        fw_pair_axis *inner = &axes[pair.rank - 1];
        if (axes[axis].to == inner->to * inner->size &&
            axes[axis].from == inner->from * inner->size)
            inner->size *= axes[axis].size;
        else
            axes[pair.rank++] = axes[axis];
    }
    for (int axis = pair.rank; axis < FW_VOLUME_RANK; axis++)
        axes[axis] = (fw_pair_axis){1, 0, 0};
    return pair;
}

// A cast needs dense rows on both sides, so a tile that lacks them goes through a buffer, in
// blocks.
static __attribute__((noinline)) void
cast_any_tile(fw_tier tier, const fw_tile *to, const fw_tile *from, int64_t rows, int64_t columns) {
    enum { BUFFER_BYTES = 4096, MOST_COLUMNS = 64 };
    _Alignas(FW_ALIGNMENT) char buffer[BUFFER_BYTES];
    const int64_t size = fw_size_of(from->dtype), target_size = fw_size_of(to->dtype);
    const int64_t source_bytes = from->column_stride == size ? 0 : size,
                  target_bytes = to->column_stride == target_size ? 0 : target_size;
    if (source_bytes + target_bytes == 0) {
        fw_cast_tile(tier, to, from, rows, columns);
        return;
    }
    // The buffer's two parts are whole cache lines.
    const int64_t capacity =
        BUFFER_BYTES / (source_bytes + target_bytes) / FW_ALIGNMENT * FW_ALIGNMENT;
    const int64_t width = fw_min(columns, fw_max(capacity / rows, MOST_COLUMNS));
    const int64_t height = capacity / width;
    for (int64_t row = 0; row < rows; row += height) {
        for (int64_t column = 0; column < columns; column += width) {
            const int64_t tall = fw_min(height, rows - row), wide = fw_min(width, columns - column);
            const fw_tile target = fw_shift_tile(*to, row, column);
            fw_tile source = fw_shift_tile(*from, row, column);
            if (source_bytes) {
                const fw_tile staged = {buffer, from->dtype, wide * size, size};
                fw_copy_tile(tier, &staged, &source, tall, wide);
                source = staged;
            }
            fw_store_tile(tier, &target, &source, tall, wide, buffer + capacity * source_bytes);
        }
    }
}

static void copy_or_cast(fw_tier tier, const fw_tile *to, const fw_tile *from, int64_t rows,
                         int64_t columns) {
    if (to->dtype == from->dtype)
        fw_copy_tile(tier, to, from, rows, columns);
    else
        cast_any_tile(tier, to, from, rows, columns);
}

typedef void tile_function(fw_tier tier, const fw_tile *to, const fw_tile *from, int64_t rows,
                           int64_t columns);

// A pair's first two axes make a tile.
FW_INLINE void for_each_tile(tile_function *function, fw_tier tier, const fw_volume *to,
                             const fw_volume *from, const fw_pair *pair) {
    const fw_pair_axis columns = pair->axes[0], rows = pair->axes[1];
    fw_cursor at = {{0}, 0, 0};
    do
        function(tier, &(fw_tile){to->data + at.to, to->dtype, rows.to, columns.to},
                 &(fw_tile){from->data + at.from, from->dtype, rows.from, columns.from}, rows.size,
                 columns.size);
    while (fw_step(pair, 2, &at));
}

void fw_copy_volume(fw_tier tier, const fw_volume *to, const fw_volume *from) {
    if (fw_count_of(to->sizes) == 0)
        return;
    fw_pair pair = fw_pair_volumes(to, from);
    // If the layouts differ, the tile that holds both innermost axes can be transposed.
    for (int axis = 2; axis < pair.rank; axis++)
        if (pair.axes[axis].from == fw_size_of(from->dtype) &&
            pair.axes[0].from != fw_size_of(from->dtype))
            FW_SWAP(fw_pair_axis, pair.axes[1], pair.axes[axis]);
    for_each_tile(copy_or_cast, tier, to, from, &pair);
}

void fw_clear_volume(fw_tier tier, const fw_volume *to) {
    double zero[2] = {0, 0};
    fw_copy_volume(tier, to, &(fw_volume){.data = (char *)zero, .dtype = to->dtype});
}

void fw_add_volume(fw_tier tier, const fw_volume *to, const fw_volume *from) {
    if (fw_count_of(to->sizes) == 0)
        return;
    const fw_pair pair = fw_pair_volumes(to, from);
    for_each_tile(fw_add_tile, tier, to, from, &pair);
}
