// The inspection adds up each chunk of counts. Prefix sums then say where a chunk's results go.
#include "engines/index/repeat.h"

#include <inttypes.h>

#include "base/status.h"
#include "engines/index/indices.h"
#include "loops/partition.h"

enum { CHUNK = 4096, AT_ONCE = 4 };

static int64_t chunk_length(const fw_job *job, int64_t chunk) {
    return fw_min(CHUNK, job->spans[0].count - chunk * CHUNK);
}

static int64_t count_chunks(const fw_job *job) { return fw_ceil_div(job->spans[0].count, CHUNK); }

// A sum is -1 if a count is negative, or so large that it could overflow.
static void add_chunks(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    (void)workspace;
    for (int64_t chunk = 0; fw_next_task(tasks, &chunk);) {
        const uint64_t *counts = (const uint64_t *)data[0] + chunk * CHUNK;
        uint64_t sum = 0, bits = 0;
        for (int64_t i = 0, length = chunk_length(job, chunk); i < length; i++) {
            sum += counts[i];
            bits |= counts[i];
        }
        ((int64_t *)tasks->shared)[chunk + 1] = bits > INT64_MAX / CHUNK ? -1 : (int64_t)sum;
    }
}

static void find_starts(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    int64_t *starts = (int64_t *)tasks->shared, chunk = 0;
    const int64_t wanted = job->spans[1].count, chunks = count_chunks(job);
    (void)data, (void)workspace;
    if (!fw_claim_tasks(tasks))
        return;
    for (starts[0] = 0;
         chunk < chunks && (uint64_t)starts[chunk + 1] <= (uint64_t)(wanted - starts[chunk]);
         chunk++)
        starts[chunk + 1] += starts[chunk];
    if (chunk == chunks && starts[chunks] == wanted)
        return;
    (void)FW_FAIL(job, FW_ERROR_VALUE, "`%s` must not be negative, and must add up to %" PRId64,
                  job->tensor_names[0], wanted);
    tasks->finding = FW_INVALID;
}

// Writing a few whatever the count spares a branch that could not be predicted. False if the counts
// have changed.
static bool list_chunk(const int64_t *counts, int64_t first, int64_t length, int64_t *to,
                       const int64_t *end) {
    for (int64_t position = first; position < first + length; position++) {
        const uint64_t count = fw_load_index(true, (const char *)&counts[position]),
                       room = end - to;
        if (count <= AT_ONCE && room >= AT_ONCE) {
            for (int i = 0; i < AT_ONCE; i++)
                to[i] = position;
        } else if (count <= room) {
            for (uint64_t i = 0; i < count; i++)
                to[i] = position;
        } else {
            return false;
        }
        to += count;
    }
    return to == end;
}

static void run(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const int64_t *starts = (const int64_t *)tasks->shared;
    int64_t *result = (int64_t *)data[1];
    (void)workspace;
    for (int64_t chunk = 0; fw_next_task(tasks, &chunk);)
        if (!list_chunk((const int64_t *)data[0], chunk * CHUNK, chunk_length(job, chunk),
                        result + starts[chunk], result + starts[chunk + 1]))
            tasks->finding = FW_INVALID;
}

fw_status fw_schedule_repeat(fw_job *job) {
    const int64_t count = job->spans[0].count, chunks = count_chunks(job);
    fw_reserve(&job->shared_size, (chunks + 1) * (int64_t)sizeof(int64_t));
    FW_TRY(fw_add_pass(job, (fw_pass){add_chunks, chunks, count, .inspects = 1}));
    FW_TRY(fw_add_pass(job, (fw_pass){find_starts, 1, chunks, .inspects = 1}));
    return fw_add_pass(job, (fw_pass){run, chunks, .cost = 2 * (count + job->spans[1].count)});
}
