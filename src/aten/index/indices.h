// Reading indices, and checking them all before anything is written.
//
// Another thread may change them afterwards. So a kernel loads each once, and checks it again. At
// one that is out of range it sets its tasks' `finding` to FW_INVALID, and the call fails.
#pragma once

#include "aten/steps.h"
#include "base/dtype.h"
#include "loops/iterator.h"

enum { FW_INDEX_DTYPES = 1 << FW_INT32 | 1 << FW_INT64 };

// The load is volatile, or the compiler could repeat it between the check and the use.
FW_INLINE int64_t fw_load_index(bool wide, const char *index) {
    return wide ? *(const volatile int64_t *)index : *(const volatile int32_t *)index;
}

FW_INLINE bool fw_is_stray(int64_t index, uint64_t last) {
    return __builtin_expect((uint64_t)index > last, 0);
}

// How indices become offsets: a negative one has `wrap` added. It must then be from 0 to `last`,
// and counts `bytes`.
typedef struct {
    int64_t bytes, wrap;
    uint64_t last;
    bool wide; // They are int64, and not int32.
} fw_index_scale;

// For indices into an axis of `indexed`.
static inline fw_index_scale fw_scale_along(const fw_tensor *indexed, int axis, bool wraps,
                                            const fw_tensor *indices) {
    return (fw_index_scale){indexed->strides[axis] * fw_size_of(indexed->dtype),
                            wraps ? indexed->sizes[axis] : 0, indexed->sizes[axis] - 1,
                            indices->dtype == FW_INT64};
}

// What a tensor's indices are for.
typedef struct {
    int axis;
    int64_t size;
    bool wraps; // A negative one counts from the end.
} fw_index_range;

// The first member of the state of a driver whose `inspect` is fw_inspect_indices(). It starts
// NULL.
typedef struct fw_index_check *fw_index_checks;

fw_status fw_add_index_check(fw_plan *plan, int tensor, fw_index_range range);

fw_finding fw_inspect_indices(const fw_plan *plan, char *const *data, fw_tasks *tasks,
                              char *workspace);

// The last step of an `infer`, once the result is described.
void fw_end_index_inference(fw_plan *plan);

// A view of rank 1 or more: a tensor of rank 0 counts as one element.
fw_view fw_vector_view(const fw_plan *plan, int tensor);

// Checks that `index` has the rank of `other`, and is no longer along any axis but `exempt`.
fw_status fw_check_fits_within(const fw_plan *plan, int index, int other, int exempt);

// Turns a view of a vector into one of `shape` that runs along `axis`.
void fw_lay_along(fw_view *vector, const fw_tensor *shape, int axis);
