#include "image.h"

#include "base/shape.h"
#include "simd/formulas/filters.h"

// A tensor's axis that stands for this one of N, C, D, H and W, or -1.
static int own_axis(const fw_tensor *tensor, int axis) {
    const int own = axis < FW_D ? axis : axis - (FW_IMAGE_RANK - tensor->rank);
    return axis < FW_D || own >= FW_D ? own : -1;
}

static int64_t size_along(const fw_tensor *tensor, int axis) {
    return own_axis(tensor, axis) < 0 ? 1 : tensor->sizes[own_axis(tensor, axis)];
}

static int64_t stride_along(const fw_tensor *tensor, int axis) {
    return size_along(tensor, axis) == 1
               ? 0
               : tensor->strides[own_axis(tensor, axis)] * fw_size_of(tensor->dtype);
}

static fw_cuda_axis describe_axis(const fw_launch *launch, int axis, int64_t from, int64_t to) {
    const fw_resampling *kind = launch->kernel->details;
    fw_cuda_axis described = {.map = fw_identity_map(to)};
    if (own_axis(launch->outputs, axis) < 0)
        return described;
    const fw_arg *scale = &launch->args[launch->arg_count - (FW_IMAGE_RANK - axis)];
    const fw_resize_axis sizes = {kind->backward ? to : from, kind->backward ? from : to,
                                  scale->kind == FW_ARG_SCALAR ? fw_real_part(scale->as.scalar)
                                                               : 0};
    if (kind->nearest) {
        described.map = fw_make_index_map(sizes.in, sizes.out, sizes.scale, kind->exact);
        described.maps = !fw_is_identity(&described.map);
        return described;
    }
    const bool align_corners = launch->args[2 + kind->backward].as.scalar.integer != 0;
    described.rule =
        fw_filter_rule((fw_filter){kind->cubic, kind->antialias, align_corners}, sizes);
    described.filters = !fw_is_identity_rule(&described.rule);
    return described;
}

void fw_describe_image(const fw_launch *launch, fw_image *image) {
    const fw_tensor *from = launch->args[0].as.tensor, *to = launch->outputs;
    image->from = from->data;
    image->to = to->data;
    image->dtype = image->to_dtype = to->dtype;
    image->multiprocessors = fw_gpu_of(launch)->multiprocessors;
    image->backward = ((const fw_resampling *)launch->kernel->details)->backward;
    for (int axis = 0; axis < FW_IMAGE_RANK; axis++) {
        image->from_sizes[axis] = size_along(from, axis);
        image->sizes[axis] = size_along(to, axis);
        image->strides[axis] = (fw_cuda_offsets){stride_along(from, axis), stride_along(to, axis)};
        if (axis >= FW_D)
            image->axes[axis - FW_D] =
                describe_axis(launch, axis, image->from_sizes[axis], image->sizes[axis]);
    }
    // A sum loads more than it stores, so it follows the source if that is dense either way.
    const int64_t size = fw_size_of(to->dtype), channels = image->sizes[FW_N] * image->sizes[FW_C];
    const fw_cuda_offsets channel = image->strides[FW_C];
    const bool by_source = !fw_only_copies(launch) && fw_element_count(from) > channels &&
                           (channel.from == size || image->strides[FW_W].from == size);
    image->channels_last =
        by_source ? channel.from == size : channel.to == size && fw_count_results(image) > channels;
}

static void clear_axis(fw_image *image, int axis) {
    image->sizes[axis] = image->from_sizes[axis] = 1;
    image->strides[axis] = (fw_cuda_offsets){0, 0};
    if (axis >= FW_D)
        image->axes[axis - FW_D] = (fw_cuda_axis){.map = fw_identity_map(1)};
}

void fw_move_axis(fw_image *image, int from, int to) {
    image->sizes[to] = image->sizes[from];
    image->from_sizes[to] = image->from_sizes[from];
    image->strides[to] = image->strides[from];
    if (to >= FW_D)
        image->axes[to - FW_D] = image->axes[from - FW_D];
    clear_axis(image, from);
}

bool fw_join_channels(fw_image *image, int axis) {
    const int64_t channels = image->sizes[FW_C], joined = channels * image->sizes[axis];
    const fw_cuda_offsets inner = image->strides[FW_C], outer = image->strides[axis];
    const bool continues = channels == 1 || image->sizes[axis] == 1 ||
                           (outer.from == channels * inner.from && outer.to == channels * inner.to);
    if (!continues || joined > INT32_MAX)
        return false;
    image->sizes[FW_C] = image->from_sizes[FW_C] = joined;
    image->strides[FW_C] = channels == 1 ? outer : inner;
    clear_axis(image, axis);
    return true;
}

static bool has_pieces(const fw_image *image, bool result) {
    const int64_t size = fw_size_of(result ? image->to_dtype : image->dtype),
                  width = fw_piece_width(image->dtype);
    uint64_t offsets = result ? (uintptr_t)image->to : (uintptr_t)image->from;
    for (int axis = 0; axis < FW_IMAGE_RANK; axis++) {
        const int64_t stride = result ? image->strides[axis].to : image->strides[axis].from;
        if (axis == FW_C && stride != size)
            return false;
        offsets |= axis == FW_C ? 0 : (uint64_t)stride;
    }
    return image->sizes[FW_C] % width == 0 && offsets % fw_min(width * size, FW_PIECE) == 0;
}

bool fw_loads_pieces(const fw_image *image) {
    return image->channels_last && has_pieces(image, false);
}
bool fw_stores_pieces(const fw_image *image) { return has_pieces(image, true); }

void fw_count_pieces(fw_image *image) {
    const int64_t width = fw_piece_width(image->dtype);
    image->from_sizes[FW_C] = image->sizes[FW_C] /= width;
    image->strides[FW_C] = fw_scale_offsets(image->strides[FW_C], width);
}

int64_t fw_planes_per_thread(const fw_image *image, int64_t threads, int64_t most) {
    enum { ENOUGH_THREADS = 2048 }; // For each multiprocessor.
    return fw_max(fw_min(threads / (ENOUGH_THREADS * image->multiprocessors), most), 1);
}

int64_t fw_usual_taps(const fw_image *image, int axis) {
    const fw_cuda_axis *own = &image->axes[axis - FW_D];
    int64_t taps = own->filters ? own->rule.longest : 1;
    // The longest has room for rounding at both ends.
    if (own->filters && own->rule.filter.antialias)
        taps = fw_max(taps - 2, 1);
    return image->backward ? fw_ceil_div(taps * image->from_sizes[axis], image->sizes[axis]) : taps;
}
