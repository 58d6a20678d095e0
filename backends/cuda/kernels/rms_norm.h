// RMS norm. A row's total is its sum of squares, or in a backward that of grad * weight * x * rstd.
#pragma once

#include "kernels/rows.h"
#include "kernels/teams.h"

// What a thread holds of a chunk of a row. Its pieces are a team apart.
typedef struct {
    char *rows[FW_ROW_OPERANDS];
    int64_t first_piece;
    bool exists; // The last block's teams may have no row.
    real rstd;
    piece x[FW_HELD_PIECES], other[FW_HELD_PIECES];
} holding;

FW_INLINE part held_part(fw_dtype storage, const fw_cuda_norm *p, const holding *held, int k) {
    part own = part_of(storage, &p->rows, held->first_piece + (int64_t)k * p->team);
    own.count = held->exists ? own.count : 0;
    return own;
}

// A forward's norm is of the sum as it was rounded.
FW_INLINE void add_residual(fw_dtype storage, holding *held, int k) {
    real x[WIDEST], residual[WIDEST];
    decode_piece(storage, &held->x[k], x);
    decode_piece(storage, &held->other[k], residual);
    UNROLLED
    for (int i = 0; i < width_of(storage); i++)
        x[i] += residual[i];
    held->x[k] = encode_piece(storage, x);
}

FW_INLINE void hold(fw_dtype storage, const fw_cuda_norm *p, bool backward, uint32_t row,
                    uint32_t chunk, holding *held) {
    held->exists = row < p->rows.count;
    held->first_piece = (int64_t)chunk * p->team * FW_HELD_PIECES + (threadIdx.x & (p->team - 1));
    find_row(&p->rows, held->exists ? row : 0, FW_ROW_OPERANDS, held->rows);
    UNROLLED
    for (int k = 0; k < FW_HELD_PIECES; k++) {
        const part own = held_part(storage, p, held, k);
        held->x[k] = load_part(storage, held->rows[FW_RMS_INPUT], own);
        if (backward || held->rows[FW_RMS_OTHER])
            held->other[k] = load_part(storage, held->rows[FW_RMS_OTHER], own);
    }
    held->rstd = backward && held->exists ? *(const real *)held->rows[FW_RMS_RSTD] : 0;
    if (backward || !held->rows[FW_RMS_OTHER])
        return;
    UNROLLED
    for (int k = 0; k < FW_HELD_PIECES; k++)
        add_residual(storage, held, k);
}

// Multiplies a piece's elements by their weights.
FW_INLINE void weigh(fw_dtype storage, const fw_cuda_norm *p, part own, real *x) {
    const fw_cuda_row_operand *weight = &p->rows.operands[FW_RMS_WEIGHT];
    real weights[WIDEST];
    if (!weight->data)
        return;
    read_part(storage, weight->dtype, weight->data, own, weights);
    UNROLLED
    for (int i = 0; i < width_of(storage); i++)
        x[i] *= weights[i];
}

FW_INLINE void normalise(fw_dtype storage, const holding *held, int k, real *x) {
    decode_piece(storage, &held->x[k], x);
    UNROLLED
    for (int i = 0; i < width_of(storage); i++)
        x[i] *= held->rstd;
}

// Most GPUs are slow in double, which is used only for squares that leave float32's range.
FW_INLINE double sum_of_squares(int width, const real *x) {
    real sum = 0;
    UNROLLED
    for (int i = 0; i < width; i++)
        sum += x[i] * x[i];
    if (sum >= FLT_MIN / FLT_EPSILON && sum <= FLT_MAX)
        return sum;
    double exact = 0;
    UNROLLED
    for (int i = 0; i < width; i++)
        exact += (double)x[i] * x[i];
    return exact;
}

FW_INLINE double share_of_total(fw_dtype storage, const fw_cuda_norm *p, bool backward,
                                const holding *held) {
    double total = 0;
    UNROLLED
    for (int k = 0; k < FW_HELD_PIECES; k++) {
        const part own = held_part(storage, p, held, k);
        real x[WIDEST], grads[WIDEST], sum = 0;
        if (own.count <= 0)
            continue;
        if (!backward) {
            decode_piece(storage, &held->x[k], x);
            total += sum_of_squares(width_of(storage), x);
            continue;
        }
        normalise(storage, held, k, x);
        decode_piece(storage, &held->other[k], grads);
        weigh(storage, p, own, grads);
        UNROLLED
        for (int i = 0; i < width_of(storage); i++)
            sum += grads[i] * x[i];
        total += sum;
    }
    return total;
}

FW_INLINE void finish_forward(fw_dtype storage, const fw_cuda_norm *p, holding *held, double mean) {
    held->rstd = (real)(1 / sqrt(mean + p->eps));
    if (held->first_piece == 0)
        *(real *)held->rows[FW_RMS_RSTD] = held->rstd;
    UNROLLED
    for (int k = 0; k < FW_HELD_PIECES; k++) {
        const part own = held_part(storage, p, held, k);
        real x[WIDEST];
        decode_piece(storage, &held->x[k], x);
        if (held->rows[FW_RMS_SUM])
            store_part(storage, held->rows[FW_RMS_SUM], own, x);
        normalise(storage, held, k, x);
        weigh(storage, p, own, x);
        store_part(storage, held->rows[FW_RMS_RESULT], own, x);
    }
}

FW_INLINE void finish_backward(fw_dtype storage, const fw_cuda_norm *p, const holding *held,
                               real mean, real (*grad_weight)[WIDEST]) {
    UNROLLED
    for (int k = 0; k < FW_HELD_PIECES; k++) {
        const part own = held_part(storage, p, held, k);
        real x[WIDEST], grads[WIDEST];
        normalise(storage, held, k, x);
        decode_piece(storage, &held->other[k], grads);
        UNROLLED
        for (int i = 0; i < width_of(storage); i++)
            grad_weight[k][i] += grads[i] * x[i];
        if (!held->rows[FW_RMS_RESULT])
            continue;
        weigh(storage, p, own, grads);
        UNROLLED
        for (int i = 0; i < width_of(storage); i++)
            grads[i] = (grads[i] - x[i] * mean) * held->rstd;
        store_part(storage, held->rows[FW_RMS_RESULT], own, grads);
    }
}

FW_INLINE void store_partial_sums(fw_dtype storage, const fw_cuda_norm *p, uint32_t team,
                                  holding *held, real (*grad_weight)[WIDEST]) {
    char *row = p->partial_sums + team * p->partial_stride;
    held->exists = true;
    UNROLLED
    for (int k = 0; k < FW_HELD_PIECES; k++) {
        const part own = held_part(storage, p, held, k);
        store_part(REAL_DTYPE, row, lower_of(own), grad_weight[k]);
        if (is_narrow(storage))
            store_part(REAL_DTYPE, row, upper_of(own), grad_weight[k] + WORDS);
    }
}

FW_INLINE void normalise_rows(fw_dtype storage, const fw_cuda_norm *p, bool backward) {
    uint32_t block = blockIdx.x;
    const uint32_t chunk = take_index(&block, &p->chunks), first = block * (FW_THREADS / p->team),
                   place = threadIdx.x / p->team;
    real grad_weight[FW_HELD_PIECES][WIDEST] = {{0}};
    holding held;
    // All the block's teams go round as often as its first, since they sum together.
    uint32_t row = first;
    do {
        hold(storage, p, backward, row + place, chunk, &held);
        const double total = p->totals ? p->totals[row]
                                       : sum_of_team(share_of_total(storage, p, backward, &held),
                                                     p->team),
                     mean = total / (double)p->rows.length;
        if (held.exists && backward)
            finish_backward(storage, p, &held, (real)mean, grad_weight);
        else if (held.exists)
            finish_forward(storage, p, &held, mean);
        row += p->teams;
    } while (backward && row < p->rows.count);
    if (backward && p->partial_sums)
        store_partial_sums(storage, p, first + place, &held, grad_weight);
}

FW_INLINE void run_norm(const fw_cuda_norm *p, bool backward) {
    FOR_STORAGE(p->rows.storage, normalise_rows, p, backward);
}

// A block for each row, which is one team.
FW_INLINE void total_row(fw_dtype storage, const fw_cuda_norm *p) {
    double total = 0;
    holding held;
    ROLLED
    for (uint32_t chunk = 0; chunk < p->chunks.size; chunk++) {
        hold(storage, p, p->backward, blockIdx.x, chunk, &held);
        total += share_of_total(storage, p, p->backward, &held);
    }
    total = sum_of_team(total, FW_THREADS);
    if (threadIdx.x == 0)
        p->totals[blockIdx.x] = total;
}

FW_INLINE void run_norm_totals(const fw_cuda_norm *p) {
    FOR_STORAGE(p->rows.storage, total_row, p);
}

// A block for each piece of the partial sums' rows.
FW_INLINE void run_weight_gradient(const fw_cuda_norm *p) {
    const part own = part_of(REAL_DTYPE, &p->rows, blockIdx.x);
    double shares[WORDS] = {0};
    real x[WIDEST] = {0};
    for (uint32_t team = threadIdx.x; team < p->teams; team += FW_THREADS) {
        read_part(REAL_DTYPE, REAL_DTYPE, p->partial_sums + team * p->partial_stride, own, x);
        UNROLLED
        for (int i = 0; i < WORDS; i++)
            shares[i] += x[i];
    }
    UNROLLED
    for (int i = 0; i < WORDS; i++)
        x[i] = (real)sum_of_team(shares[i], FW_THREADS);
    if (threadIdx.x == 0)
        FOR_STORAGE(p->grad_weight.dtype, store_part, p->grad_weight.data, own, x);
}
