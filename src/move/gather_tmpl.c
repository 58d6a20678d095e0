// The kernels behind gather.h.
#include "move/bytes.h"
#include "move/gather.h"

#if VECTOR_BYTES
enum { PICK_ZERO = 0x80 };

// The tables give each layer this many bytes of a line. A line that is no whole number of vectors
// ends with one that steps back over its neighbour.
static int64_t layer_size(const fw_gather *gather) {
    return fw_round_up(gather->count * gather->item_size, VECTOR_BYTES);
}

// Fills in one granule of every layer, given the source of each of its bytes, and returns the
// layers that it needs. Each window starts at the lowest byte still wanted.
static int cover_granule(const fw_gather *gather, int64_t at, int32_t *sources, int32_t last_window) {
    const int64_t stride = layer_size(gather);
    int needed = 0;
    for (int layer = 0;; layer++, at += stride) {
        int32_t lowest = INT32_MAX;
        for (int i = 0; i < GRANULE; i++)
            lowest = sources[i] < lowest ? sources[i] : lowest;
        needed += lowest != INT32_MAX;
        if (layer == FW_GATHER_MAX_LAYERS)
            return needed;
        const int32_t window = lowest < last_window ? lowest : last_window;
        uint8_t control[GRANULE];
        for (int i = 0; i < GRANULE; i++) {
            const bool inside = sources[i] < window + GRANULE;
            control[i] = inside ? sources[i] - window : PICK_ZERO;
            sources[i] = inside ? INT32_MAX : sources[i];
        }
        gather->windows[at / GRANULE] = window;
        memcpy(gather->controls + at, control, GRANULE);
    }
}

static void compile(fw_gather *gather) {
    const int64_t size = gather->item_size, bytes = gather->count * size;
    int64_t begin = INT64_MAX, end = INT64_MIN;
    for (int64_t i = 0; i < gather->count; i++) {
        begin = fw_min(begin, gather->offsets[i]);
        end = fw_max(end, gather->offsets[i] + size);
    }
    if (bytes < VECTOR_BYTES || end - begin < GRANULE || begin < INT32_MIN || end >= INT32_MAX)
        return;
    // With more layers than items in a granule, moving the items one by one is as quick.
    const int64_t most = fw_min(FW_GATHER_MAX_LAYERS, fw_max(GRANULE / size, 2));
    int64_t layers = 0;
    for (int64_t at = 0; at < bytes && layers <= most; at += VECTOR_BYTES) {
        const int64_t first = fw_min(at, bytes - VECTOR_BYTES);
        int32_t sources[VECTOR_BYTES];
        for (int64_t i = 0, item = first / size, byte = first % size; i < VECTOR_BYTES; i++) {
            sources[i] = (int32_t)(gather->offsets[item] + byte);
            item += byte + 1 == size;
            byte = byte + 1 == size ? 0 : byte + 1;
        }
        for (int64_t i = 0; i < VECTOR_BYTES; i += GRANULE)
            layers = fw_max(layers, cover_granule(gather, at + i, sources + i, (int32_t)end - GRANULE));
    }
    gather->layers = layers <= most ? (int)layers : 0;
}

FW_INLINE vec_bytes shuffle_vector(const int32_t *windows, const uint8_t *controls, int64_t stride, const char *from, int layers) {
    vec_bytes result = {0};
#pragma GCC unroll 4
    for (int layer = 0; layer < layers; layer++) {
        const void *granules[GRANULES];
#pragma GCC unroll 4
        for (int g = 0; g < GRANULES; g++)
            granules[g] = from + windows[layer * (stride / GRANULE) + g];
        result |= shuffle_granules(load_granules(granules), load_bytes(controls + layer * stride));
    }
    return result;
}

FW_INLINE void shuffle_line(const fw_gather *gather, char *to, const char *from, int layers) {
    const int64_t last = gather->count * gather->item_size - VECTOR_BYTES;
    const int64_t stride = layer_size(gather);
    const int32_t *windows = gather->windows;
    const uint8_t *controls = gather->controls;
    for (int64_t at = 0; at < last; at += VECTOR_BYTES) {
        store_bytes(to + at, shuffle_vector(windows, controls, stride, from, layers));
        windows += GRANULES;
        controls += VECTOR_BYTES;
    }
    store_bytes(to + last, shuffle_vector(windows, controls, stride, from, layers));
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

FW_INLINE void run_as(fw_gather gather, char *to, const char *from, const fw_line *lines, int64_t count, int layers, int size) {
    const bool dense = gather.to_stride == gather.item_size;
    for (const fw_line *line = lines; line < lines + count; line++) {
        // Upsampling repeats lines, and the one before is still in the cache.
        if (dense && line > lines && line->from == line[-1].from)
            copy_bytes(to + line->to, to + line[-1].to, gather.count * gather.item_size);
#if VECTOR_BYTES
        else if (layers)
            shuffle_line(&gather, to + line->to, from + line->from, layers);
#endif
        else
            move_items(&gather, to + line->to, from + line->from, size);
    }
    (void)layers;
}

static void run(const fw_gather *gather, char *to, const char *from, const fw_line *lines, int64_t count) {
    switch (VECTOR_BYTES ? gather->layers : 0) {
    case 1: run_as(*gather, to, from, lines, count, 1, 0); return;
    case 2: run_as(*gather, to, from, lines, count, 2, 0); return;
    case 3: run_as(*gather, to, from, lines, count, 3, 0); return;
    case 4: run_as(*gather, to, from, lines, count, 4, 0); return;
    default: break;
    }
    switch (gather->item_size) {
    case 1: run_as(*gather, to, from, lines, count, 0, 1); break;
    case 2: run_as(*gather, to, from, lines, count, 0, 2); break;
    case 4: run_as(*gather, to, from, lines, count, 0, 4); break;
    case 8: run_as(*gather, to, from, lines, count, 0, 8); break;
    case 16: run_as(*gather, to, from, lines, count, 0, 16); break;
    case 32: run_as(*gather, to, from, lines, count, 0, 32); break;
    case 64: run_as(*gather, to, from, lines, count, 0, 64); break;
    default: run_as(*gather, to, from, lines, count, 0, 0);
    }
}

const fw_gather_kernels FW_VARIANT(fw_gather_kernels) = {compile, run};
