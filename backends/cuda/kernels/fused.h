// The fused operators in which a thread needs no other: gated units, the rotary embedding and the
// sum over experts. The first two round as the CPU's do.
#pragma once

#include "kernels/rows.h"
#include "simd/formulas/all.h"

// Without a `derivative` it is the forward.
FW_INLINE void gate_part(fw_dtype storage, const fw_cuda_rows *p, formula_function *activation,
                         formula_function *derivative) {
    char *rows[FW_GATED_GRAD + 1];
    part own;
    if (!find_own_part(storage, p, FW_GATED_GRAD + 1, rows, &own))
        return;
    const piece raw_gates = load_part(storage, rows[FW_GATED_INPUT], own),
                raw_values = load_part(storage, rows[FW_GATED_INPUT], partner_of(p, own));
    real gates[WIDEST], values[WIDEST], grads[WIDEST], active[WIDEST];
    if (derivative)
        read_part(storage, storage, rows[FW_GATED_GRAD], own, grads);
    decode_piece(storage, &raw_gates, gates);
    decode_piece(storage, &raw_values, values);
    UNROLLED
    for (int i = 0; i < width_of(storage); i++)
        active[i] = activation(&gates[i]);
    if (!derivative)
        round_to(storage, active);
    UNROLLED
    for (int i = 0; i < width_of(storage); i++) {
        active[i] *= derivative ? grads[i] : values[i];
        if (derivative) {
            const real x[] = {grads[i] * values[i], gates[i]};
            gates[i] = derivative(x);
        }
    }
    if (derivative)
        store_part(storage, rows[FW_GATED_RESULT], own, gates);
    store_part(storage, rows[FW_GATED_RESULT], derivative ? partner_of(p, own) : own, active);
}

FW_INLINE void run_gated(const fw_cuda_rows *p, formula_function *activation,
                         formula_function *derivative) {
    FOR_STORAGE(p->storage, gate_part, p, activation, derivative);
}

// `partners` has the other of each element's pair, which is negated where that is the second.
FW_INLINE void rotate(fw_dtype storage, const fw_cuda_rows *p, char *const *rows, part own,
                      const real *x, const real *partners) {
    real cosines[WIDEST], sines[WIDEST], results[WIDEST];
    read_part(storage, p->operands[FW_ROTARY_COS].dtype, rows[FW_ROTARY_COS], own, cosines);
    read_part(storage, p->operands[FW_ROTARY_SIN].dtype, rows[FW_ROTARY_SIN], own, sines);
    UNROLLED
    for (int i = 0; i < width_of(storage); i++) {
        const real terms[] = {x[i] * cosines[i], partners[i], sines[i], 1};
        results[i] = addcmul_3_1(terms);
    }
    store_part(storage, rows[FW_ROTARY_RESULT], own, results);
}

FW_INLINE void rotate_part(fw_dtype storage, const fw_cuda_rows *p, bool interleaved) {
    char *rows[FW_ROTARY_RESULT + 1];
    part own;
    if (!find_own_part(storage, p, FW_ROTARY_RESULT + 1, rows, &own))
        return;
    real first[WIDEST], second[WIDEST], partners[WIDEST];
    const piece raw = load_part(storage, rows[FW_ROTARY_INPUT], own);
    if (!interleaved)
        read_part(storage, storage, rows[FW_ROTARY_INPUT], partner_of(p, own), second);
    decode_piece(storage, &raw, first);
    UNROLLED
    for (int i = 0; i < width_of(storage); i++) {
        if (interleaved)
            partners[i] = i % 2 ? first[i ^ 1] : -first[i ^ 1];
        else
            partners[i] = -second[i];
    }
    rotate(storage, p, rows, own, first, partners);
    if (!interleaved)
        rotate(storage, p, rows, partner_of(p, own), second, first);
}

FW_INLINE void run_rotary(const fw_cuda_rows *p, bool interleaved) {
    FOR_STORAGE(p->storage, rotate_part, p, interleaved);
}

FW_INLINE void combine_part(fw_dtype storage, const fw_cuda_routing *p) {
    const fw_cuda_row_operand *operands = p->rows.operands;
    char *rows[FW_ROUTED_PROBS + 1];
    part own;
    if (!find_own_part(storage, &p->rows, FW_ROUTED_PROBS + 1, rows, &own))
        return;
    real sums[WIDEST] = {0}, x[WIDEST];
    for (int64_t k = 0; k < p->choices; k++) {
        const int64_t position = operands[FW_ROUTED_POSITIONS].dtype == FW_INT64
                                     ? ((const int64_t *)rows[FW_ROUTED_POSITIONS])[k]
                                     : ((const int32_t *)rows[FW_ROUTED_POSITIONS])[k];
        if ((uint64_t)position >= (uint64_t)p->count) {
            TRAP();
            return;
        }
        const real weight =
            rows[FW_ROUTED_PROBS]
                ? (real)fw_load_float(operands[FW_ROUTED_PROBS].dtype, rows[FW_ROUTED_PROBS], k)
                : 1;
        read_part(storage, storage, p->permuted + position * p->stride, own, x);
        UNROLLED
        for (int i = 0; i < width_of(storage); i++)
            sums[i] += weight * x[i];
    }
    store_part(storage, rows[FW_ROUTED_RESULT], own, sums);
}

FW_INLINE void run_unpermute(const fw_cuda_routing *p) {
    FOR_STORAGE(p->rows.storage, combine_part, p);
}
