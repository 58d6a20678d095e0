// Casting a tile. Halves go through float32; the compiler vectorises the loop for each other pair.
#include "base/element.h"
#include "loops/tile.h"
#include "simd/storage.h"
#include "simd/wide.h"

// Dense rows of `count` elements.
typedef struct {
    char *target;
    const char *source;
    int64_t count, rows, target_pitch, source_pitch;
} block;

FW_INLINE int32_t narrow_integer(fw_dtype dtype, const char *array, int64_t i) {
    switch (dtype) {
    case FW_BOOL: return array[i] != 0;
    case FW_UINT8: return ((const uint8_t *)array)[i];
    case FW_INT8: return ((const int8_t *)array)[i];
    case FW_INT16: return ((const int16_t *)array)[i];
    default: return ((const int32_t *)array)[i];
    }
}

// Between floats and the narrower integers it says int32, for which there are vector instructions.
FW_INLINE void cast_element(fw_dtype to, char *target, fw_dtype from, const char *source,
                            int64_t i) {
    const fw_scalar value = fw_load_element(from, source, i);
    if (fw_holds(FW_INT32, from) && to == FW_FLOAT32) {
        ((fw_loose_float *)target)[i] = (float)narrow_integer(from, source, i);
    } else if (fw_holds(FW_INT32, from) && to == FW_FLOAT64) {
        ((fw_loose_double *)target)[i] = narrow_integer(from, source, i);
    } else if (from == FW_FLOAT32 && to != FW_BOOL && fw_holds(FW_INT32, to)) {
        const float x = ((const fw_loose_float *)source)[i];
        fw_store_element(to, target, i, fw_int((int32_t)(fabsf(x) < 0x1p31F ? x : -0x1p31F)));
    } else {
        fw_store_element(to, target, i, value);
    }
}

FW_INLINE void cast_row(fw_dtype to, char *restrict target, fw_dtype from,
                        const char *restrict source, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        cast_element(to, target, from, source, i);
}

FW_INLINE void cast_elements(fw_dtype to, fw_dtype from, block b) {
    for (int64_t row = 0; row < b.rows && from != to; row++)
        cast_row(to, b.target + row * b.target_pitch, from, b.source + row * b.source_pitch,
                 b.count);
}

FW_INLINE void cast_from(fw_dtype to, fw_dtype from, block b) {
    switch (to) {
    case FW_BOOL: cast_elements(FW_BOOL, from, b); break;
    case FW_UINT8: cast_elements(FW_UINT8, from, b); break;
    case FW_INT8: cast_elements(FW_INT8, from, b); break;
    case FW_INT16: cast_elements(FW_INT16, from, b); break;
    case FW_INT32: cast_elements(FW_INT32, from, b); break;
    case FW_INT64: cast_elements(FW_INT64, from, b); break;
    case FW_FLOAT32: cast_elements(FW_FLOAT32, from, b); break;
    case FW_FLOAT64: cast_elements(FW_FLOAT64, from, b); break;
    case FW_COMPLEX64: cast_elements(FW_COMPLEX64, from, b); break;
    default: cast_elements(FW_COMPLEX128, from, b);
    }
}

static void cast_without_halves(fw_dtype to, fw_dtype from, block b) {
    switch (from) {
    case FW_BOOL: cast_from(to, FW_BOOL, b); break;
    case FW_UINT8: cast_from(to, FW_UINT8, b); break;
    case FW_INT8: cast_from(to, FW_INT8, b); break;
    case FW_INT16: cast_from(to, FW_INT16, b); break;
    case FW_INT32: cast_from(to, FW_INT32, b); break;
    case FW_INT64: cast_from(to, FW_INT64, b); break;
    case FW_FLOAT32: cast_from(to, FW_FLOAT32, b); break;
    case FW_FLOAT64: cast_from(to, FW_FLOAT64, b); break;
    case FW_COMPLEX64: cast_from(to, FW_COMPLEX64, b); break;
    default: cast_from(to, FW_COMPLEX128, b);
    }
}

FW_INLINE real load_as_floats(fw_dtype from, const char *source) {
#if VECTOR_BYTES
    if (from == FW_UINT8)
        return __builtin_convertvector((mask)widen_bytes(source, sizeof(lane)), real);
#endif
    return from == FW_UINT8 ? splat(*(const uint8_t *)source) : load(from, source);
}

FW_INLINE void store_floats(fw_dtype to, char *target, real x) {
    if (to != FW_FLOAT64)
        store(to, target, x);
#pragma GCC unroll 2
    for (int half = 0; half < WIDES && to == FW_FLOAT64; half++)
        store_wide(target + half * sizeof(wide), widen(x, half));
}

FW_INLINE void cast_float_row(fw_dtype to, char *target, fw_dtype from, const char *source,
                              int64_t n) {
    const int64_t to_size = fw_size_of(to), from_size = fw_size_of(from);
    if (n < LANES) {
#pragma GCC unroll 1
        for (int64_t i = 0; i < n; i++)
            fw_store_float(to, target, i, fw_real_part(fw_load_element(from, source, i)));
        return;
    }
#pragma GCC unroll 2
    for (int64_t i = 0; i < n - LANES; i += LANES)
        store_floats(to, target + i * to_size, load_as_floats(from, source + i * from_size));
    store_floats(to, target + (n - LANES) * to_size,
                 load_as_floats(from, source + (n - LANES) * from_size));
}

FW_INLINE void cast_lanes(fw_dtype to, fw_dtype from, block b) {
    for (int64_t row = 0; row < b.rows && from != to; row++)
        cast_float_row(to, b.target + row * b.target_pitch, from, b.source + row * b.source_pitch,
                       b.count);
}

FW_INLINE void cast_to_float(fw_dtype to, fw_dtype from, block b) {
    switch (to) {
    case FW_FLOAT16: cast_lanes(FW_FLOAT16, from, b); break;
    case FW_BFLOAT16: cast_lanes(FW_BFLOAT16, from, b); break;
    case FW_FLOAT32: cast_lanes(FW_FLOAT32, from, b); break;
    default: cast_lanes(FW_FLOAT64, from, b);
    }
}

// False if it takes two steps.
static bool cast_directly(fw_dtype to, fw_dtype from, block b) {
    const bool to_float = fw_kind_of(to) == FW_SCALAR_FLOAT;
    if (to_float && from == FW_FLOAT16)
        cast_to_float(to, FW_FLOAT16, b);
    else if (to_float && from == FW_BFLOAT16)
        cast_to_float(to, FW_BFLOAT16, b);
    else if (to_float && from == FW_FLOAT32)
        cast_to_float(to, FW_FLOAT32, b);
    else if (to_float && from == FW_UINT8)
        cast_to_float(to, FW_UINT8, b);
    else if (fw_is_half(to) || fw_is_half(from))
        return false;
    else
        cast_without_halves(to, from, b);
    return true;
}

static void cast(const fw_tile *to, const fw_tile *from, int64_t rows, int64_t columns) {
    enum { PIECE = 256 };
    const int64_t to_size = fw_size_of(to->dtype), from_size = fw_size_of(from->dtype);
    if (to->row_stride == columns * to_size && from->row_stride == columns * from_size) {
        columns *= rows;
        rows = 1;
    }
    if (cast_directly(
            to->dtype, from->dtype,
            (block){to->data, from->data, columns, rows, to->row_stride, from->row_stride}))
        return;
    _Alignas(FW_ALIGNMENT) char floats[PIECE * sizeof(float)];
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t at = 0; at < columns; at += PIECE) {
            const int64_t count = fw_min(PIECE, columns - at);
            cast_directly(FW_FLOAT32, from->dtype,
                          (block){floats, from->data + row * from->row_stride + at * from_size,
                                  count, .rows = 1});
            cast_directly(
                to->dtype, FW_FLOAT32,
                (block){to->data + row * to->row_stride + at * to_size, floats, count, .rows = 1});
        }
    }
}

const fw_tile_kernel FW_VARIANT(fw_cast_kernel) = cast;
