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

static fw_tile tensor_tile(const worker *self, int stream) {
    const int operand = self->tiling->streams[stream].operand;
    return fw_tile_at(&self->at, stream, self->data[operand], self->job->tensors[operand].dtype);
}

static void create_gather(const worker *self, int stream, int64_t expected_tiles) {
    const fw_map_tiling *tiling = self->tiling;
    const int64_t size = fw_size_of(tiling->streams[stream].stage.dtype),
                  items = fw_gather_line_items(tiling), width = tiling->tiles.columns.length,
                  columns = tiling->flat ? width : items,
                  across = fw_stride_of(tiling->iterators, 0, stream),
                  down = fw_stride_of(tiling->iterators, 1, stream);
    fw_gather *gather = &self->buffers[stream].gather;
    *gather = fw_gather_create(self->workspace + tiling->streams[stream].gather, items, size, size);
    for (int64_t row = 0, item = 0; item < items; row++)
        for (int64_t column = 0; column < columns; column++)
            gather->offsets[item++] = row * down + column * across;
    fw_gather_compile(self->tier, gather,
                      expected_tiles * tiling->tiles.rows.length * width / items);
}

// Gathers whole periods of rows, and copies the rows left over. Unless the tile is flat, a line
// lies in one column.
static void gather_rows(const worker *self, int stream, fw_tile to, fw_tile from, int64_t rows,
                        int64_t columns) {
    enum { BATCH = 32 };
    const int64_t period = self->tiling->period, whole = rows / period * period;
    const int64_t repeats = self->tiling->flat ? 1 : columns;
    fw_line lines[BATCH];
    for (int64_t top = 0; top < whole; top += BATCH * period) {
        int64_t count = 0;
        for (int64_t row = top; row < whole && count < BATCH; row += period)
            lines[count++] = (fw_line){row * to.row_stride, row * from.row_stride};
        for (int64_t column = 0; column < repeats; column++)
            fw_gather_lines(self->tier, &self->buffers[stream].gather,
                            to.data + column * to.column_stride,
                            from.data + column * from.column_stride, lines, count);
    }
    if (whole < rows) {
        to.data += whole * to.row_stride;
        from.data += whole * from.row_stride;
        fw_copy_tile(self->tier, &to, &from, rows - whole, columns);
    }
}

static void copy_input(const worker *self, int stream, fw_tile to, fw_tile from) {
    const int64_t rows = self->at.rows, columns = self->at.columns;
    if (!self->tiling->streams[stream].gathered)
        fw_copy_tile(self->tier, &to, &from, rows, columns);
    else if (self->tiling->flat)
        gather_rows(self, stream, to, from, rows, columns);
    else
        gather_rows(self, stream, fw_flip_tile(to), fw_flip_tile(from), columns, rows);
}

static fw_tile stage_in(const worker *self, int i) {
    const fw_map_stream *stream = &self->tiling->streams[i];
    const fw_tile given = tensor_tile(self, i),
                  staged = fw_staged_tile(&stream->stage, self->workspace, given);
    fw_map_buffer *held = &self->buffers[i];
    if (!stream->stage.used || !stream->read ||
        (held->source == given.data && held->rows >= self->at.rows &&
         held->columns >= self->at.columns))
        return staged;
    held->source = given.data;
    held->rows = self->at.rows;
    held->columns = self->at.columns;
    copy_input(self, i, staged, given);
    return staged;
}

static bool run_tile(const worker *self) {
    const fw_map *map = self->job->state;
    const fw_map_stream *streams = self->tiling->streams;
    const int64_t rows = self->at.rows, columns = self->at.columns;
    if (self->tiling->copies_directly) {
        copy_input(self, 0, tensor_tile(self, 1), tensor_tile(self, 0));
        return false;
    }
    fw_tile *tiles = fw_map_tiles(map, self->workspace);
    for (int i = 0; i < self->tiling->stream_count; i++)
        tiles[streams[i].operand] = stage_in(self, i);
    const bool fault = self->tiling->flat
                           ? fw_run_chain(&map->chain, tiles, 1, rows * columns, self->workspace)
                           : fw_run_chain(&map->chain, tiles, rows, columns, self->workspace);
    for (int i = 0; i < self->tiling->stream_count; i++)
        if (streams[i].written && streams[i].stage.used)
            fw_stage_tile_out(self->tier, tensor_tile(self, i), tiles[streams[i].operand], rows,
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
            fault |= run_tile(&self);
    }
    return fault;
}
