#include "engines/distance/distance.h"

#include "base/dtype.h"
#include "base/tier.h"

FW_VARIANT_TABLE(fw_distance_kernels, fw_distance_variants, f32, f64);

// A task's rows share each strip of the second while it is in the cache.
enum { TASK_ROWS = 32, TASK_COLUMNS = 256 };

static int64_t count_terms(const fw_job *job, int64_t columns) {
    return fw_cost_of((double)job->spans[0].count * (double)columns);
}

static void measure(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_tensor *first = &job->tensors[0], *second = &job->tensors[1];
    const int64_t size = fw_size_of(first->dtype), rows = first->sizes[1],
                  columns = second->sizes[2],
                  across = fw_max(fw_ceil_div(columns, TASK_COLUMNS), 1),
                  down = fw_max(fw_ceil_div(rows, TASK_ROWS), 1);
    (void)workspace;
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        const int64_t batch = task / across / down, row = task / across % down * TASK_ROWS,
                      column = task % across * TASK_COLUMNS;
        fw_distance_variants[first->dtype][job->tier]->measure(&(fw_distance_block){
            job->state, data[0] + batch * rows * first->sizes[2] * size,
            data[1] + batch * second->strides[0] * size, data[2] + batch * rows * columns * size,
            first->sizes[2], columns, second->strides[1], row, fw_min(row + TASK_ROWS, rows),
            column, fw_min(column + TASK_COLUMNS, columns)});
    }
}

fw_status fw_schedule_distances(fw_job *job) {
    const int64_t *sizes = job->tensors[0].sizes, columns = job->tensors[1].sizes[2];
    return fw_add_pass(job, (fw_pass){measure,
                                      sizes[0] * fw_ceil_div(sizes[1], TASK_ROWS) *
                                          fw_ceil_div(columns, TASK_COLUMNS),
                                      .cost = count_terms(job, columns)});
}

static void differentiate(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_tensor *first = &job->tensors[0];
    const int64_t size = fw_size_of(first->dtype), depth = first->sizes[2],
                  columns = job->tensors[1].sizes[1];
    (void)workspace;
    for (int64_t row = 0; fw_next_task(tasks, &row);) {
        char *const own[] = {data[0] + row * depth * size,
                             data[1] + row / first->sizes[1] * columns * depth * size,
                             data[2] + row * columns * size, data[3] + row * columns * size,
                             data[4] + row * depth * size};
        fw_distance_variants[first->dtype][job->tier]->differentiate(
            ((const fw_distance *)job->state)->p, own, columns, depth);
    }
}

fw_status fw_schedule_distance_gradient(fw_job *job) {
    const int64_t *sizes = job->tensors[0].sizes;
    return fw_add_pass(job, (fw_pass){differentiate, sizes[0] * sizes[1],
                                      .cost = count_terms(job, job->tensors[1].sizes[1])});
}
