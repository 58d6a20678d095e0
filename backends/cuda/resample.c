// Planning a resampling call: its tables, and whether it sums in one pass or in two.
#include "image.h"

enum {
    MOST_WORKSPACE = 256 << 20, // For the tables, and as much for what lies between two passes.
    // With fewer results for each multiprocessor, a launch to make the tables would cost more than
    // they save.
    FEWEST_TO_TABLE = 24576,
    FEWEST_TO_TABLE_WIDE = 2048,
    // Two passes pay if a box is this large, and the call has this many terms for each.
    SMALLEST_SPLIT_BOX = 32,
    SMALLEST_SPLIT_CHANNELS_LAST_BOX = 128,
    SMALLEST_SPLIT_NEAREST_BOX = 256,
    FEWEST_SPLIT_TERMS = 65536,
};

// The bytes that a pass down D and H would leave for one across W, or 0 if one pass is better.
static int64_t bytes_between_passes(const fw_launch *launch, const fw_image *image) {
    const fw_resampling *kind = launch->kernel->details;
    const double results = (double)fw_count_results(image),
                 bytes = results / (double)image->sizes[FW_W] * (double)image->from_sizes[FW_W] *
                         (double)fw_size_of(fw_compute_dtype(image->dtype));
    double box = 1;
    for (int axis = FW_D; axis <= FW_W; axis++)
        box *= (double)fw_usual_taps(image, axis);
    int smallest = image->channels_last ? SMALLEST_SPLIT_CHANNELS_LAST_BOX : SMALLEST_SPLIT_BOX;
    if (kind->nearest)
        smallest = SMALLEST_SPLIT_NEAREST_BOX;
    const bool shrinks =
        image->from_sizes[FW_D] * image->from_sizes[FW_H] > image->sizes[FW_D] * image->sizes[FW_H];
    const bool pays = shrinks && box >= smallest &&
                      results * box >= FEWEST_SPLIT_TERMS * (double)image->multiprocessors;
    return pays && !fw_only_copies(launch) && fw_is_resampled(image, FW_W) &&
                   bytes <= MOST_WORKSPACE
               ? (int64_t)bytes
               : 0;
}

static bool needs_tables(const fw_launch *launch, const fw_image *image) {
    const fw_resampling *kind = launch->kernel->details;
    bool needs =
        kind->backward || bytes_between_passes(launch, image) ||
        fw_count_results(image) >=
            (kind->antialias ? FEWEST_TO_TABLE_WIDE : FEWEST_TO_TABLE) * image->multiprocessors;
    for (int i = 0; i < FW_SPATIAL_AXES; i++)
        needs |= image->axes[i].rule.longest > FW_MOST_UNTABLED;
    return needs;
}

static void *take(char *workspace, int64_t *used, int64_t count, size_t size) {
    const int64_t offset = fw_reserve(used, fw_min(count, MOST_WORKSPACE) * (int64_t)size);
    return workspace ? workspace + offset : NULL;
}

// Returns the bytes of workspace that they take.
static int64_t place_tables(const fw_launch *launch, char *workspace, fw_image *image) {
    int64_t used = 0;
    const bool needed = needs_tables(launch, image);
    for (int i = 0; i < FW_SPATIAL_AXES; i++) {
        fw_cuda_axis *axis = &image->axes[i];
        if (!axis->filters || !needed)
            continue;
        const int64_t weights =
            fw_min(axis->rule.out, MOST_WORKSPACE) * fw_min(axis->rule.longest, MOST_WORKSPACE);
        axis->taps = take(workspace, &used, image->sizes[FW_D + i], sizeof(fw_taps));
        axis->weights =
            take(workspace, &used, weights, (size_t)fw_size_of(fw_compute_dtype(image->dtype)));
    }
    return used;
}

// Why the kernels' indices could overflow, or NULL.
static fw_failure check_sizes(const fw_launch *launch, const fw_image *image) {
    const int64_t most = INT32_MAX - FW_THREADS;
    double span = 0, plane = 1;
    for (int axis = 0; axis < FW_IMAGE_RANK; axis++) {
        if (fw_max(image->sizes[axis], image->from_sizes[axis]) > most)
            return "an axis has 2^31 elements or more";
        if (axis < FW_D)
            continue;
        span += (double)((image->from_sizes[axis] - 1) * fw_abs(image->strides[axis].from));
        plane *= (double)fw_max(image->sizes[axis], image->from_sizes[axis]);
    }
    const double image_size =
        fmax(plane * (double)image->sizes[FW_C], span / (double)fw_size_of(image->dtype));
    return !fw_only_copies(launch) && image_size > (double)most
               ? "an image spans 2^31 elements or more"
               : NULL;
}

fw_failure fw_prepare_resample(fw_launch *launch) {
    const fw_tensor *from = launch->args[0].as.tensor, *to = launch->outputs;
    // It is not needed once the launch is queued, which this thread does next.
    static _Thread_local fw_image described;
    fw_image *image = launch->state = &described;
    fw_describe_image(launch, image);
    const fw_failure reasons[] = {fw_gpu_of(launch)->unusable,
                                  to->dtype == FW_UINT8 ? "it has no kernel for this dtype" : NULL,
                                  fw_check_placement(from, from->data),
                                  fw_check_placement(to, to->data), check_sizes(launch, image)};
    for (size_t i = 0; i < FW_COUNT(reasons); i++)
        if (reasons[i])
            return reasons[i];
    const int64_t tables = place_tables(launch, NULL, image);
    launch->workspace_size = (size_t)(tables + bytes_between_passes(launch, image));
    return tables > MOST_WORKSPACE ? "an axis is too long for a table" : NULL;
}

static fw_failure launch_tables(const fw_launch *launch, void *stream, const fw_image *image) {
    fw_cuda_tables p = {.backward = image->backward};
    int64_t entries = 0;
    for (int i = 0; i < FW_SPATIAL_AXES; i++) {
        p.axes[i] = image->axes[i];
        if (p.axes[i].taps)
            entries = fw_max(entries, fw_max(p.axes[i].rule.out, image->sizes[FW_D + i]));
    }
    return fw_cuda_launch(launch, stream, fw_kernels_for(image->dtype)->tables,
                          FW_TABLE_JOBS * fw_ceil_div(entries, FW_THREADS), &p);
}

// The first pass leaves dense rows in the compute type, in the order that threads take them.
static fw_failure launch_two_passes(const fw_launch *launch, void *stream, fw_image *across,
                                    char *between) {
    fw_image down = *across;
    across->from = down.to = between;
    across->dtype = down.to_dtype = fw_compute_dtype(down.dtype);
    down.sizes[FW_W] = down.from_sizes[FW_W];
    int64_t stride = fw_size_of(down.to_dtype);
    for (int i = 0; i < FW_IMAGE_RANK; i++) {
        const int axis = fw_nth_axis(&down, i);
        across->from_sizes[axis] = down.sizes[axis];
        across->strides[axis].from = down.strides[axis].to = down.sizes[axis] > 1 ? stride : 0;
        stride *= down.sizes[axis];
        if (axis >= FW_D)
            (axis == FW_W ? &down : across)->axes[axis - FW_D] =
                (fw_cuda_axis){.map = fw_identity_map(down.sizes[axis])};
    }
    const fw_failure failure = fw_launch_sums(launch, stream, &down);
    return failure ? failure : fw_launch_sums(launch, stream, across);
}

fw_failure fw_enqueue_resample(const fw_launch *launch, void *workspace, void *stream) {
    fw_image *image = launch->state;
    if (fw_only_copies(launch))
        return fw_launch_nearest(launch, stream, image);
    const int64_t tables = place_tables(launch, workspace, image);
    const fw_failure failure = tables ? launch_tables(launch, stream, image) : NULL;
    if (failure)
        return failure;
    return (size_t)tables < launch->workspace_size
               ? launch_two_passes(launch, stream, image, (char *)workspace + tables)
               : fw_launch_sums(launch, stream, image);
}
