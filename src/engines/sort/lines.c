#include "engines/sort/lines.h"

#include <string.h>

fw_sort_task fw_find_sort_task(const fw_job *job, char *const *data, int64_t line) {
    const fw_sort_state *state = job->state;
    fw_cursor at;
    fw_seek_elements(&at, &state->others, line, line + 1);
    return (fw_sort_task){{data[FW_UNSORTED] + at.offsets[FW_UNSORTED],
                           state->line.strides[FW_UNSORTED], job->tensors[0].dtype,
                           state->how.descending},
                          data[FW_SORTED] + at.offsets[FW_SORTED],
                          data[FW_POSITIONS] + at.offsets[FW_POSITIONS]};
}

void fw_order_items(const fw_sort_kernels *kernels, const fw_sort_line *line, fw_key_scale scale,
                    fw_item *items, fw_sort_scratch scratch, int64_t count, int64_t wanted) {
    kernels->sort(items, scratch, count);
    // Items of one digit are sorted again, by the bits that were shifted out of it.
    for (int64_t at = 0, end = 1; at < wanted && scale.shift > 0; at = end++) {
        while (end < count && fw_digit_of(items[end]) == fw_digit_of(items[at]))
            end++;
        if (end - at == 1)
            continue;
        for (int64_t i = at; i < end; i++) {
            const int64_t position = fw_position_of(items[i]);
            const uint64_t key =
                fw_wide_key(line->dtype, line->descending, line->data + position * line->stride);
            items[i] = fw_make_item(fw_low_bits(key, scale), position);
        }
        kernels->sort(items + at, scratch, end - at);
    }
}

// Values come from the line, since a key has lost a zero's sign and a NaN's payload.
FW_INLINE void write_items(int size, const fw_sort_task task, const fw_axis step,
                           const fw_item *items) {
    for (int64_t i = 0; i < step.size; i++) {
        const int64_t position = fw_position_of(items[i]);
        memcpy(task.sorted + i * step.strides[FW_SORTED],
               task.line.data + i * step.strides[FW_UNSORTED] + position * task.line.stride, size);
        *(int64_t *)(task.positions + i * step.strides[FW_POSITIONS]) = position;
    }
}

void fw_write_items(const fw_sort_state *state, const fw_sort_task *task, bool across,
                    const fw_item *items, int64_t rank, int64_t count) {
    const int64_t *along = state->line.strides,
                  *steps = across ? state->others.axes[0].strides : along;
    const fw_axis step = {count,
                          {across ? steps[FW_UNSORTED] : 0, steps[FW_SORTED], steps[FW_POSITIONS]}};
    const fw_sort_task first = {task->line, task->sorted + rank * along[FW_SORTED],
                                task->positions + rank * along[FW_POSITIONS]};
    switch (fw_size_of(first.line.dtype)) {
    case 1: write_items(1, first, step, items); break;
    case 2: write_items(2, first, step, items); break;
    case 4: write_items(4, first, step, items); break;
    default: write_items(8, first, step, items);
    }
    for (int64_t i = 0; i < count && first.line.dtype == FW_BOOL; i++)
        first.sorted[i * steps[FW_SORTED]] = (char)(first.sorted[i * steps[FW_SORTED]] != 0);
}
