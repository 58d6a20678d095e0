#include "graph/expressions.h"

#include <stdlib.h>

static int64_t divide(int64_t a, int64_t b) {
    // The processor traps on 0, and on the least integer over -1.
    if (b == 0 || b == -1)
        return (int64_t)((uint64_t)a * (uint64_t)b);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

// Sums and products wrap, since those of valid tensors fit.
static int64_t compute(fw_expr_kind kind, int64_t a, int64_t b) {
    switch (kind) {
    case FW_EXPR_ADD: return (int64_t)((uint64_t)a + (uint64_t)b);
    case FW_EXPR_MULTIPLY: return (int64_t)((uint64_t)a * (uint64_t)b);
    case FW_EXPR_DIVIDE: return divide(a, b);
    case FW_EXPR_MIN: return fw_min(a, b);
    default: return fw_max(a, b);
    }
}

static bool make_room(fw_exprs *exprs, int count) {
    if (count <= exprs->capacity)
        return true;
    fw_expr_entry *entries = realloc(exprs->entries, 2 * (size_t)count * sizeof *entries);
    exprs->failed |= !entries;
    if (entries) {
        exprs->entries = entries;
        exprs->capacity = 2 * count;
    }
    return entries;
}

static fw_expr intern(fw_exprs *exprs, fw_expr_entry entry) {
    const uint64_t hash = ((uint64_t)entry.first * 31 + (uint64_t)entry.second) * 8 + entry.kind;
    fw_expr *bucket = &exprs->buckets[hash % (FW_EXPR_BUCKETS - 5)];
    for (fw_expr each = *bucket; each; each = exprs->entries[each].next) {
        const fw_expr_entry *known = &exprs->entries[each];
        if (known->kind == entry.kind && known->first == entry.first &&
            known->second == entry.second)
            return each;
    }
    if (!make_room(exprs, exprs->count + 1))
        return FW_ZERO;
    entry.next = *bucket;
    entry.guarded = *bucket = exprs->count++;
    exprs->entries[*bucket] = entry;
    return *bucket;
}

static fw_expr constant(fw_exprs *exprs, int64_t value) {
    if (value == 0 && exprs->count > 0)
        return FW_ZERO;
    return intern(exprs, (fw_expr_entry){FW_EXPR_CONSTANT, value, .hint = value});
}

void fw_start_exprs(fw_exprs *exprs) {
    *exprs = (fw_exprs){.entries = NULL};
    constant(exprs, 0);
    constant(exprs, 1);
}

void fw_copy_exprs(fw_exprs *to, const fw_exprs *from, const int64_t *symbols) {
    *to = *from;
    to->entries = NULL;
    to->capacity = 0;
    for (int i = 0; i < from->count && make_room(to, from->count); i++) {
        fw_expr_entry *entry = &to->entries[i];
        *entry = from->entries[i];
        if (entry->kind == FW_EXPR_SYMBOL)
            entry->hint = symbols[entry->first];
        else if (entry->kind != FW_EXPR_CONSTANT)
            entry->hint = compute(entry->kind, to->entries[entry->first].hint,
                                  to->entries[entry->second].hint);
    }
}

fw_expr fw_make_expr(fw_exprs *exprs, fw_expr_kind kind, int64_t first, int64_t second) {
    if (kind == FW_EXPR_CONSTANT)
        return constant(exprs, first);
    if (kind == FW_EXPR_SYMBOL)
        return intern(exprs, (fw_expr_entry){kind, .first = first});
    if (kind != FW_EXPR_DIVIDE && first > second)
        FW_SWAP(int64_t, first, second);
    const int64_t hint =
        compute(kind, fw_hint(exprs, (fw_expr)first), fw_hint(exprs, (fw_expr)second));
    if (fw_is_fixed(exprs, (fw_expr)first) && fw_is_fixed(exprs, (fw_expr)second))
        return constant(exprs, hint);
    if (kind == FW_EXPR_MULTIPLY && first == FW_ZERO)
        return FW_ZERO;
    if ((kind == FW_EXPR_MULTIPLY && first == FW_ONE) || (kind == FW_EXPR_ADD && first == FW_ZERO))
        return (fw_expr)second;
    return intern(exprs, (fw_expr_entry){kind, first, second, .hint = hint});
}

// The guards are a forest of disjoint sets.
static fw_expr root_of(const fw_exprs *exprs, fw_expr expr) {
    while (exprs->entries[expr].guarded != expr)
        expr = exprs->entries[expr].guarded;
    return expr;
}

bool fw_same(fw_exprs *exprs, fw_expr a, fw_expr b) {
    if (fw_hint(exprs, a) != fw_hint(exprs, b))
        return false;
    a = root_of(exprs, a);
    b = root_of(exprs, b);
    exprs->entries[fw_max(a, b)].guarded = (fw_expr)fw_min(a, b);
    return true;
}

bool fw_evaluate(const fw_exprs *exprs, const int64_t *symbols, int64_t *values) {
    for (int i = 0; i < exprs->count; i++) {
        const fw_expr_entry *entry = &exprs->entries[i];
        if (entry->kind == FW_EXPR_CONSTANT)
            values[i] = entry->first;
        else if (entry->kind == FW_EXPR_SYMBOL)
            values[i] = symbols[entry->first];
        else
            values[i] = compute(entry->kind, values[entry->first], values[entry->second]);
        if (values[i] != values[entry->guarded])
            return false;
    }
    return true;
}
