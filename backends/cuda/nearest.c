// Launching the forward of nearest resampling.
#include "image.h"

// More would spread a block's traffic over too many places in memory.
enum { MOST_PLANES = 8 };

// Lists the axes that have a size, in the result's order. Returns the outermost, or FW_W.
static int list_axes(const fw_image *image, fw_cuda_nearest *p) {
    const bool in_rows = image->channels_last &&
                         image->sizes[FW_C] * image->sizes[FW_W] <= INT32_MAX &&
                         image->sizes[FW_W] > 1;
    p->channels = fw_make_divisor(in_rows ? image->sizes[FW_C] : 1);
    p->channel_stride = image->strides[FW_C];
    int outermost = FW_W;
    for (int i = in_rows; i < FW_IMAGE_RANK; i++) {
        const int axis = fw_nth_axis(image, i);
        const int64_t size = image->sizes[axis];
        const fw_index_map map = axis < FW_D ? fw_identity_map(size) : image->axes[axis - FW_D].map;
        p->axes[p->rank].size = fw_make_divisor(size);
        p->axes[p->rank].stride = image->strides[axis];
        p->axes[p->rank].map = map;
        if (size > 1 || (p->rank == 0 && i == FW_IMAGE_RANK - 1)) {
            p->rank++;
            outermost = axis;
        } else {
            p->from += fw_source(&map, 0) * image->strides[axis].from;
        }
    }
    p->row = fw_make_divisor((int64_t)p->axes[0].size.size * p->channels.size);
    return outermost;
}

static bool fills_result_densely(const fw_cuda_nearest *p, int64_t size) {
    bool dense = p->channels.size == 1 || p->channel_stride.to == size;
    size *= p->channels.size;
    for (int axis = 0; axis < p->rank; size *= p->axes[axis++].size.size)
        dense = dense && p->axes[axis].stride.to == size;
    return dense;
}

fw_failure fw_launch_nearest(const fw_launch *launch, void *stream, fw_image *image) {
    if (!image->channels_last)
        fw_join_channels(image, FW_N);
    const bool in_pieces = fw_loads_pieces(image) && fw_stores_pieces(image);
    if (in_pieces)
        fw_count_pieces(image);
    const int64_t size = in_pieces ? FW_PIECE : fw_size_of(image->dtype),
                  count = fw_count_results(image);
    fw_cuda_nearest p = {image->from, image->to, .count = count, .period = count};
    const int outermost = list_axes(image, &p);
    p.width = fills_result_densely(&p, size) ? (int)(FW_PIECE / size) : 1;
    if (outermost < FW_D) {
        // A thread's planes are a whole number of pieces apart.
        const int64_t planes = image->sizes[outermost], plane = count / planes,
                      each = fw_planes_per_thread(image, count / p.width, MOST_PLANES),
                      apart = fw_round_up(fw_ceil_div(planes, each), plane % p.width ? p.width : 1);
        p.period = fw_min(apart, planes) * plane;
        p.step = fw_scale_offsets(image->strides[outermost], apart);
    }
    const void *kernel = fw_kernels_for(image->dtype)->nearest;
    if (in_pieces || size == 2)
        kernel =
            in_pieces ? fw_kernels_cuda_f32.nearest_pieces : fw_kernels_cuda_f32.nearest_halves;
    return fw_cuda_launch(launch, stream, kernel,
                          fw_ceil_div(p.period, (int64_t)p.width * FW_THREADS), &p);
}
