// Overlap is a bounded linear Diophantine equation: can sum(step[i] * x[i]) reach a target, with
// each x[i] in [0, most[i]]? Taking the largest step first leaves ordinary views a choice or two.
#include "base/overlap.h"

#include "base/util.h"

enum { MAX_TERMS = 2 * FW_MAX_RANK + 1, MAX_TRIES = 4096 };

typedef struct {
    int64_t step, most;
    int64_t reach, divisor; // The largest sum, and the gcd of the steps, from this term on.
} term;

typedef struct {
    term terms[MAX_TERMS + 1]; // By falling step.
    int count;
    int64_t target;
    int tries;
} equation;

static int64_t gcd(int64_t a, int64_t b) {
    while (b) {
        a %= b;
        FW_SWAP(int64_t, a, b);
    }
    return a;
}

// Adds step * x for x in [least, most].
static void add_term(equation *e, int64_t step, int64_t least, int64_t most) {
    e->target -= step * (step < 0 ? most : least);
    if (step == 0 || most == least)
        return;
    int at = 0;
    while (at < e->count && e->terms[at].step > fw_abs(step))
        at++;
    if (at == e->count || e->terms[at].step != fw_abs(step)) {
        for (int i = e->count++; i > at; i--)
            e->terms[i] = e->terms[i - 1];
        e->terms[at] = (term){.step = fw_abs(step)};
    }
    e->terms[at].most += most - least;
}

// NOLINTNEXTLINE(misc-no-recursion): at most MAX_TERMS deep.
static bool search(equation *e, int at, int64_t target) {
    const term *here = &e->terms[at];
    if (target < 0 || target > here->reach)
        return false;
    if (at == e->count)
        return true;
    if (target % here->divisor != 0)
        return false;
    const int64_t last = fw_min(here->most, target / here->step);
    for (int64_t x = fw_ceil_div(target - here[1].reach, here->step); x <= last; x++)
        if (++e->tries > MAX_TRIES || search(e, at + 1, target - x * here->step))
            return true;
    return false;
}

static bool solvable(equation *e) {
    for (int at = e->count - 1; at >= 0; at--) {
        term *here = &e->terms[at];
        here->reach = here[1].reach + here->step * here->most;
        here->divisor = gcd(here->step, here[1].divisor);
    }
    return search(e, 0, e->target);
}

// Whether each axis steps over all that the axes of smaller stride span, as in any slice.
static bool is_nested(const fw_tensor *tensor) {
    for (int axis = 0; axis < tensor->rank; axis++) {
        const int64_t stride = fw_abs(tensor->strides[axis]);
        int64_t inside = 0;
        for (int other = 0; other < tensor->rank; other++)
            if (other != axis && fw_abs(tensor->strides[other]) <= stride)
                inside += fw_abs(tensor->strides[other]) * (tensor->sizes[other] - 1);
        if (tensor->sizes[axis] > 1 && stride <= inside)
            return false;
    }
    return true;
}

bool fw_overlaps_itself(const fw_tensor *tensor) {
    if (is_nested(tensor))
        return false;
    // Two indices first differ along some axis, and may differ either way along the later ones.
    for (int first = 0; first < tensor->rank; first++) {
        if (tensor->sizes[first] == 1)
            continue;
        equation e = {.target = 0};
        for (int axis = first; axis < tensor->rank; axis++) {
            const int64_t most = tensor->sizes[axis] - 1;
            add_term(&e, tensor->strides[axis], axis == first ? 1 : -most, most);
        }
        if (solvable(&e))
            return true;
    }
    return false;
}

bool fw_overlap(const fw_tensor *a, const fw_tensor *b, int64_t distance) {
    const int64_t a_size = fw_size_of(a->dtype), b_size = fw_size_of(b->dtype);
    equation e = {.target = distance};
    for (int axis = 0; axis < a->rank; axis++)
        add_term(&e, a->strides[axis] * a_size, 0, a->sizes[axis] - 1);
    for (int axis = 0; axis < b->rank; axis++)
        add_term(&e, -b->strides[axis] * b_size, 0, b->sizes[axis] - 1);
    // The place within the two elements, in the largest unit that both are made of.
    const int64_t unit = gcd(gcd(a_size, b_size), fw_abs(distance));
    add_term(&e, unit, 1 - b_size / unit, a_size / unit - 1);
    return solvable(&e);
}
