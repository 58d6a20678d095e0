// Casting a tile. Halves go through float32; the compiler vectorises the loop for each other pair.
#include "core/element.h"
#include "move/tile.h"
#include "simd/storage.h"

FW_INLINE void cast_elements(fw_dtype to, char *restrict target, fw_dtype from,
                             const char *restrict source, int64_t count) {
    if (from != to)
        for (int64_t i = 0; i < count; i++)
            fw_store_element(to, target, i, fw_load_element(from, source, i));
}

FW_INLINE void cast_from(fw_dtype to, char *target, fw_dtype from, const char *source, int64_t n) {
    switch (to) {
    case FW_BOOL: cast_elements(FW_BOOL, target, from, source, n); break;
    case FW_UINT8: cast_elements(FW_UINT8, target, from, source, n); break;
    case FW_INT8: cast_elements(FW_INT8, target, from, source, n); break;
    case FW_INT16: cast_elements(FW_INT16, target, from, source, n); break;
    case FW_INT32: cast_elements(FW_INT32, target, from, source, n); break;
    case FW_INT64: cast_elements(FW_INT64, target, from, source, n); break;
    case FW_FLOAT32: cast_elements(FW_FLOAT32, target, from, source, n); break;
    case FW_FLOAT64: cast_elements(FW_FLOAT64, target, from, source, n); break;
    case FW_COMPLEX64: cast_elements(FW_COMPLEX64, target, from, source, n); break;
    default: cast_elements(FW_COMPLEX128, target, from, source, n);
    }
}

static void cast_without_halves(fw_dtype to, char *target, fw_dtype from, const char *source,
                                int64_t n) {
    switch (from) {
    case FW_BOOL: cast_from(to, target, FW_BOOL, source, n); break;
    case FW_UINT8: cast_from(to, target, FW_UINT8, source, n); break;
    case FW_INT8: cast_from(to, target, FW_INT8, source, n); break;
    case FW_INT16: cast_from(to, target, FW_INT16, source, n); break;
    case FW_INT32: cast_from(to, target, FW_INT32, source, n); break;
    case FW_INT64: cast_from(to, target, FW_INT64, source, n); break;
    case FW_FLOAT32: cast_from(to, target, FW_FLOAT32, source, n); break;
    case FW_FLOAT64: cast_from(to, target, FW_FLOAT64, source, n); break;
    case FW_COMPLEX64: cast_from(to, target, FW_COMPLEX64, source, n); break;
    default: cast_from(to, target, FW_COMPLEX128, source, n);
    }
}

FW_INLINE void cast_lanes(fw_dtype to, char *target, fw_dtype from, const char *source, int64_t n) {
    const int64_t to_size = fw_size_of(to), from_size = fw_size_of(from);
    if (n < LANES) {
        cast_elements(to, target, from, source, n);
        return;
    }
    for (int64_t i = 0; i < n - LANES; i += LANES)
        store(to, target + i * to_size, load(from, source + i * from_size));
    store(to, target + (n - LANES) * to_size, load(from, source + (n - LANES) * from_size));
}

// One of the two dtypes is float32, unless neither is a half.
static void cast_directly(fw_dtype to, char *target, fw_dtype from, const char *source, int64_t n) {
    if (from == FW_FLOAT16)
        cast_lanes(FW_FLOAT32, target, FW_FLOAT16, source, n);
    else if (from == FW_BFLOAT16)
        cast_lanes(FW_FLOAT32, target, FW_BFLOAT16, source, n);
    else if (to == FW_FLOAT16)
        cast_lanes(FW_FLOAT16, target, FW_FLOAT32, source, n);
    else if (to == FW_BFLOAT16)
        cast_lanes(FW_BFLOAT16, target, FW_FLOAT32, source, n);
    else
        cast_without_halves(to, target, from, source, n);
}

static void cast_row(fw_dtype to, char *target, fw_dtype from, const char *source, int64_t count) {
    if (to == FW_FLOAT32 || from == FW_FLOAT32 || !(fw_is_half(to) || fw_is_half(from))) {
        cast_directly(to, target, from, source, count);
        return;
    }
    enum { PIECE = 256 };
    _Alignas(FW_ALIGNMENT) float floats[PIECE];
    for (int64_t at = 0; at < count; at += PIECE) {
        const int64_t n = fw_min(PIECE, count - at);
        cast_directly(FW_FLOAT32, (char *)floats, from, source + at * fw_size_of(from), n);
        cast_directly(to, target + at * fw_size_of(to), FW_FLOAT32, (char *)floats, n);
    }
}

static void cast(const fw_tile *to, const fw_tile *from, int64_t rows, int64_t columns) {
    if (to->row_stride == columns * fw_size_of(to->dtype) &&
        from->row_stride == columns * fw_size_of(from->dtype)) {
        columns *= rows;
        rows = 1;
    }
    for (int64_t row = 0; row < rows; row++)
        cast_row(to->dtype, to->data + row * to->row_stride, from->dtype,
                 from->data + row * from->row_stride, columns);
}

const fw_tile_kernel FW_VARIANT(fw_cast_kernel) = cast;
