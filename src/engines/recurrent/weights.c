#include "engines/recurrent/weights.h"

enum { CHUNK_BYTES = 128 << 10 }; // A fraction of any L2 cache, and enough to repay a call.

void fw_plan_step_weights(fw_step_weights *weights, const fw_gemm *each, int parts, bool aligns,
                          fw_tier tier) {
    const fw_tile given = each->matrices[FW_RIGHT];
    const int64_t size = fw_size_of(given.dtype);
    fw_gemm gemm = *each;
    weights->given = given;
    weights->parts = parts;
    weights->size = 0;
    gemm.prepacked = gemm.method == FW_BY_PANELS;
    const bool suits_dots = fw_lie_densely(given.row_stride, gemm.depth, given.dtype) &&
                            !(aligns && given.column_stride % FW_ALIGNMENT);
    if (!gemm.prepacked && !suits_dots) {
        const int64_t pitch = fw_round_up(gemm.depth * size, FW_ALIGNMENT);
        gemm.matrices[FW_RIGHT] = (fw_tile){NULL, given.dtype, size, pitch};
        weights->size = gemm.columns * pitch;
    }
    fw_plan_gemm(&weights->plan, &gemm, tier);
    if (gemm.prepacked)
        weights->size = fw_round_up(fw_packed_size(&weights->plan), FW_ALIGNMENT);
    weights->chunk = fw_round_up(fw_ceil_div(CHUNK_BYTES, gemm.depth * size),
                                 fw_slice_unit(weights->plan.config));
}

static int64_t given_part_step(const fw_step_weights *weights) {
    return weights->plan.gemm.columns * weights->given.column_stride;
}

void fw_lay_out_step_weights(const fw_step_weights *weights, char *given, char *laid_out,
                             int64_t left, int64_t columns) {
    const fw_gemm *gemm = &weights->plan.gemm;
    fw_tile from = weights->given, to = gemm->matrices[FW_RIGHT];
    for (int part = 0; part < weights->parts && weights->size > 0; part++) {
        from.data = given + part * given_part_step(weights);
        to.data = laid_out + part * weights->size;
        if (gemm->prepacked) {
            const fw_gemm_block block = {.data = {[FW_RIGHT] = from.data},
                                         .left = left,
                                         .columns = columns,
                                         .depth = gemm->depth};
            fw_pack_right(&weights->plan, &block, to.data);
            continue;
        }
        const fw_tile source = fw_flip_tile(fw_shift_tile(from, 0, left)),
                      target = fw_flip_tile(fw_shift_tile(to, 0, left));
        fw_copy_tile(weights->plan.tier, &target, &source, columns, gemm->depth);
    }
}

void fw_multiply_by_step_weights(const fw_step_weights *weights, const fw_gemm_block *block,
                                 bool backwards) {
    const fw_gemm *gemm = &weights->plan.gemm;
    const int64_t chunks = fw_ceil_div(block->columns, weights->chunk),
                  result_step = gemm->columns * fw_size_of(weights->given.dtype),
                  right_step = weights->size ? weights->size : given_part_step(weights);
    fw_gemm_block piece = *block;
    for (int i = 0; i < weights->parts; i++) {
        const int part = backwards ? weights->parts - 1 - i : i;
        piece.data[FW_RIGHT] = block->data[FW_RIGHT] + part * right_step;
        piece.data[FW_RESULT] = block->data[FW_RESULT] + part * result_step;
        if (block->data[FW_ADDEND])
            piece.data[FW_ADDEND] = block->data[FW_ADDEND] + part * result_step;
        for (int64_t j = 0; j < chunks; j++) {
            const int64_t done = (backwards ? chunks - 1 - j : j) * weights->chunk;
            piece.left = block->left + done;
            piece.columns = fw_min(weights->chunk, block->columns - done);
            fw_run_gemm(&weights->plan, &piece);
        }
    }
}
