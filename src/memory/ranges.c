#include "memory/ranges.h"

#include <stdlib.h>
#include <string.h>

bool fw_ranges_reserve(fw_ranges *set, size_t count) {
    if (count <= set->capacity)
        return true;
    fw_range *items = realloc(set->items, 2 * count * sizeof *items);
    if (items) {
        set->items = items;
        set->capacity = 2 * count;
    }
    return items != NULL;
}

size_t fw_ranges_find(const fw_ranges *set, uintptr_t address) {
    size_t low = 0, high = set->count;
    while (low < high) {
        const size_t middle = (low + high) / 2;
        if (set->items[middle].end > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

bool fw_ranges_improve_fit(const fw_ranges *set, size_t size, fw_range *best) {
    const size_t before = fw_range_size(*best);
    for (size_t i = 0; i < set->count && fw_range_size(*best) != size; i++) {
        const size_t room = fw_range_size(set->items[i]);
        if (room >= size && room < fw_range_size(*best))
            *best = set->items[i];
    }
    return fw_range_size(*best) < before;
}

// Replaces items [first, last) with `count` others.
static void splice(fw_ranges *set, size_t first, size_t last, const fw_range *with, size_t count) {
    memmove(set->items + first + count, set->items + last, (set->count - last) * sizeof *with);
    memcpy(set->items + first, with, count * sizeof *with);
    set->count += count - (last - first);
}

void fw_ranges_add(fw_ranges *set, fw_range range) {
    size_t first = fw_ranges_find(set, range.begin), last = first;
    if (first > 0 && set->items[first - 1].end == range.begin)
        range.begin = set->items[--first].begin;
    if (last < set->count && set->items[last].begin == range.end)
        range.end = set->items[last++].end;
    splice(set, first, last, &range, 1);
}

void fw_ranges_remove(fw_ranges *set, fw_range range) {
    const size_t first = fw_ranges_find(set, range.begin);
    size_t last = first, count = 0;
    while (last < set->count && set->items[last].begin < range.end)
        last++;
    if (first == last)
        return;
    fw_range kept[2];
    if (set->items[first].begin < range.begin)
        kept[count++] = (fw_range){set->items[first].begin, range.begin};
    if (set->items[last - 1].end > range.end)
        kept[count++] = (fw_range){range.end, set->items[last - 1].end};
    splice(set, first, last, kept, count);
}
