// Scheduling a map.
//
// If all operands lie alike without gaps, or are one element, the elements are one long row.
// Otherwise the two innermost axes are cut into tiles. A chain takes dense rows, or one element for
// each row, so an operand that is anything else is staged through a buffer: by a tile copy, which
// may transpose in registers, or for short rows and small steps by a gather of byte shuffles.
// Where the two axes hold too few elements for a tile, the second is folded into the first, and the
// third gives the rows.
#include "base/overlap.h"
#include "engines/map/steps.h"
#include "engines/map/tiling.h"
#include "engines/map/tuning.h"

// Marks the inputs that are one element, and says whether the others are dense and alike.
static bool lie_alike(const fw_job *job, fw_map *map) {
    const fw_tensor *shape = &job->tensors[map->shape];
    const fw_span *span = &job->spans[map->shape];
    bool alike = span->begin == 0 && span->end == span->count * fw_size_of(shape->dtype);
    for (int i = 0; i < map->chain.operand_count; i++) {
        fw_chain_operand *operand = &map->chain.operands[i];
        operand->repeats = !operand->output &&
                           (i >= job->tensor_count || job->spans[i].end - job->spans[i].begin <=
                                                          fw_size_of(job->tensors[i].dtype));
        if (alike && i != map->shape && fw_is_stream(operand))
            alike = fw_same_strides(shape, &job->tensors[i]);
    }
    return alike;
}

static int64_t element_size(const fw_job *job, const fw_map_tiling *tiling, int stream) {
    return fw_size_of(job->tensors[tiling->streams[stream].operand].dtype);
}

// The tensor that gives the shape comes last, even if the chain does not use it.
static fw_status list_streams(fw_job *job, fw_map *map) {
    const int most = job->tensor_count;
    void *memory = NULL;
    FW_TRY(fw_job_allocate(
        job, (int64_t)(sizeof(fw_map_tiling) + most * (sizeof(fw_map_stream) + sizeof(void *))),
        &memory));
    fw_map_tiling *tiling = map->tiling = memory;
    const fw_tensor **tensors = (const fw_tensor **)(tiling->streams + most);
    int count = 0;
    for (int next = 1; next <= most; next++) {
        const int i = (map->shape + next) % most;
        const fw_chain_operand *operand = &map->chain.operands[i];
        if (i != map->shape && !fw_is_stream(operand))
            continue;
        tiling->streams[count] = (fw_map_stream){i, operand->streamed, .written = operand->output};
        tensors[count++] = &job->tensors[i];
    }
    tiling->stream_count = count - !fw_is_stream(&map->chain.operands[map->shape]);
    FW_TRY(fw_job_allocate(job, fw_iterators_for(count) * (int64_t)sizeof(fw_iterator), &memory));
    fw_iterator_create(tiling->iterators = memory, tensors, count);
    return FW_OK;
}

// If a stream is dense along an outer axis, makes that axis the tiles' rows.
static bool promote_transposed_axis(const fw_job *job, fw_map_tiling *tiling) {
    for (int i = 0; i < tiling->stream_count; i++) {
        const int64_t size = element_size(job, tiling, i);
        if (fw_abs(fw_stride_of(tiling->iterators, 0, i)) <= size)
            continue;
        for (int axis = 1; axis < tiling->iterators->rank; axis++) {
            if (fw_stride_of(tiling->iterators, axis, i) != size)
                continue;
            for (int each = 0; each < fw_iterators_for(tiling->stream_count); each++)
                fw_promote_axis(&tiling->iterators[each], axis, 1);
            return true;
        }
    }
    return false;
}

static fw_status fold_short_axes(fw_job *job, fw_map_tiling *tiling) {
    const fw_axis *axes = tiling->iterators->axes;
    int folded = 0;
    tiling->groups = 1;
    while (folded + 2 < tiling->iterators->rank) {
        const int64_t groups = tiling->groups * axes[folded + 1].size;
        if (groups > MAP_MOST_GROUPS || groups * axes[0].size > MAP_FOLDED_ELEMENTS)
            break;
        tiling->groups = groups;
        folded++;
    }
    void *memory = NULL;
    FW_TRY(fw_job_allocate(job, tiling->stream_count * tiling->groups * (int64_t)sizeof(int64_t),
                           &memory));
    for (int i = 0; i < tiling->stream_count; i++) {
        int64_t *offsets = tiling->streams[i].groups = (int64_t *)memory + i * tiling->groups;
        offsets[0] = 0;
        for (int64_t axis = 1, inner = 1; axis <= folded; inner *= axes[axis++].size)
            for (int64_t group = inner; group < inner * axes[axis].size; group++)
                offsets[group] =
                    offsets[group - inner] + fw_stride_of(tiling->iterators, (int)axis, i);
    }
    for (int each = 0; folded && each < fw_iterators_for(tiling->stream_count); each++) {
        tiling->iterators[each].axes[folded] = tiling->iterators[each].axes[0];
        fw_drop_axes(&tiling->iterators[each], folded);
    }
    return FW_OK;
}

// Whether the stream takes steps of this size all through a tile, row after row.
static bool steps_evenly(const fw_map_tiling *tiling, int stream, int64_t step) {
    const int64_t group_step = tiling->iterators->axes[0].size * step;
    bool even = fw_stride_of(tiling->iterators, 0, stream) == step &&
                fw_stride_of(tiling->iterators, 1, stream) == tiling->groups * group_step;
    for (int64_t group = 1; even && group < tiling->groups; group++)
        even = tiling->streams[stream].groups[group] == group * group_step;
    return even;
}

static bool only_moves(const fw_map *map) {
    return map->chain.step_count == 1 && map->chain.steps->formula == FW_FORMULA(identity, 1, 0);
}

// Short rows are joined if they are mostly tail, if their tails are costly, or if
// that stages nothing new for each tile.
static bool should_flatten(const fw_job *job, const fw_map *map, int64_t size) {
    const fw_map_tiling *tiling = map->tiling;
    const int64_t columns = tiling->iterators->axes[0].size;
    if (tiling->iterators->axes[1].size == 1 || columns * size >= MAP_SHORT_ROW_BYTES)
        return false;
    // A tile copy fills them, and needs only half a cache line.
    if (only_moves(map) && tiling->stream_count == 1 && 2 * columns * size >= FW_ALIGNMENT &&
        fw_stride_of(tiling->iterators, 0, 0) == size)
        return false;
    bool worth = map->chain.traits & COSTLY, free = true;
    for (const fw_chain_step *step = map->chain.steps; step; step = step->next)
        worth |= columns >> step->pair_shift < 2;
    for (int i = 0; i < tiling->stream_count; i++) {
        const int64_t own = element_size(job, tiling, i);
        worth |= fw_abs(fw_stride_of(tiling->iterators, 0, i)) > own;
        free &= steps_evenly(tiling, i, own) || fw_stride_of(tiling->iterators, 1, i) == 0;
    }
    return worth || free;
}

static void cut_tiles(fw_map_tiling *tiling, int64_t rows, int64_t columns) {
    const fw_iterator *iterator = tiling->iterators;
    tiling->tiles =
        fw_cut_iterator(iterator, fw_partition_axis(iterator->axes[0].size, columns, 1), rows);
}

static void shape_tiles(const fw_job *job, const fw_map *map, int64_t count, bool transposed) {
    fw_map_tiling *tiling = map->tiling;
    const int64_t columns = tiling->iterators->axes[0].size, rows = tiling->iterators->axes[1].size,
                  width = tiling->groups * columns;
    int64_t size = 1;
    for (int i = 0; i < tiling->stream_count; i++)
        size = fw_max(size, element_size(job, tiling, i));
    const int64_t capacity = MAP_TILE_BYTES / size;
    int64_t period = MAP_GATHER_LINE_BYTES / size;
    tiling->flat = should_flatten(job, map, size);
    if (tiling->flat) {
        // A gather's line is a whole number of vectors, unless that would make it long.
        period = fw_min(period, FW_ALIGNMENT) >> fw_min(__builtin_ctzll(width), 4);
        while (period > 1 && period * width * size > MAP_LONGEST_GATHER_LINE)
            period /= 2;
        cut_tiles(tiling, fw_max(capacity / width / period, 1) * period, columns);
    } else if (transposed && tiling->groups == 1) {
        const int64_t height = MAP_TRANSPOSED_ROWS >> (size > 4);
        const int64_t most = fw_task_size(count / fw_min(height, rows), fw_job_workers(job, count),
                                          MAP_LEAST_TRANSPOSED_COLUMNS, MAP_TRANSPOSED_COLUMNS);
        cut_tiles(tiling, height, fw_even_length(columns, most / period * period, period));
    } else {
        cut_tiles(tiling, fw_max(capacity / width, 1), capacity);
    }
    tiling->period = period;
}

// Returns whether the stream needs one.
static bool reserve_stage(fw_job *job, fw_map_tiling *tiling, int i, int64_t count,
                          int64_t *workspace_size) {
    fw_map_stream *stream = &tiling->streams[i];
    const int64_t columns = tiling->iterators->axes[0].size, rows = tiling->iterators->axes[1].size;
    const int64_t across = fw_stride_of(tiling->iterators, 0, i),
                  down = fw_stride_of(tiling->iterators, 1, i), size = element_size(job, tiling, i);
    if ((across == size || across == 0) && (!tiling->flat || steps_evenly(tiling, i, across)))
        return false;
    stream->stage = fw_reserve_tile(
        workspace_size, job->tensors[stream->operand].dtype, tiling->tiles.rows.length,
        tiling->tiles.columns.length * (tiling->flat ? tiling->groups : 1), tiling->flat);
    // A tile copy is at its best when it moves whole vectors, one way or the other.
    const bool copies_vectors =
        columns * size >= FW_ALIGNMENT &&
        (fw_abs(across) == size || across == 0 || (down == size && rows * size >= 16));
    // It also has ways of its own with short rows that are dense, transposed or within a shuffle.
    const bool copies_short_rows =
        tiling->groups == 1 && down != 0 &&
        (across == size || (across != 0 && down == size) || (tiling->flat && columns * size <= 16));
    stream->gathered =
        stream->read && count >= MAP_GATHER_ELEMENTS && !copies_vectors && !copies_short_rows;
    if (stream->gathered)
        stream->gather =
            fw_reserve(workspace_size, fw_gather_size(fw_gather_line_items(tiling), size));
    return true;
}

static bool only_copies(const fw_job *job, const fw_map *map) {
    const fw_map_stream *streams = map->tiling->streams;
    return only_moves(map) && map->tiling->stream_count == 2 && !streams[0].written &&
           streams[1].written &&
           job->tensors[streams[0].operand].dtype == job->tensors[streams[1].operand].dtype;
}

static fw_status finish_chain(fw_job *job, fw_map *map, int64_t rows, int64_t columns,
                              int64_t *workspace_size) {
    FW_TRY(fw_finish_chain(&map->chain, rows, columns, job->spans[map->shape].count));
    *workspace_size = map->chain.scratch_size;
    fw_reserve(workspace_size, map->chain.operand_count * (int64_t)sizeof(fw_tile));
    return FW_OK;
}

static fw_status schedule_tiles(fw_job *job, fw_map *map, int64_t count, int64_t *workspace_size) {
    FW_TRY(list_streams(job, map));
    fw_map_tiling *tiling = map->tiling;
    const bool transposed = promote_transposed_axis(job, tiling);
    FW_TRY(fold_short_axes(job, tiling));
    shape_tiles(job, map, count, transposed);
    const int64_t rows = tiling->tiles.rows.length, columns = tiling->tiles.columns.length;
    FW_TRY(tiling->flat ? finish_chain(job, map, 1, rows * tiling->groups * columns, workspace_size)
                        : finish_chain(job, map, rows, columns, workspace_size));
    tiling->buffers =
        fw_reserve(workspace_size, tiling->stream_count * (int64_t)sizeof(fw_map_buffer));
    bool stages = false;
    for (int i = 0; i < tiling->stream_count; i++)
        stages |= reserve_stage(job, tiling, i, count, workspace_size);
    tiling->copies_directly = stages && only_copies(job, map);
    // A gather, and a copy of several groups at once, write only dense rows.
    if (tiling->copies_directly && tiling->streams[1].stage.used)
        tiling->streams[0].gathered = tiling->flat = false;
    if (!stages && !tiling->flat && tiling->groups == 1) {
        const int64_t elements = fw_max(rows * columns, MAP_UNSTAGED_TILE),
                      width = fw_min(tiling->iterators->axes[0].size, elements);
        cut_tiles(tiling, elements / width, width);
    }
    return FW_OK;
}

fw_status fw_schedule_map(fw_job *job) {
    fw_map *map = job->state;
    const int64_t count = job->spans[map->shape].count;
    int64_t workspace_size = 0;
    FW_TRY(map->chain.status);
    map->tiling = NULL;
    if (count == 0)
        return FW_OK;
    FW_TRY(lie_alike(job, map) ? finish_chain(job, map, 1, count, &workspace_size)
                               : schedule_tiles(job, map, count, &workspace_size));
    job->workspace_size = workspace_size > MAP_STACK_BYTES ? workspace_size : 0;
    uint32_t inspects = 0;
    for (int i = 0; map->refusal && i < job->input_count; i++)
        inspects |= (uint32_t)map->chain.operands[i].streamed << fw_min(i, 31);
    const int64_t tasks =
        map->tiling ? map->tiling->tiles.count : fw_ceil_div(count, MAP_DENSE_TASK);
    return fw_add_pass(job, (fw_pass){fw_run_map, tasks, count, .inspects = inspects});
}
