// The steps of a channel norm.
#include "engines/norm/channels.h"

#include "base/element.h"
#include "base/layout.h"
#include "base/tier.h"

FW_DECLARE_FLOAT_VARIANTS(fw_channel_kernels, fw_channel)

enum { TILE = 8192 };

// Sees a dense tensor as [sample, group, channel of the group, position].
static void split_channels(const fw_channel_norm *norm, fw_view *view) {
    fw_reshape(view, 4,
               (int64_t[]){norm->samples, norm->groups, norm->group_size, norm->positions});
    if (!norm->channels_last)
        return;
    view->tensor.strides[1] = norm->group_size;
    view->tensor.strides[2] = 1;
    view->tensor.strides[3] = norm->channels;
}

// The large tensors all take one dense layout, and the small ones are contiguous.
static fw_status arrange(fw_plan *plan, fw_channel_norm *norm, fw_view *x, fw_view *grad,
                         fw_view *centre) {
    const fw_norm_tensors *at = &norm->at;
    const fw_tensor *input = &plan->tensors[at->input];
    fw_tensor dense;
    fw_copy_shape(&dense, input);
    dense.flags = 0;
    const bool last =
        !fw_is_contiguous(input) && (fw_is_channels_last(input) || fw_looks_channels_last(input));
    last ? fw_set_channels_last_strides(&dense) : fw_set_contiguous_strides(&dense);
    norm->channels_last = last || norm->positions == 1;
    for (int i = 0; i < plan->tensor_count; i++) {
        if (i == at->input || i == at->grad || i == at->result)
            FW_TRY(fw_require_layout(plan, i, &dense,
                                     i == at->input  ? x
                                     : i == at->grad ? grad
                                                     : NULL));
        else
            FW_TRY(fw_require_contiguous(
                plan, i, i == (norm->uses_running ? at->running_mean : at->mean) ? centre : NULL));
    }
    split_channels(norm, x);
    if (at->grad >= 0)
        split_channels(norm, grad);
    return FW_OK;
}

static fw_status add_sums(fw_plan *plan, fw_channel_norm *norm, const fw_view *x,
                          const fw_view *grad, fw_view *centre) {
    const bool backward = norm->at.grad >= 0;
    // A group's elements are one run unless its channels lie last.
    const bool by_channel = backward || (norm->channels_last && norm->positions > 1);
    norm->parts = by_channel ? norm->group_size : 1;
    int64_t axes[3] = {3};
    size_t count = 1;
    if (!norm->per_sample)
        axes[count++] = 0;
    if (!by_channel)
        axes[count++] = 2;
    const int64_t sizes[] = {norm->sets, norm->groups, norm->parts};
    fw_view sums[2];
    for (int i = 0; i < 2; i++) {
        sums[i].tensor.dtype = FW_FLOAT64;
        fw_reshape(&sums[i], 1 + norm->per_sample + by_channel, sizes + !norm->per_sample);
        FW_TRY(fw_place_temporary(plan, &sums[i]));
        norm->sums[i] = sums[i].origin.offset;
    }
    if (!backward)
        return fw_add_inner(plan, "var_mean.correction",
                            FW_ARGS(fw_arg_view(x), fw_arg_ints(axes, count),
                                    fw_arg_scalar(fw_int(0)), fw_arg_scalar(fw_bool(false))),
                            sums);
    fw_reshape(centre, 4, (int64_t[]){norm->sets, norm->groups, 1, 1});
    return fw_add_inner(
        plan, FW_INTERNAL "comoments",
        FW_ARGS(fw_arg_view(x), fw_arg_view(grad), fw_arg_view(centre), fw_arg_ints(axes, count)),
        sums);
}

// A sample is a matrix whose rows are planes, or else pixels. A tile may run on into the next
// sample if that has the same coefficients for each row.
FW_INLINE fw_affine_rows tile_at(const fw_plan *plan, char *const *data, char *shared,
                                 int64_t sample, int64_t row, int64_t column, int64_t rows,
                                 int64_t columns) {
    const fw_channel_norm *norm = plan->state;
    const fw_norm_tensors *at = &norm->at;
    const fw_dtype dtype = plan->tensors[at->input].dtype;
    const bool only_scales = at->grad >= 0 && norm->uses_running;
    const int64_t pitch = norm->channels_last ? norm->channels : norm->positions;
    const int64_t offset =
        (sample * norm->channels * norm->positions + row * pitch + column) * fw_size_of(dtype);
    const int64_t first =
        (norm->per_sample ? sample * norm->channels : 0) + (norm->channels_last ? column : row);
    fw_affine_rows tile;
    tile.x = data[only_scales ? at->grad : at->input] + offset;
    tile.grad = at->grad < 0 || only_scales ? NULL : data[at->grad] + offset;
    tile.result = data[at->result] + offset;
    tile.rows = rows;
    tile.columns = columns;
    tile.pitch = pitch;
    tile.storage = dtype;
    tile.per_column = norm->channels_last;
    for (int i = 0; i < FW_COEFFICIENTS; i++)
        tile.coefficients[i] = shared + norm->coefficients + i * norm->coefficient_pitch +
                               first * fw_size_of(fw_compute_dtype(dtype));
    return tile;
}

static void run_affine(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_channel_norm *norm = plan->state;
    const int64_t counts[] = {norm->column_cut.count, norm->row_cut.count, norm->samples};
    (void)workspace;
    for (int64_t task = 0, index[3]; fw_next_task(tasks, &task);) {
        fw_unravel(task, counts, 3, index);
        const fw_affine_rows tile =
            tile_at(plan, data, tasks->shared, index[2], index[1] * norm->row_cut.length,
                    index[0] * norm->column_cut.length, fw_piece_length(&norm->row_cut, index[1]),
                    fw_piece_length(&norm->column_cut, index[0]));
        norm->kernels->affine(&tile);
    }
}

FW_INLINE fw_affine_rows planes_of(const fw_plan *plan, char *const *data, char *shared,
                                   int64_t sample, int64_t group, int64_t groups) {
    const fw_channel_norm *norm = plan->state;
    return tile_at(plan, data, shared, sample, group * norm->group_size, 0,
                   groups * norm->group_size, norm->positions);
}

static void measure_group(const fw_plan *plan, char *const *data, char *shared, int64_t set,
                          int64_t group) {
    const fw_channel_norm *norm = plan->state;
    const fw_dtype dtype = plan->tensors[0].dtype;
    const int64_t length = norm->group_size * norm->positions;
    fw_moments pooled = {0};
    for (int64_t sample = 0; sample < (norm->per_sample ? 1 : norm->samples); sample++) {
        const int64_t offset = ((set + sample) * norm->groups + group) * length * fw_size_of(dtype);
        fw_pool_moments(&pooled, sample,
                        norm->kernels->moments(dtype, data[0] + offset,
                                               data[norm->at.result] + offset, length, norm->eps));
    }
    fw_normalise_group(plan, data, shared, set, group, pooled);
}

static void sum_group(const fw_plan *plan, char *const *data, char *shared, int64_t set,
                      int64_t group) {
    const fw_channel_norm *norm = plan->state;
    const int64_t index = set * norm->groups + group;
    const double mean =
        fw_load_float(plan->tensors[norm->at.mean].dtype, data[norm->at.mean], index);
    double *of_grad = (double *)(shared + norm->sums[0]) + index * norm->group_size,
           *of_products = (double *)(shared + norm->sums[1]) + index * norm->group_size;
    for (int64_t sample = 0; sample < (norm->per_sample ? 1 : norm->samples); sample++) {
        const fw_affine_rows tile = planes_of(plan, data, shared, set + sample, group, 1);
        norm->kernels->sums(&tile, mean, sample > 0, of_grad, of_products);
    }
}

// A task is a few groups of one sample, or a few channels of all.
static void run_whole_groups(const fw_plan *plan, char *const *data, fw_tasks *tasks,
                             char *workspace) {
    const fw_channel_norm *norm = plan->state;
    char *shared = tasks->shared;
    (void)workspace;
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        const int64_t set = task / norm->row_cut.count, piece = task % norm->row_cut.count;
        const int64_t first = piece * norm->row_cut.length,
                      count = fw_piece_length(&norm->row_cut, piece);
        for (int64_t group = first; group < first + count; group++) {
            if (norm->at.grad < 0)
                measure_group(plan, data, shared, set, group);
            else
                sum_group(plan, data, shared, set, group);
        }
        for (int64_t group = first; group < first + count && norm->at.grad >= 0; group++)
            fw_differentiate_group(plan, data, shared, set, group);
        for (int64_t sample = norm->per_sample ? 1 : norm->samples; sample-- > 0;) {
            const fw_affine_rows tile = planes_of(plan, data, shared, set + sample, first, count);
            norm->kernels->affine(&tile);
        }
    }
}

static bool takes_whole_groups(const fw_plan *plan, const fw_channel_norm *norm) {
    // A channel's planes are far apart, and so must be longer to be worth it.
    enum { SHORTEST_ROW = 32, SHORTEST_PLANE = 128, FEWEST_TASKS = 16, SMALL = 32768 };
    const int64_t row = norm->positions * (norm->at.grad < 0 ? norm->group_size : 1);
    return !norm->uses_running && !norm->channels_last && fw_has_tensor(plan, norm->at.result) &&
           row >= (norm->per_sample ? SHORTEST_ROW : SHORTEST_PLANE) &&
           (norm->sets * norm->groups >= FEWEST_TASKS || plan->spans[0].count <= SMALL);
}

static fw_status add_whole_groups(fw_plan *plan, fw_channel_norm *norm) {
    const int64_t channels = norm->sets * norm->channels;
    const int64_t each = plan->spans[0].count / norm->sets / norm->groups;
    norm->row_cut = fw_partition_axis(norm->groups, fw_max(TILE / 2 / each, 1), 1);
    FW_TRY(fw_add_kernel(plan, run_whole_groups, norm->sets * norm->row_cut.count,
                         2 * plan->spans[0].count));
    if (norm->at.grad < 0)
        return FW_OK;
    for (int i = 0; i < 2; i++)
        norm->sums[i] = fw_reserve_shared(plan, channels * (int64_t)sizeof(double));
    return fw_add_kernel(plan, fw_parameter_gradients, norm->groups, 8 * channels);
}

static fw_status add_affine(fw_plan *plan, fw_channel_norm *norm) {
    enum { SHORTEST = 64 };

    const int64_t matrices = norm->channels_last && !norm->per_sample ? 1 : norm->samples;
    const int64_t columns = norm->channels_last ? norm->channels : norm->positions,
                  elements = plan->spans[norm->at.input].count;

    norm->column_cut = fw_partition_axis(columns, TILE, SHORTEST);
    norm->row_cut = fw_partition_axis(elements / matrices / columns, fw_max(TILE / columns, 1), 1);
    return fw_add_kernel(plan, run_affine, matrices * norm->row_cut.count * norm->column_cut.count,
                         elements);
}

fw_status fw_schedule_channel_norm(fw_plan *plan) {
    enum { COST_PER_CHANNEL = 32 };
    static const fw_channel_kernels *const variants[FW_DTYPE_COUNT][FW_TIER_COUNT] = {
        FW_FLOAT_VARIANTS(fw_channel)};
    fw_channel_norm *norm = plan->state;
    const fw_norm_tensors *at = &norm->at;
    const fw_dtype compute = fw_compute_dtype(plan->tensors[at->input].dtype);
    norm->sets = norm->per_sample ? norm->samples : 1;
    norm->group_size = norm->channels / norm->groups;
    fw_view x, grad, centre;
    FW_TRY(arrange(plan, norm, &x, &grad, &centre));
    norm->kernels = variants[compute][plan->tier];
    norm->coefficient_pitch =
        fw_round_up(norm->sets * norm->channels * fw_size_of(compute), FW_ALIGNMENT);
    norm->coefficients = fw_reserve_shared(plan, FW_COEFFICIENTS * norm->coefficient_pitch);
    if (takes_whole_groups(plan, norm))
        return add_whole_groups(plan, norm);
    if (!norm->uses_running || fw_has_tensor(plan, at->grad_weight) ||
        fw_has_tensor(plan, at->grad_bias))
        FW_TRY(add_sums(plan, norm, &x, &grad, &centre));
    FW_TRY(fw_add_kernel(plan, at->grad < 0 ? fw_forward_coefficients : fw_backward_coefficients,
                         norm->groups, COST_PER_CHANNEL * norm->sets * norm->channels));
    // Stock's variances can cancel, so speed has no say.
    plan->prefers_torch = false;
    return fw_has_tensor(plan, at->result) ? add_affine(plan, norm) : FW_OK;
}
