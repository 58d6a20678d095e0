#include "loops/remap.h"

#include "loops/gather.h"

enum {
    LINE_BYTES = 4096,       // With its tables, a line stays in L1.
    LONG_LINE_BYTES = 32768, // Without them. The prefetchers need long runs.
    SHORT_LINE_BYTES = 128,  // A shorter line is mostly overhead, so it takes in the next axis.
    MIN_LINE_ITEMS = 16,
    TRANSPOSED_ITEMS = 256,      // Each may take a cache line.
    MIN_PLANE_BYTES = 1024,      // A smaller plane is gathered as quickly as it is copied.
    MAX_PLANE_BYTES = 128 << 10, // A larger one has left the cache by then.
    BATCH = 128,                 // Lines per call of the kernel.
    MOST_LINE_AXES = 8,          // Each but the last at least doubles a short line.
};

typedef struct {
    const fw_index_map *map; // NULL for the identity.
    int64_t size, from_stride, to_stride;
} mapped_axis;

typedef struct {
    const fw_index_map *maps;
    int64_t origin, item_size;
    int line_rank;
    mapped_axis line_axes[MOST_LINE_AXES];
    int64_t chunk;      // Positions along the last of those.
    int64_t line_items; // In a full chunk.
    fw_iterator lines;  // The other axes.
} remap_state;

static mapped_axis axis_at(const remap_state *remap, int axis) {
    const fw_axis *own = &remap->lines.axes[axis];
    mapped_axis mapped = {NULL, own->size, own->strides[FW_FROM], own->strides[FW_TO]};
    for (int i = FW_FIRST_MAPPED; i < FW_MAX_OPERANDS; i++)
        if (own->strides[i])
            mapped.map = &remap->maps[i - FW_FIRST_MAPPED];
    return mapped;
}

// A copy that no store can change, for loops to keep in registers.
static fw_index_map map_of(const mapped_axis *axis) {
    return axis->map ? *axis->map : fw_identity_map(axis->size);
}

static int64_t source_offset(const mapped_axis *axis, int64_t position) {
    return (axis->map ? fw_source(axis->map, position) : position) * axis->from_stride;
}

static bool is_plain_copy(const mapped_axis *axis, int64_t item_size) {
    return !axis->map && axis->from_stride == item_size && axis->to_stride == item_size;
}

// The pattern of the chunk that starts at position `first`.
static fw_gather make_pattern(const remap_state *remap, int64_t first, char *workspace) {
    const mapped_axis *inner = remap->line_axes, *last = inner + remap->line_rank - 1;
    const int64_t chunk = fw_min(remap->chunk, last->size - first);
    if (last == inner && is_plain_copy(inner, remap->item_size)) {
        fw_gather whole =
            fw_gather_create(workspace, 1, chunk * remap->item_size, chunk * remap->item_size);
        whole.offsets[0] = first * inner->from_stride;
        return whole;
    }
    fw_gather gather = fw_gather_create(workspace, remap->line_items / remap->chunk * chunk,
                                        remap->item_size, inner->to_stride);
    const fw_index_map map = map_of(inner);
    const int64_t stride = inner->from_stride;
    int64_t *offsets = gather.offsets, count = last == inner ? chunk : inner->size;
    for (int64_t i = 0, begin = last == inner ? first : 0; i < count; i++)
        offsets[i] = fw_source(&map, begin + i) * stride;
    for (const mapped_axis *axis = inner + 1; axis <= last; axis++) {
        const int64_t begin = axis == last ? first : 0, size = axis == last ? chunk : axis->size;
        // Backwards, because every position is made from the first.
        for (int64_t position = size - 1; position >= 0; position--) {
            const int64_t offset = source_offset(axis, begin + position);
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
static void queue_lines(line_queue *queue, mapped_axis axis, fw_line base, int64_t begin,
                        int64_t end) {
    const fw_index_map map = map_of(&axis);
    while (begin < end) {
        const int64_t count = fw_min(end - begin, BATCH - queue->count);
        fw_line *lines = queue->lines + queue->count;
        for (int64_t i = begin; i < begin + count; i++)
            *lines++ = (fw_line){base.to + i * axis.to_stride,
                                 base.from + fw_source(&map, i) * axis.from_stride};
        begin += count;
        queue->count += count;
        if (queue->count == BATCH)
            flush(queue);
    }
}

// A plane is the lines along the first of their axes. One that repeats the plane before it is
// copied whole, if it is dense.
static void run_lines(const remap_state *remap, line_queue *queue, int64_t begin, int64_t end) {
    const mapped_axis inner = axis_at(remap, 0), outer = axis_at(remap, 1);
    const int64_t line_bytes = queue->gather.count * queue->gather.item_size,
                  plane_bytes = line_bytes * inner.size;
    const bool copies_planes = queue->gather.to_stride == queue->gather.item_size &&
                               inner.to_stride == line_bytes && plane_bytes >= MIN_PLANE_BYTES &&
                               plane_bytes <= MAX_PLANE_BYTES;
    fw_line before = {0, 0};
    bool after_whole_plane = false;
    fw_cursor at;
    for (fw_seek_elements(&at, &remap->lines, begin, end); fw_next_tile(&at);) {
        fw_line corner = {0, 0};
        for (int axis = 2; axis < remap->lines.rank; axis++) {
            const mapped_axis along = axis_at(remap, axis);
            corner.to += at.index[axis] * along.to_stride;
            corner.from += source_offset(&along, at.index[axis]);
        }
        for (int64_t row = at.index[1]; row < at.index[1] + at.rows; row++) {
            const fw_line base = {corner.to + row * outer.to_stride,
                                  corner.from + source_offset(&outer, row)};
            if (copies_planes && after_whole_plane && base.from == before.from) {
                flush(queue);
                fw_copy_tile(queue->tier, &(fw_tile){queue->to + base.to, FW_UINT8, 0, 1},
                             &(fw_tile){queue->to + before.to, FW_UINT8, 0, 1}, 1,
                             at.columns * line_bytes);
            } else {
                queue_lines(queue, inner, base, at.index[0], at.index[0] + at.columns);
            }
            before = base;
            after_whole_plane = at.columns == inner.size;
        }
    }
    flush(queue);
}

// Tasks go through all the lines of one chunk before the next, so few patterns are made twice.
static void run(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const remap_state *remap = job->state;
    const int64_t lines = fw_iterator_count(&remap->lines);
    line_queue queue = {.tier = job->tier};
    // Along an axis with no map, whole chunks differ only in where they start.
    const mapped_axis *last = &remap->line_axes[remap->line_rank - 1];
    for (int64_t current = -1; fw_claim_tasks(tasks);) {
        for (int64_t task = tasks->begin, count = 0; task < tasks->end; task += count) {
            const int64_t first = task / lines * remap->chunk, line = task % lines;
            const bool shifts = !last->map && first + remap->chunk <= last->size;
            const int64_t start = shifts ? 0 : first;
            queue.to = data[1] + first * last->to_stride;
            queue.from = data[0] + (remap->origin + (first - start) * last->from_stride);
            if (start != current) {
                current = start;
                queue.gather = make_pattern(remap, start, workspace);
                fw_gather_compile(job->tier, &queue.gather,
                                  shifts ? tasks->expected : fw_min(lines - line, tasks->expected));
            }
            count = fw_min(lines - line, tasks->end - task);
            run_lines(remap, &queue, line, line + count);
        }
    }
}

// Moves the innermost axes from `lines` into the line, which has room for `capacity` items.
static void choose_line(remap_state *remap, int64_t capacity) {
    remap->line_rank = 0;
    remap->line_items = 1;
    for (bool grows = true; grows;) {
        const mapped_axis axis = remap->line_axes[remap->line_rank++] = axis_at(remap, 0);
        fw_drop_axes(&remap->lines, 1);
        remap->chunk = fw_min(axis.size, capacity / remap->line_items);
        remap->line_items *= remap->chunk;
        const fw_axis *next = &remap->lines.axes[0];
        grows = remap->chunk == axis.size && next->size > 1 &&
                remap->line_items * remap->item_size < SHORT_LINE_BYTES &&
                next->strides[FW_TO] == remap->line_items * remap->line_axes[0].to_stride;
    }
}

fw_status fw_schedule_remap(fw_job *job, const fw_iterator *axes, const fw_index_map *maps,
                            int64_t origin) {
    FW_TRY(fw_job_allocate(job, sizeof(remap_state), &job->state));
    remap_state *remap = job->state;
    remap->maps = maps;
    remap->origin = origin;
    remap->lines = *axes;

    // Channels that are innermost on both sides move as one item.
    remap->item_size = fw_size_of(job->tensors[0].dtype);
    mapped_axis inner = axis_at(remap, 0);
    if (axes->axes[1].size > 1 && is_plain_copy(&inner, remap->item_size) &&
        inner.size * remap->item_size < LINE_BYTES) {
        remap->item_size *= inner.size;
        fw_drop_axes(&remap->lines, 1);
        inner = axis_at(remap, 0);
    }
    const bool long_copy =
        is_plain_copy(&inner, remap->item_size) && inner.size * remap->item_size >= LINE_BYTES;
    const int64_t line_bytes =
        long_copy || remap->item_size > FW_GATHER_MAX_ITEM ? LONG_LINE_BYTES : LINE_BYTES;
    // Neighbouring lines of a transposed source read the same cache lines, which should stay in L1.
    const bool transposed =
        axis_at(remap, 1).from_stride == remap->item_size && inner.from_stride > remap->item_size;
    const int64_t items =
        fw_min(line_bytes / remap->item_size, transposed ? TRANSPOSED_ITEMS : line_bytes);
    choose_line(remap, fw_max(items, MIN_LINE_ITEMS));
    job->workspace_size = long_copy ? fw_gather_size(1, FW_GATHER_MAX_ITEM)
                                    : fw_gather_size(remap->line_items, remap->item_size);
    const int64_t chunks = fw_ceil_div(remap->line_axes[remap->line_rank - 1].size, remap->chunk);
    return fw_add_pass(job, (fw_pass){run, chunks * fw_iterator_count(&remap->lines),
                                      .cost = job->spans[1].count});
}
