#include "engines/sort/groups.h"

#include <stdlib.h>
#include <string.h>

#include "base/element.h"
#include "engines/sort/keys.h"

static fw_status allocate_numbers(fw_planner *planner, int64_t count, int64_t **numbers) {
    return fw_planner_allocate(planner, count * (int64_t)sizeof **numbers, (void **)numbers);
}

static fw_status allocate_results(fw_planner *planner, fw_groups *groups, int64_t most) {
    FW_TRY(fw_planner_allocate(planner, most * groups->width * fw_size_of(groups->dtype),
                               (void **)&groups->values));
    FW_TRY(allocate_numbers(planner, most, &groups->counts));
    return allocate_numbers(planner, groups->wants_inverse ? groups->count : 0, &groups->inverse);
}

static int compare_rows(const void *first, const void *second, void *context) {
    const fw_groups *groups = context;
    const int64_t a = *(const int64_t *)first, b = *(const int64_t *)second,
                  size = fw_size_of(groups->dtype);
    for (int64_t i = 0; i < groups->width; i++) {
        const uint64_t own =
                           fw_key_of(groups->dtype, groups->rows + (a * groups->width + i) * size),
                       other =
                           fw_key_of(groups->dtype, groups->rows + (b * groups->width + i) * size);
        if (own != other)
            return own < other ? -1 : 1;
    }
    return (a > b) - (a < b);
}

fw_status fw_sort_rows(fw_planner *planner, fw_groups *groups) {
    const int64_t bytes = groups->width * fw_size_of(groups->dtype);
    void *sorted = NULL;
    FW_TRY(allocate_numbers(planner, groups->count, &groups->order));
    FW_TRY(fw_planner_allocate(planner, groups->count * bytes, &sorted));
    for (int64_t i = 0; i < groups->count; i++)
        groups->order[i] = i;
    qsort_r(groups->order, groups->count, sizeof *groups->order, compare_rows, groups);
    for (int64_t i = 0; i < groups->count; i++)
        memcpy((char *)sorted + i * bytes, groups->rows + groups->order[i] * bytes, bytes);
    groups->rows = sorted;
    return FW_OK;
}

FW_INLINE bool differs_from_last(fw_dtype dtype, const char *rows, int64_t row, int64_t width) {
    bool differs = false;
    for (int64_t i = row * width; i < (row + 1) * width && !differs; i++) {
        const fw_scalar own = fw_load_element(dtype, rows, i),
                        last = fw_load_element(dtype, rows, i - width);
        differs = fw_is_integral(dtype) ? own.integer != last.integer : own.real != last.real;
    }
    return differs;
}

// Leaves each group's first row in `counts`. It has no branch on the data.
FW_INLINE void find_starts(fw_dtype dtype, int64_t width, fw_groups *groups) {
    const fw_groups own = *groups;
    int64_t found = 0;
    for (int64_t row = 0; row < own.count; row++) {
        own.counts[found] = row;
        found += row == 0 || differs_from_last(dtype, own.rows, row, width);
        if (own.wants_inverse)
            own.inverse[own.order ? own.order[row] : row] = found - 1;
    }
    groups->group_count = found;
    const int64_t bytes = width * fw_size_of(dtype);
    for (int64_t group = 0; group < found; group++) {
        memcpy(own.values + group * bytes, own.rows + own.counts[group] * bytes, bytes);
        own.counts[group] =
            (group + 1 < found ? own.counts[group + 1] : own.count) - own.counts[group];
    }
}

fw_status fw_group_neighbours(fw_planner *planner, fw_groups *groups) {
    FW_TRY(allocate_results(planner, groups, groups->count));
    if (groups->width == 1 && groups->dtype == FW_INT64)
        find_starts(FW_INT64, 1, groups);
    else if (groups->width == 1 && groups->dtype == FW_FLOAT32)
        find_starts(FW_FLOAT32, 1, groups);
    else
        find_starts(groups->dtype, groups->width, groups);
    return FW_OK;
}

// The table first has each number's count, and then its group.
FW_INLINE void tally(fw_dtype dtype, fw_groups *groups, int64_t *table, int64_t least,
                     int64_t span) {
    const fw_groups own = *groups;
    int64_t found = 0;
    memset(table, 0, (span + 1) * sizeof *table);
    for (int64_t i = 0; i < own.count; i++)
        table[fw_load_element(dtype, own.rows, i).integer - least]++;
    for (int64_t slot = 0; slot <= span; slot++) {
        fw_store_element(dtype, own.values, found, fw_int(least + slot));
        own.counts[found] = table[slot];
        table[slot] = found;
        found += own.counts[found] > 0;
    }
    for (int64_t i = 0; own.wants_inverse && i < own.count; i++)
        own.inverse[i] = table[fw_load_element(dtype, own.rows, i).integer - least];
    groups->group_count = found;
}

fw_status fw_group_by_tally(fw_planner *planner, fw_groups *groups, int64_t least, int64_t span) {
    int64_t *table = NULL;
    FW_TRY(allocate_numbers(planner, span + 1, &table));
    FW_TRY(allocate_results(planner, groups, fw_min(groups->count, span + 1)));
    if (groups->dtype == FW_INT64)
        tally(FW_INT64, groups, table, least, span);
    else
        tally(groups->dtype, groups, table, least, span);
    return FW_OK;
}
