// Sorting a long line on many threads: its chunks are dealt into buckets by their digits' highest
// bits, and then each bucket is sorted in the cache.
#include <string.h>

#include "core/steps.h"
#include "ops/sort/sort.h"

enum { BUCKET_BITS = 11, BUCKETS = 1 << BUCKET_BITS, PIECE = 1024 };

// One task: a chunk of a line, and what all of that line's tasks share.
typedef struct {
    const fw_sort_state *state;
    fw_sort_job job;
    int64_t number, first, end;
    fw_key_range *ranges;
    uint32_t (*counts)[BUCKETS];
    fw_item *items, *spare;
    fw_key_scale scale;
    int bucket_shift;
} chunk;

static chunk find_chunk(const fw_plan *plan, char *const *data, const fw_tasks *tasks,
                        int64_t task) {
    const fw_sort_state *state = plan->state;
    const int64_t line = task / state->chunks.count, number = task % state->chunks.count,
                  first = number * state->chunks.length;
    fw_patch patch = {&state->others, line, .end = line + 1};
    fw_next_patch(&patch);
    return (chunk){state,
                   fw_sort_job_at(plan, data, patch.offsets),
                   number,
                   first,
                   first + fw_piece_length(&state->chunks, number),
                   (fw_key_range *)(tasks->commons + state->ranges) + task - number,
                   (uint32_t(*)[BUCKETS])(tasks->commons + state->counts) + task - number,
                   (fw_item *)(tasks->commons + state->items) + line * state->line.size,
                   .spare = (fw_item *)(tasks->commons + state->spare) + line * state->line.size};
}

static void find_scale(chunk *own) {
    fw_key_range all = own->ranges[0];
    for (int64_t i = 1; i < own->state->chunks.count; i++) {
        all.least = own->ranges[i].least < all.least ? own->ranges[i].least : all.least;
        all.most = own->ranges[i].most > all.most ? own->ranges[i].most : all.most;
    }
    own->scale = fw_scale_for(all);
    own->bucket_shift =
        (int)fw_max(fw_bit_length(all.most - all.least) - own->scale.shift - BUCKET_BITS, 0);
}

// Where each bucket's items from chunk `number` go, and after the last bucket the end.
static void find_starts(const chunk *own, int64_t number, uint32_t *starts) {
    uint32_t totals[BUCKETS] = {0}, before = 0;
    for (int64_t i = 0; i < own->state->chunks.count; i++) {
        if (i == number)
            memcpy(starts, totals, sizeof totals);
        for (int bucket = 0; bucket < BUCKETS; bucket++)
            totals[bucket] += own->counts[i][bucket];
    }
    for (int bucket = 0; bucket < BUCKETS; before += totals[bucket++])
        starts[bucket] += before;
    starts[BUCKETS] = before;
}

// Adds 1 to the place of each element's bucket, having put it there if it `deals`.
FW_INLINE void pass_over(const chunk own, bool deals, uint32_t *places) {
    uint32_t digits[PIECE];
    for (int64_t first = own.first; first < own.end; first += PIECE) {
        const int64_t count = fw_min(PIECE, own.end - first);
        own.state->kernels->digits(&own.job.line, first, count, own.scale, digits);
        for (int64_t i = 0; i < count && !deals; i++)
            places[digits[i] >> own.bucket_shift]++;
        fw_item items[PIECE];
        for (int64_t i = 0; i < count && deals; i++)
            items[i] = fw_make_item(digits[i], first + i);
        if (deals)
            fw_deal_all(own.items, places, items, count, 0, 32 + own.bucket_shift, BUCKETS - 1);
    }
}

typedef enum { MEASURE, COUNT, DEAL, SORT } phase;

static void run_phase(phase now, const fw_plan *plan, char *const *data, fw_tasks *tasks) {
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        chunk own = find_chunk(plan, data, tasks, task);
        uint32_t starts[BUCKETS + 1] = {0};
        if (now == MEASURE) {
            own.ranges[own.number] =
                own.state->kernels->range(&own.job.line, own.first, own.end - own.first);
            continue;
        }
        find_scale(&own);
        if (now == COUNT) {
            pass_over(own, false, memset(own.counts[own.number], 0, sizeof *own.counts));
            continue;
        }
        find_starts(&own, now == DEAL ? own.number : 0, starts);
        if (now == DEAL)
            pass_over(own, true, starts);
        // A bucket belongs to the chunk in which its results start.
        for (int bucket = 0; bucket < BUCKETS && now == SORT; bucket++) {
            const int64_t first = starts[bucket], count = starts[bucket + 1] - first;
            if (count > 0 && first >= own.first && first < fw_min(own.end, own.state->kept))
                fw_finish_items(own.state, &own.job, own.scale, own.items + first,
                                own.spare + first, first, count);
        }
    }
}

static void measure(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace) {
    (void)workspace;
    run_phase(MEASURE, plan, data, tasks);
}

static void count(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace) {
    (void)workspace;
    run_phase(COUNT, plan, data, tasks);
}

static void deal(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace) {
    (void)workspace;
    run_phase(DEAL, plan, data, tasks);
}

static void sort(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace) {
    (void)workspace;
    run_phase(SORT, plan, data, tasks);
}

fw_status fw_schedule_shared_lines(fw_plan *plan) {
    enum { SHORTEST_CHUNK = 32768, MOST_CHUNKS = 64 };
    static fw_kernel *const phases[] = {measure, count, deal, sort};
    fw_sort_state *state = plan->state;
    const int64_t length = state->line.size, elements = plan->spans[0].count;
    state->chunks =
        fw_cut_axis(length, fw_ceil_div(length, fw_min(length / SHORTEST_CHUNK, MOST_CHUNKS)), 1);
    const int64_t tasks = elements / length * state->chunks.count;
    state->ranges = fw_reserve_commons(plan, tasks * (int64_t)sizeof(fw_key_range));
    state->counts = fw_reserve_commons(plan, tasks * BUCKETS * (int64_t)sizeof(uint32_t));
    state->items = fw_reserve_commons(plan, elements * (int64_t)sizeof(fw_item));
    state->spare = fw_reserve_commons(plan, elements * (int64_t)sizeof(fw_item));
    for (size_t i = 0; i < FW_COUNT(phases); i++)
        FW_TRY(fw_add_kernel(plan, phases[i], tasks, elements << i));
    return FW_OK;
}
