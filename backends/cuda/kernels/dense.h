// A pointwise formula on operands that all lie alike, without gaps, from the start of a piece.
//
// Each formula has kernels of its own, which need few registers. So a multiprocessor holds all the
// threads that it can, and one piece for each keeps the memory busy.
#pragma once

#include "kernels/formulas.h"

FW_INLINE void load_inputs(const fw_cuda_dense *p, int inputs, unsigned traits, int width,
                           int64_t first, bool whole, piece *raw) {
    UNROLLED
    for (int i = 0; i < inputs; i++) {
        const int size = fw_reads_bools(traits, i) ? 1 : FW_PIECE / width;
        const char *data = p->operands[i].data;
        if (data && whole)
            load_whole(size * width, data + first * size, &raw[i]);
        else if (data)
            load_elements(size, width, data + first * size, (int)(p->count - first), &raw[i]);
    }
}

FW_INLINE void decode_inputs(fw_dtype storage, const fw_cuda_dense *p, int inputs, unsigned traits,
                             const piece *raw, batch *work) {
    UNROLLED
    for (int i = 0; i < inputs; i++)
        decode_input(storage, &p->operands[i], fw_reads_bools(traits, i), &raw[i], work->inputs[i]);
}

FW_INLINE void run_dense(const fw_cuda_dense *p, bool halves, formula_function *formula, int inputs,
                         unsigned traits) {
    const int width = halves ? WIDEST : WORDS;
    const int64_t first = (int64_t)thread_number() * width;
    const bool whole = first + width <= p->count;
    if (!fw_has_dense_kernel(halves, inputs, traits))
        return;
    piece raw[FW_CUDA_INPUTS] = {{{0}}};
    if (whole)
        load_inputs(p, inputs, traits, width, first, true, raw);
    else
        load_inputs(p, inputs, traits, width, first, false, raw);
    batch work;
    take_scalars(p, &work);
    if (halves)
        FOR_HALVES(p->storage, decode_inputs, p, inputs, traits, raw, &work);
    else
        decode_inputs(REAL_DTYPE, p, inputs, traits, raw, &work);
    apply(formula, inputs, width, &work);
    piece result;
    if (traits & GIVES_BOOL)
        result = encode_truths(width, work.results);
    else if (halves)
        result = FOR_HALVES(p->storage, encode_piece, work.results);
    else
        result = encode_piece(REAL_DTYPE, work.results);
    const int size = traits & GIVES_BOOL ? 1 : FW_PIECE / width;
    char *to = p->operands[inputs].data + first * size;
    if (whole)
        store_whole(size * width, to, &result);
    else
        store_elements(size, width, to, (int)(p->count - first), &result);
}
