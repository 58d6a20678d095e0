#include "engines/index/moves.h"

#include "base/element.h"
#include "loops/bytes.h"

enum {
    // Offsets that are found at once, since a load may wait for the address of every earlier store.
    BATCH = 4,
    // Elements with one index that repay a call of a tile kernel, and the shortest rows for that.
    SMALLEST_TILE = 64,
    NARROWEST_TILE = 8,
    SMALL_PLANE = 64, // Items. Fewer do not repay a call of the kernel.
    // Longer items fill the processor's window before it reaches the next one's miss.
    LONGEST_UNPREFETCHED = 64,
    ITEMS_AHEAD = 8,
    PREFETCHED_BYTES = 4 * FW_ALIGNMENT,
};

// What each copy of the loops has as constants.
typedef struct {
    fw_move move;
    fw_dtype dtype; // If the move is a copy, any of the right size.
    int unit; // Unless 0, an item has from one to two times so many bytes, or more if that is the
              // longest.
    int index_count;
} method;

// These get only the general loop.
FW_INLINE bool is_rare(fw_move move) { return move >= FW_MULTIPLY && move <= FW_MINIMUM; }

FW_INLINE void keep_extreme(method how, char *indexed, const char *plain) {
    const fw_scalar own = fw_load_element(how.dtype, indexed, 0),
                    other = fw_load_element(how.dtype, plain, 0),
                    high = how.move == FW_MAXIMUM ? other : own,
                    low = how.move == FW_MAXIMUM ? own : other;
    const bool wins = fw_is_integral(how.dtype) ? high.integer > low.integer
                                                : (high.real > low.real) | (isnan(other.real) != 0);
    // Choosing an address takes no branch.
    const char *const choices[] = {indexed, plain};
    memmove(indexed, choices[wins], fw_size_of(how.dtype));
}

FW_INLINE void move_item(method how, int64_t bytes, char *plain, char *base, int64_t offset) {
    if (how.move == FW_TAKE_OFFSETS) {
        *(int64_t *)plain = offset;
        return;
    }
    char *indexed = base + offset;
    const bool adds = how.move == FW_ADD;
    if (how.unit == LONGEST_UNPREFETCHED) {
        memcpy(plain, indexed, bytes);
    } else if (how.unit) {
        copy_both_ends(plain, indexed, bytes, how.unit);
    } else if (how.move == FW_TAKE) {
        memcpy(plain, indexed, fw_size_of(how.dtype));
    } else if (how.move == FW_REPLACE) {
        memcpy(indexed, plain, fw_size_of(how.dtype));
    } else if (how.move == FW_MAXIMUM || how.move == FW_MINIMUM) {
        keep_extreme(how, indexed, plain);
    } else if (how.dtype == FW_FLOAT32) {
        const float a = *(float *)indexed, b = *(const float *)plain;
        *(float *)indexed = adds ? a + b : a * b;
    } else if (how.dtype == FW_FLOAT64) {
        const double a = *(double *)indexed, b = *(const double *)plain;
        *(double *)indexed = adds ? a + b : a * b;
    } else {
        const uint64_t a = fw_load_element(how.dtype, indexed, 0).integer,
                       b = fw_load_element(how.dtype, plain, 0).integer;
        fw_store_element(how.dtype, indexed, 0, fw_int((int64_t)(adds ? a + b : a * b)));
    }
}

// A copy of a box's innermost axis and its scales, which the stores cannot alias.
typedef struct {
    fw_axis along;
    fw_index_scale scales[2];
    char *plain, *indices[2];
} row;

// These functions return false at an index that is out of range.

FW_INLINE bool add_offset(int index_count, const row *own, int64_t item, int64_t *offset) {
    for (int i = 0; i < index_count; i++) {
        const fw_index_scale *scale = &own->scales[i];
        uint64_t place = fw_load_index(
            scale->wide,
            own->indices[i] + item * own->along.strides[i ? FW_SECOND_INDEX : FW_INDEX]);
        if (fw_is_stray(place, scale->last)) {
            place += scale->wrap;
            if (fw_is_stray(place, scale->last))
                return false;
        }
        *offset += (int64_t)place * scale->bytes;
    }
    *offset += item * own->along.strides[FW_INDEXED];
    return true;
}

FW_INLINE bool move_some(method how, const row *own, int64_t bytes, char *base, int64_t start,
                         int64_t first, int count) {
    int64_t offsets[BATCH], ahead = 0;
#pragma GCC unroll 4
    for (int i = 0; i < count; i++) {
        offsets[i] = start;
        if (!add_offset(how.index_count, own, first + i, &offsets[i]))
            return false;
    }
    if (how.unit == LONGEST_UNPREFETCHED && first + ITEMS_AHEAD < own->along.size &&
        add_offset(how.index_count, own, first + ITEMS_AHEAD, &ahead))
        for (int64_t at = 0; at < fw_min(bytes, PREFETCHED_BYTES); at += FW_ALIGNMENT)
            __builtin_prefetch(base + ahead + at);
#pragma GCC unroll 4
    for (int i = 0; i < count; i++)
        move_item(how, bytes, own->plain + (first + i) * own->along.strides[FW_PLAIN], base,
                  offsets[i]);
    return true;
}

FW_INLINE bool move_row(method how, const row *own, int64_t bytes, char *base, int64_t start) {
    const int batch = is_rare(how.move) || how.unit == LONGEST_UNPREFETCHED ? 1 : BATCH;
    const int64_t count = own->along.size, whole = count & -batch;
    for (int64_t i = 0; i < whole; i += batch)
        if (!move_some(how, own, bytes, base, start, i, batch))
            return false;
    if (count - whole >= 2 && !move_some(how, own, bytes, base, start, whole, 2))
        return false;
    return (count - whole) % 2 == 0 || move_some(how, own, bytes, base, start, count - 1, 1);
}

// A slice is a dense row with one index. The compiler vectorises its loop.
FW_INLINE bool move_slice(method how, const row *own, char *base) {
    const int64_t size = fw_size_of(how.dtype);
    int64_t offset = 0;
    if (!add_offset(1, own, 0, &offset))
        return false;
#pragma GCC unroll 1
    for (int64_t i = 0; i < own->along.size; i++)
        move_item(how, size, own->plain + i * size, base + offset, i * size);
    return true;
}

FW_INLINE bool move_rows(method how, row own, bool sliced, const fw_box *box) {
    const int64_t bytes = box->item_bytes;
    const fw_axis down = box->axes[1];
    char *base = box->data[FW_INDEXED];
    for (int64_t left = down.size, start = 0; left > 0; left--) {
        if (!(sliced ? move_slice(how, &own, base) : move_row(how, &own, bytes, base, start)))
            return false;
        own.plain += down.strides[FW_PLAIN];
        own.indices[0] += down.strides[FW_INDEX];
        own.indices[1] += down.strides[FW_SECOND_INDEX];
        if (how.move == FW_TAKE_OFFSETS)
            start += down.strides[FW_INDEXED];
        else
            base += down.strides[FW_INDEXED];
    }
    return true;
}

// The usual rows get loops of their own, in which more is constant.
FW_INLINE bool move_plane(method how, const fw_box *box) {
    const int64_t size = fw_size_of(how.dtype), *strides = box->axes->strides;
    row own = {box->axes[0],
               {box->scales[0], box->scales[how.index_count - 1]},
               box->data[FW_PLAIN],
               {box->data[FW_INDEX], box->data[FW_SECOND_INDEX]}};
    if (how.move <= FW_ADD && strides[FW_INDEX] == 0 && strides[FW_PLAIN] == size &&
        strides[FW_INDEXED] == size)
        return move_rows(how, own, true, box);
    if (how.unit || is_rare(how.move) || !own.scales[0].wide || !own.scales[1].wide)
        return move_rows(how, own, false, box);
    own.scales[0].wide = own.scales[1].wide = true;
    const bool single = how.index_count == 1,
               dense = strides[FW_PLAIN] == size && strides[FW_INDEX] == sizeof(int64_t) &&
                       (single || strides[FW_SECOND_INDEX] == sizeof(int64_t));
    // Indices that pick along the rows, or across them.
    if (dense && strides[FW_INDEXED] == 0 && (!single || own.scales->bytes == size)) {
        own.along = (fw_axis){own.along.size, {size, sizeof(int64_t), 0, sizeof(int64_t)}};
        own.scales->bytes = single ? size : own.scales->bytes;
        return move_rows(how, own, false, box);
    }
    if (dense && single && size >= 4 && strides[FW_INDEXED] == size) {
        own.along = (fw_axis){own.along.size, {size, sizeof(int64_t), size}};
        return move_rows(how, own, false, box);
    }
    return move_rows(how, own, false, box);
}

// Only the size of a copied item matters, and int8 wraps round as uint8 does.
FW_INLINE bool move_sized(fw_move move, int index_count, const fw_box *box) {
    const bool combines = move == FW_ADD || move == FW_MULTIPLY;
    if (combines && box->dtype == FW_FLOAT32)
        return move_plane((method){move, FW_FLOAT32, 0, 1}, box);
    if (combines && box->dtype == FW_FLOAT64)
        return move_plane((method){move, FW_FLOAT64, 0, 1}, box);
    if (combines && box->dtype == FW_BOOL)
        return move_plane((method){move, FW_BOOL, 0, 1}, box);
    switch (box->item_bytes) {
    case 1: return move_plane((method){move, FW_UINT8, 0, index_count}, box);
    case 2: return move_plane((method){move, FW_INT16, 0, index_count}, box);
    case 4: return move_plane((method){move, FW_INT32, 0, index_count}, box);
    case 8: return move_plane((method){move, FW_INT64, 0, index_count}, box);
    default: break;
    }
    if (move != FW_TAKE || box->item_bytes == 16)
        return !combines && move_plane((method){move, FW_COMPLEX128, 0, index_count}, box);
    switch (63 - __builtin_clzll(box->item_bytes - 1)) {
    case 1: return move_plane((method){move, FW_UINT8, 2, index_count}, box);
    case 2: return move_plane((method){move, FW_UINT8, 4, index_count}, box);
    case 3: return move_plane((method){move, FW_UINT8, 8, index_count}, box);
    case 4: return move_plane((method){move, FW_UINT8, 16, index_count}, box);
    case 5: return move_plane((method){move, FW_UINT8, 32, index_count}, box);
    default: return move_plane((method){move, FW_UINT8, LONGEST_UNPREFETCHED, index_count}, box);
    }
}

FW_INLINE bool move_extremes(fw_move move, const fw_box *box) {
    switch (box->dtype) {
    case FW_FLOAT32: return move_plane((method){move, FW_FLOAT32, 0, 1}, box);
    case FW_FLOAT64: return move_plane((method){move, FW_FLOAT64, 0, 1}, box);
    case FW_INT64: return move_plane((method){move, FW_INT64, 0, 1}, box);
    default: return move_plane((method){move, box->dtype, 0, 1}, box);
    }
}

// In one function, so many loops would be more than gcc allocates registers for one by one.
static bool replace(const fw_box *box) { return move_sized(FW_REPLACE, 1, box); }
static bool add(const fw_box *box) { return move_sized(FW_ADD, 1, box); }
static bool multiply(const fw_box *box) { return move_sized(FW_MULTIPLY, 1, box); }
static bool maximum(const fw_box *box) { return move_extremes(FW_MAXIMUM, box); }
static bool minimum(const fw_box *box) { return move_extremes(FW_MINIMUM, box); }
static bool take_by_one(const fw_box *box) { return move_sized(FW_TAKE, 1, box); }
static bool take_by_two(const fw_box *box) { return move_sized(FW_TAKE, 2, box); }
static bool offsets(const fw_box *box) {
    return move_plane((method){FW_TAKE_OFFSETS, FW_INT64, 0, box->index_count}, box);
}

bool fw_move_plane(const fw_box *box) {
    static bool (*const kernels[][2])(const fw_box *) = {
        {replace},         {add}, {multiply}, {maximum}, {minimum}, {take_by_one, take_by_two},
        {offsets, offsets}};
    return kernels[box->move][box->index_count - 1](box);
}

// Each index moves a tile: the box's innermost axis, and its outermost if that has the same index.
static bool move_tiles(const fw_box *box, int64_t rows) {
    const fw_axis *axes = box->axes;
    const row own = {axes[1],
                     {box->scales[0], box->scales[1]},
                     NULL,
                     {box->data[FW_INDEX], box->data[FW_SECOND_INDEX]}};
    for (int64_t i = 0; i < axes[1].size; i++) {
        int64_t offset = 0;
        if (!add_offset(box->index_count, &own, i, &offset))
            return false;
        const fw_tile plain = {box->data[FW_PLAIN] + i * axes[1].strides[FW_PLAIN], box->dtype,
                               axes[2].strides[FW_PLAIN], axes->strides[FW_PLAIN]},
                      indexed = {box->data[FW_INDEXED] + offset, box->dtype,
                                 axes[2].strides[FW_INDEXED], axes->strides[FW_INDEXED]};
        if (box->move == FW_TAKE)
            fw_copy_tile(box->tier, &plain, &indexed, rows, axes->size);
        else
            (box->move == FW_ADD ? fw_add_tile : fw_copy_tile)(box->tier, &indexed, &plain, rows,
                                                               axes->size);
    }
    return true;
}

// Any order of the axes keeps the order along each.
bool fw_move_box(fw_box *box) {
    fw_axis *axes = box->axes;
    const bool has_kernel = box->move == FW_TAKE || box->move == FW_REPLACE ||
                            (box->move == FW_ADD && !fw_is_integral(box->dtype));
    const int64_t rows = fw_is_unindexed(&axes[2]) ? axes[2].size : 1;
    const bool tiled = has_kernel && fw_is_unindexed(axes) &&
                       box->item_bytes == fw_size_of(box->dtype) && axes->size >= NARROWEST_TILE &&
                       rows * axes->size >= SMALLEST_TILE;
    if (!tiled && axes[0].size * axes[1].size < SMALL_PLANE && axes[1].size < axes[2].size)
        FW_SWAP(fw_axis, axes[1], axes[2]);
    for (int64_t plane = 0; plane < axes[2].size; plane += tiled ? rows : 1) {
        for (int i = 0; i < FW_MOVE_OPERANDS && plane > 0; i++)
            box->data[i] += axes[2].strides[i];
        if (!(tiled ? move_tiles(box, rows) : fw_move_plane(box)))
            return false;
    }
    return true;
}

void fw_find_box(const fw_moves *moves, const fw_cursor *at, char *const *data, fw_box *box) {
    *box = moves->box;
    for (int i = 0; i < FW_MOVE_OPERANDS; i++)
        box->data[i] = data[moves->tensors[i]] + at->offsets[i];
    box->axes[moves->place] = moves->line;
    for (int axis = 0; axis < 2; axis++) {
        fw_axis *own = &box->axes[axis + (axis >= moves->place)];
        *own = moves->others.axes[axis];
        own->size = axis ? at->rows : at->columns;
    }
}

void fw_run_moves(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_moves *moves = job->state;
    fw_cursor at;
    fw_box box;
    (void)workspace;
    while (fw_claim_tasks(tasks)) {
        for (fw_seek_tiles(&at, &moves->others, &moves->tiles, tasks->begin, tasks->end);
             fw_next_tile(&at);) {
            fw_find_box(moves, &at, data, &box);
            if (!fw_move_box(&box))
                tasks->finding = FW_INVALID;
        }
    }
}
