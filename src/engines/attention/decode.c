// As in Flash-Decoding, the keys are cut into pieces, here by their number alone. A task takes the
// softmax over one piece, with the kernels of thin.h.
// A second pass merges each row's pieces in order.
#include "engines/attention/decode.h"

#include <math.h>
#include <string.h>

#include "engines/attention/tuning.h"
#include "loops/partition.h"

typedef struct {
    fw_heads heads;
    int64_t piece_keys, pieces;
    fw_stage rows; // The queries, or the results.
    fw_stage scores, mask, logsumexp;
    int64_t partial_pitch; // In the shared workspace, by head, piece and row.
    fw_stage keys, values; // Only if their features are strided.
} decoding_plan;

bool fw_suits_decoding(const fw_heads *heads) {
    if (heads->what.causal || heads->drops)
        return false;
    if (heads->keys < LONG_CACHE)
        return heads->rows <= FEW_ROWS;
    return heads->rows <= (heads->queries == 1 ? MOST_SINGLE_QUERIES : MOST_DECODED_ROWS);
}

// Takes the rows a few at a time. Those after the first find the cache in L2.
static void multiply_rows(void (*kernel)(const fw_thin_product *), fw_thin_product product) {
    for (int64_t left = product.rows; left > 0; left -= FW_THIN_ROWS) {
        product.rows = fw_min(left, FW_THIN_ROWS);
        kernel(&product);
        product.a = fw_shift_tile(product.a, FW_THIN_ROWS, 0);
        product.to = fw_shift_tile(product.to, FW_THIN_ROWS, 0);
    }
}

static void attend_piece(const decoding_plan *plan, const fw_head *head, int64_t first,
                         char *partials, char *workspace) {
    const fw_heads *heads = &plan->heads;
    const int64_t rows = heads->rows, width = heads->width, pitch = plan->partial_pitch;
    fw_key_range range = {0, fw_min(plan->piece_keys, heads->keys - first)};
    fw_tile mask = fw_buffer(&plan->mask, workspace);
    bool biased = false;
    if (heads->masked)
        range =
            fw_read_mask(head, (fw_row_part){FW_MASK, 0, rows, first, range.end}, &mask, &biased);
    const int64_t count = range.end - range.begin;
    if (count == 0) {
        memset(partials, 0, (size_t)(rows * pitch));
        for (int64_t row = 0; row < rows; row++)
            ((fw_partial_softmax *)(partials + row * pitch))->largest = -INFINITY;
        return;
    }
    const fw_tile queries = fw_buffer(&plan->rows, workspace),
                  scores = fw_buffer(&plan->scores, workspace),
                  sums = {partials + FW_ALIGNMENT, heads->dtype, pitch, fw_size_of(heads->dtype)},
                  keys = fw_keys_from(head, FW_KEY, first + range.begin),
                  values = fw_keys_from(head, FW_VALUE, first + range.begin);
    fw_read_rows(head, (fw_row_part){FW_QUERY, 0, rows, 0, width}, queries);
    fw_tile cache = fw_stage_tile_in(heads->tier, &plan->keys, workspace, keys, count, width);
    multiply_rows(heads->kernels->score_keys,
                  (fw_thin_product){queries, cache, scores, values, rows, count, width});
    for (int64_t row = 0; row < rows; row++)
        *(fw_partial_softmax *)(partials + row * pitch) = heads->kernels->exponentiate_row(
            fw_shift_tile(scores, row, 0).data, heads->what.scale,
            biased ? fw_shift_tile(mask, row, range.begin).data : NULL, count);
    cache = fw_stage_tile_in(heads->tier, &plan->values, workspace, values, count, width);
    fw_tile next = fw_keys_from(head, FW_KEY, 0);
    next.data += first + plan->piece_keys < heads->keys
                     ? (first + plan->piece_keys) * next.row_stride
                     : heads->layouts[FW_KEY].key_stride;
    multiply_rows(heads->kernels->weigh_values,
                  (fw_thin_product){scores, cache, sums, next, rows, count, width});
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
            heads->kernels->merge_row(&heads->what, fw_shift_tile(attended, row, 0).data,
                                      fw_shift_tile(logsumexp, row, 0).data,
                                      partials + row * plan->partial_pitch, step, plan->pieces,
                                      heads->width);
        fw_head head;
        fw_select_head(&head, heads, data, task);
        fw_write_rows(&head, (fw_row_part){FW_ATTENDED, 0, heads->rows, 0, heads->width}, attended);
        fw_write_rows(&head, (fw_row_part){FW_LOGSUMEXP, 0, heads->rows, 0, 1}, logsumexp);
    }
}

static fw_stage reserve_cache(const decoding_plan *plan, int64_t *workspace_size, int tensor) {
    const fw_tile *own = &plan->heads.layouts[tensor].tile;
    if (own->column_stride == fw_size_of(own->dtype))
        return (fw_stage){.used = false};
    return fw_reserve_tile(workspace_size, own->dtype, plan->piece_keys, plan->heads.width, false);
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
    plan->keys = reserve_cache(plan, total, FW_KEY);
    plan->values = reserve_cache(plan, total, FW_VALUE);
    const int64_t tasks = heads->count * plan->pieces;
    job->shared_size = tasks * rows * plan->partial_pitch;
    FW_TRY(fw_add_pass(job, (fw_pass){.kernel = attend_pieces,
                                      .task_count = tasks,
                                      .cost = fw_attention_cost(heads, 2)}));
    return fw_add_pass(job, (fw_pass){.kernel = merge_pieces,
                                      .task_count = heads->count,
                                      .cost = tasks * rows * heads->width});
}
