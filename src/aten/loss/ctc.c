// The CTC loss and its gradient.
#include "engines/ctc/ctc.h"

#include "aten/arguments.h"
#include "aten/index/indices.h"

// The targets and both lengths follow the scores. In the backward the forward's results come next.
static int scores_of(const fw_plan *plan) { return *(const int *)plan->overload->op->details; }

// Targets are a padded row for each sample, or else one after another. Gives the most states.
static fw_status take_samples(fw_plan *plan, const fw_arg *args, int64_t *states) {
    const int scores = scores_of(plan);
    const int64_t *sizes = plan->tensors[scores].sizes, count = sizes[1];
    const fw_tensor *targets = &plan->tensors[scores + 1];
    const bool padded = targets->rank == 2;
    if (args[scores + 2].as.ints.count != (size_t)count || (padded && targets->sizes[0] != count))
        return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                         "`input_lengths` and `%s` must have one for each sample", "targets");
    void *memory = NULL;
    FW_TRY(fw_plan_allocate(plan, count * (int64_t)(sizeof(fw_ctc_sample) + 2 * sizeof(int64_t)),
                            &memory));
    fw_ctc_sample *samples = memory;
    int64_t *steps = (int64_t *)(samples + count), *labels = steps + count, used = 0;
    const int64_t longest = targets->sizes[targets->rank - 1];
    FW_TRY(fw_take_ints(plan, args, scores + 2, (fw_list_rule){(int)count, 0, sizes[0], false},
                        steps));
    FW_TRY(fw_take_ints(plan, args, scores + 3, (fw_list_rule){(int)count, 0, longest, false},
                        labels));
    *states = 1;
    for (int64_t i = 0; i < count && (padded || used <= longest); i++) {
        samples[i] = (fw_ctc_sample){steps[i], labels[i], used};
        used += padded ? longest : labels[i];
        *states = fw_max(*states, 2 * labels[i] + 1);
    }
    ((fw_ctc *)plan->state)->samples = samples;
    return padded ? FW_OK : fw_check_sizes(plan, scores + 1, 1, &used);
}

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    fw_ctc *what = plan->state;
    const int scores = scores_of(plan);
    const fw_tensor *given = &plan->tensors[scores];
    const fw_arg *blank = fw_named_argument(plan, args, FW_NAME_blank);
    FW_TRY(fw_check_dtype(plan, scores, FW_FULL_FLOATS));
    FW_TRY(fw_check_dtype(plan, scores + 1, FW_INDEX_DTYPES));
    FW_TRY(fw_check_rank(plan, scores, 3, 3));
    FW_TRY(fw_check_rank(plan, scores + 1, 1, 2));
    FW_TRY(fw_check_not_empty(plan, scores, 0));
    // PyTorch's backward checks nothing, and its forward not the labels.
    plan->raises = scores ? FW_EXCEPTION_RUNTIME : FW_EXCEPTION_NONE;
    FW_TRY(fw_take_int(plan, args, (int)(blank - args), 0, given->sizes[2] - 1, &what->blank));
    what->zero_infinity = blank[1].as.scalar.integer;
    int64_t alphas[] = {given->sizes[1], given->sizes[0], 0};
    FW_TRY(take_samples(plan, args, &alphas[2]));
    plan->raises = FW_EXCEPTION_RUNTIME;
    if (!scores) {
        fw_describe_output(plan, 0, given->dtype, 1, alphas);
        fw_describe_output(plan, 1, given->dtype, 3, alphas);
        return FW_OK;
    }
    for (int i = 0; i < plan->input_count; i++)
        FW_TRY(i == scores + 1 ? FW_OK : fw_check_same_dtype(plan, i, scores));
    fw_describe_output(plan, 0, given->dtype, 3, given->sizes);
    FW_TRY(fw_check_sizes(plan, 0, 1, alphas));
    FW_TRY(fw_check_sizes(plan, scores + FW_CTC_LOSSES, 1, alphas));
    return fw_check_sizes(plan, scores + FW_CTC_ALPHAS, 3, alphas);
}

static fw_status lower(fw_plan *plan) {
    const int scores = scores_of(plan);
    fw_view views[FW_CTC_GRAD_SCORES + 1] = {fw_view_of(plan, scores),
                                             fw_view_of(plan, scores + 1)};
    FW_TRY(fw_make_rows_dense(plan, views));
    FW_TRY(fw_copy_to_temporary(plan, FW_INT64, &views[FW_CTC_LABELS]));
    for (int i = FW_CTC_LOSSES; i <= FW_CTC_ALPHAS; i++)
        FW_TRY(fw_require_contiguous(plan, scores + i, &views[i]));
    if (scores) {
        FW_TRY(fw_require_contiguous(plan, 0, &views[FW_CTC_GRAD_LOSSES]));
        FW_TRY(fw_require_contiguous(plan, plan->input_count, &views[FW_CTC_GRAD_SCORES]));
    }
    return fw_add_node_on(plan,
                          &(fw_node_request){fw_schedule_ctc, plan->state, views, NULL,
                                             plan->input_count, plan->overload->output_count});
}

static const fw_driver driver = {sizeof(fw_ctc), .overlap = FW_READS_COPIES,
                                 .dtypes = fw_takes_full_floats, .infer = infer, .lower = lower};

#include "aten/loss/ctc.ops.h"
