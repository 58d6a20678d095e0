#include "engines/index/take.h"

#include "loops/bytes.h"
#include "loops/iterator.h"

enum { SOURCE, INDEX, SECOND_INDEX, RESULT, OPERANDS };
enum { TASK_BYTES = 32768, BATCH = 4 };

// The walk is over items: single elements, or dense rows that share their indices.
typedef struct {
    fw_index_checks checks;
    fw_take how;
    bool cuts_rows; // They are too long to be items.
    fw_iterator walk;
    int64_t item_bytes, items, task_items;
} take_state;

// What a kernel does at each item, other than to copy one of so many bytes.
enum { COPY_ROW = 0, STORE_OFFSET = -1 };

// These functions return false at an index that is out of range.

// Of an item in a row, from the row's source.
FW_INLINE bool find_offset(int index_count, const fw_index_scale *scales, char *const *row,
                           const fw_axis *along, int64_t item, int64_t *offset) {
    *offset = item * along->strides[SOURCE];
    for (int i = 0; i < index_count; i++) {
        int64_t place =
            fw_load_index(scales[i].wide, row[INDEX + i] + item * along->strides[INDEX + i]);
        place += place < 0 ? scales[i].wrap : 0;
        if (fw_is_stray(place, scales[i].last))
            return false;
        *offset += place * scales[i].bytes;
    }
    return true;
}

// All indices are loaded first, since a load may wait for the address of every earlier store.
FW_INLINE bool take_some(int action, int count, int index_count, const fw_index_scale *scales,
                         char *const *row, const fw_axis *along, int64_t first) {
    int64_t offsets[BATCH];
#pragma GCC unroll 4
    for (int i = 0; i < count; i++)
        if (!find_offset(index_count, scales, row, along, first + i, &offsets[i]))
            return false;
#pragma GCC unroll 4
    for (int i = 0; i < count; i++) {
        char *to = row[RESULT] + (first + i) * along->strides[RESULT];
        if (action == STORE_OFFSET)
            *(int64_t *)to = offsets[i];
        else
            memcpy(to, row[SOURCE] + offsets[i], action);
    }
    return true;
}

FW_INLINE bool take_singly(int action, int index_count, const fw_index_scale *scales,
                           char *const *row, const fw_axis *along, int64_t first, int64_t end) {
    for (int64_t i = first; i < end; i++)
        if (!take_some(action, 1, index_count, scales, row, along, i))
            return false;
    return true;
}

// The usual row: dense int64 indices pick from one place into a dense result. Its strides are
// constants, which leaves registers for a batch.
FW_INLINE bool take_densely(int size, int index_count, const fw_index_scale *given,
                            char *const *row, int64_t count) {
    const fw_axis dense = {count, {0, sizeof(int64_t), sizeof(int64_t), size}};
    fw_index_scale scales[] = {given[0], given[index_count - 1]};
    scales[0].wide = scales[1].wide = true;
    int64_t i = 0;
    for (; i + BATCH <= count; i += BATCH)
        if (!take_some(size, BATCH, index_count, scales, row, &dense, i))
            return false;
    return take_singly(size, index_count, scales, row, &dense, i, count);
}

FW_INLINE bool take_long_items(int64_t bytes, int index_count, const fw_index_scale *scales,
                               char *const *row, const fw_axis *along, int64_t count) {
    enum { ITEMS_AHEAD = 8, PREFETCHED_BYTES = 4 * FW_ALIGNMENT };
    for (int64_t i = 0, offset = 0, ahead = 0; i < count; i++) {
        if (!find_offset(index_count, scales, row, along, i, &offset) ||
            !find_offset(index_count, scales, row, along, fw_min(i + ITEMS_AHEAD, count - 1),
                         &ahead))
            return false;
        for (int64_t at = 0; at < fw_min(bytes, PREFETCHED_BYTES); at += FW_ALIGNMENT)
            __builtin_prefetch(row[SOURCE] + ahead + at);
        copy_bytes(row[RESULT] + i * along->strides[RESULT], row[SOURCE] + offset, bytes);
    }
    return true;
}

FW_INLINE bool take_row(int action, int index_count, const take_state *state, char *const *row,
                        int64_t count) {
    // The stores cannot alias copies.
    const fw_axis along = state->walk.axes[0];
    const fw_index_scale scales[] = {state->how.scales[0], state->how.scales[1]};
    if (action == COPY_ROW)
        return take_long_items(state->item_bytes, index_count, scales, row, &along, count);
    if (action > 0 && state->cuts_rows) {
        int64_t offset = 0;
        if (!find_offset(index_count, scales, row, &along, 0, &offset))
            return false;
        memcpy(row[RESULT], row[SOURCE] + offset, count * action);
        return true;
    }
    const bool dense = action > 0 && scales[0].wide && scales[1].wide &&
                       along.strides[SOURCE] == 0 && along.strides[INDEX] == sizeof(int64_t) &&
                       along.strides[SECOND_INDEX] == sizeof(int64_t) &&
                       along.strides[RESULT] == action;
    if (!dense)
        return take_singly(action, index_count, scales, row, &along, 0, count);
    // The commonest scales are constants too.
    if (index_count == 1 && fw_are_offsets(scales))
        return take_densely(action, 1, &FW_OFFSET_SCALE, row, count);
    if (index_count == 1 && scales->bytes == action && scales->wrap == 0)
        return take_densely(action, 1, &(fw_index_scale){action, .last = scales->last}, row, count);
    return take_densely(action, index_count, scales, row, count);
}

FW_INLINE bool take_patch(int action, int index_count, const take_state *state, char *const *data,
                          const fw_patch *patch) {
    for (int64_t number = 0; number < patch->rows; number++) {
        char *row[OPERANDS];
        for (int i = 0; i < OPERANDS; i++)
            row[i] = data[i] + patch->offsets[i] + number * state->walk.axes[1].strides[i];
        if (!take_row(action, index_count, state, row, patch->columns))
            return false;
    }
    return true;
}

FW_INLINE bool take_sized(int index_count, const take_state *state, char *const *data,
                          const fw_patch *patch) {
    switch (state->item_bytes) {
    case 1: return take_patch(1, index_count, state, data, patch);
    case 2: return take_patch(2, index_count, state, data, patch);
    case 4: return take_patch(4, index_count, state, data, patch);
    case 8: return take_patch(8, index_count, state, data, patch);
    case 16: return take_patch(16, index_count, state, data, patch);
    default: return take_patch(COPY_ROW, index_count, state, data, patch);
    }
}

static bool take(const fw_job *job, char *const *data, const fw_patch *patch) {
    const take_state *state = job->state;
    if (state->how.gives_offsets)
        return take_patch(STORE_OFFSET, 2, state, data, patch);
    return state->how.index_count == 1 ? take_sized(1, state, data, patch)
                                       : take_sized(2, state, data, patch);
}

static void run(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const take_state *state = job->state;
    (void)workspace;
    while (fw_claim_tasks(tasks)) {
        fw_patch patch = {&state->walk, tasks->begin * state->task_items,
                          .end = fw_min(tasks->end * state->task_items, state->items)};
        while (fw_next_patch(&patch))
            if (!take(job, data, &patch))
                tasks->finding = FW_INVALID;
    }
}

fw_status fw_schedule_take(fw_job *job) {
    void *memory = NULL;
    FW_TRY(fw_job_allocate(job, sizeof(take_state), &memory));
    take_state *state = memory;
    state->checks = NULL;
    state->how = *(const fw_take *)job->state;
    state->how.scales[1] = state->how.scales[state->how.index_count - 1];
    job->state = state;
    fw_iterator *walk = &state->walk;
    const fw_tensor *tensors = job->tensors;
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
    FW_TRY(fw_add_index_inspection(job, INDEX, state->how.index_count, state->how.scales));
    return fw_add_pass(job, (fw_pass){run, fw_ceil_div(state->items, state->task_items),
                                      .cost = job->spans[RESULT].count + 2 * state->items});
}
