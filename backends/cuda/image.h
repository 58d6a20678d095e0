// A call of any resampling operator, as one on five axes.
#pragma once

#include "runtime.h"

// The details of a resampling kernel.
typedef struct {
    bool backward, nearest, exact, cubic, antialias;
} fw_resampling;

typedef struct {
    const char *from;
    char *to;
    fw_dtype dtype, to_dtype;
    bool backward, channels_last;
    int64_t multiprocessors; // Whether a call counts as large goes by these.
    int64_t sizes[FW_IMAGE_RANK], from_sizes[FW_IMAGE_RANK];
    fw_cuda_offsets strides[FW_IMAGE_RANK];
    fw_cuda_axis axes[FW_SPATIAL_AXES];
} fw_image;

static inline bool fw_only_copies(const fw_launch *launch) {
    const fw_resampling *kind = launch->kernel->details;
    return kind->nearest && !kind->backward;
}

static inline fw_cuda_offsets fw_scale_offsets(fw_cuda_offsets stride, int64_t times) {
    return (fw_cuda_offsets){times * stride.from, times * stride.to};
}

void fw_describe_image(const fw_launch *launch, fw_image *image);

// The axes in the order that threads take them, from the innermost.
static inline int fw_nth_axis(const fw_image *image, int n) {
    static const int orders[][FW_IMAGE_RANK] = {{FW_W, FW_H, FW_D, FW_C, FW_N},
                                                {FW_C, FW_W, FW_H, FW_D, FW_N}};
    return orders[image->channels_last][n];
}

static inline bool fw_is_resampled(const fw_image *image, int axis) {
    return image->axes[axis - FW_D].filters || image->axes[axis - FW_D].maps;
}

static inline int64_t fw_count_results(const fw_image *image) {
    int64_t count = 1;
    for (int axis = 0; axis < FW_IMAGE_RANK; axis++)
        count *= image->sizes[axis];
    return count;
}

// Gives one axis the place of another, and leaves one of size 1 behind.
void fw_move_axis(fw_image *image, int from, int to);

// Makes an axis that is not resampled part of the channels, if it continues them in both tensors.
bool fw_join_channels(fw_image *image, int axis);

// Whether the channels can be loaded, or stored, in whole pieces of the source's.
bool fw_loads_pieces(const fw_image *image);
bool fw_stores_pieces(const fw_image *image);

// Has the channels' axis count those pieces.
void fw_count_pieces(fw_image *image);

// How many planes a thread should take, if there would be this many threads with one each.
int64_t fw_planes_per_thread(const fw_image *image, int64_t threads, int64_t most);

// About how many of the source's positions along an axis one of the result's reads.
int64_t fw_usual_taps(const fw_image *image, int axis);

fw_failure fw_launch_nearest(const fw_launch *launch, void *stream, fw_image *image);
fw_failure fw_launch_sums(const fw_launch *launch, void *stream, fw_image *image);
