#include "loops/remap.h"

#include "base/dtype.h"
#include "loops/gather.h"
#include "loops/iterator.h"
#include "loops/tile.h"

enum {
    LINE_BYTES = 4096,       // With its tables, a line stays in L1.
    LONG_LINE_BYTES = 32768, // Without them. The prefetchers need long runs.
    SHORT_LINE_BYTES = 128,  // A shorter line is mostly overhead, so it takes in the next axis.
    MIN_LINE_ITEMS = 16,
    MIN_SHEET_BYTES = 1024,
    MAX_SHEET_BYTES = 128 * 1024,
    BATCH = 128, // Lines per call of the kernel.
};

void fw_order_axes(fw_remap *remap) {
    fw_mapped_axis *axes = remap->axes;
    int rank = 0;
    for (int axis = 0; axis < remap->rank; axis++) {
        // An axis of one position stays only if it picks another than the first.
        if (axes[axis].map.out == 1 && fw_source(&axes[axis].map, 0) == 0)
            continue;
        const fw_mapped_axis moving = axes[axis];
        const int64_t stride = moving.map.out == 1 ? INT64_MAX : fw_abs(moving.to_stride);
        int at = rank++;
        for (; at > 0 && (axes[at - 1].map.out == 1 || fw_abs(axes[at - 1].to_stride) > stride);
             at--)
            axes[at] = axes[at - 1];
        axes[at] = moving;
    }
    int merged = 1;
    for (int axis = 1; axis < rank; axis++)
        if (!fw_merge_axes(&axes[merged - 1], &axes[axis]))
            axes[merged++] = axes[axis];
    remap->rank = merged;
}

static bool is_plain_copy(const fw_mapped_axis *axis, int64_t item_size) {
    return fw_is_identity(&axis->map) && axis->from_stride == item_size &&
           axis->to_stride == item_size;
}

void fw_schedule_remap(fw_plan *plan) {
    fw_remap *remap = plan->state;
    fw_mapped_axis *axes = remap->axes;
    fw_order_axes(remap);

    // Channels that are innermost on both sides move as one item.
    const int64_t element = remap->item_size = fw_size_of(plan->tensors[0].dtype);
    if (remap->rank > 1 && is_plain_copy(&axes[0], element) &&
        axes[0].map.out * element < LINE_BYTES) {
        remap->item_size *= axes[0].map.out;
        remap->rank--;
        for (int axis = 0; axis < remap->rank; axis++)
            axes[axis] = axes[axis + 1];
    }

    const bool long_copy = is_plain_copy(&axes[0], remap->item_size) &&
                           axes[0].map.out * remap->item_size >= LINE_BYTES;
    const int64_t line_bytes =
        long_copy || remap->item_size > FW_GATHER_MAX_ITEM ? LONG_LINE_BYTES : LINE_BYTES;
    const int64_t capacity = fw_max(line_bytes / remap->item_size, MIN_LINE_ITEMS);
    remap->line_items = remap->chunk = fw_min(axes[0].map.out, capacity);
    remap->line_rank = 1;
    while (remap->line_rank < remap->rank && remap->chunk == axes[remap->line_rank - 1].map.out) {
        const fw_mapped_axis *next = &axes[remap->line_rank];
        if (remap->line_items * remap->item_size >= SHORT_LINE_BYTES ||
            next->to_stride != remap->line_items * axes[0].to_stride)
            break;
        remap->chunk = fw_min(next->map.out, capacity / remap->line_items);
        remap->line_items *= remap->chunk;
        remap->line_rank++;
    }
    if (remap->line_rank == remap->rank)
        axes[remap->rank++] = (fw_mapped_axis){.map = fw_identity_map(1)};
    remap->lines = 1;
    for (int axis = remap->line_rank; axis < remap->rank; axis++)
        remap->lines *= axes[axis].map.out;

    plan->task_count = fw_ceil_div(axes[remap->line_rank - 1].map.out, remap->chunk) * remap->lines;
    plan->workspace_size = long_copy ? fw_gather_size(1, FW_GATHER_MAX_ITEM)
                                     : fw_gather_size(remap->line_items, remap->item_size);
    plan->cost = plan->spans[1].count;
}

// The pattern of the chunk that starts at position `first`.
static fw_gather make_pattern(const fw_remap *remap, int64_t first, char *workspace) {
    const fw_mapped_axis *inner = remap->axes, *last = inner + remap->line_rank - 1;
    const int64_t chunk = fw_min(remap->chunk, last->map.out - first);
    if (last == inner && is_plain_copy(inner, remap->item_size)) {
        fw_gather whole =
            fw_gather_create(workspace, 1, chunk * remap->item_size, chunk * remap->item_size);
        whole.offsets[0] = first * inner->from_stride;
        return whole;
    }
    fw_gather gather = fw_gather_create(workspace, remap->line_items / remap->chunk * chunk,
                                        remap->item_size, inner->to_stride);
    const fw_mapped_axis innermost = *inner;
    int64_t *offsets = gather.offsets, count = last == inner ? chunk : innermost.map.out;
    for (int64_t i = 0, begin = last == inner ? first : 0; i < count; i++)
        offsets[i] = fw_source(&innermost.map, begin + i) * innermost.from_stride;
    for (const fw_mapped_axis *axis = inner + 1; axis <= last; axis++) {
        const fw_mapped_axis along = *axis;
        const int64_t begin = axis == last ? first : 0, size = axis == last ? chunk : along.map.out;
        // Backwards, because every position is made from the first.
        for (int64_t position = size - 1; position >= 0; position--) {
            const int64_t offset = fw_source(&along.map, begin + position) * along.from_stride;
            for (int64_t i = 0; i < count; i++)
                offsets[position * count + i] = offsets[i] + offset;
        }
        count *= size;
    }
    return gather;
}

typedef struct {
    fw_tier tier;
    fw_gather gather;
    char *to;
    const char *from;
    fw_line lines[BATCH];
    int64_t count;
} line_queue;

static void flush(line_queue *queue) {
    fw_gather_lines(queue->tier, &queue->gather, queue->to, queue->from, queue->lines,
                    queue->count);
    queue->count = 0;
}

// Queues the lines at positions [begin, end) of an axis.
static void queue_lines(line_queue *queue, fw_mapped_axis axis, fw_line base, int64_t begin,
                        int64_t end) {
    while (begin < end) {
        const int64_t count = fw_min(end - begin, BATCH - queue->count);
        fw_line *lines = queue->lines + queue->count;
        for (int64_t i = begin; i < begin + count; i++)
            *lines++ = (fw_line){base.to + i * axis.to_stride,
                                 base.from + fw_source(&axis.map, i) * axis.from_stride};
        begin += count;
        queue->count += count;
        if (queue->count == BATCH)
            flush(queue);
    }
}

// A sheet is the lines along the first of their axes. One that repeats the sheet before it is
// copied whole, if it is dense and small enough to be in the cache still.
static void run_lines(const fw_remap *remap, line_queue *queue, int64_t begin, int64_t count) {
    const fw_mapped_axis *axes = remap->axes + remap->line_rank;
    const int rank = remap->rank - remap->line_rank;
    int64_t sizes[FW_MAX_REMAP_RANK] = {0}, index[FW_MAX_REMAP_RANK] = {0};
    for (int axis = 0; axis < rank; axis++)
        sizes[axis] = axes[axis].map.out;
    fw_unravel(begin, sizes, rank, index);
    const int64_t line_bytes = queue->gather.count * queue->gather.item_size,
                  sheet_bytes = line_bytes * sizes[0];
    const bool copies_sheets = queue->gather.to_stride == queue->gather.item_size &&
                               axes[0].to_stride == line_bytes && sheet_bytes >= MIN_SHEET_BYTES &&
                               sheet_bytes <= MAX_SHEET_BYTES;
    fw_line before = {0, 0};
    for (bool after_whole_sheet = false; count > 0; fw_advance(sizes, rank, index)) {
        fw_line base = {0, 0};
        for (int axis = 1; axis < rank; axis++) {
            base.to += index[axis] * axes[axis].to_stride;
            base.from += fw_source(&axes[axis].map, index[axis]) * axes[axis].from_stride;
        }
        const int64_t lines = fw_min(count, sizes[0] - index[0]);
        if (copies_sheets && after_whole_sheet && base.from == before.from) {
            flush(queue);
            fw_copy_tile(queue->tier, &(fw_tile){queue->to + base.to, FW_UINT8, 0, 1},
                         &(fw_tile){queue->to + before.to, FW_UINT8, 0, 1}, 1, lines * line_bytes);
        } else {
            queue_lines(queue, axes[0], base, index[0], index[0] + lines);
        }
        before = base;
        after_whole_sheet = lines == sizes[0];
        count -= lines;
        index[0] += lines - 1;
    }
    flush(queue);
}

// Tasks go through all the lines of one chunk before the next, so few patterns are made twice.
void fw_run_remap(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_remap *remap = plan->state;
    const int64_t lines = remap->lines;
    line_queue queue = {.tier = plan->tier, .from = data[0]};
    for (int64_t current = -1; fw_claim_tasks(tasks);) {
        for (int64_t task = tasks->begin, count = 0; task < tasks->end; task += count) {
            const int64_t first = task / lines * remap->chunk, line = task % lines;
            if (first != current) {
                current = first;
                queue.to = data[1] + first * remap->axes[remap->line_rank - 1].to_stride;
                queue.gather = make_pattern(remap, first, workspace);
                fw_gather_compile(plan->tier, &queue.gather, fw_min(lines - line, tasks->expected));
            }
            count = fw_min(lines - line, tasks->end - task);
            run_lines(remap, &queue, line, count);
        }
    }
}
