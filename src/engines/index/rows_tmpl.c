#include "engines/index/rows.h"

#define GROUP_BYTES 64
#include "simd/partial.h"

enum { PICKS_AHEAD = 16, MOST_VECTORS = 8 };

// What each copy of the loop has as constants.
typedef struct {
    fw_dtype storage;
    fw_move combination;
    int vectors; // 0 stands for a part of one.
} method;

// NULL for a pick that is skipped or stray. `*valid` tells them apart.
FW_INLINE const char *find_row(const fw_row_sum *sum, int64_t place, int64_t *pick, bool *valid) {
    *pick = fw_load_index(true, (const char *)&sum->picks[place]);
    if (__builtin_expect((uint64_t)*pick < (uint64_t)sum->rows && *pick != sum->skipped, 1))
        return sum->source + *pick * sum->source_step;
    *valid &= *pick == sum->skipped;
    return NULL;
}

// The address may be anything, so it is computed as a number.
FW_INLINE void prefetch_row(const fw_row_sum *sum, int64_t place, int64_t offset, int64_t bytes) {
    const uint64_t pick = sum->picks[fw_min(place + PICKS_AHEAD, sum->known - 1)];
    const uintptr_t row = (uintptr_t)sum->source + pick * sum->source_step + offset;
    for (int64_t line = 0; line < bytes; line += FW_ALIGNMENT)
        __builtin_prefetch((const void *)(row + line)); // NOLINT(performance-no-int-to-ptr)
}

FW_INLINE real combine(fw_move combination, real total, real x, real weight) {
    switch (combination) {
    case FW_ADD: return multiply_add(weight, x, total);
    case FW_MULTIPLY: return total * x;
    case FW_MAXIMUM: return maximum(total, x);
    default: return minimum(total, x);
    }
}

// The last vector ends with the columns, and so may overlap the one before.
FW_INLINE int64_t offset_of(method how, int part, int64_t columns) {
    return (part == how.vectors - 1 ? columns - LANES : (int64_t)part * LANES) *
           size_in(how.storage);
}

FW_INLINE real load_columns(method how, const char *row, int part, int64_t columns) {
    return how.vectors ? load(how.storage, row + offset_of(how, part, columns))
                       : load_first(how.storage, row, columns);
}

// Makes `columns` of one target, from the picks between these two places.
FW_INLINE void combine_run(method how, const fw_row_sum *sum, char *target, int64_t first,
                           int64_t end, int64_t at, int64_t columns, bool *valid) {
    const int vectors = how.vectors ? how.vectors : 1;
    const int64_t size = size_in(how.storage), weight_step = sum->weights != NULL;
    const lane scale = (lane)sum->scale,
               *weights = weight_step ? (const lane *)sum->weights : &scale;
    const real identity = splat((lane)fw_identity_of(how.combination));
    real totals[MOST_VECTORS];
    EACH(i, vectors)
    totals[i] = sum->overwrites ? identity : load_columns(how, target, i, columns);
    for (int64_t k = first, pick = 0; k < end; k++) {
        const char *row = find_row(sum, k, &pick, valid);
        prefetch_row(sum, k, at, vectors * size * LANES);
        if (__builtin_expect(!row, 0))
            continue;
        const real weight = splat(weights[k * weight_step]);
        EACH(i, vectors)
        totals[i] =
            combine(how.combination, totals[i], load_columns(how, row + at, i, columns), weight);
    }
    if (sum->divisor != 1)
        EACH(i, vectors) totals[i] /= (lane)sum->divisor;
    if (how.vectors) {
        EACH(i, vectors) store(how.storage, target + offset_of(how, i, columns), totals[i]);
    } else if (how.storage == REAL_DTYPE) {
        store_first(target, totals[0], columns);
    } else {
        const real last = totals[0];
        for (int64_t i = 0; i < columns; i++)
            store_lane(how.storage, target + i * size, LANE(last, i));
    }
}

FW_INLINE void combine_columns(method how, const fw_row_sum *sum, int64_t first, int64_t columns,
                               bool *valid) {
    const int64_t size = size_in(how.storage), at = first * size, one_run[] = {0, sum->count},
                  *bounds = sum->bounds ? sum->bounds : one_run;
    for (int64_t line = 0; !sum->bounds && line < columns * size; line += FW_ALIGNMENT)
        __builtin_prefetch(sum->next_target + at + line, 1);
    for (int64_t run = 0; run < (sum->bounds ? sum->count : 1); run++)
        combine_run(how, sum, sum->target + run * sum->length * size + at, bounds[run],
                    bounds[run + 1], at, columns, valid);
}

FW_INLINE bool combine_as(fw_dtype storage, fw_move combination, const fw_row_sum *sum) {
    bool valid = true;
    if (sum->length < LANES) {
        combine_columns((method){storage, combination, 0}, sum, 0, sum->length, &valid);
        return valid;
    }
    // Each sweep of the picks takes several vectors, and leaves no columns or at least one vector.
    for (int64_t i = 0, columns = 0; i < sum->length; i += columns) {
        const int64_t left = sum->length - i, spare = left % LANES != 0,
                      whole = (left + LANES - 1) / LANES;
        const bool wide = whole == MOST_VECTORS || whole - spare > MOST_VECTORS;
        const int64_t vectors = wide ? MOST_VECTORS : whole <= 4 ? whole : 4 - (whole - spare == 4);
        columns = fw_min(left, vectors * LANES);
        if (vectors == MOST_VECTORS)
            combine_columns((method){storage, combination, MOST_VECTORS}, sum, i, columns, &valid);
        else if (vectors == 4)
            combine_columns((method){storage, combination, 4}, sum, i, columns, &valid);
        else if (vectors == 3)
            combine_columns((method){storage, combination, 3}, sum, i, columns, &valid);
        else if (vectors == 2)
            combine_columns((method){storage, combination, 2}, sum, i, columns, &valid);
        else
            combine_columns((method){storage, combination, 1}, sum, i, columns, &valid);
    }
    return valid;
}

static bool combine_rows(const fw_row_sum *restrict sum) {
    const fw_dtype storage = ANY_STORAGE(sum->storage);
    switch (sum->combination) {
    case FW_ADD: return FOR_VECTOR_STORAGE(storage, combine_as, FW_ADD, sum);
    case FW_MULTIPLY: return combine_as(storage, FW_MULTIPLY, sum);
    case FW_MAXIMUM: return combine_as(storage, FW_MAXIMUM, sum);
    default: return combine_as(storage, FW_MINIMUM, sum);
    }
}

// A lane holds its winner's place in a stretch of picks, which is short enough for a float.
static bool find_largest(const fw_row_sum *sum, int64_t *winners) {
    enum { STRETCH = 256 };
    const fw_dtype storage = ANY_STORAGE(sum->storage);
    const int64_t size = size_in(storage);
    int64_t picks[STRETCH];
    bool valid = true;
    for (int64_t first = 0; first < sum->length; first += LANES) {
        const int64_t left = fw_min(sum->length - first, LANES);
        real best = splat(0);
        mask unset = unless((mask){0});
        memset(winners + first, 0, left * sizeof *winners);
        for (int64_t done = 0; done < sum->count; done += STRETCH) {
            real places = splat(-1);
            for (int64_t k = 0; k < fw_min(STRETCH, sum->count - done); k++) {
                const char *row = find_row(sum, done + k, &picks[k], &valid);
                if (!row)
                    continue;
                const real x = load_first(storage, row + first * size, left);
                const mask wins = unset | (x > best);
                best = choose(wins, x, best);
                places = choose(wins, splat((lane)k), places);
                unset = (mask){0};
            }
            for (int64_t i = 0; i < left; i++)
                if (LANE(places, i) >= 0)
                    winners[first + i] = picks[(int)LANE(places, i)];
        }
        for (int64_t i = 0; i < left; i++)
            store_lane(storage, sum->target + (first + i) * size, LANE(best, i));
    }
    return valid;
}

static bool dot_rows(const fw_row_sum *sum, char *dots) {
    const fw_dtype storage = ANY_STORAGE(sum->storage);
    const int64_t size = size_in(storage);
    bool valid = true;
    for (int64_t k = 0, pick = 0; k < sum->count; k++) {
        const char *row = find_row(sum, k, &pick, &valid);
        real totals[REALS] = {0};
        prefetch_row(sum, k, 0, fw_min(sum->length * size, INT64_C(4) * FW_ALIGNMENT));
        for (int64_t first = 0; row && first < sum->length; first += GROUP) {
            EACH(i, REALS) {
                const int64_t at = first + (int64_t)i * LANES, left = sum->length - at;
                if (left > 0)
                    totals[i] =
                        multiply_add(load_first(storage, row + at * size, left),
                                     load_first(storage, sum->target + at * size, left), totals[i]);
            }
        }
        ((lane *)dots)[k] = fold_group(totals, plus);
    }
    return valid;
}

const fw_row_kernels FW_VARIANT(fw_row_variants) = {combine_rows, find_largest, dot_rows};
