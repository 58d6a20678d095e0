// A pointwise formula on operands that lie in any way.
//
// A kernel switches between all formulas of one count of inputs and about one cost, so that the
// code that finds elements is compiled only a few times.
#pragma once

#include "kernels/formulas.h"
#include "kernels/layouts.h"

// What a kernel is compiled for.
typedef struct {
    int inputs;
    bool costly;
} family;

// A thread's pieces: where each starts, how many elements it has, and its inputs as loaded.
typedef struct {
    int64_t first[FW_PIECES];
    int count[FW_PIECES];
    piece raw[FW_PIECES][FW_CUDA_INPUTS];
} share;

// No costly formula takes or gives bools.
FW_INLINE bool reads_bools(const fw_cuda_strided *p, family kind, int input) {
    return !kind.costly && kind.inputs > 1 && fw_reads_bools(p->traits, input);
}

// A row of the matrix has the pieces that start in it.
FW_INLINE void place_in_tile(const fw_cuda_strided *p, int width, int which, share *own) {
    uint32_t band = blockIdx.x;
    const uint32_t across = take_index(&band, &p->tiles.across),
                   within = which * FW_THREADS + threadIdx.x,
                   row = band * FW_TILE_ROWS + within / FW_TILE_PIECES,
                   column = across * FW_TILE_PIECES + within % FW_TILE_PIECES;
    const uint64_t start = (uint64_t)row * p->tiles.row_length,
                   first = ((start + width - 1) / width + column) * width;
    const bool exists = first < start + p->tiles.row_length && (int64_t)first < p->dense.count;
    own->first[which] = (int64_t)first;
    own->count[which] = exists ? clip(p->dense.count - (int64_t)first, width) : 0;
}

FW_INLINE void load_input(int size, int width, const fw_cuda_strided *p, int input, bool dense,
                          share *own) {
    const char *data = p->dense.operands[input].data;
    UNROLLED
    for (int k = 0; k < FW_PIECES; k++) {
        piece *raw = &own->raw[k][input];
        if (dense)
            load_piece(size, width, data + own->first[k] * size, own->count[k], raw);
        else if (own->count[k] > 0)
            gather_piece(size, width, data, &p->layouts[input], (uint32_t)own->first[k],
                         own->count[k], raw);
    }
}

FW_INLINE void load_share(fw_dtype storage, const fw_cuda_strided *p, family kind, share *own) {
    const int width = width_of(storage);
    UNROLLED
    for (int k = 0; k < FW_PIECES; k++) {
        own->first[k] = first_of_piece(blockIdx.x, FW_PIECES, k, width);
        own->count[k] = clip(p->dense.count - own->first[k], width);
    }
    if (p->tiles.row_length) {
        UNROLLED
        for (int k = 0; k < FW_PIECES; k++)
            place_in_tile(p, width, k, own);
    }
    // The dense operands go first, since a gather waits for its loads.
    UNROLLED
    for (int dense = 1; dense >= 0; dense--) {
        UNROLLED
        for (int i = 0; i < kind.inputs; i++) {
            if (!p->dense.operands[i].data || (p->layouts[i].rank == 0) != dense)
                continue;
            if (reads_bools(p, kind, i))
                load_input(1, width, p, i, dense, own);
            else
                load_input(size_of(storage), width, p, i, dense, own);
        }
    }
}

FW_INLINE void decode_batch(fw_dtype storage, const fw_cuda_strided *p, family kind,
                            const share *own, batch *work) {
    UNROLLED
    for (int i = 0; i < kind.inputs; i++) {
        UNROLLED
        for (int at = 0; at < WIDEST; at += width_of(storage))
            decode_input(storage, &p->dense.operands[i], reads_bools(p, kind, i),
                         &own->raw[at / width_of(storage)][i], work->inputs[i] + at);
    }
}

FW_INLINE void apply_any(fw_formula chosen, family kind, batch *work) {
    switch (chosen) {
// clang-format off
#define FORMULA(formula, tensors, scalars, domain, traits) IN_##domain(                            \
    case FW_FORMULA(formula, tensors, scalars):                                                    \
        if ((tensors) > FW_CUDA_INPUTS || (tensors) != kind.inputs || !((traits) & COSTLY) == kind.costly) \
            __builtin_unreachable();                                                               \
        apply(formula##_##tensors##_##scalars, kind.inputs, WIDEST, work);                         \
        break;)
#include "simd/formulas/table.h"
    // clang-format on
    default: __builtin_unreachable();
    }
}

FW_INLINE void store_output(int size, int width, const fw_cuda_strided *p, int output,
                            int64_t first, int count, piece result) {
    char *data = p->dense.operands[output].data;
    if (!p->layouts[output].rank)
        store_piece(size, width, data + first * size, count, &result);
    else if (count > 0)
        scatter_piece(size, width, data, &p->layouts[output], (uint32_t)first, count, &result);
}

FW_INLINE void store_batch(fw_dtype storage, const fw_cuda_strided *p, family kind,
                           const share *own, const batch *work) {
    const int width = width_of(storage);
    UNROLLED
    for (int k = 0; k < pieces_in_batch(storage); k++) {
        const real *x = work->results + (ptrdiff_t)k * width;
        if (!kind.costly && p->traits & GIVES_BOOL)
            store_output(1, width, p, kind.inputs, own->first[k], own->count[k],
                         encode_truths(width, x));
        else
            store_output(size_of(storage), width, p, kind.inputs, own->first[k], own->count[k],
                         is_narrow(storage) ? FOR_HALVES(p->dense.storage, encode_piece, x)
                                            : encode_piece(storage, x));
    }
}

FW_INLINE void load_first_scalar(fw_dtype storage, const fw_cuda_number *number, batch *work) {
    work->scalars[0] =
        number->dtype == storage
            ? decode(storage, load_bits(size_of(storage), (const char *)number->data))
            : (real)load_number(number);
}

FW_INLINE void run_strided(const fw_cuda_strided *p, int inputs, bool costly) {
    const fw_dtype storage = p->dense.storage;
    const family kind = {inputs, costly};
    share own = {{0}, {0}, {{{{0}}}}};
    batch work;
    FOR_SIZE(storage, load_share, p, kind, &own);
    take_scalars(&p->dense, &work);
    if (p->first_scalar.data)
        FOR_PIECES(storage, load_first_scalar, &p->first_scalar, &work);
    // Halves fill two batches. The second's piece moves up, so the formulas are compiled once.
    ROLLED
    for (int left = is_narrow(storage) ? 2 : 1; left > 0; left--) {
        FOR_PIECES(storage, decode_batch, p, kind, &own, &work);
        apply_any(p->formula, kind, &work);
        FOR_SIZE(storage, store_batch, p, kind, &own, &work);
        own.first[0] = own.first[1];
        own.count[0] = own.count[1];
        UNROLLED
        for (int i = 0; i < inputs; i++)
            own.raw[0][i] = own.raw[1][i];
    }
}
