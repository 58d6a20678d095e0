// Running a map a tile at a time, and staging the operands that its chain cannot take as they are.
#include "engines/map/tiling.h"

typedef struct {
    const fw_job *job;
    const fw_map_tiling *tiling;
    fw_tier tier;
    char *const *data;
    char *workspace;
    fw_map_buffer *buffers;
    fw_cursor at;
} worker;

static fw_tile tensor_tile(const worker *self, int i, int64_t group) {
    const fw_map_stream *stream = &self->tiling->streams[i];
    return fw_tile_at(&self->at, i, self->data[stream->operand] + stream->groups[group],
                      self->job->tensors[stream->operand].dtype);
}

static void create_gather(const worker *self, int i, int64_t expected_tiles) {
    const fw_map_tiling *tiling = self->tiling;
    const fw_map_stream *stream = &tiling->streams[i];
    const int64_t size = fw_size_of(stream->stage.dtype), items = fw_gather_line_items(tiling),
                  width = tiling->tiles.columns.length, columns = tiling->flat ? width : items,
                  across = fw_stride_of(tiling->iterators, 0, i),
                  down = fw_stride_of(tiling->iterators, 1, i);
    fw_gather *gather = &self->buffers[i].gather;
    *gather = fw_gather_create(self->workspace + stream->gather, items, size, size);
    for (int64_t row = 0, item = 0; item < items; row++)
        for (int64_t group = 0; group < tiling->groups && item < items; group++)
            for (int64_t column = 0; column < columns; column++)
                gather->offsets[item++] = row * down + stream->groups[group] + column * across;
    fw_gather_compile(self->tier, gather,
                      expected_tiles * tiling->tiles.rows.length * tiling->groups * width / items);
}

// Gathers whole periods of rows, and returns how many rows those are. Unless the tile is flat, a
// line lies in one column.
static int64_t gather_rows(const worker *self, int stream, fw_tile to, fw_tile from, int64_t rows,
                           int64_t columns) {
    enum { BATCH = 32 };
    const int64_t period = self->tiling->period, whole = rows / period * period;
    fw_line lines[BATCH];
    for (int64_t top = 0; top < whole; top += BATCH * period) {
        int64_t count = 0;
        for (int64_t row = top; row < whole && count < BATCH; row += period)
            lines[count++] = (fw_line){row * to.row_stride, row * from.row_stride};
        for (int64_t column = 0; column < columns; column++)
            fw_gather_lines(self->tier, &self->buffers[stream].gather,
                            to.data + column * to.column_stride,
                            from.data + column * from.column_stride, lines, count);
    }
    return whole;
}

// The chain takes a flat tile's groups all at once, and any other's one at a time.
static int64_t groups_at_once(const worker *self) {
    return self->tiling->flat ? self->tiling->groups : 1;
}

// Copies those groups of an input, side by side.
static void copy_input(const worker *self, int stream, int64_t first, fw_tile to) {
    const int64_t rows = self->at.rows, columns = self->at.columns;
    const fw_tile corner = tensor_tile(self, stream, first);
    int64_t top = 0, left = 0;
    if (self->tiling->streams[stream].gathered && self->tiling->flat)
        top = gather_rows(self, stream, to, corner, rows, 1);
    else if (self->tiling->streams[stream].gathered)
        left = gather_rows(self, stream, fw_flip_tile(to), fw_flip_tile(corner), columns, rows);
    for (int64_t i = 0; i < groups_at_once(self) && top < rows && left < columns; i++) {
        const fw_tile target = fw_shift_tile(to, top, i * columns + left),
                      source = fw_shift_tile(tensor_tile(self, stream, first + i), top, left);
        fw_copy_tile(self->tier, &target, &source, rows - top, columns - left);
    }
}

static fw_tile stage_in(const worker *self, int i, int64_t group) {
    const fw_map_stream *stream = &self->tiling->streams[i];
    const fw_tile given = tensor_tile(self, i, group),
                  staged = fw_staged_tile(&stream->stage, self->workspace, given);
    fw_map_buffer *held = &self->buffers[i];
    if (!stream->stage.used || !stream->read)
        return staged;
    if (held->source != given.data || held->rows < self->at.rows ||
        held->columns < self->at.columns) {
        held->source = given.data;
        held->rows = self->at.rows;
        held->columns = self->at.columns;
        copy_input(self, i, group, staged);
    }
    return staged;
}

static bool run_groups(const worker *self, int64_t first) {
    const fw_map *map = self->job->state;
    const fw_map_tiling *tiling = self->tiling;
    const fw_map_stream *streams = tiling->streams;
    const int64_t rows = self->at.rows, columns = self->at.columns, groups = groups_at_once(self);
    if (tiling->copies_directly) {
        copy_input(self, 0, first, tensor_tile(self, 1, first));
        return false;
    }
    fw_tile *tiles = fw_map_tiles(map, self->workspace);
    for (int i = 0; i < tiling->stream_count; i++)
        tiles[streams[i].operand] = stage_in(self, i, first);
    const bool fault =
        fw_run_chain(&map->chain, tiles, tiling->flat ? 1 : rows,
                     tiling->flat ? rows * groups * columns : columns, self->workspace);
    for (int i = 0; i < tiling->stream_count; i++)
        for (int64_t k = 0; streams[i].written && streams[i].stage.used && k < groups; k++)
            fw_stage_tile_out(self->tier, tensor_tile(self, i, first + k),
                              fw_shift_tile(tiles[streams[i].operand], 0, k * columns), rows,
                              columns);
    return fault;
}

bool fw_run_map_tiles(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_map *map = job->state;
    const fw_map_tiling *tiling = map->tiling;
    worker self;
    self.job = job;
    self.tiling = tiling;
    self.tier = map->chain.tier;
    self.data = data;
    self.workspace = workspace;
    self.buffers = (fw_map_buffer *)(workspace + tiling->buffers);
    for (int i = 0; i < tiling->stream_count; i++) {
        self.buffers[i].source = NULL;
        if (tiling->streams[i].gathered)
            create_gather(&self, i, tasks->expected - tasks->end);
    }
    bool fault = false;
    while (fw_claim_tasks(tasks)) {
        fw_seek_tiles(&self.at, tiling->iterators, &tiling->tiles, tasks->begin, tasks->end);
        while (fw_next_tile(&self.at))
            for (int64_t group = 0; group < tiling->groups; group += groups_at_once(&self))
                fault |= run_groups(&self, group);
    }
    return fault;
}
