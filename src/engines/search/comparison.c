// Workers stop as soon as any has found a difference.
#include <string.h>

#include "base/element.h"
#include "engines/search/search.h"
#include "loops/cursor.h"

enum { TASK = 2048 };

// The compiler vectorises the dense loops.
FW_INLINE bool differ_as(fw_dtype dtype, const char *a, int64_t a_step, const char *b,
                         int64_t b_step, int64_t count) {
    int differences = 0;
    for (int64_t i = 0; i < count; i++, a += a_step, b += b_step) {
        if (dtype == FW_FLOAT32) {
            differences += *(const float *)a != *(const float *)b;
            continue;
        }
        const fw_scalar x = fw_load_element(dtype, a, 0), y = fw_load_element(dtype, b, 0);
        differences += fw_is_integral(dtype) ? x.integer != y.integer
                                             : (x.real != y.real) | (x.imaginary != y.imaginary);
    }
    return differences > 0;
}

static bool differ(fw_tile a, fw_tile b, int64_t count) {
    const int64_t size = fw_size_of(a.dtype), a_step = a.column_stride, b_step = b.column_stride;
    const bool dense = a_step == size && b_step == size;
    if (dense && fw_is_integral(a.dtype) && memcmp(a.data, b.data, count * size) == 0)
        return false;
    switch (a.dtype) {
    case FW_FLOAT32:
        return dense ? differ_as(FW_FLOAT32, a.data, sizeof(float), b.data, sizeof(float), count)
                     : differ_as(FW_FLOAT32, a.data, a_step, b.data, b_step, count);
    case FW_FLOAT64: return differ_as(FW_FLOAT64, a.data, a_step, b.data, b_step, count);
    case FW_BFLOAT16: return differ_as(FW_BFLOAT16, a.data, a_step, b.data, b_step, count);
    case FW_INT64: return differ_as(FW_INT64, a.data, a_step, b.data, b_step, count);
    default: return differ_as(a.dtype, a.data, a_step, b.data, b_step, count);
    }
}

static void run(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_dtype dtype = job->tensors[0].dtype;
    char *same = data[FW_FOUND];
    fw_cursor at;
    (void)workspace;
    for (int64_t task = 0; __atomic_load_n(same, __ATOMIC_RELAXED) && fw_next_task(tasks, &task);) {
        fw_seek_elements(&at, job->state, task * TASK,
                         fw_min((task + 1) * TASK, job->spans[0].count));
        while (fw_next_tile(&at))
            for (int64_t row = 0; row < at.rows; row++)
                if (differ(fw_shift_tile(fw_tile_at(&at, 0, data[0], dtype), row, 0),
                           fw_shift_tile(fw_tile_at(&at, 1, data[1], dtype), row, 0), at.columns))
                    __atomic_store_n(same, 0, __ATOMIC_RELAXED);
    }
}

fw_status fw_schedule_comparison(fw_job *job) {
    const int64_t count = job->spans[0].count;
    if (count == 0)
        return FW_OK;
    FW_TRY(fw_job_allocate(job, sizeof(fw_iterator), &job->state));
    fw_iterator_create(job->state, (const fw_tensor *[]){job->tensors, job->tensors + 1}, 2);
    return fw_add_pass(job, (fw_pass){run, fw_ceil_div(count, TASK), .cost = count});
}
