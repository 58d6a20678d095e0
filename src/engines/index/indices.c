#include "engines/index/indices.h"

#include <inttypes.h>

#include "base/status.h"
#include "loops/cursor.h"

enum { TASK = 4096 }; // Indices. Claims join tasks, so they may be small.

struct fw_index_check {
    struct fw_index_check *next;
    int tensor;
    fw_index_scale scale;
    fw_iterator walk;
    int64_t count;
};

// It has no comparison, and so vectorises anywhere.
FW_INLINE uint64_t sign_if_stray(int64_t index, fw_index_scale scale) {
    const uint64_t place = (uint64_t)index + scale.wrap;
    return place | (scale.wrap + scale.last - place);
}

FW_INLINE bool has_strays(bool wide, fw_tile tile, int64_t step, int64_t rows, int64_t columns,
                          fw_index_scale scale) {
    uint64_t signs = 0;
    for (int64_t row = 0; row < rows; row++) {
#pragma GCC unroll 4
        for (int64_t i = 0; i < columns; i++) {
            const char *index = tile.data + row * tile.row_stride + i * step;
            signs |= sign_if_stray(wide ? *(const int64_t *)index : *(const int32_t *)index, scale);
        }
    }
    return signs >> 63;
}

static bool is_in_range(const fw_job *job, fw_index_checks check, fw_tile tile, int64_t rows,
                        int64_t columns) {
    const fw_index_scale scale = check->scale;
    bool strays = false;
    if (scale.wide && tile.column_stride == sizeof(int64_t))
        strays = has_strays(true, tile, sizeof(int64_t), rows, columns, scale);
    else if (!scale.wide && tile.column_stride == sizeof(int32_t))
        strays = has_strays(false, tile, sizeof(int32_t), rows, columns, scale);
    else
        strays = has_strays(scale.wide, tile, tile.column_stride, rows, columns, scale);
    for (int64_t i = 0; strays && i < rows * columns; i++) {
        const int64_t index =
            fw_load_index(scale.wide, fw_shift_tile(tile, i / columns, i % columns).data);
        if (sign_if_stray(index, scale) >> 63) {
            (void)FW_FAIL(
                job, FW_ERROR_VALUE,
                "in `%s`, index %" PRId64 " is out of bounds for dimension %d with size %" PRId64,
                job->tensor_names[check->tensor], index, scale.axis, (int64_t)(scale.last + 1));
            return false;
        }
    }
    return true;
}

static void inspect(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    (void)workspace;
    while (fw_claim_tasks(tasks)) {
        for (fw_index_checks check = *(fw_index_checks *)job->state; check; check = check->next) {
            fw_cursor at;
            fw_seek_elements(&at, &check->walk, fw_min(tasks->begin * TASK, check->count),
                             fw_min(tasks->end * TASK, check->count));
            while (fw_next_tile(&at)) {
                if (!is_in_range(job, check, fw_tile_at(&at, 0, data[check->tensor], FW_INT64),
                                 at.rows, at.columns)) {
                    tasks->finding = FW_INVALID;
                    return;
                }
            }
        }
    }
}

fw_status fw_add_index_inspection(fw_job *job, int first, int count, const fw_index_scale *scales) {
    fw_pass pass = {.kernel = inspect};
    for (int tensor = first; tensor < first + count; tensor++) {
        const fw_tensor *index = &job->tensors[tensor];
        if (scales[tensor - first].axis < 0)
            continue;
        void *memory = NULL;
        FW_TRY(fw_job_allocate(job, sizeof(struct fw_index_check), &memory));
        fw_index_checks *checks = job->state, check = memory;
        check->next = *checks;
        *checks = check;
        check->tensor = tensor;
        check->scale = scales[tensor - first];
        check->walk.rank = 0;
        for (int axis = index->rank - 1; axis >= 0; axis--)
            if (index->strides[axis] != 0)
                fw_iterator_add(&check->walk,
                                &(fw_axis){index->sizes[axis],
                                           {index->strides[axis] * fw_size_of(index->dtype)}},
                                0);
        fw_iterator_finish(&check->walk);
        check->count = fw_iterator_count(&check->walk);
        pass.task_count = fw_max(pass.task_count, fw_ceil_div(check->count, TASK));
        pass.cost += check->count;
        pass.inspects |= 1U << tensor;
    }
    return fw_add_pass(job, pass);
}

fw_status fw_schedule_inspection(fw_job *job) {
    const fw_index_scale *scale = job->state;
    FW_TRY(fw_job_allocate(job, sizeof(fw_index_checks), &job->state));
    *(fw_index_checks *)job->state = NULL;
    return job->spans->count > 0 ? fw_add_index_inspection(job, 0, 1, scale) : FW_OK;
}
