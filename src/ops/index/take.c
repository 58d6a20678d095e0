#include "ops/index/take.h"

#include "core/arguments.h"
#include "move/bytes.h"

enum { SOURCE, INDEX, RESULT };
enum { TASK_BYTES = 32768 };

// The walk is over items: single elements, or dense rows that share an index.
typedef struct {
    fw_index_scale scale;
    fw_iterator walk;
    int64_t item_bytes, items, task_items;
} take_state;

// What a kernel does at each item, other than to copy one of so many bytes.
enum { COPY_ROW = 0, ADD_OFFSET = -1 };

FW_INLINE int64_t offset_at(bool wide, const char *index, fw_index_scale scale) {
    const int64_t place = fw_load_index(wide, index);
    return (place + (place < 0 ? scale.wrap : 0)) * scale.bytes;
}

FW_INLINE void take_patch(int action, bool wide, const take_state *state, char *const *data,
                          const fw_patch *patch) {
    enum { ROWS_AHEAD = 8, PREFETCHED_BYTES = 4 * FW_ALIGNMENT };
    const fw_axis across = state->walk.axes[0], down = state->walk.axes[1];
    const fw_index_scale scale = state->scale;
    const int64_t bytes = state->item_bytes, columns = patch->columns;
    for (int64_t row = 0; row < patch->rows; row++) {
        const char *source = data[SOURCE] + patch->offsets[SOURCE] + row * down.strides[SOURCE];
        const char *indices = data[INDEX] + patch->offsets[INDEX] + row * down.strides[INDEX];
        char *results = data[RESULT] + patch->offsets[RESULT] + row * down.strides[RESULT];
        for (int64_t i = 0; i < columns; i++) {
            const int64_t offset = offset_at(wide, indices + i * across.strides[INDEX], scale);
            char *to = results + i * across.strides[RESULT];
            if (action == ADD_OFFSET) {
                *(int64_t *)to += offset;
            } else if (action != COPY_ROW) {
                memcpy(to, source + i * across.strides[SOURCE] + offset, action);
            } else {
                const int64_t later = fw_min(i + ROWS_AHEAD, columns - 1);
                const char *ahead = source + later * across.strides[SOURCE] +
                                    offset_at(wide, indices + later * across.strides[INDEX], scale);
                for (int64_t at = 0; at < fw_min(bytes, PREFETCHED_BYTES); at += FW_ALIGNMENT)
                    __builtin_prefetch(ahead + at);
                copy_bytes(to, source + i * across.strides[SOURCE] + offset, bytes);
            }
        }
    }
}

FW_INLINE void take_sized(bool wide, const take_state *state, char *const *data,
                          const fw_patch *patch) {
    switch (state->item_bytes) {
    case 1: take_patch(1, wide, state, data, patch); break;
    case 2: take_patch(2, wide, state, data, patch); break;
    case 4: take_patch(4, wide, state, data, patch); break;
    case 8: take_patch(8, wide, state, data, patch); break;
    case 16: take_patch(16, wide, state, data, patch); break;
    default: take_patch(COPY_ROW, wide, state, data, patch);
    }
}

static bool adds_offsets(const fw_plan *plan) { return *(const bool *)plan->overload->op->details; }

static void run(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace) {
    const take_state *state = plan->state;
    const bool wide = plan->tensors[INDEX].dtype == FW_INT64;
    (void)workspace;
    while (fw_claim_tasks(tasks)) {
        fw_patch patch = {&state->walk, tasks->begin * state->task_items,
                          .end = fw_min(tasks->end * state->task_items, state->items)};
        while (fw_next_patch(&patch)) {
            if (adds_offsets(plan))
                take_patch(ADD_OFFSET, wide, state, data, &patch);
            else if (wide)
                take_sized(true, state, data, &patch);
            else
                take_sized(false, state, data, &patch);
        }
    }
}

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    (void)args;
    fw_copy_descriptor(&plan->tensors[RESULT], &plan->tensors[SOURCE]);
    return FW_OK;
}

static fw_status schedule(fw_plan *plan) {
    take_state *state = plan->state;
    fw_iterator *walk = &state->walk;
    const fw_tensor *tensors = plan->tensors;
    const int64_t size = state->item_bytes = fw_size_of(tensors[RESULT].dtype);
    fw_iterator_create(
        walk, (const fw_tensor *[]){&tensors[SOURCE], &tensors[INDEX], &tensors[RESULT]}, 3);
    const fw_axis inner = walk->axes[0];
    if (!adds_offsets(plan) && inner.strides[INDEX] == 0 && inner.strides[SOURCE] == size &&
        inner.strides[RESULT] == size) {
        state->item_bytes *= inner.size;
        memmove(walk->axes, walk->axes + 1, --walk->rank * sizeof inner);
        fw_iterator_finish(walk);
    }
    state->items = fw_iterator_count(walk);
    state->task_items = fw_max(TASK_BYTES / state->item_bytes, 1);
    plan->task_count = fw_ceil_div(state->items, state->task_items);
    plan->cost = plan->spans[RESULT].count + 2 * state->items;
    return FW_OK;
}

static fw_status add_step(fw_plan *plan, const char *name, const fw_view *result,
                          const fw_view *source, const fw_view *index, fw_index_scale scale) {
    fw_plan *inner = NULL;
    FW_TRY(fw_begin_inner(plan, name, FW_ARGS(fw_arg_view(source), fw_arg_view(index)), &inner));
    ((take_state *)inner->state)->scale = scale;
    return fw_finish_inner(inner, result);
}

fw_status fw_add_take(fw_plan *plan, const fw_view *result, const fw_view *source,
                      const fw_view *index, fw_index_scale scale) {
    return add_step(plan, FW_INTERNAL "take", result, source, index, scale);
}

fw_status fw_add_offsets(fw_plan *plan, const fw_view *offsets, const fw_view *index,
                         fw_index_scale scale) {
    return add_step(plan, FW_INTERNAL "add_offsets", offsets, offsets, index, scale);
}

static const fw_driver driver = {.state_size = sizeof(take_state),
                                 .dtypes = fw_takes_any_dtype,
                                 .infer = infer,
                                 .schedule = schedule,
                                 .run = run};

// clang-format off
const fw_operator fw_take_operators[] = {
    {{FW_INTERNAL "take"}, {FW_TENSOR(self), FW_TENSOR(index)}, {"out"}, &driver, .details = &(const bool){false}},
    {{FW_INTERNAL "add_offsets"}, {FW_TENSOR(self), FW_TENSOR(index)}, {"out"}, &driver, .details = &(const bool){true}},
    {.driver = NULL},
};
// clang-format on
