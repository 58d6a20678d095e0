// Launching nearest resampling and interpolation, either way.
#include "ops/interpolate/filters.h"
#include "runtime.h"

enum {
    MOST_WORKSPACE = 256 << 20,
    // Below this many threads, a second launch to make the tables would cost more than they save.
    FEWEST_TO_TABLE = 1 << 18,
};

// A tensor's axis that stands for this one of N, C, D, H and W, or -1.
static int own_axis(const fw_tensor *tensor, int axis) {
    const int own = axis < 2 ? axis : axis - (FW_IMAGE_RANK - tensor->rank);
    return axis < 2 || own >= 2 ? own : -1;
}

static int64_t size_along(const fw_tensor *tensor, int axis) {
    return own_axis(tensor, axis) < 0 ? 1 : tensor->sizes[own_axis(tensor, axis)];
}

static int64_t stride_along(const fw_tensor *tensor, int axis) {
    return size_along(tensor, axis) == 1
               ? 0
               : tensor->strides[own_axis(tensor, axis)] * fw_size_of(tensor->dtype);
}

static fw_cuda_axis describe_axis(const fw_launch *launch, int axis) {
    const fw_resampling *kind = launch->kernel->details;
    const int64_t from = size_along(launch->args[0].as.tensor, axis),
                  to = size_along(launch->outputs, axis);
    fw_cuda_axis described = {.map = fw_identity_map(to)};
    if (own_axis(launch->outputs, axis) < 0)
        return described;
    const fw_arg *scale = &launch->args[launch->arg_count - (FW_IMAGE_RANK - axis)];
    const fw_resize_axis sizes = {kind->backward ? to : from, kind->backward ? from : to,
                                  scale->kind == FW_ARG_SCALAR ? fw_real_part(scale->as.scalar)
                                                               : 0};
    if (kind->nearest) {
        described.map = fw_make_index_map(sizes.in, sizes.out, sizes.scale, kind->exact);
        return described;
    }
    const bool align_corners = launch->args[2 + kind->backward].as.scalar.integer != 0;
    described.rule =
        fw_filter_rule((fw_filter){kind->cubic, kind->antialias, align_corners}, sizes);
    described.filters = !fw_is_identity_rule(&described.rule);
    return described;
}

static void *take(char *workspace, int64_t *used, int64_t count, size_t size) {
    const int64_t offset = fw_reserve(used, fw_min(count, MOST_WORKSPACE) * (int64_t)size);
    return workspace ? workspace + offset : NULL;
}

// Returns the bytes of workspace that the tables take.
static int64_t describe(const fw_launch *launch, char *workspace, fw_cuda_resample *p) {
    const fw_resampling *kind = launch->kernel->details;
    const fw_tensor *from = launch->args[0].as.tensor, *to = launch->outputs;
    *p = (fw_cuda_resample){from->data,     to->data,   to->dtype,
                            kind->backward, .count = 1, .channels = to->sizes[1]};
    for (int axis = 0; axis < FW_IMAGE_RANK; axis++) {
        p->sizes[axis] =
            fw_make_divisor(axis == 1 ? fw_ceil_div(p->channels, FW_PLANES) : size_along(to, axis));
        p->count *= p->sizes[axis].size;
        p->from_strides[axis] = stride_along(from, axis);
        p->to_strides[axis] = stride_along(to, axis);
    }
    p->channels_last = p->to_strides[1] == fw_size_of(to->dtype);
    int64_t used = 0;
    for (int i = 0; i < 3; i++) {
        fw_cuda_axis *axis = &p->axes[i];
        *axis = describe_axis(launch, 2 + i);
        if (!axis->filters || !(kind->backward || kind->antialias || p->count >= FEWEST_TO_TABLE))
            continue;
        const int64_t weights =
            fw_min(axis->rule.out, MOST_WORKSPACE) * fw_min(axis->rule.longest, MOST_WORKSPACE);
        axis->taps = take(workspace, &used, axis->rule.out, sizeof(fw_taps));
        axis->exact = take(workspace, &used, weights, sizeof(double));
        axis->weights =
            take(workspace, &used, weights, (size_t)fw_size_of(fw_compute_dtype(to->dtype)));
        axis->readers =
            kind->backward ? take(workspace, &used, axis->rule.in, sizeof(fw_range)) : NULL;
    }
    return used;
}

fw_failure fw_prepare_resample(fw_launch *launch) {
    const fw_tensor *from = launch->args[0].as.tensor, *to = launch->outputs;
    fw_cuda_resample p;
    launch->workspace_size = (size_t)describe(launch, NULL, &p);
    const fw_failure misplaced = fw_check_placement(from, from->data);
    return to->dtype == FW_UINT8                     ? "it has no kernel for this dtype"
           : launch->workspace_size > MOST_WORKSPACE ? "an axis is too long for a table"
           : misplaced                               ? misplaced
                                                     : fw_check_placement(to, to->data);
}

static fw_failure copy_nearest(const fw_launch *launch, void *stream,
                               const fw_cuda_resample *image) {
    static const int orders[][FW_IMAGE_RANK] = {{4, 3, 2, 1, 0}, {1, 4, 3, 2, 0}};
    fw_cuda_nearest p = {image->from, image->to, fw_moving_storage(image->storage), .pieces = {0}};
    for (int i = 0; i < FW_IMAGE_RANK; i++) {
        const int axis = orders[image->channels_last][i], place = p.pieces.rank;
        const int64_t size = size_along(launch->outputs, axis);
        p.axes[place].map = axis < 2 ? fw_identity_map(size) : image->axes[axis - 2].map;
        p.axes[place].from_stride = image->from_strides[axis];
        p.axes[place].to_stride = image->to_strides[axis];
        if (size > 1 || (place == 0 && i == FW_IMAGE_RANK - 1))
            fw_add_axis(&p.pieces, size, fw_piece_width(p.storage));
        else
            p.from += fw_source(&p.axes[place].map, 0) * image->from_strides[axis];
    }
    return fw_cuda_launch(launch, stream, fw_kernels_for(p.storage)->nearest,
                          fw_ceil_div(p.pieces.count, FW_THREADS), &p);
}

fw_failure fw_enqueue_resample(const fw_launch *launch, void *workspace, void *stream) {
    const fw_resampling *kind = launch->kernel->details;
    fw_cuda_resample p;
    describe(launch, workspace, &p);
    if (kind->nearest && !kind->backward)
        return copy_nearest(launch, stream, &p);
    const fw_cuda_kernels *kernels = fw_kernels_for(p.storage);
    int64_t entries = 0;
    for (const fw_cuda_axis *axis = p.axes; axis < p.axes + FW_COUNT(p.axes); axis++)
        entries = fw_max(
            entries, fw_max(axis->taps ? axis->rule.out : 0, axis->readers ? axis->rule.in : 0));
    const fw_failure failure = entries ? fw_cuda_launch(launch, stream, kernels->tables,
                                                        fw_ceil_div(entries, FW_THREADS), &p)
                                       : NULL;
    return failure ? failure
                   : fw_cuda_launch(launch, stream, kernels->resample,
                                    fw_ceil_div(p.count, FW_THREADS), &p);
}
