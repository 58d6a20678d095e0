// Sorting a long line on many threads: its chunks are dealt into buckets by their digits' highest
// bits, and then each bucket is sorted in the cache.
//
// Another thread may change the line meanwhile. So the digits that are counted are kept, and those
// are the ones dealt. A digit outside the measured range wraps round into some bucket.
#include <string.h>

#include "engines/sort/lines.h"

enum {
    BUCKET_BITS = 11, // Dealing into more would thrash L1.
    BUCKETS = 1 << BUCKET_BITS,
    PIECE = 1024, // Elements whose digits are used while they are in L1.
    // Each chunk has all the buckets to count, so they are short only if workers would be idle.
    USUAL_CHUNK = 32768,
    SHORTEST_CHUNK = 4096,
    MOST_CHUNKS = 256,   // For each line: enough for any machine.
    SUMMED_BUCKETS = 64, // By one task: a few cache lines of each chunk's counts.
};

// A worker's workspace, before its histograms.
typedef struct {
    uint32_t starts[BUCKETS + 1];
    fw_item items[PIECE];
} buffers;

// One task: a chunk of a line, and what all of that line's tasks share.
typedef struct {
    const fw_sort_state *state;
    fw_sort_task task;
    int64_t number, first, end;
    fw_key_range *ranges;
    uint32_t (*counts)[BUCKETS];
    fw_item *items, *spare;
    uint32_t *digits; // They lie in `spare`, which is not needed until they have been dealt.
    fw_key_scale scale;
    int bucket_shift;
} chunk;

static chunk find_chunk(const fw_job *job, char *const *data, const fw_tasks *tasks, int64_t task) {
    const fw_sort_state *state = job->state;
    const int64_t line = task / state->chunks.count, number = task % state->chunks.count,
                  first = number * state->chunks.length;
    fw_item *spare = (fw_item *)(tasks->shared + state->spare) + line * state->line.size;
    return (chunk){state,
                   fw_find_sort_task(job, data, line),
                   number,
                   first,
                   first + fw_piece_length(&state->chunks, number),
                   (fw_key_range *)(tasks->shared + state->ranges) + task - number,
                   (uint32_t(*)[BUCKETS])(tasks->shared + state->counts) + task - number,
                   (fw_item *)(tasks->shared + state->items) + line * state->line.size,
                   spare,
                   .digits = (uint32_t *)spare};
}

static chunk find_measured_chunk(const fw_job *job, char *const *data, const fw_tasks *tasks,
                                 int64_t task) {
    chunk own = find_chunk(job, data, tasks, task);
    fw_key_range all = own.ranges[0];
    for (int64_t i = 1; i < own.state->chunks.count; i++) {
        all.least = own.ranges[i].least < all.least ? own.ranges[i].least : all.least;
        all.most = own.ranges[i].most > all.most ? own.ranges[i].most : all.most;
    }
    own.scale = fw_scale_for(all);
    own.bucket_shift =
        (int)fw_max(fw_bit_length(all.most - own.scale.least) - own.scale.shift - BUCKET_BITS, 0);
    return own;
}

// Where each bucket's items from chunk `number` go, and after the last bucket the end.
static uint32_t *find_starts(const chunk *own, int64_t number, buffers *work) {
    uint32_t before = 0;
    const uint32_t *totals = own->counts[own->state->chunks.count - 1];
    for (int bucket = 0; bucket < BUCKETS; before += totals[bucket++])
        work->starts[bucket] = before + (number ? own->counts[number - 1][bucket] : 0);
    work->starts[BUCKETS] = before;
    return work->starts;
}

static void measure(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    (void)workspace;
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        const chunk own = find_chunk(job, data, tasks, task);
        own.ranges[own.number] =
            own.state->kernels->range(&own.task.line, own.first, own.end - own.first);
    }
}

static void count_digits(uint32_t *restrict counts, const uint32_t *restrict digits, int64_t length,
                         int shift) {
    for (int64_t i = 0; i < length; i++)
        counts[digits[i] >> shift & (BUCKETS - 1)]++;
}

static void count(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    (void)workspace;
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        const chunk own = find_measured_chunk(job, data, tasks, task);
        uint32_t *counts = memset(own.counts[own.number], 0, sizeof *own.counts);
        for (int64_t first = own.first; first < own.end; first += PIECE) {
            const int64_t end = fw_min(first + PIECE, own.end);
            own.state->kernels->digits(&own.task.line, first, end - first, own.scale,
                                       own.digits + first);
            count_digits(counts, own.digits + first, end - first, own.bucket_shift);
        }
    }
}

// Adds to each chunk's counts those of the chunks before it.
static void accumulate(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    enum { PARTS = BUCKETS / SUMMED_BUCKETS };
    const int64_t chunks = ((const fw_sort_state *)job->state)->chunks.count;
    (void)workspace;
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        const chunk own = find_chunk(job, data, tasks, task / PARTS * chunks);
        for (int64_t i = 1, first = task % PARTS * SUMMED_BUCKETS; i < chunks; i++)
            for (int64_t bucket = first; bucket < first + SUMMED_BUCKETS; bucket++)
                own.counts[i][bucket] += own.counts[i - 1][bucket];
    }
}

static void deal(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    buffers *work = (buffers *)workspace;
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        const chunk own = find_measured_chunk(job, data, tasks, task);
        uint32_t *places = find_starts(&own, own.number, work);
        for (int64_t first = own.first; first < own.end; first += PIECE) {
            const int64_t length = fw_min(PIECE, own.end - first);
            for (int64_t i = 0; i < length; i++)
                work->items[i] = fw_make_item(own.digits[first + i], first + i);
            fw_deal_all(own.items, places, work->items, length, 0, 32 + own.bucket_shift,
                        BUCKETS - 1);
        }
    }
}

static void sort(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        const chunk own = find_measured_chunk(job, data, tasks, task);
        const uint32_t *starts = find_starts(&own, 0, (buffers *)workspace);
        uint32_t *histograms = (uint32_t *)(workspace + own.state->histograms);
        // A bucket belongs to the chunk in which its results start.
        for (int bucket = 0; bucket < BUCKETS; bucket++) {
            const int64_t first = starts[bucket], length = starts[bucket + 1] - first;
            const int64_t kept = fw_min(length, own.state->kept - first);
            if (kept <= 0 || first < own.first || first >= own.end)
                continue;
            fw_order_items(own.state->kernels, &own.task.line, own.scale, own.items + first,
                           (fw_sort_scratch){own.spare + first, histograms}, length, kept);
            fw_write_items(own.state, &own.task, false, own.items + first, first, kept);
        }
    }
}

fw_status fw_schedule_buckets(fw_job *job, int workers) {
    fw_sort_state *state = job->state;
    const int64_t length = state->line.size, elements = job->spans[0].count,
                  lines = elements / length,
                  piece = fw_task_size(elements, workers, SHORTEST_CHUNK, USUAL_CHUNK);
    state->chunks =
        fw_partition_axis(length, fw_ceil_div(length, fw_min(length / piece, MOST_CHUNKS)), 1);
    const int64_t tasks = lines * state->chunks.count;
    state->ranges = fw_reserve(&job->shared_size, tasks * (int64_t)sizeof(fw_key_range));
    state->counts = fw_reserve(&job->shared_size, tasks * BUCKETS * (int64_t)sizeof(uint32_t));
    state->items = fw_reserve(&job->shared_size, elements * (int64_t)sizeof(fw_item));
    state->spare = fw_reserve(&job->shared_size, elements * (int64_t)sizeof(fw_item));
    fw_reserve(&job->workspace_size, sizeof(buffers));
    state->histograms = fw_reserve(&job->workspace_size, fw_histogram_bytes(length));
    FW_TRY(fw_add_pass(job, (fw_pass){measure, tasks, .cost = elements}));
    FW_TRY(fw_add_pass(job, (fw_pass){count, tasks, .cost = 2 * elements}));
    FW_TRY(fw_add_pass(
        job, (fw_pass){accumulate, lines * (BUCKETS / SUMMED_BUCKETS), .cost = tasks * BUCKETS}));
    FW_TRY(fw_add_pass(job, (fw_pass){deal, tasks, .cost = 4 * elements}));
    return fw_add_pass(job, (fw_pass){sort, tasks, .cost = 8 * elements});
}
