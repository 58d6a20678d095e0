// Loading and storing `real`. `storage` is REAL_DTYPE or, where that is float32, either half type.
#pragma once

#include "base/half.h"
#include "simd/real.h"

typedef lane loose_lane __attribute__((aligned(1)));

// Calls function(storage, ...) with `storage` as a constant, so that each gets a loop of its own.
#ifdef FW_REAL_f32
#define FOR_STORAGE(storage, function, ...)                                                        \
    ((storage) == FW_FLOAT16    ? function(FW_FLOAT16, __VA_ARGS__)                                \
     : (storage) == FW_BFLOAT16 ? function(FW_BFLOAT16, __VA_ARGS__)                               \
                                : function(FW_FLOAT32, __VA_ARGS__))
#else
#define FOR_STORAGE(storage, function, ...) ((void)(storage), function(REAL_DTYPE, __VA_ARGS__))
#endif

// The same for code whose speed on the portable tier does not repay three copies.
#if VECTOR_BYTES
#define FOR_VECTOR_STORAGE FOR_STORAGE
#else
#define FOR_VECTOR_STORAGE(storage, function, ...) function(ANY_STORAGE(storage), __VA_ARGS__)
#endif

// A storage that is not a constant, unless this variant has only one.
#ifdef FW_REAL_f32
#define ANY_STORAGE(storage) (storage)
#else
#define ANY_STORAGE(storage) ((void)(storage), REAL_DTYPE)
#endif

#if defined(FW_REAL_f32) && VECTOR_BYTES
// Leaves the nearest bfloat16 in the high half of each lane. A NaN's low half must be zero.
FW_INLINE real_bits round_to_bf16(real x) { return bits_of(x) + 0x7FFF + (bits_of(x) >> 16 & 1); }
#endif

// Bytes per element. Unlike fw_size_of(), it folds to a constant in most variants.
FW_INLINE int64_t size_in(fw_dtype storage) {
    return fw_is_half(ANY_STORAGE(storage)) ? 2 : sizeof(lane);
}

FW_INLINE lane load_lane(fw_dtype storage, const void *from) {
#if defined(FW_REAL_f32) && VECTOR_BYTES
    if (storage == FW_FLOAT16)
        return from_f16(*(const fw_loose_half *)from);
#endif
#ifdef FW_REAL_f32
    if (fw_is_half(storage))
        return (storage == FW_FLOAT16 ? fw_from_f16 : fw_from_bf16)(*(const fw_loose_half *)from);
#endif
    (void)storage;
    return *(const loose_lane *)from;
}

FW_INLINE void store_lane(fw_dtype storage, void *to, lane x) {
    if (!fw_is_half(storage))
        *(loose_lane *)to = x;
#ifdef FW_REAL_f32
    else
        *(fw_loose_half *)to = (storage == FW_FLOAT16 ? fw_to_f16 : fw_to_bf16)(x);
#endif
}

FW_INLINE real load(fw_dtype storage, const void *from) {
#if !VECTOR_BYTES
    return load_lane(storage, from);
#else
#ifdef FW_REAL_f32
    if (fw_is_half(storage))
        return storage == FW_FLOAT16 ? (real)load_f16(from) : (real)load_bf16(from);
#endif
    (void)storage;
    real x;
    memcpy(&x, from, sizeof x);
    return x;
#endif
}

// For a value whose NaNs, if any, come from loads of this storage, from arithmetic, or from
// fw_convert_scalar(). Such a NaN needs no care when it is rounded to bfloat16.
FW_INLINE void store_result(fw_dtype storage, void *to, real x) {
#if !VECTOR_BYTES
    store_lane(storage, to, x);
#else
    if (!fw_is_half(storage))
        memcpy(to, &x, sizeof x);
#ifdef FW_REAL_f32
    else if (storage == FW_FLOAT16)
        store_f16(to, x);
    else
        store_u16(to, (vec_bytes)(round_to_bf16(x) >> 16));
#endif
#endif
}

FW_INLINE void store_result_lane(fw_dtype storage, void *to, lane x) {
#ifdef FW_REAL_f32
    if (storage == FW_BFLOAT16) {
        *(fw_loose_half *)to = fw_round_to_bf16(x);
        return;
    }
#endif
    store_lane(storage, to, x);
}

FW_INLINE void store(fw_dtype storage, void *to, real x) {
#ifdef FW_REAL_f32
    x = storage == FW_BFLOAT16 ? choose(is_nan(x), splat(NAN), x) : x;
#endif
    store_result(storage, to, x);
}

// Two results, one after the other.
FW_INLINE void store_two(fw_dtype storage, char *to, real a, real b) {
#if defined(FW_REAL_f32) && VECTOR_BYTES
    if (storage == FW_BFLOAT16) {
        store_bytes(
            to, pack_u16((vec_bytes)(round_to_bf16(a) >> 16), (vec_bytes)(round_to_bf16(b) >> 16)));
        return;
    }
#endif
    store_result(storage, to, a);
    store_result(storage, to + LANES * size_in(storage), b);
}

// For a value that this storage holds exactly.
FW_INLINE void store_exact(fw_dtype storage, void *to, real x) {
#if defined(FW_REAL_f32) && VECTOR_BYTES
    if (storage == FW_BFLOAT16) {
        store_u16(to, (vec_bytes)(bits_of(x) >> 16));
        return;
    }
#endif
    store_result(storage, to, x);
}

// Two reals' worth of elements, in order, except that a vector of bfloat16 splits into its even and
// odd elements, which takes no shuffle.
typedef struct {
    real first, second;
} pair;

FW_INLINE pair load_pair(fw_dtype storage, const char *from) {
#if defined(FW_REAL_f32) && VECTOR_BYTES
    if (storage == FW_BFLOAT16) {
        const real_bits both = (real_bits)load_bytes(from);
        return (pair){from_bits(both << 16), from_bits(both & 0xFFFF0000)};
    }
#endif
    return (pair){load(storage, from), load(storage, from + LANES * size_in(storage))};
}

// As store_result().
FW_INLINE void store_pair(fw_dtype storage, char *to, pair x) {
#if defined(FW_REAL_f32) && VECTOR_BYTES
    if (storage == FW_BFLOAT16) {
        const real_bits both =
            round_to_bf16(x.first) >> 16 | (round_to_bf16(x.second) & 0xFFFF0000);
        store_bytes(to, (vec_bytes)both);
        return;
    }
#endif
    store(storage, to, x.first);
    store(storage, to + LANES * size_in(storage), x.second);
}

// For values that this storage holds exactly.
FW_INLINE void store_exact_pair(fw_dtype storage, char *to, pair x) {
#if defined(FW_REAL_f32) && VECTOR_BYTES
    if (storage == FW_BFLOAT16) {
        store_bytes(to, (vec_bytes)(bits_of(x.first) >> 16 | bits_of(x.second)));
        return;
    }
#endif
    store_pair(storage, to, x);
}

// Two reals' worth of bools, each lane 0 or not. It is not for bfloat16.
FW_INLINE pair load_bools(const char *from) {
#if VECTOR_BYTES
    return (pair){(real)widen_bytes(from, sizeof(lane)),
                  (real)widen_bytes(from + LANES, sizeof(lane))};
#else
    return (pair){(real)(from[0] != 0), (real)(from[1] != 0)};
#endif
}

// Stores two results of truth() that came from a pair of this storage.
FW_INLINE void store_bools(fw_dtype storage, char *to, pair x) {
    (void)storage;
#if VECTOR_BYTES
    const vec_bytes first = (vec_bytes)x.first, second = (vec_bytes)x.second;
    typedef VECTOR_OF(uint8_t) bytes;
    if (storage == FW_BFLOAT16) {
        typedef VECTOR_OF(uint32_t) words;
        store_u16(to, (vec_bytes)(((words)first & 1) | ((words)second & 0x100)));
    } else if (sizeof(lane) == 1) {
        store_bytes(to, (vec_bytes)((bytes)first & 1));
        store_bytes(to + LANES, (vec_bytes)((bytes)second & 1));
    } else {
        vec_bytes packed = pack_masks(first, second);
        for (size_t width = sizeof(lane); width > 2; width /= 2)
            packed = pack_masks(packed, packed);
        const bytes bools = (bytes)packed & 1;
        memcpy(to, &bools, (size_t)2 * LANES);
    }
#else
    to[0] = (char)as_mask(x.first);
    to[1] = (char)as_mask(x.second);
#endif
}
