// im2col and its transpose, col2im.
#include <inttypes.h>

#include "aten/arguments.h"
#include "aten/lowering.h"
#include "base/layout.h"
#include "engines/window/window.h"

enum { KERNEL_SIZE, DILATION, PADDING, STRIDE, LISTS };

// Makes the segments for an image of these two sizes, and counts the kernel's taps and the blocks.
static fw_status take_windows(fw_plan *plan, const fw_arg *args, int first, const int64_t *image,
                              int64_t *taps, int64_t *blocks) {
    fw_segments *state = plan->state;
    int64_t lists[LISTS][2];
    for (int list = 0; list < LISTS; list++)
        FW_TRY(fw_take_ints(plan, args, first + list,
                            (fw_list_rule){2, list != PADDING, INT32_MAX, false}, lists[list]));
    state->axes[0] = fw_unchanged_axis(1);
    *taps = *blocks = 1;
    for (int i = 0; i < 2; i++) {
        const fw_sliding window = {lists[KERNEL_SIZE][i], lists[STRIDE][i], lists[PADDING][i],
                                   lists[DILATION][i]};
        const int64_t count = fw_count_windows(window, image[i], false);
        if (count < 1)
            return FW_REFUSE(plan, FW_ERROR_VALUE,
                             "a window of %" PRId64 " does not fit a padded axis of %" PRId64,
                             fw_extent_of(window), image[i] + 2 * window.padding);
        if (__builtin_mul_overflow(*blocks, count, blocks))
            return FW_REFUSE(plan, FW_ERROR_VALUE, "there are more than %s blocks", "2^63");
        *taps *= window.kernel;
        state->axes[1 + i] =
            (fw_segmented_axis){.layers = window.kernel,
                                .count = 1,
                                .segments = {{0, count, -window.padding, window.stride}},
                                .dilation = window.dilation};
    }
    return FW_OK;
}

// col2im adds, which bools cannot. Only it has an `output_size`, before the four lists of both.
static unsigned dtypes(const fw_operator *op) {
    return FW_FLOATS | FW_COMPLEXES | (op->parameters[5].name ? 0 : FW_BOOLS);
}

static fw_status infer_unfold(fw_plan *plan, const fw_arg *args) {
    const fw_tensor *self = &plan->tensors[0];
    fw_tensor *result = &plan->tensors[1];
    int64_t taps = 0, blocks = 0;
    FW_TRY(fw_check_rank(plan, 0, 3, 4));
    FW_TRY(fw_check_not_empty(plan, 0, self->rank == 4));
    FW_TRY(take_windows(plan, args, 1, self->sizes + self->rank - 2, &taps, &blocks));
    FW_TRY(fw_check_dtype(plan, 0, dtypes(plan->overload->op)));
    fw_copy_shape(result, self);
    int64_t *sizes = result->sizes + --result->rank - 2;
    sizes[1] = blocks;
    if (__builtin_mul_overflow(sizes[0], taps, &sizes[0]))
        return FW_REFUSE(plan, FW_ERROR_VALUE, "a block has more than %s elements", "2^63");
    fw_set_contiguous_strides(result);
    ((fw_segments *)plan->state)->transposed = false;
    return FW_OK;
}

static fw_status infer_fold(fw_plan *plan, const fw_arg *args) {
    const fw_tensor *self = &plan->tensors[0];
    fw_tensor *result = &plan->tensors[1];
    int64_t taps = 0, blocks = 0;
    FW_TRY(fw_check_rank(plan, 0, 2, 3));
    FW_TRY(fw_check_not_empty(plan, 0, self->rank == 3));
    fw_copy_shape(result, self);
    int64_t *sizes = result->sizes + result->rank++ - 2;
    FW_TRY(fw_take_ints(plan, args, 1, (fw_list_rule){2, 1, FW_MAX_BYTES, false}, sizes + 1));
    FW_TRY(take_windows(plan, args, 2, sizes + 1, &taps, &blocks));
    if (sizes[0] % taps != 0 || self->sizes[self->rank - 1] != blocks)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                         "`self` has shape %s, which is not %" PRId64
                         " blocks of a multiple of %" PRId64 " elements",
                         fw_show_shape(self).text, blocks, taps);
    if (self->dtype == FW_BOOL)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "`%s` is bool", "self");
    FW_TRY(fw_check_dtype(plan, 0, dtypes(plan->overload->op)));
    sizes[0] /= taps;
    fw_set_contiguous_strides(result);
    ((fw_segments *)plan->state)->transposed = true;
    return FW_OK;
}

// The columns, [N, C * kernel, blocks], are a volume for each position in the kernel.
static fw_status lower(fw_plan *plan) {
    fw_segments *state = plan->state;
    fw_segmented_axis *rows = &state->axes[1], *columns = &state->axes[2];
    fw_volume *wide = &state->wide;
    state->narrow = fw_volume_of(&plan->tensors[state->transposed], 2);
    *wide = fw_volume_of(&plan->tensors[!state->transposed], 1);
    columns->layer_stride = wide->strides[FW_AXIS_C];
    rows->layer_stride = columns->layer_stride * columns->layers;
    wide->sizes[FW_AXIS_C] = state->narrow.sizes[FW_AXIS_C];
    wide->strides[FW_AXIS_C] = rows->layer_stride * rows->layers;
    wide->sizes[FW_AXIS_H] = rows->segments[0].count;
    wide->sizes[FW_AXIS_W] = columns->segments[0].count;
    wide->strides[FW_AXIS_H] = wide->strides[FW_AXIS_W] * wide->sizes[FW_AXIS_W];
    return fw_add_node(plan, fw_schedule_segments, state);
}

static const fw_driver unfold = {
    .state_size = sizeof(fw_segments), .dtypes = dtypes, .infer = infer_unfold, .lower = lower};

static const fw_driver fold = {
    .state_size = sizeof(fw_segments), .dtypes = dtypes, .infer = infer_fold, .lower = lower};

#include "aten/segments/unfold.ops.h"
