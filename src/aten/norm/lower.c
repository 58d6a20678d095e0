#include "aten/norm/lower.h"

#include "aten/reduce/lower.h"
#include "base/layout.h"

// Axes of [sample, group, channel of the group, position], as bits.
enum { SAMPLE = 1, CHANNEL = 4, POSITION = 8 };

// Sees a dense tensor so.
static void split_channels(const fw_norm *norm, fw_view *view) {
    const int64_t group_size = norm->channels / norm->groups;
    fw_reshape(view, 4, (int64_t[]){norm->samples, norm->groups, group_size, norm->positions});
    if (!norm->channels_last)
        return;
    view->tensor.strides[1] = group_size;
    view->tensor.strides[2] = 1;
    view->tensor.strides[3] = norm->channels;
}

// Gives the engine's operands the layouts that it needs.
static fw_status arrange(fw_plan *plan, const fw_norm_places *at, bool last, fw_view *views) {
    const fw_norm *norm = plan->state;
    const fw_tensor *input = &plan->tensors[at->input];
    fw_tensor dense;
    fw_copy_descriptor(&dense, input);
    if (last)
        fw_set_channels_last_strides(&dense);
    const int statistics = norm->backward && !norm->uses_running ? at->mean : at->running_mean;
    const int tensors[FW_NORM_OPERANDS] = {at->input,
                                           at->weight,
                                           norm->backward ? at->grad : at->bias,
                                           statistics,
                                           statistics < 0 ? -1 : statistics + 1,
                                           -1,
                                           -1,
                                           at->result,
                                           at->result + 1,
                                           at->result + 2};
    for (int i = 0; i < FW_NORM_OPERANDS; i++) {
        const int tensor = tensors[i];
        if (tensor < 0)
            views[i] = fw_no_operand();
        else if (last && (tensor == at->input || tensor == at->grad || tensor == at->result))
            FW_TRY(fw_require_layout(plan, tensor, &dense, &views[i]));
        else
            FW_TRY(fw_require_contiguous(plan, tensor, &views[i]));
    }
    return FW_OK;
}

static fw_status add_sums(fw_plan *plan, const fw_norm *norm, fw_view *operands) {
    // A group's elements are one run unless its channels lie last.
    const bool by_channel = norm->backward || norm->channels_last;
    const int64_t sizes[] = {norm->per_sample ? norm->samples : 1, norm->groups,
                             by_channel ? norm->channels / norm->groups : 1, 1};
    const fw_dtype dtype = operands[FW_NORM_INPUT].tensor.dtype;
    fw_reduction what = {(norm->per_sample ? 0 : SAMPLE) | (by_channel ? 0 : CHANNEL) | POSITION,
                         true, dtype, FW_MOMENTS, .finish = FW_VARIANCE};
    fw_view views[5] = {operands[FW_NORM_INPUT]};
    split_channels(norm, &views[0]);
    const int inputs = norm->backward ? 3 : 1;
    if (norm->backward) {
        views[1] = operands[FW_NORM_GRAD];
        views[2] = operands[FW_NORM_MEAN];
        split_channels(norm, &views[1]);
        fw_reshape(&views[2], 4, (int64_t[]){sizes[0], sizes[1], 1, 1});
        // With a mean for each channel, a pixel is one dense row.
        if (norm->channels_last && sizes[2] > 1) {
            const fw_view means = views[2];
            FW_TRY(fw_make_temporary(plan, means.tensor.dtype, 4, sizes, &views[2]));
            FW_TRY(fw_add_copy(plan, &views[2], &means));
        }
        what.reducer = FW_COMOMENTS;
        what.finish = FW_AS_FOLDED;
    }
    for (int i = 0; i < 2; i++) {
        FW_TRY(fw_make_temporary(plan, FW_FLOAT64, 4, sizes, &views[inputs + i]));
        operands[FW_NORM_SUMS + i] = views[inputs + i];
    }
    return fw_add_reduction(plan, &what, views, inputs, 2);
}

static fw_status add_node(fw_plan *plan, fw_scheduler *engine, const fw_view *operands) {
    return fw_add_node_on(
        plan, &(fw_node_request){engine, plan->state, operands, NULL, FW_NORM_RESULT, 3});
}

static bool is_wanted(const fw_view *output) {
    return !(output->tensor.flags & FW_TENSOR_ABSENT) && fw_element_count(&output->tensor) > 0;
}

// The row norm's backward, and then the sums of its partial sums.
static fw_status add_parameter_gradients(fw_plan *plan, fw_view *operands) {
    const fw_norm *norm = plan->state;
    const fw_dtype compute = fw_compute_dtype(operands[FW_NORM_INPUT].tensor.dtype);
    const fw_view gradients[] = {operands[FW_NORM_GRAD_WEIGHT], operands[FW_NORM_GRAD_BIAS]};
    int64_t sizes[4];
    fw_size_norm_partials(norm, compute, sizes);
    FW_TRY(fw_make_temporary(plan, compute, 4, sizes, &operands[FW_NORM_PARTIALS]));
    FW_TRY(add_node(plan, fw_schedule_row_norm, operands));
    for (int which = 0; which < 2; which++) {
        if (!is_wanted(&gradients[which]))
            continue;
        fw_view views[] = {operands[FW_NORM_PARTIALS], gradients[which]};
        const int64_t shape[] = {sizes[0], norm->groups, norm->channels / norm->groups,
                                 norm->positions};
        fw_narrow(&views[0], 1, which, 1);
        fw_reshape(&views[0], 4, shape);
        views[0].tensor.strides[0] = 2 * norm->groups * sizes[3];
        views[0].tensor.strides[1] = sizes[3];
        fw_reshape(&views[1], 2, shape + 1);
        fw_reduction sum = {SAMPLE | POSITION, false, compute, .reducer = FW_SUM};
        FW_TRY(fw_add_reduction(plan, &sum, views, 1, 1));
    }
    return FW_OK;
}

fw_status fw_add_row_norm(fw_plan *plan, fw_view *operands) {
    const fw_norm *norm = plan->state;
    if (norm->backward &&
        (is_wanted(&operands[FW_NORM_GRAD_WEIGHT]) || is_wanted(&operands[FW_NORM_GRAD_BIAS])))
        return add_parameter_gradients(plan, operands);
    return add_node(plan, fw_schedule_row_norm, operands);
}

fw_status fw_lower_norm(fw_plan *plan, const fw_norm_places *at) {
    fw_norm *norm = plan->state;
    const fw_tensor *input = &plan->tensors[at->input];
    const bool last =
        !fw_is_contiguous(input) && (fw_is_channels_last(input) || fw_looks_channels_last(input));
    norm->channels_last = last || norm->positions == 1;
    const fw_span *outputs = &plan->spans[plan->input_count];
    const bool by_rows = fw_norm_suits_rows(norm),
               has_small_outputs = outputs[1].count + outputs[2].count > 0;
    fw_view operands[FW_NORM_OPERANDS];
    FW_TRY(arrange(plan, at, last && !by_rows, operands));
    if (by_rows)
        return fw_add_row_norm(plan, operands);
    if ((!norm->uses_running || has_small_outputs) &&
        !(outputs[0].count > 0 && fw_norm_sums_itself(norm)))
        FW_TRY(add_sums(plan, norm, operands));
    return add_node(plan, fw_schedule_channel_norm, operands);
}
