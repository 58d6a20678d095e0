// The kernels behind gather.h.
#include "loops/bytes.h"
#include "loops/gather.h"

#if VECTOR_BYTES
enum { PICK_ZERO = 0x80 };

// The tables give each layer this many bytes of a line. A line that is no whole number of vectors
// ends with one that steps back over its neighbour.
static int64_t layer_size(const fw_gather *gather) {
    return fw_round_up(gather->count * gather->item_size, VECTOR_BYTES);
}

typedef uint8_t lane128 __attribute__((vector_size(LANE128_BYTES)));

// Where in a line the compiler has got to.
typedef struct {
    int64_t item, byte;
} place;

// A part of an item that lies in one 128-bit lane of the line.
typedef struct {
    int64_t source;
    uint8_t begin, length;
} piece;

// Fills in one 128-bit lane of each layer, and returns how many layers it needs, up to `most` + 1.
// It is the greedy interval cover: each window starts at the lowest source not yet covered.
static int cover_lane128(const fw_gather *gather, int64_t at, place *next, int64_t last_window,
                         int most) {
    static const lane128 ramp = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    piece pieces[LANE128_BYTES];
    int left = 0, layers = 0;
    int64_t lowest = last_window;
    for (int64_t filled = 0, length = 0; filled < LANE128_BYTES; filled += length) {
        const int64_t source = gather->offsets[next->item] + next->byte;
        length = fw_min(gather->item_size - next->byte, LANE128_BYTES - filled);
        pieces[left++] = (piece){source, (uint8_t)filled, (uint8_t)length};
        lowest = fw_min(lowest, source);
        const bool whole = next->byte + length == gather->item_size;
        *next = whole ? (place){next->item + 1, 0} : (place){next->item, next->byte + length};
    }
    const int64_t stride = layer_size(gather);
    for (int layer = 0; layer < most; layer++, at += stride) {
        const int64_t window = lowest;
        const int count = left;
        lane128 control = (lane128){0} + PICK_ZERO;
        layers += count > 0;
        lowest = last_window;
        left = 0;
        for (const piece *each = pieces; each < pieces + count; each++) {
            if (each->source + each->length > window + LANE128_BYTES) {
                lowest = fw_min(lowest, each->source);
                pieces[left++] = *each;
                continue;
            }
            const lane128 within = ramp - each->begin,
                          picks = within + (uint8_t)(each->source - window);
            control ^= (picks ^ PICK_ZERO) & (lane128)(within < each->length);
        }
        gather->windows[(uint64_t)at / LANE128_BYTES] = (int32_t)window;
        memcpy(gather->controls + at, &control, LANE128_BYTES);
    }
    return layers + (left > 0);
}

static void compile(fw_gather *gather) {
    const int64_t size = gather->item_size, bytes = gather->count * size;
    int64_t begin = INT64_MAX, end = INT64_MIN;
    for (int64_t i = 0; i < gather->count; i++) {
        begin = fw_min(begin, gather->offsets[i]);
        end = fw_max(end, gather->offsets[i] + size);
    }
    if (bytes < VECTOR_BYTES || end - begin < LANE128_BYTES || begin < INT32_MIN || end > INT32_MAX)
        return;
    // With as many layers as items in a 128-bit lane, moving the items one by one is as quick.
    const int most = (int)fw_min(FW_GATHER_MAX_LAYERS, fw_max(LANE128_BYTES / size - 1, 2));
    int64_t layers = 0;
    place next = {0, 0};
    for (int64_t at = 0; at < layer_size(gather) && layers <= most; at += LANE128_BYTES) {
        if (at == layer_size(gather) - VECTOR_BYTES)
            next = (place){(bytes - VECTOR_BYTES) / size, (bytes - VECTOR_BYTES) % size};
        layers = fw_max(layers, cover_lane128(gather, at, &next, end - LANE128_BYTES, most));
    }
    gather->layers = layers <= most ? (int)layers : 0;
}

FW_INLINE vec_bytes shuffle_vector(const int32_t *windows, const uint8_t *controls, int64_t stride,
                                   const char *from, int layers) {
    vec_bytes result = {0};
#pragma GCC unroll 4
    for (int layer = 0; layer < layers; layer++) {
        const void *addresses[LANES128];
#pragma GCC unroll 4
        for (int g = 0; g < LANES128; g++)
            addresses[g] = from + windows[layer * (stride / LANE128_BYTES) + g];
        result |= shuffle_lanes128(load_lanes128(addresses), load_bytes(controls + layer * stride));
    }
    return result;
}

// Writes the line at `to` and, if `twice`, at `again` too.
FW_INLINE void shuffle_line(const fw_gather *gather, char *to, char *again, bool twice,
                            const char *from, int layers) {
    const int64_t last = gather->count * gather->item_size - VECTOR_BYTES;
    const int64_t stride = layer_size(gather);
    const int32_t *windows = gather->windows;
    for (int64_t at = 0; at < last; at += VECTOR_BYTES, windows += LANES128) {
        const vec_bytes bytes =
            shuffle_vector(windows, gather->controls + at, stride, from, layers);
        store_bytes(to + at, bytes);
        if (twice)
            store_bytes(again + at, bytes);
    }
    const vec_bytes bytes =
        shuffle_vector(windows, gather->controls + stride - VECTOR_BYTES, stride, from, layers);
    store_bytes(to + last, bytes);
    if (twice)
        store_bytes(again + last, bytes);
}

// Upsampling repeats lines, so two may be had from one shuffle.
FW_INLINE void shuffle_lines(fw_gather gather, char *to, const char *from, const fw_line *lines,
                             int64_t count, int layers) {
    for (const fw_line *line = lines, *end = lines + count; line < end; line++) {
        if (line + 1 < end && line->from == line[1].from) {
            shuffle_line(&gather, to + line->to, to + line[1].to, true, from + line->from, layers);
            line++;
        } else {
            shuffle_line(&gather, to + line->to, NULL, false, from + line->from, layers);
        }
    }
}
#else
static void compile(fw_gather *gather) { gather->layers = 0; }
#endif

// `size` is the item's if that is a constant, and else 0.
FW_INLINE void move_items(const fw_gather *gather, char *to, const char *from, int size) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < gather->count; i++, to += gather->to_stride) {
        if (size)
            memcpy(to, from + gather->offsets[i], size);
        else
            copy_bytes(to, from + gather->offsets[i], gather->item_size);
    }
}

FW_INLINE void move_lines(fw_gather gather, char *to, const char *from, const fw_line *lines,
                          int64_t count, int size) {
    const bool dense = gather.to_stride == gather.item_size;
    for (const fw_line *line = lines; line < lines + count; line++) {
        if (dense && line > lines && line->from == line[-1].from)
            copy_bytes(to + line->to, to + line[-1].to, gather.count * gather.item_size);
        else
            move_items(&gather, to + line->to, from + line->from, size);
    }
}

static void run(const fw_gather *gather, char *to, const char *from, const fw_line *lines,
                int64_t count) {
#if VECTOR_BYTES
    switch (gather->layers) {
    case 1: shuffle_lines(*gather, to, from, lines, count, 1); return;
    case 2: shuffle_lines(*gather, to, from, lines, count, 2); return;
    case 3: shuffle_lines(*gather, to, from, lines, count, 3); return;
    case 4: shuffle_lines(*gather, to, from, lines, count, 4); return;
    default: break;
    }
#endif
    switch (gather->item_size) {
    case 1: move_lines(*gather, to, from, lines, count, 1); break;
    case 2: move_lines(*gather, to, from, lines, count, 2); break;
    case 4: move_lines(*gather, to, from, lines, count, 4); break;
    case 8: move_lines(*gather, to, from, lines, count, 8); break;
    case 16: move_lines(*gather, to, from, lines, count, 16); break;
    case 32: move_lines(*gather, to, from, lines, count, 32); break;
    case 64: move_lines(*gather, to, from, lines, count, 64); break;
    default: move_lines(*gather, to, from, lines, count, 0);
    }
}

const fw_gather_kernels FW_VARIANT(fw_gathers) = {compile, run};
