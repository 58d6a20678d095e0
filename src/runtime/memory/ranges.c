// Each range is a node of two treaps: search trees that random priorities keep balanced.
#include "runtime/memory/ranges.h"

#include <stdlib.h>

typedef enum { BY_ADDRESS, BY_SIZE } order;
typedef enum { LOWER, HIGHER } side;

// Nodes are numbered from 1, and 0 is none. Spare ones are chained through their first link.
typedef struct fw_range_node {
    fw_range range;
    uint32_t children[2][2]; // By order and side.
} node;

bool fw_ranges_reserve(fw_ranges *set, size_t count) {
    if (count <= set->capacity)
        return true;
    node *nodes =
        count < UINT32_MAX / 2 ? realloc(set->nodes, (2 * count + 1) * sizeof *nodes) : NULL;
    if (nodes) {
        set->nodes = nodes;
        set->capacity = 2 * count;
    }
    return nodes != NULL;
}

void fw_ranges_clear(fw_ranges *set) {
    *set = (fw_ranges){.nodes = set->nodes, .capacity = set->capacity};
}

void fw_ranges_destroy(fw_ranges *set) { free(set->nodes); }

// Multiplicative hashing, in two rounds so that consecutive numbers show no pattern.
static uint32_t priority(uint32_t number) {
    const uint32_t golden_ratio = 0x9E3779B9, mixed = number * golden_ratio;
    return (mixed ^ mixed >> 16) * golden_ratio;
}

static bool precedes(order by, fw_range a, fw_range b) {
    if (by == BY_SIZE && fw_range_size(a) != fw_range_size(b))
        return fw_range_size(a) < fw_range_size(b);
    return a.end < b.end;
}

// The link from a node towards where `range` belongs.
static uint32_t *towards(const fw_ranges *set, order by, uint32_t from, fw_range range) {
    return &set->nodes[from].children[by][precedes(by, set->nodes[from].range, range)];
}

// The nearest node on one side of `range`.
static uint32_t neighbour(const fw_ranges *set, order by, fw_range range, side where) {
    uint32_t nearest = 0;
    for (uint32_t at = set->roots[by]; at;) {
        const node *own = &set->nodes[at];
        const bool beyond =
            where == HIGHER ? precedes(by, range, own->range) : precedes(by, own->range, range);
        nearest = beyond ? at : nearest;
        at = own->children[by][beyond ? !where : where];
    }
    return nearest;
}

// The node takes the place of the first one of lower priority, whose subtree it splits.
static void link_node(fw_ranges *set, order by, uint32_t number) {
    node *own = &set->nodes[number];
    uint32_t *link = &set->roots[by];
    while (*link && priority(*link) > priority(number))
        link = towards(set, by, *link, own->range);
    uint32_t *ends[2] = {&own->children[by][LOWER], &own->children[by][HIGHER]};
    for (uint32_t at = *link; at;) {
        const side where = precedes(by, own->range, set->nodes[at].range) ? HIGHER : LOWER;
        *ends[where] = at;
        ends[where] = &set->nodes[at].children[by][!where];
        at = *ends[where];
    }
    *ends[LOWER] = *ends[HIGHER] = 0;
    *link = number;
}

// The node's two subtrees are merged in its place.
static void unlink_node(fw_ranges *set, order by, uint32_t number) {
    const node *own = &set->nodes[number];
    uint32_t *link = &set->roots[by];
    while (*link != number)
        link = towards(set, by, *link, own->range);
    uint32_t rest[2] = {own->children[by][LOWER], own->children[by][HIGHER]};
    while (rest[LOWER] && rest[HIGHER]) {
        const side top = priority(rest[HIGHER]) > priority(rest[LOWER]) ? HIGHER : LOWER;
        *link = rest[top];
        link = &set->nodes[rest[top]].children[by][!top];
        rest[top] = *link;
    }
    *link = rest[LOWER] ? rest[LOWER] : rest[HIGHER];
}

static void insert(fw_ranges *set, fw_range range) {
    const uint32_t number = set->spare ? set->spare : ++set->made;
    if (set->spare)
        set->spare = set->nodes[number].children[0][0];
    set->nodes[number].range = range;
    link_node(set, BY_ADDRESS, number);
    link_node(set, BY_SIZE, number);
    set->count++;
}

static void erase(fw_ranges *set, uint32_t number) {
    unlink_node(set, BY_ADDRESS, number);
    unlink_node(set, BY_SIZE, number);
    set->nodes[number].children[0][0] = set->spare;
    set->spare = number;
    set->count--;
}

// The new range must lie between the same neighbours.
static void resize(fw_ranges *set, uint32_t number, fw_range range) {
    unlink_node(set, BY_SIZE, number);
    set->nodes[number].range = range;
    link_node(set, BY_SIZE, number);
}

static fw_range range_of(const fw_ranges *set, uint32_t number) {
    return number ? set->nodes[number].range : (fw_range){0, 0};
}

static uint32_t ending_after(const fw_ranges *set, uintptr_t address) {
    return neighbour(set, BY_ADDRESS, (fw_range){address, address}, HIGHER);
}

fw_range fw_ranges_find(const fw_ranges *set, uintptr_t address) {
    return range_of(set, ending_after(set, address));
}

fw_range fw_ranges_next_larger(const fw_ranges *set, fw_range range) {
    return range_of(set, neighbour(set, BY_SIZE, range, HIGHER));
}

fw_range fw_ranges_next_smaller(const fw_ranges *set, fw_range range) {
    return range_of(set, neighbour(set, BY_SIZE, range, LOWER));
}

fw_range fw_ranges_best_fit(const fw_ranges *set, size_t size) {
    return fw_ranges_next_larger(set, (fw_range){UINTPTR_MAX - (size - 1), UINTPTR_MAX});
}

size_t fw_ranges_overlap(const fw_ranges *set, fw_range range) {
    size_t count = 0;
    for (fw_range each = fw_ranges_find(set, range.begin); each.end && each.begin < range.end;
         each = fw_ranges_find(set, each.end))
        count += fw_range_size(fw_range_common(each, range));
    return count;
}

fw_range fw_ranges_add(fw_ranges *set, fw_range range) {
    const uint32_t below = neighbour(set, BY_ADDRESS, range, LOWER),
                   above = ending_after(set, range.end);
    const bool joins_below = below && set->nodes[below].range.end == range.begin,
               joins_above = above && set->nodes[above].range.begin == range.end;
    if (joins_below)
        range.begin = set->nodes[below].range.begin;
    if (joins_above)
        range.end = set->nodes[above].range.end;
    if (joins_below && joins_above)
        erase(set, above);
    if (joins_below || joins_above)
        resize(set, joins_below ? below : above, range);
    else
        insert(set, range);
    return range;
}

size_t fw_ranges_remove(fw_ranges *set, fw_range range) {
    size_t count = 0;
    while (range.begin < range.end) {
        const uint32_t number = ending_after(set, range.begin);
        const fw_range found = range_of(set, number);
        if (!number || found.begin >= range.end)
            break;
        const fw_range below = {found.begin, range.begin}, above = {range.end, found.end};
        const bool keeps_below = below.begin < below.end, keeps_above = above.begin < above.end;
        if (keeps_below || keeps_above)
            resize(set, number, keeps_below ? below : above);
        else
            erase(set, number);
        if (keeps_below && keeps_above)
            insert(set, above);
        count += fw_range_size(fw_range_common(found, range));
        range.begin = found.end;
    }
    return count;
}
