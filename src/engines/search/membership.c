// One task puts the searched values in a hash table with linear probing, and all workers look up.
#include <string.h>

#include "base/dtype.h"
#include "engines/search/search.h"

enum {
    TASK = 4096,
    LOOKUP_COST = 4,
    // A table that fits the cache is kept nearly empty, so that the first probe mostly settles it.
    SPARSE_SLOTS = 1 << 15,
    SPARSE_SPREAD = 32,
};

// An empty slot holds 0, so the word before the slots says whether that key is a member.
typedef struct {
    uint64_t has_zero, slots[];
} table;

// Equal values have equal keys. A NaN is never put in, so its key finds nothing.
FW_INLINE uint64_t key_of(fw_dtype dtype, const char *values, int64_t i, bool *is_nan) {
    *is_nan = false;
    if (fw_is_integral(dtype))
        return dtype == FW_INT32 ? ((const int32_t *)values)[i] : ((const int64_t *)values)[i];
    const double value =
        dtype == FW_FLOAT32 ? ((const float *)values)[i] : ((const double *)values)[i];
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    *is_nan = __builtin_isnan(value);
    return value == 0 ? 0 : bits;
}

static int slot_bits(const fw_job *job) {
    const int64_t count = job->spans[FW_SEARCHED].count,
                  wanted = fw_max(
                      2 * count, fw_min(SPARSE_SPREAD * fw_min(count, SPARSE_SLOTS), SPARSE_SLOTS));
    return 64 - __builtin_clzll(fw_max(wanted - 1, 1));
}

// The slot that has the key, or else the empty one where it would go. The hash is Fibonacci's,
// after a fold that brings a float's high bits down.
FW_INLINE uint64_t *find_slot(table *set, int bits, uint64_t key) {
    uint64_t slot = (key ^ key >> 32) * UINT64_C(0x9E3779B97F4A7C15) >> (64 - bits);
    while (fw_min((int64_t)(set->slots[slot] != 0), (int64_t)(set->slots[slot] != key)))
        slot = (slot + 1) & ((UINT64_C(1) << bits) - 1);
    return &set->slots[slot];
}

static void fill_table(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    table *set = (table *)tasks->shared;
    const int bits = slot_bits(job);
    (void)workspace;
    if (!fw_claim_tasks(tasks))
        return;
    memset(set, 0, sizeof *set + (sizeof *set->slots << bits));
    for (int64_t i = 0; i < job->spans[FW_SEARCHED].count; i++) {
        bool is_nan = false;
        const uint64_t key = key_of(job->tensors[FW_SEARCHED].dtype, data[FW_SEARCHED], i, &is_nan);
        set->has_zero |= key == 0;
        if (!is_nan)
            *find_slot(set, bits, key) = key;
    }
}

FW_INLINE void look_up_as(fw_dtype dtype, const fw_job *job, char *const *data, fw_tasks *tasks) {
    table *set = (table *)tasks->shared;
    const int bits = slot_bits(job);
    const bool inverts = *(const bool *)job->state, has_zero = set->has_zero;
    const char *values = data[FW_SOUGHT];
    bool *found = (bool *)data[FW_FOUND], is_nan = false;
    while (fw_claim_tasks(tasks)) {
        const int64_t end = fw_min(tasks->end * TASK, job->spans[FW_SOUGHT].count);
        for (int64_t i = tasks->begin * TASK; i < end; i++) {
            const uint64_t key = key_of(dtype, values, i, &is_nan);
            found[i] = ((*find_slot(set, bits, key) != 0) | (has_zero & (key == 0))) != inverts;
        }
    }
}

static void look_up(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    (void)workspace;
    FW_FOR_SEARCH_DTYPE(job->tensors[FW_SOUGHT].dtype, look_up_as, job, data, tasks);
}

fw_status fw_schedule_membership(fw_job *job) {
    const int64_t count = job->spans[FW_SOUGHT].count;
    fw_reserve(&job->shared_size, (int64_t)(sizeof(table) + (sizeof(uint64_t) << slot_bits(job))));
    FW_TRY(fw_add_pass(job, (fw_pass){fill_table, 1, .cost = job->spans[FW_SEARCHED].count}));
    return fw_add_pass(job,
                       (fw_pass){look_up, fw_ceil_div(count, TASK), .cost = LOOKUP_COST * count});
}
