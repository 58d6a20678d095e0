#include "engines/attention/blocks.h"

#include <string.h>

#include "engines/attention/tuning.h"
#include "loops/partition.h"

int64_t fw_longest_chunk(const fw_heads *heads, int copies) {
    const int64_t rows = CHUNK_BYTES / copies / fw_size_of(heads->dtype) / heads->width;
    return fw_max(rows / BAND, LEAST_CHUNK_BANDS) * BAND;
}

static fw_stage reserve_keys(const fw_blocking *blocking, int64_t *workspace_size, int tensor) {
    const fw_heads *heads = &blocking->heads;
    const fw_tile *own = &heads->layouts[tensor].tile;
    if (own->dtype == heads->dtype && fw_min(blocking->chunk_rows, heads->rows) < STAGED_ROWS)
        return (fw_stage){.used = false};
    return fw_reserve_tile(workspace_size, heads->dtype, blocking->block_keys, heads->width, false);
}

void fw_plan_blocks(fw_blocking *blocking, int64_t *workspace_size) {
    const fw_heads *heads = &blocking->heads;
    const int64_t nr = heads->kernels->nr, size = fw_size_of(heads->dtype),
                  longest =
                      fw_max(fw_min(BLOCK_SCORE_BYTES / nr, BLOCK_BYTES / 2 / heads->width) / size,
                             KEY_MULTIPLE);
    const int64_t keys = blocking->block_keys =
        fw_even_length(heads->keys, fw_min(longest, MOST_BLOCK_KEYS), KEY_MULTIPLE);
    blocking->keys = reserve_keys(blocking, workspace_size, FW_KEY);
    blocking->values = reserve_keys(blocking, workspace_size, FW_VALUE);
    if (heads->masked) {
        blocking->mask = fw_reserve_tile(workspace_size, heads->dtype, nr, keys, false);
        blocking->bias = fw_reserve_tile(workspace_size, heads->dtype, keys, nr, true);
    }
    if (heads->drops)
        blocking->keep =
            fw_reserve_tile(workspace_size, heads->dtype, keys + FW_SCORES_AT_ONCE, nr, true);
}

fw_stage fw_reserve_panels(const fw_blocking *blocking, int64_t *workspace_size, int64_t rows) {
    const int64_t nr = blocking->heads.kernels->nr,
                  panels = fw_ceil_div(fw_min(blocking->chunk_rows, blocking->heads.rows), nr);
    return fw_reserve_tile(workspace_size, blocking->heads.dtype, panels * rows, nr, true);
}

void fw_read_panel(const fw_head *head, fw_row_part part, fw_tile panel) {
    // Stray subnormals would be slow.
    if (part.rows % head->heads->kernels->lanes)
        memset(panel.data, 0, (size_t)(part.columns * panel.row_stride));
    fw_read_rows(head, part, fw_flip_tile(panel));
}

// How many keys these rows see at most.
static int64_t count_keys(const fw_heads *heads, int64_t top, int64_t rows) {
    if (!heads->what.causal)
        return heads->keys;
    return fw_min(fw_min(top % heads->queries + rows, heads->queries), heads->keys);
}

// For these rows, and the block's first `keys` keys.
static void load_bias(fw_block_walk *walk, int64_t top, int64_t rows, int64_t keys) {
    const fw_blocking *blocking = walk->blocking;
    const fw_heads *heads = &blocking->heads;
    fw_tile mask = fw_buffer(&blocking->mask, walk->workspace);
    const fw_key_range range = walk->visible = fw_read_mask(
        &walk->head, (fw_row_part){FW_MASK, top, rows, walk->first, keys}, &mask, &walk->biased);
    if (!walk->biased)
        return;
    const fw_tile from = fw_flip_tile(fw_shift_tile(mask, 0, range.begin)),
                  to = fw_buffer(&blocking->bias, walk->workspace);
    if (rows % heads->kernels->lanes)
        memset(to.data, 0, (size_t)(keys * to.row_stride));
    fw_copy_tile(heads->tier, &to, &from, range.end - range.begin, rows);
}

void fw_start_chunk(fw_block_walk *walk, char *const *data, int64_t head, int64_t top) {
    const fw_heads *heads = &walk->blocking->heads;
    fw_select_head(&walk->head, heads, data, head);
    walk->top = top;
    walk->rows = fw_min(walk->blocking->chunk_rows, heads->rows - top);
    walk->first = walk->count = 0;
    walk->end = count_keys(heads, top, walk->rows);
}

static void expect_rows(fw_block_walk *walk, fw_tile tile, int64_t rows) {
    fw_lookahead *lookahead = &walk->lookahead;
    if (tile.column_stride == fw_size_of(tile.dtype))
        lookahead->parts[lookahead->count++] = (fw_prefetch){
            tile.data, tile.row_stride, rows, walk->head.heads->width * tile.column_stride, 0};
}

void fw_expect(fw_block_walk *walk, char *const *data, int64_t head, int64_t top,
               unsigned tensors) {
    const fw_blocking *blocking = walk->blocking;
    const fw_heads *heads = &blocking->heads;
    if (head >= heads->count)
        return;
    fw_head own;
    fw_select_head(&own, heads, data, head);
    const int64_t member = top / heads->queries, row = top % heads->queries;
    for (; tensors; tensors &= tensors - 1) {
        const int tensor = __builtin_ctz(tensors);
        if (fw_is_of_keys(tensor)) {
            expect_rows(walk, fw_keys_from(&own, tensor, 0),
                        fw_min(blocking->block_keys, heads->keys));
        } else {
            own.data[tensor] += member * heads->layouts[tensor].group_stride;
            expect_rows(walk, fw_keys_from(&own, tensor, row),
                        fw_min(blocking->chunk_rows, heads->queries - row));
        }
    }
}

bool fw_next_block(fw_block_walk *walk) {
    const fw_heads *heads = &walk->blocking->heads;
    walk->first += walk->count;
    walk->count = fw_min(walk->blocking->block_keys, walk->end - walk->first);
    if (walk->count <= 0)
        return false;
    walk->keys.data = NULL;
    walk->lookahead.count = 0;
    const int64_t next = walk->first + walk->count;
    for (int tensor = FW_KEY; tensor <= FW_VALUE && next < walk->end; tensor++)
        expect_rows(walk, fw_keys_from(&walk->head, tensor, next),
                    fw_min(walk->count, walk->end - next));
    walk->visible = (fw_key_range){0, walk->count};
    walk->biased = false;
    // It reads the whole block, so that what a panel skips does not depend on its chunk.
    if (heads->rows_share_mask)
        load_bias(walk, 0, heads->kernels->nr,
                  fw_min(walk->blocking->block_keys, heads->keys - walk->first));
    return true;
}

static void stage_block(fw_block_walk *walk) {
    const fw_blocking *blocking = walk->blocking;
    const fw_heads *heads = &blocking->heads;
    const int64_t keys =
        heads->rows_share_mask ? fw_min(walk->visible.end, walk->count) : walk->count;
    walk->keys =
        fw_stage_tile_in(heads->tier, &blocking->keys, walk->workspace,
                         fw_keys_from(&walk->head, FW_KEY, walk->first), keys, heads->width);
    walk->values =
        fw_stage_tile_in(heads->tier, &blocking->values, walk->workspace,
                         fw_keys_from(&walk->head, FW_VALUE, walk->first), keys, heads->width);
}

void fw_multiply_tiles(fw_block_walk *walk, fw_tile to, fw_tile a, fw_tile b, fw_tile addend,
                       int64_t rows, int64_t depth, int64_t columns) {
    const fw_heads *heads = walk->head.heads;
    const int64_t slice =
        heads->queries > FEW_ROWS ? depth : fw_max(fw_ceil_div(depth, SLICES), LEAST_SLICE);
    fw_product product; // An initialiser would clear the fields that the kernel does not read.
    product.to = to, product.addend = addend;
    product.rows = rows, product.columns = columns;
    product.alpha = product.beta = 1;
    for (int64_t front = 0; front < depth; front += slice, product.addend = to) {
        product.a = fw_shift_tile(a, 0, front);
        product.b = fw_shift_tile(b, front, 0);
        product.depth = fw_min(slice, depth - front);
        heads->kernels->multiply(&product, &walk->lookahead);
    }
}

static void hide_future(const fw_block_walk *walk, int64_t top, int64_t rows, fw_key_range range,
                        fw_tile scores) {
    const fw_heads *heads = walk->head.heads;
    for (int64_t lane = 0, run = 0; lane < rows; lane += run) {
        const int64_t query = (top + lane) % heads->queries;
        run = fw_min(heads->queries - query, rows - lane);
        heads->kernels->hide_future(&scores, range, lane, run, query - walk->first);
    }
}

fw_key_range fw_score_panel(fw_block_walk *walk, int64_t top, fw_tile queries, fw_tile scores,
                            fw_softmax_step *step) {
    const fw_blocking *blocking = walk->blocking;
    const fw_heads *heads = &blocking->heads;
    const int64_t rows = step->queries = fw_min(heads->kernels->nr, walk->rows - top);
    top += walk->top;
    const int64_t keys = fw_min(walk->count, count_keys(heads, top, rows) - walk->first);
    if (keys > 0 && heads->masked && !heads->rows_share_mask)
        load_bias(walk, top, rows, keys);
    const fw_key_range range = {walk->visible.begin, fw_min(walk->visible.end, keys)};
    step->keys = fw_max(range.end - range.begin, 0);
    if (step->keys == 0)
        return (fw_key_range){0, 0};
    if (!walk->keys.data)
        stage_block(walk);
    step->scores = fw_shift_tile(scores, range.begin, 0);
    fw_multiply_tiles(walk, step->scores, fw_shift_tile(walk->keys, range.begin, 0), queries,
                      walk->biased ? fw_buffer(&blocking->bias, walk->workspace)
                                   : (fw_tile){.data = NULL},
                      step->keys, heads->width, rows);
    if (heads->what.causal)
        hide_future(walk, top, rows, range, scores);
    if (heads->drops) {
        step->keep = fw_buffer(&blocking->keep, walk->workspace);
        fw_read_panel(&walk->head,
                      (fw_row_part){FW_KEEP, top, rows, walk->first + range.begin, step->keys},
                      step->keep);
    }
    return range;
}
