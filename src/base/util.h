// Small helpers that every layer uses.
#pragma once

#include "fatwood/base.h"

// For functions whose constant arguments must fold away at each call. Instrumented builds of so
// many copies would take minutes, so they may leave it to the compiler.
#ifdef FW_FEWER_COPIES
#define FW_INLINE static inline
#else
#define FW_INLINE static inline __attribute__((always_inline))
#endif

// For data and functions that are not inline, in headers that the CUDA back end also compiles.
#ifdef __CUDACC__
#define FW_ON_DEVICE __device__
#else
#define FW_ON_DEVICE
#endif

#define FW_COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define FW_TRY(call)                                                                               \
    do {                                                                                           \
        const fw_status tried = (call);                                                            \
        if (tried != FW_OK)                                                                        \
            return tried;                                                                          \
    } while (0)

#define FW_SWAP(type, a, b)                                                                        \
    do {                                                                                           \
        type swapped = (a);                                                                        \
        (a) = (b);                                                                                 \
        (b) = swapped;                                                                             \
    } while (0)

// Floats at any address: a mapped file of weights need not align them.
typedef uint16_t fw_loose_half __attribute__((aligned(1)));
typedef float fw_loose_float __attribute__((aligned(1)));
typedef double fw_loose_double __attribute__((aligned(1)));

// A cache line, and the widest vector.
#define FW_ALIGNMENT 64

static inline int64_t fw_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t fw_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t fw_abs(int64_t a) { return a < 0 ? -a : a; }
static inline int64_t fw_ceil_div(int64_t a, int64_t b) { return a <= b ? a > 0 : (a - 1) / b + 1; }
static inline int64_t fw_round_up(int64_t a, int64_t b) { return (a + b - 1) / b * b; }

static inline void *fw_align(void *pointer) {
    return (char *)pointer + (-(uintptr_t)pointer & (FW_ALIGNMENT - 1));
}

// Lays out workspace: returns the offset of a new aligned region and adds it to `*total`.
static inline int64_t fw_reserve(int64_t *total, int64_t bytes) {
    const int64_t offset = *total;
    *total += fw_round_up(bytes, FW_ALIGNMENT);
    return offset;
}

// Bytes. Rows a multiple of the first apart fall in one set of the L1 cache, and those a multiple
// of the second in at most four.
enum { FW_SET_PERIOD = 4096, FW_CROWDED_PITCH = FW_SET_PERIOD / 4 };
