// As in Flash-Decoding, the keys are cut into pieces, here by their number alone. A task takes the
// softmax over one piece, with the GEMM library's thin kernels, which read the cache where it lies.
// A second pass merges each row's pieces in order.
#include "engines/attention/decode.h"

#include <math.h>
#include <string.h>

#include "engines/attention/tuning.h"
#include "engines/gemm/gemm.h"
#include "loops/partition.h"

typedef struct {
    fw_heads heads;
    int64_t piece_keys, pieces;
    fw_stage rows; // The queries, or the results.
    fw_stage scores, mask, logsumexp;
    int64_t partial_pitch; // In the shared workspace, by head, piece and row.
    fw_gemm_plan scoring, weighting;
    int64_t products; // Their workspace's offset.
} decoding_plan;

bool fw_suits_decoding(const fw_heads *heads) {
    return !heads->what.causal && !heads->drops &&
           heads->rows <= (heads->queries == 1 ? MOST_DECODED_ROWS : FEW_ROWS);
}

static void attend_piece(const decoding_plan *plan, const fw_head *head, int64_t first,
                         char *partials, char *workspace) {
    const fw_heads *heads = &plan->heads;
    const int64_t rows = heads->rows, width = heads->width;
    fw_key_range range = {0, fw_min(plan->piece_keys, heads->keys - first)};
    char *bias = NULL;
    if (heads->masked) {
        fw_tile mask = fw_buffer(&plan->mask, workspace);
        bool biased = false;
        range =
            fw_read_mask(head, (fw_row_part){FW_MASK, 0, rows, first, range.end}, &mask, &biased);
        bias = biased ? fw_shift_tile(mask, 0, range.begin).data : NULL;
    }
    const int64_t keys = range.end - range.begin;
    const fw_tile queries = fw_buffer(&plan->rows, workspace),
                  scores = fw_buffer(&plan->scores, workspace);
    memset(partials, 0, (size_t)(rows * plan->partial_pitch));
    if (keys > 0) {
        fw_read_rows(head, (fw_row_part){FW_QUERY, 0, rows, 0, width}, queries);
        char *own = fw_keys_from(head, FW_KEY, first + range.begin).data;
        fw_run_gemm(&plan->scoring, &(fw_gemm_block){.data = {queries.data, own, bias, scores.data},
                                                     .rows = rows,
                                                     .columns = keys,
                                                     .depth = width,
                                                     .workspace = workspace + plan->products});
    }
    for (int64_t row = 0; row < rows; row++)
        *(fw_partial_softmax *)(partials + row * plan->partial_pitch) =
            keys > 0 ? heads->kernels->exponentiate_row(fw_shift_tile(scores, row, 0).data, keys)
                     : (fw_partial_softmax){-INFINITY, 0};
    if (keys > 0) {
        char *own = fw_keys_from(head, FW_VALUE, first + range.begin).data;
        fw_run_gemm(&plan->weighting,
                    &(fw_gemm_block){.data = {scores.data, own, NULL, partials + FW_ALIGNMENT},
                                     .rows = rows,
                                     .columns = width,
                                     .depth = keys,
                                     .workspace = workspace + plan->products});
    }
}

static void attend_pieces(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const decoding_plan *plan = job->state;
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        fw_head head;
        fw_select_head(&head, &plan->heads, data, task / plan->pieces);
        attend_piece(plan, &head, task % plan->pieces * plan->piece_keys,
                     tasks->shared + task * plan->heads.rows * plan->partial_pitch, workspace);
    }
}

static void merge_pieces(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const decoding_plan *plan = job->state;
    const fw_heads *heads = &plan->heads;
    const int64_t step = heads->rows * plan->partial_pitch;
    const fw_tile attended = fw_buffer(&plan->rows, workspace),
                  logsumexp = fw_buffer(&plan->logsumexp, workspace);
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        const char *partials = tasks->shared + task * plan->pieces * step;
        for (int64_t row = 0; row < heads->rows; row++)
            heads->kernels->merge_row(
                fw_shift_tile(attended, row, 0).data, fw_shift_tile(logsumexp, row, 0).data,
                partials + row * plan->partial_pitch, step, plan->pieces, heads->width);
        fw_head head;
        fw_select_head(&head, heads, data, task);
        fw_write_rows(&head, (fw_row_part){FW_ATTENDED, 0, heads->rows, 0, heads->width}, attended);
        fw_write_rows(&head, (fw_row_part){FW_LOGSUMEXP, 0, heads->rows, 0, 1}, logsumexp);
    }
}

static void plan_products(decoding_plan *plan) {
    const fw_heads *heads = &plan->heads;
    const int64_t size = fw_size_of(heads->dtype);
    const fw_tile queries = {NULL, heads->dtype, plan->rows.pitch, size},
                  scores = {NULL, heads->dtype, plan->scores.pitch, size},
                  bias = {NULL, heads->dtype, heads->rows_share_mask ? 0 : plan->mask.pitch, size},
                  sums = {NULL, heads->dtype, plan->partial_pitch, size};
    const fw_gemm scoring = {
        .matrices = {queries, fw_flip_tile(heads->layouts[FW_KEY].tile), bias, scores},
        .rows = heads->rows,
        .columns = plan->piece_keys,
        .depth = heads->width,
        .alpha = heads->what.scale,
        .beta = heads->masked,
        .method = FW_BY_DOTS};
    const fw_gemm weighting = {.matrices = {scores, heads->layouts[FW_VALUE].tile, sums, sums},
                               .rows = heads->rows,
                               .columns = heads->width,
                               .depth = plan->piece_keys,
                               .alpha = 1,
                               .method = heads->rows <= SWEPT_ROWS ? FW_BY_SWEEP : FW_BY_PANELS};
    fw_plan_gemm(&plan->scoring, &scoring, heads->tier);
    fw_plan_gemm(&plan->weighting, &weighting, heads->tier);
}

fw_status fw_schedule_decoding(fw_job *job, const fw_heads *heads) {
    void *memory = NULL;
    FW_TRY(fw_job_allocate(job, sizeof(decoding_plan), &memory));
    decoding_plan *plan = job->state = memory;
    const int64_t keys = fw_even_length(heads->keys, PIECE_KEYS, 1), rows = heads->rows;
    const int64_t padded = keys + (int64_t)FW_SCORES_AT_ONCE * heads->kernels->lanes;
    *plan = (decoding_plan){.heads = *heads, .piece_keys = keys};
    plan->pieces = fw_ceil_div(heads->keys, keys);
    plan->partial_pitch =
        FW_ALIGNMENT + fw_round_up(heads->width * fw_size_of(heads->dtype), FW_ALIGNMENT);
    int64_t *total = &job->workspace_size;
    plan->rows = fw_reserve_tile(total, heads->dtype, rows, heads->width, false);
    plan->scores = fw_reserve_tile(total, heads->dtype, rows, padded, false);
    plan->mask = fw_reserve_tile(total, heads->dtype, rows, keys, false);
    plan->logsumexp = fw_reserve_tile(total, heads->dtype, rows, 1, true);
    plan_products(plan);
    plan->products =
        fw_reserve(total, fw_max(plan->scoring.workspace_size, plan->weighting.workspace_size));
    const int64_t tasks = heads->count * plan->pieces;
    job->shared_size = tasks * rows * plan->partial_pitch;
    FW_TRY(fw_add_pass(job, (fw_pass){.kernel = attend_pieces,
                                      .task_count = tasks,
                                      .cost = fw_attention_cost(heads, 2)}));
    return fw_add_pass(job, (fw_pass){.kernel = merge_pieces,
                                      .task_count = heads->count,
                                      .cost = tasks * rows * heads->width});
}
