// Launching one pass of weighted sums: choosing a thread's lanes, its window and its planes.
#include "image.h"

// From sweeps on an H100.
enum {
    MOST_PLANES = 8,    // More would spread a block's traffic over too many places in memory.
    ROWS_PER_PLANE = 3, // A row saves less of a thread's setup than a plane does.
    // With fewer results for each multiprocessor, more threads are better than more lanes.
    FEWEST_TO_SPACE = 512,
    SHORTEST_RUN = 128, // The bytes of a pixel's channels that neighbouring threads share.
    SCATTERING_NEIGHBOURS = 4,
    // Beyond it so many threads read each element that prefetching only costs time.
    MOST_GROWTH_TO_PREFETCH = 16,
};

// Rows that are not resampled become channels, and the axes that are then move inwards.
static void arrange_axes(fw_image *image) {
    if (!image->channels_last)
        fw_join_channels(image, FW_N);
    if (fw_is_resampled(image, FW_W))
        return;
    if (!image->channels_last && image->sizes[FW_N] == 1) {
        fw_move_axis(image, FW_C, FW_N);
        image->channels_last = true;
    }
    if (image->channels_last && fw_join_channels(image, FW_W)) {
        fw_move_axis(image, FW_H, FW_W);
        fw_move_axis(image, FW_D, FW_H);
    }
}

// Leaves the channels' axis counting groups of lanes.
static fw_cuda_lanes choose_lanes(fw_image *image, fw_cuda_resample *p) {
    if (fw_loads_pieces(image)) {
        p->scatters = !fw_stores_pieces(image);
        p->lanes[1] = image->strides[FW_C];
        fw_count_pieces(image);
        return FW_PIECE_OF_LANES;
    }
    const int64_t channels = image->sizes[FW_C], spacing = fw_ceil_div(channels, FW_SPACED);
    if (channels <= FW_SPACED / 2 ||
        fw_count_results(image) < FEWEST_TO_SPACE * image->multiprocessors)
        return FW_ONE_LANE;
    // Unless they divide evenly the last lanes overlap, and write the same values twice.
    for (int k = 0; k < FW_SPACED; k++)
        p->lanes[k] =
            fw_scale_offsets(image->strides[FW_C], fw_min(k * spacing, channels - spacing));
    image->sizes[FW_C] = spacing;
    return FW_SPACED_LANES;
}

// The one whose window covers a usual box with the least work.
static const fw_cuda_summing *choose_kernel(const fw_image *image, fw_cuda_lanes lanes) {
    enum { LOADS_PER_MOVE = 3 }; // What moving the window costs.
    const int64_t rows = fw_usual_taps(image, FW_D) * fw_usual_taps(image, FW_H),
                  columns = fw_usual_taps(image, FW_W);
    bool tabled = true;
    for (int i = 0; i < FW_SPATIAL_AXES; i++)
        tabled = tabled && (!image->axes[i].filters || image->axes[i].taps);
    const fw_cuda_summing *best = NULL;
    double least = INFINITY;
    for (const fw_cuda_summing *each = fw_kernels_for(image->dtype)->sums; each->kernel; each++) {
        const fw_cuda_window *window = &each->window;
        const double work = (double)fw_ceil_div(rows, window->rows) *
                            (double)fw_ceil_div(columns, window->columns) *
                            (window->rows * window->columns + LOADS_PER_MOVE);
        if (window->lanes == lanes && window->tabled == tabled && work < least) {
            best = each;
            least = work;
        }
    }
    return best;
}

// Chooses the repeated axis, and leaves it counting threads. Along the images or the channels a
// thread keeps its box, and down the rows only its columns.
static void share_planes(fw_image *image, fw_cuda_resample *p) {
    const int64_t threads = fw_count_results(image),
                  wanted = fw_planes_per_thread(image, threads, MOST_PLANES),
                  neighbours =
                      image->channels_last
                          ? fw_ceil_div(SHORTEST_RUN, fw_max(fw_abs(image->strides[FW_C].from), 1))
                          : 1;
    const int64_t most[] = {[FW_N] = image->sizes[FW_N],
                            [FW_C] = image->sizes[FW_C] / neighbours,
                            [FW_H] = image->sizes[FW_H]};
    p->repeated = most[FW_C] > most[FW_N] ? FW_C : FW_N;
    if (most[p->repeated] * ROWS_PER_PLANE < fw_min(wanted, most[FW_H]))
        p->repeated = FW_H;
    int64_t each = fw_min(wanted, most[p->repeated]);
    // Few neighbours in the channels leave a warp many pixels, whose stores fill whole sectors.
    if (p->scatters) {
        p->repeated = FW_C;
        each = fw_ceil_div(image->sizes[FW_C], SCATTERING_NEIGHBOURS);
    }
    // Threads are counted in 32 bits, which is enough for those of one image.
    if (threads / each > INT32_MAX / 2) {
        p->repeated = image->sizes[FW_N] > 1 ? FW_N : FW_C;
        each = image->sizes[p->repeated];
    }
    p->end = (uint32_t)image->sizes[p->repeated];
    p->step = (uint32_t)(image->sizes[p->repeated] = fw_ceil_div(p->end, each));
    p->stride_of_step = fw_scale_offsets(image->strides[p->repeated], p->step);
    if (p->repeated == FW_H)
        p->stride_of_step.from = 0;
}

static bool pays_to_prefetch(const fw_image *image) {
    double growth = 1;
    for (int axis = FW_D; axis <= FW_W; axis++)
        growth *= (double)image->sizes[axis] / (double)image->from_sizes[axis];
    return growth <= MOST_GROWTH_TO_PREFETCH;
}

fw_failure fw_launch_sums(const fw_launch *launch, void *stream, fw_image *image) {
    arrange_axes(image);
    fw_cuda_resample p = {image->from,          image->to,
                          image->dtype,         image->to_dtype,
                          image->channels_last, .prefetches = pays_to_prefetch(image)};
    const fw_cuda_summing *chosen = choose_kernel(image, choose_lanes(image, &p));
    share_planes(image, &p);
    p.prefetches = p.prefetches && p.repeated != FW_H;
    p.count = (uint32_t)fw_count_results(image);
    for (int axis = 0; axis < FW_IMAGE_RANK; axis++) {
        p.threads[axis] = fw_make_divisor(image->sizes[axis]);
        p.strides[axis] = image->strides[axis];
    }
    for (int i = 0; i < FW_SPATIAL_AXES; i++) {
        p.box_strides[i] = (int32_t)(image->strides[FW_D + i].from / fw_size_of(image->dtype));
        p.axes[i] = image->axes[i];
    }
    return fw_cuda_launch(launch, stream, chosen->kernel, fw_ceil_div(p.count, FW_THREADS), &p);
}
