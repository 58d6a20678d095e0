// Concatenation. Inputs that lie as the result does are pieces of its rows, and need no inner
// plans.
#include "aten/arguments.h"
#include "aten/steps.h"
#include "base/layout.h"
#include "loops/partition.h"
#include "loops/tile.h"

typedef struct {
    int axis;
    int64_t *starts;  // Of each input in a row of the result, and then the row's length.
    int64_t *pitches; // Each tensor's elements from one row to the next.
    fw_partition rows, columns;
} cat_state;

// PyTorch lets such a tensor join any others.
static bool is_skipped(const fw_tensor *tensor) {
    return tensor->rank == 1 && tensor->sizes[0] == 0;
}

static fw_status add_piece(const fw_plan *plan, int item, int axis, fw_tensor *result) {
    const fw_tensor *piece = &plan->tensors[item];
    bool fits = piece->rank == result->rank;
    for (int each = 0; fits && each < piece->rank; each++)
        fits = each == axis || piece->sizes[each] == result->sizes[each];
    if (!fits)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                         "item %d of `tensors` has shape %s, which does not match the others", item,
                         fw_show_shape(piece).text);
    result->sizes[axis] = fw_min(result->sizes[axis] + piece->sizes[axis], 2 * FW_MAX_BYTES);
    return FW_OK;
}

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    cat_state *state = plan->state;
    const fw_tensor *pieces = plan->tensors, *model = pieces;
    fw_tensor *result = &plan->tensors[plan->input_count];
    if (plan->input_count == 0)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`%s` is empty", "tensors");
    while (is_skipped(model) && model + 1 < result)
        model++;
    FW_TRY(fw_check_rank(plan, (int)(model - pieces), 1, FW_MAX_RANK));
    FW_TRY(fw_wrap_axis(plan, "dim", args[1].as.scalar.integer, model, &state->axis));
    fw_copy_shape(result, model);
    result->sizes[state->axis] = 0;
    bool channels_last = true;
    for (int i = 0; i < plan->input_count; i++) {
        if (!is_skipped(&pieces[i]))
            FW_TRY(add_piece(plan, i, state->axis, result));
        channels_last = channels_last && fw_looks_channels_last(&pieces[i]);
    }
    result->dtype = fw_result_dtype(pieces, plan->input_count, plan->whole->default_dtype);
    fw_set_suggested_strides(result, channels_last ? model : NULL);
    plan->casts_outputs = true;
    return FW_OK;
}

static void run(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace) {
    const cat_state *state = plan->state;
    const int64_t *starts = state->starts;
    const int output = plan->input_count;
    const fw_dtype dtype = plan->tensors[output].dtype;
    const int64_t size = fw_size_of(dtype), counts[] = {state->columns.count, state->rows.count};
    (void)workspace;
    for (int64_t task = 0, index[2]; fw_next_task(tasks, &task);) {
        fw_unravel(task, counts, 2, index);
        const int64_t top = index[1] * state->rows.length, left = index[0] * state->columns.length,
                      right = left + fw_piece_length(&state->columns, index[0]);
        int item = 0;
        for (int step = left > 0 ? 1 << 24 : 0; step > 0; step /= 2)
            item += item + step < output && starts[item + step] <= left ? step : 0;
        for (; starts[item] < right; item++) {
            const int64_t begin = fw_max(starts[item], left), end = fw_min(starts[item + 1], right);
            const fw_tile to = {data[output], dtype, state->pitches[output] * size, size},
                          from = {data[item], dtype, state->pitches[item] * size, size};
            if (begin < end)
                fw_copy_tile(plan->tier, (fw_tile[]){fw_shift_tile(to, top, begin)},
                             (fw_tile[]){fw_shift_tile(from, top, begin - starts[item])},
                             fw_piece_length(&state->rows, index[1]), end - begin);
        }
    }
}

// Whether the axes from `axis` on are dense, and the others step evenly.
static bool find_pitch(const fw_tensor *tensor, int axis, int64_t *pitch) {
    int64_t expected = 1;
    bool found = false;
    for (int each = tensor->rank - 1; each >= 0; each--) {
        if (tensor->sizes[each] == 1)
            continue;
        if (each < axis && !found) {
            *pitch = expected = tensor->strides[each];
            found = true;
        }
        if (tensor->strides[each] != expected)
            return false;
        expected *= tensor->sizes[each];
    }
    return true;
}

static bool all_lie_in_rows(const fw_plan *plan, int axis, bool channels_last) {
    int64_t pitch = 0;
    for (int i = 0; i < plan->tensor_count; i++) {
        const fw_tensor *tensor = &plan->tensors[i];
        if (plan->spans[i].count > 0 &&
            (tensor->dtype != fw_result_of(plan)->dtype ||
             !(channels_last ? fw_is_channels_last(tensor) : find_pitch(tensor, axis, &pitch))))
            return false;
    }
    return true;
}

static fw_status schedule_rows(fw_plan *plan, cat_state *state, bool channels_last) {
    enum { TILE_BYTES = 16384 };
    const fw_tensor *result = fw_result_of(plan);
    int64_t inside = 1;
    for (int axis = 1; axis < result->rank; axis++)
        if (channels_last ? state->axis != 1 && (axis == 1 || axis > state->axis)
                          : axis > state->axis)
            inside *= result->sizes[axis];
    void *memory = NULL;
    FW_TRY(fw_plan_allocate(plan, plan->tensor_count * (int64_t)sizeof(int64_t[2]), &memory));
    int64_t *starts = state->starts = memory;
    starts[0] = 0;
    for (int i = 0; i < plan->input_count; i++)
        starts[i + 1] =
            starts[i] +
            (plan->spans[i].count > 0 ? plan->tensors[i].sizes[state->axis] * inside : 0);
    state->pitches = starts + plan->tensor_count;
    for (int i = 0; i < plan->tensor_count; i++) {
        state->pitches[i] = i < plan->input_count ? starts[i + 1] - starts[i] : starts[i];
        if (!channels_last && plan->spans[i].count > 0)
            find_pitch(&plan->tensors[i], state->axis, &state->pitches[i]);
    }
    const int64_t length = inside * result->sizes[state->axis],
                  count = plan->spans[plan->input_count].count,
                  tile = TILE_BYTES / fw_size_of(result->dtype);
    // Narrow pieces are copied down several rows at once.
    const int64_t fewest_rows = length < INT64_C(16) * plan->input_count ? 16 : 1;
    state->rows = fw_partition_axis(count / length, fw_max(tile / length, fewest_rows), 1);
    state->columns = fw_partition_axis(length, 4 * tile / fewest_rows, 1);
    return fw_add_kernel(plan, run, state->rows.count * state->columns.count, count);
}

static fw_status schedule(fw_plan *plan) {
    cat_state *state = plan->state;
    const bool in_order = all_lie_in_rows(plan, state->axis, false);
    if (in_order || all_lie_in_rows(plan, state->axis, true))
        return schedule_rows(plan, state, !in_order);
    int64_t start = 0;
    for (int i = 0; i < plan->input_count; i++) {
        if (plan->spans[i].count == 0)
            continue;
        const fw_view piece = fw_view_of(plan, i);
        fw_view place = fw_view_of(plan, plan->input_count);
        fw_narrow(&place, state->axis, start, piece.tensor.sizes[state->axis]);
        start += piece.tensor.sizes[state->axis];
        fw_rewind(plan, 0);
        FW_TRY(fw_add_copy(plan, &place, &piece));
    }
    return FW_OK;
}

static void conform(const fw_plan *plan, int tensor, fw_tensor *wanted) {
    (void)tensor;
    wanted->dtype = fw_result_of(plan)->dtype;
}

static const fw_driver driver = {.state_size = sizeof(cat_state),
                                 .overlap = FW_CHECKS_OVERLAP,
                                 .dtypes = fw_takes_any_dtype,
                                 .infer = infer,
                                 .schedule = schedule,
                                 .conform = conform};

const fw_operator fw_cat_operators[] = {
    {{"cat", NULL, "cat.out"}, {FW_TENSORS(tensors), FW_INTEGER(dim)}, {"out"}, .driver = &driver},
    {.driver = NULL},
};
