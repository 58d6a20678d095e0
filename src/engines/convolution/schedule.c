// Choosing an algorithm: the one with the least estimate, which depends on the tier, the shapes and
// the layouts alone.
#include <math.h>

#include "engines/convolution/depthwise.h"
#include "engines/convolution/pointwise.h"
#include "engines/convolution/winograd.h"

enum { MOST_TAPS = 1 << 22, MOST_SPAN = 1 << 28 };

// Taps that are dropped have a gradient of 0.
static void clear_gradient(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const int tensor = job->input_count;
    fw_volume gradient = fw_volume_of(&job->tensors[tensor], job->tensors[tensor].rank - 2);
    (void)workspace;
    while (fw_claim_tasks(tasks)) {
        gradient.data = data[tensor] + tasks->begin * gradient.strides[FW_AXIS_N];
        gradient.sizes[FW_AXIS_N] = tasks->end - tasks->begin;
        fw_clear_volume(job->tier, &gradient);
    }
}

// A block holds a table of the taps, and at least the pixels that one window or stride spans.
static fw_status check_limits(const fw_job *job, const fw_layer *layer) {
    const int64_t *wide = (layer->transposed ? &layer->result : &layer->source)->volume.sizes;
    double span = 1;
    for (int axis = FW_AXIS_D; axis <= FW_AXIS_W; axis++) {
        const fw_filter_axis *filter = &layer->axes[axis];
        span *= (double)fw_min(fw_max((filter->taps - 1) * filter->dilation + 1, filter->stride),
                               wide[axis]);
    }
    if (layer->taps > MOST_TAPS)
        return FW_FAIL(job, FW_ERROR_NOT_SUPPORTED, "a filter has more than %d taps", MOST_TAPS);
    if (span > MOST_SPAN)
        return FW_FAIL(job, FW_ERROR_NOT_SUPPORTED,
                       "a window or a stride spans more than %d pixels", MOST_SPAN);
    return FW_OK;
}

// Sets the problem's algorithm, and returns its estimate.
static double choose_algorithm(fw_convolution *problem, const fw_layer *layer,
                               fw_winograd *winograd) {
    const double times[FW_CONVOLUTION_ALGORITHMS] = {
        [FW_BEST_ALGORITHM] = INFINITY,
        [FW_AS_PRODUCT] = fw_estimate_product(layer),
        [FW_ALONG_CHANNELS] = fw_estimate_direct(layer, FW_ALONG_CHANNELS),
        [FW_ALONG_GROUPS] = fw_estimate_depthwise(layer),
        [FW_ALONG_WIDTH] = fw_estimate_direct(layer, FW_ALONG_WIDTH),
        [FW_BY_WINOGRAD] = fw_choose_winograd(winograd, layer)};
    fw_convolution_algorithm best = problem->algorithm;
    if (isinf(times[best]))
        for (fw_convolution_algorithm each = 0; each < FW_CONVOLUTION_ALGORITHMS; each++)
            best = times[each] < times[best] ? each : best;
    problem->algorithm = best;
    return times[best];
}

fw_status fw_schedule_convolution(fw_job *job) {
    fw_convolution *problem = job->state;
    fw_layer layer;
    fw_winograd winograd;
    fw_describe_layer(&layer, job, problem);
    FW_TRY(check_limits(job, &layer));
    if (layer.for_gradient && layer.drops_taps) {
        const int gradient = job->input_count;
        FW_TRY(fw_add_pass(job, (fw_pass){clear_gradient, job->tensors[gradient].sizes[0],
                                          job->spans[gradient].count, .needs_no_workspace = true}));
    }
    fw_orient_gradient(&layer);
    // A cycle is about an element of a simple operator.
    const int64_t cost =
        (int64_t)fmin(choose_algorithm(problem, &layer, &winograd), (double)FW_MAX_BYTES);
    const fw_convolution_algorithm best = problem->algorithm;
    if (best == FW_AS_PRODUCT)
        return fw_schedule_product(job, &layer);
    if (best == FW_BY_WINOGRAD)
        return layer.for_gradient
                   ? fw_schedule_winograd_gradient(job, &winograd, cost)
                   : fw_schedule_winograd(job, &winograd, cost, &problem->packed_size);
    if (layer.only_packs)
        return fw_schedule_packing(job, &layer, best, &problem->packed_size);
    if (best == FW_ALONG_GROUPS)
        return fw_schedule_depthwise(job, &layer, cost);
    return layer.for_gradient ? fw_schedule_direct_gradient(job, &layer, best, cost)
                              : fw_schedule_direct(job, &layer, best, cost);
}
