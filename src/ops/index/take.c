#include "ops/index/take.h"

#include "core/arguments.h"
#include "move/bytes.h"

enum { SOURCE, INDEX, SECOND_INDEX, RESULT, OPERANDS };
enum { TASK_BYTES = 32768 };

typedef struct {
    int64_t bytes, wrap;
    bool wide;
} index_scale;

// The walk is over items: single elements, or dense rows that share their indices.
typedef struct {
    index_scale scales[2];
    int index_count;
    bool cuts_rows; // They are too long to be items.
    fw_iterator walk;
    int64_t item_bytes, items, task_items;
} take_state;

// What a kernel does at each item, other than to copy one of so many bytes.
enum { COPY_ROW = 0, STORE_OFFSET = -1 };

// Of an item in a row, from the row's source.
FW_INLINE int64_t offset_at(int index_count, const index_scale *scales, char *const *row,
                            const fw_axis *along, int64_t item) {
    int64_t offset = item * along->strides[SOURCE];
    for (int i = 0; i < index_count; i++) {
        const int64_t place =
            fw_load_index(scales[i].wide, row[INDEX + i] + item * along->strides[INDEX + i]);
        offset += (place + (place < 0 ? scales[i].wrap : 0)) * scales[i].bytes;
    }
    return offset;
}

// Dense int64 indices pick from one dense line into another.
FW_INLINE void take_from_line(int size, char *to, const char *line, const int64_t *indices,
                              int64_t count, int64_t wrap) {
    if (wrap == 0) {
#pragma GCC unroll 4
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i * size, line + indices[i] * size, size);
        return;
    }
#pragma GCC unroll 2
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * size, line + (indices[i] + (indices[i] < 0 ? wrap : 0)) * size, size);
}

FW_INLINE void take_row(int action, int index_count, const take_state *state, char *const *row,
                        int64_t count) {
    enum { ROWS_AHEAD = 8, PREFETCHED_BYTES = 4 * FW_ALIGNMENT };
    // The stores cannot alias copies.
    const fw_axis along = state->walk.axes[0];
    const index_scale scales[] = {state->scales[0], state->scales[1]};
    const int64_t bytes = state->item_bytes;
    if (action > 0 && state->cuts_rows) {
        memcpy(row[RESULT], row[SOURCE] + offset_at(index_count, scales, row, &along, 0),
               count * action);
        return;
    }
    if (action > 0 && index_count == 1 && scales->wide && scales->bytes == action &&
        along.strides[SOURCE] == 0 && along.strides[RESULT] == action &&
        along.strides[INDEX] == sizeof(int64_t)) {
        take_from_line(action, row[RESULT], row[SOURCE], (const int64_t *)row[INDEX], count,
                       scales->wrap);
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        const int64_t offset = offset_at(index_count, scales, row, &along, i);
        char *to = row[RESULT] + i * along.strides[RESULT];
        if (action == STORE_OFFSET) {
            *(int64_t *)to = offset;
        } else if (action != COPY_ROW) {
            memcpy(to, row[SOURCE] + offset, action);
        } else {
            const char *ahead = row[SOURCE] + offset_at(index_count, scales, row, &along,
                                                        fw_min(i + ROWS_AHEAD, count - 1));
            for (int64_t at = 0; at < fw_min(bytes, PREFETCHED_BYTES); at += FW_ALIGNMENT)
                __builtin_prefetch(ahead + at);
            copy_bytes(to, row[SOURCE] + offset, bytes);
        }
    }
}

FW_INLINE void take_patch(int action, int index_count, const take_state *state, char *const *data,
                          const fw_patch *patch) {
    for (int64_t number = 0; number < patch->rows; number++) {
        char *row[OPERANDS];
        for (int i = 0; i < OPERANDS; i++)
            row[i] = data[i] + patch->offsets[i] + number * state->walk.axes[1].strides[i];
        take_row(action, index_count, state, row, patch->columns);
    }
}

FW_INLINE void take_sized(int index_count, const take_state *state, char *const *data,
                          const fw_patch *patch) {
    switch (state->item_bytes) {
    case 1: take_patch(1, index_count, state, data, patch); break;
    case 2: take_patch(2, index_count, state, data, patch); break;
    case 4: take_patch(4, index_count, state, data, patch); break;
    case 8: take_patch(8, index_count, state, data, patch); break;
    case 16: take_patch(16, index_count, state, data, patch); break;
    default: take_patch(COPY_ROW, index_count, state, data, patch);
    }
}

static bool gives_offsets(const fw_plan *plan) {
    return *(const bool *)plan->overload->op->details;
}

static void run(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace) {
    const take_state *state = plan->state;

    (void)workspace;
    while (fw_claim_tasks(tasks)) {
        fw_patch patch = {&state->walk, tasks->begin * state->task_items,
                          .end = fw_min(tasks->end * state->task_items, state->items)};
        while (fw_next_patch(&patch)) {
            if (gives_offsets(plan))
                take_patch(STORE_OFFSET, 2, state, data, &patch);
            else if (state->index_count == 1)
                take_sized(1, state, data, &patch);
            else
                take_sized(2, state, data, &patch);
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
    fw_iterator_create(walk, (const fw_tensor *[]){tensors, tensors + 1, tensors + 2, tensors + 3},
                       OPERANDS);
    const fw_axis inner = walk->axes[0];
    const bool rows = inner.strides[INDEX] == 0 && inner.strides[SECOND_INDEX] == 0 &&
                      inner.strides[SOURCE] == size && inner.strides[RESULT] == size;
    state->cuts_rows = rows && inner.size * size > TASK_BYTES;
    if (rows && !state->cuts_rows) {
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

// A lone picker stands in for the second too.
static fw_status add_step(fw_plan *plan, const char *name, const fw_view *result,
                          const fw_view *source, const fw_picker *pickers, int count) {
    fw_plan *inner = NULL;
    FW_TRY(fw_begin_inner(plan, name,
                          FW_ARGS(fw_arg_view(source), fw_arg_view(&pickers->indices),
                                  fw_arg_view(&pickers[count - 1].indices)),
                          &inner));
    take_state *state = inner->state;
    state->index_count = count;
    for (int i = 0; i < 2; i++) {
        const fw_picker *picker = &pickers[i % count];
        state->scales[i] =
            (index_scale){picker->bytes, picker->wrap, picker->indices.tensor.dtype == FW_INT64};
    }
    return fw_finish_inner(inner, result);
}

fw_status fw_add_take(fw_plan *plan, const fw_view *result, const fw_view *source,
                      const fw_picker *pickers, int count) {
    return add_step(plan, FW_INTERNAL "take", result, source, pickers, count);
}

fw_status fw_join_pickers(fw_plan *plan, const fw_tensor *shape, fw_picker *pickers) {
    fw_view offsets, nowhere;
    FW_TRY(fw_make_temporary(plan, FW_INT64, shape->rank, shape->sizes, &offsets));
    FW_TRY(fw_make_constant(plan, FW_INT64, fw_int(0), &nowhere));
    fw_expand(&nowhere, shape);
    FW_TRY(add_step(plan, FW_INTERNAL "offsets", &offsets, &nowhere, pickers, 2));
    *pickers = (fw_picker){offsets, 1, 0};
    return FW_OK;
}

static const fw_driver driver = {.state_size = sizeof(take_state),
                                 .dtypes = fw_takes_any_dtype,
                                 .infer = infer,
                                 .schedule = schedule,
                                 .run = run};

// clang-format off
#define TAKE(name, offsets)                                                                        \
    {{FW_INTERNAL name}, {FW_TENSOR(self), FW_TENSOR(index), FW_TENSOR(second)}, {"out"}, &driver, \
     .details = &(const bool){offsets}}

const fw_operator fw_take_operators[] = {
    TAKE("take", false),
    TAKE("offsets", true),
    {.driver = NULL},
};
// clang-format on
