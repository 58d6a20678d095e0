// Five-dimensional strided pieces of tensors, [N, C, D, H, W], and copies and sums between them.
#pragma once

#include "base/dtype.h"
#include "loops/cursor.h"

enum { FW_AXIS_N, FW_AXIS_C, FW_AXIS_D, FW_AXIS_H, FW_AXIS_W, FW_VOLUME_RANK };

typedef struct {
    char *data;
    fw_dtype dtype;
    int64_t sizes[FW_VOLUME_RANK];
    int64_t strides[FW_VOLUME_RANK]; // In bytes.
} fw_volume;

typedef struct {
    int64_t begin[FW_VOLUME_RANK], sizes[FW_VOLUME_RANK];
} fw_region;

// A tensor of channels and `axes` more axes, with or without a batch axis. Those that it lacks get
// size 1.
fw_volume fw_volume_of(const fw_tensor *tensor, int axes);

// Moves N into C if every one of these volumes allows it. Planes are then one list.
void fw_merge_batch(fw_volume *volumes, int count);

static inline int64_t fw_count_of(const int64_t *sizes) {
    return sizes[0] * sizes[1] * sizes[2] * sizes[3] * sizes[4];
}

static inline bool fw_has_channels_last(const fw_volume *volume) {
    return volume->sizes[FW_AXIS_C] > 1 && volume->strides[FW_AXIS_C] == fw_size_of(volume->dtype);
}

// Whether W has no gaps, with the channels inside it if `channels_last`.
static inline bool fw_has_dense_rows(const fw_volume *volume, bool channels_last) {
    const int64_t width = channels_last ? volume->sizes[FW_AXIS_C] : 1;
    return (width == 1 || fw_has_channels_last(volume)) &&
           (volume->sizes[FW_AXIS_W] == 1 ||
            volume->strides[FW_AXIS_W] == width * fw_size_of(volume->dtype));
}

// The bytes from each position along D, H and W to the next, in row-major order. 0 if they vary.
int64_t fw_position_step(const fw_volume *volume);

// A plane is all of H and W.
static inline int64_t fw_plane_offset(const fw_volume *volume, int64_t n, int64_t c, int64_t d) {
    return n * volume->strides[FW_AXIS_N] + c * volume->strides[FW_AXIS_C] +
           d * volume->strides[FW_AXIS_D];
}

// `whole` gives the sizes and strides, and `data` its place.
static inline fw_volume fw_crop(const fw_volume *whole, char *data, const fw_region *region) {
    fw_volume part = {.data = data, .dtype = whole->dtype};
    for (int axis = 0; axis < FW_VOLUME_RANK; axis++) {
        part.data += region->sizes[axis] ? region->begin[axis] * whole->strides[axis] : 0;
        part.sizes[axis] = region->sizes[axis];
        part.strides[axis] = whole->strides[axis];
    }
    return part;
}

static inline fw_volume fw_dense_volume(char *data, fw_dtype dtype, const int64_t *sizes,
                                        bool channels_last) {
    fw_volume volume = {.data = data, .dtype = dtype};
    int64_t stride = fw_size_of(dtype) * (channels_last ? sizes[FW_AXIS_C] : 1);
    for (int axis = FW_AXIS_W; axis >= 0; axis--) {
        const bool innermost = axis == FW_AXIS_C && channels_last;
        volume.sizes[axis] = sizes[axis];
        volume.strides[axis] = innermost ? fw_size_of(dtype) : stride;
        stride *= innermost ? 1 : sizes[axis];
    }
    return volume;
}

// The iterator over two volumes, as the operands FW_TO and FW_FROM. `to` gives the sizes and order.
enum { FW_TO, FW_FROM };
void fw_iterate_volumes(fw_iterator *iterator, const fw_volume *to, const fw_volume *from);

// In these three, `to` gives the sizes, and may be empty.

// Casts too, where fw_can_cast() allows.
void fw_copy_volume(fw_tier tier, const fw_volume *to, const fw_volume *from);

void fw_clear_volume(fw_tier tier, const fw_volume *to);

// `to` has the compute dtype of `from`, which is not an integer. Where its strides are 0 it gets
// several terms, in row-major order.
void fw_add_volume(fw_tier tier, const fw_volume *to, const fw_volume *from);
