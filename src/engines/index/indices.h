// Reading indices, and checking them all before anything is written.
//
// Another thread may change them afterwards. So a kernel loads each once, and checks it again. At
// one that is out of range it sets its tasks' `finding` to FW_INVALID, and the call fails.
#pragma once

#include "base/dtype.h"
#include "runtime/job.h"

// What is done at each index. Those before FW_TAKE write the indexed tensor.
typedef enum {
    FW_REPLACE,
    FW_ADD,
    FW_MULTIPLY,
    FW_MAXIMUM, // A NaN beats any number, here and in a minimum.
    FW_MINIMUM,
    FW_TAKE,
    FW_TAKE_OFFSETS,
} fw_move;

// The float that a combination leaves any other as it is with.
FW_INLINE double fw_identity_of(fw_move combination) {
    if (combination == FW_ADD || combination == FW_MULTIPLY)
        return combination == FW_MULTIPLY;
    return combination == FW_MAXIMUM ? -__builtin_inf() : __builtin_inf();
}

// In the place of an index that is left out.
#define FW_NONE_SKIPPED INT64_MIN

// The load is volatile, or the compiler could repeat it between the check and the use.
FW_INLINE int64_t fw_load_index(bool wide, const char *index) {
    return wide ? *(const volatile int64_t *)index : *(const volatile int32_t *)index;
}

FW_INLINE bool fw_is_stray(uint64_t index, uint64_t last) {
    return __builtin_expect(index > last, 0);
}

// How indices become offsets: a negative one has `wrap` added. It must then be from 0 to `last`,
// and counts `bytes`.
typedef struct {
    int64_t bytes, wrap;
    uint64_t last;
    bool wide; // They are int64, and not int32.
    int axis;  // For messages, or -1 if they need no inspection.
} fw_index_scale;

// For int64 offsets that an earlier node has made. They have either sign, and none is refused.
static inline fw_index_scale fw_offset_scale(int64_t bytes) {
    return (fw_index_scale){bytes, 0, UINT64_MAX, true, -1};
}

// For indices into an axis of `indexed`.
static inline fw_index_scale fw_scale_along(const fw_tensor *indexed, int axis, bool wraps,
                                            const fw_tensor *indices) {
    return (fw_index_scale){indexed->strides[axis] * fw_size_of(indexed->dtype),
                            wraps ? indexed->sizes[axis] : 0, indexed->sizes[axis] - 1,
                            indices->dtype == FW_INT64, axis};
}

// The first member of the state of a job that has indices. It starts NULL.
typedef struct fw_index_check *fw_index_checks;

// Adds a pass that inspects `count` inputs from `first` on, each of which has a scale.
fw_status fw_add_index_inspection(fw_job *job, int first, int count, const fw_index_scale *scales);

// A job that only does that, for its one tensor. Its state is the scale, which it copies.
fw_status fw_schedule_inspection(fw_job *job);
