// A task is some neighbouring lines, which it takes a row at a time.
#include "engines/scan/extremes.h"

#include <string.h>

#include "base/dtype.h"
#include "loops/partition.h"

enum { WIDEST = 1024, NARROWEST = 64, TASK = 4096, ELEMENT_COST = 4 };

typedef struct {
    bool largest;
    fw_partition columns, outers;
} extremes_state;

typedef union {
    int64_t integer;
    float single;
    double wide;
} element;

FW_INLINE element load(fw_dtype dtype, const char *array, int64_t i) {
    element x = {0};
    memcpy(&x, array + i * fw_size_of(dtype), fw_size_of(dtype));
    return x;
}

FW_INLINE bool wins(fw_dtype dtype, bool largest, element x, element best) {
    const element high = largest ? x : best, low = largest ? best : x;
    if (dtype == FW_FLOAT32)
        return (high.single >= low.single) | (__builtin_isnan(x.single) != 0);
    if (dtype == FW_FLOAT64)
        return (high.wide >= low.wide) | (__builtin_isnan(x.wide) != 0);
    return high.integer >= low.integer;
}

// Each extreme holds for a stretch of the line. A branch predicts that, and a select would wait.
FW_INLINE void scan_line(fw_dtype dtype, bool largest, const char *x, char *extremes,
                         int64_t *places, int64_t length) {
    for (int64_t place = 0; place < length;) {
        const element best = load(dtype, x, place);
        const int64_t best_place = place;
        do {
            memcpy(extremes + place * fw_size_of(dtype), &best, fw_size_of(dtype));
            places[place++] = best_place;
        } while (place < length && !wins(dtype, largest, load(dtype, x, place), best));
    }
}

// The rows before are apart from these, so that the compiler may vectorise it.
FW_INLINE void scan_row(fw_dtype dtype, bool largest, const char *restrict x,
                        const char *restrict old_extremes, const int64_t *restrict old_places,
                        char *restrict extremes, int64_t *restrict places, int64_t place,
                        int64_t width) {
    for (int64_t i = 0; i < width; i++) {
        if (dtype == FW_FLOAT32) {
            const float own = ((const float *)x)[i], old = ((const float *)old_extremes)[i];
            const int32_t won =
                -wins(dtype, largest, (element){.single = own}, (element){.single = old});
            ((float *)extremes)[i] = won ? own : old;
            places[i] = old_places[i] ^ ((old_places[i] ^ place) & won);
            continue;
        }
        const element own = load(dtype, x, i), old = load(dtype, old_extremes, i);
        const int64_t won = -(int64_t)wins(dtype, largest, own, old);
        ((int64_t *)extremes)[i] = old.integer ^ ((old.integer ^ own.integer) & won);
        places[i] = old_places[i] ^ ((old_places[i] ^ place) & won);
    }
}

FW_INLINE void scan(fw_dtype dtype, bool largest, const char *x, char *extremes, int64_t *places,
                    int64_t length, int64_t inner, int64_t width) {
    const int64_t size = fw_size_of(dtype);
    if (inner == 1) {
        scan_line(dtype, largest, x, extremes, places, length);
        return;
    }
    memcpy(extremes, x, width * size);
    memset(places, 0, width * sizeof *places);
    for (int64_t place = 1, at = inner; place < length; place++, at += inner)
        scan_row(dtype, largest, x + at * size, extremes + (at - inner) * size, places + at - inner,
                 extremes + at * size, places + at, place, width);
}

FW_INLINE void run_as(fw_dtype dtype, const fw_job *job, char *const *data, fw_tasks *tasks) {
    const extremes_state *state = job->state;
    const int64_t length = job->tensors->sizes[1], inner = job->tensors->sizes[2];
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        const int64_t strip = task % state->columns.count, batch = task / state->columns.count,
                      width = fw_piece_length(&state->columns, strip);
        for (int64_t each = 0; each < fw_piece_length(&state->outers, batch); each++) {
            const int64_t at = (batch * state->outers.length + each) * length * inner +
                               strip * state->columns.length;
            char *x = data[0] + at * fw_size_of(dtype),
                 *extremes = data[1] + at * fw_size_of(dtype);
            if (state->largest)
                scan(dtype, true, x, extremes, (int64_t *)data[2] + at, length, inner, width);
            else
                scan(dtype, false, x, extremes, (int64_t *)data[2] + at, length, inner, width);
        }
    }
}

static void run(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    (void)workspace;
    switch (job->tensors->dtype) {
    case FW_INT64: run_as(FW_INT64, job, data, tasks); break;
    case FW_FLOAT32: run_as(FW_FLOAT32, job, data, tasks); break;
    default: run_as(FW_FLOAT64, job, data, tasks);
    }
}

fw_status fw_schedule_running_extremes(fw_job *job) {
    const int64_t *sizes = job->tensors->sizes, cost = ELEMENT_COST * job->spans[0].count;
    if (cost == 0)
        return FW_OK;
    const int64_t strips = fw_max(fw_ceil_div(fw_job_workers(job, cost), sizes[0]), 1);
    const extremes_state made = {
        *(const bool *)job->state,
        fw_partition_axis(sizes[2],
                          fw_even_length(fw_ceil_div(sizes[2], strips), WIDEST, NARROWEST), 1),
        fw_partition_axis(sizes[0], fw_ceil_div(TASK, sizes[1] * sizes[2]), 1)};
    FW_TRY(fw_job_allocate(job, sizeof made, &job->state));
    *(extremes_state *)job->state = made;
    return fw_add_pass(job, (fw_pass){run, made.columns.count * made.outers.count, .cost = cost});
}
