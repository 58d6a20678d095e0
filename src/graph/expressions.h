// Sizes as expressions of symbols. Each also has a hint: its value at the sizes being optimised
// for.
//
// A pass reasons on the hints. Whatever it relies on it asks of fw_same(), which records a guard,
// so it needs no algebra. It needs none to decline a change.
#pragma once

#include "base/util.h"
#include "fatwood/compiler.h"

// Every table starts with these.
enum { FW_ZERO, FW_ONE };

typedef struct {
    fw_expr_kind kind;
    int64_t first, second;
    int64_t hint;
    fw_expr next;    // With the same hash, or 0.
    fw_expr guarded; // One that it must equal, and that a chain of others may. Or else itself.
} fw_expr_entry;

enum { FW_EXPR_BUCKETS = 256 };

typedef struct {
    fw_expr_entry *entries;
    int count, capacity;
    fw_expr buckets[FW_EXPR_BUCKETS];
    bool failed; // For lack of memory. Expressions are then wrong, but safe to use.
} fw_exprs;

void fw_start_exprs(fw_exprs *exprs);

// The copy has hints for these symbols.
void fw_copy_exprs(fw_exprs *to, const fw_exprs *from, const int64_t *symbols);

fw_expr fw_make_expr(fw_exprs *exprs, fw_expr_kind kind, int64_t first, int64_t second);

static inline fw_expr fw_number(fw_exprs *exprs, int64_t value) {
    return fw_make_expr(exprs, FW_EXPR_CONSTANT, value, 0);
}

static inline fw_expr fw_plus(fw_exprs *exprs, fw_expr a, fw_expr b) {
    return fw_make_expr(exprs, FW_EXPR_ADD, a, b);
}

static inline fw_expr fw_times(fw_exprs *exprs, fw_expr a, fw_expr b) {
    return fw_make_expr(exprs, FW_EXPR_MULTIPLY, a, b);
}

static inline int64_t fw_hint(const fw_exprs *exprs, fw_expr expr) {
    return exprs->entries[expr].hint;
}

static inline bool fw_is_fixed(const fw_exprs *exprs, fw_expr expr) {
    return exprs->entries[expr].kind == FW_EXPR_CONSTANT;
}

// Whether they have one hint. If so, the variant is only for sizes at which they are equal.
bool fw_same(fw_exprs *exprs, fw_expr a, fw_expr b);

// Sets the value of each. False if a guard fails.
bool fw_evaluate(const fw_exprs *exprs, const int64_t *symbols, int64_t *values);
