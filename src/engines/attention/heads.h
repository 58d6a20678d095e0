// A job as independent heads of keys and values. The rows of a head are the queries of all the
// heads that share it, one head after another.
#pragma once

#include "engines/attention/attention.h"
#include "engines/attention/kernels.h"
#include "loops/stage.h"

typedef struct {
    fw_tile tile;                     // With no data.
    int64_t batch_stride, key_stride; // In bytes. The second is from one head of keys to the next.
    int64_t group_stride;             // Among the heads of queries that share one.
} fw_head_layout;

typedef struct {
    fw_attention what;
    fw_tier tier;
    fw_dtype dtype; // The compute dtype.
    const fw_attention_kernels *kernels;
    int64_t count, per_batch;
    int64_t queries, rows, keys, width;
    int tensor_count;
    bool masked, drops;
    bool rows_share_mask; // As with padding.
    fw_head_layout layouts[FW_ATTENTION_TENSORS];
} fw_heads;

fw_status fw_describe_heads(const fw_job *job, fw_heads *heads);

// Of a pass that takes so many products of the scores' size.
int64_t fw_attention_cost(const fw_heads *heads, int products);

typedef struct {
    const fw_heads *heads;
    char *data[FW_ATTENTION_TENSORS];
} fw_head;

static inline bool fw_is_of_keys(int tensor) {
    return tensor == FW_KEY || tensor == FW_VALUE || tensor == FW_GRAD_KEY ||
           tensor == FW_GRAD_VALUE;
}

void fw_select_head(fw_head *head, const fw_heads *heads, char *const *data, int64_t index);

// A tensor with a row for each key, from this one on.
static inline fw_tile fw_keys_from(const fw_head *head, int tensor, int64_t key) {
    fw_tile tile = head->heads->layouts[tensor].tile;
    tile.data = head->data[tensor];
    return fw_shift_tile(tile, key, 0);
}

// A part of a tensor with a row for each query.
typedef struct {
    int tensor;
    int64_t top, rows, left, columns;
} fw_row_part;

void fw_read_rows(const fw_head *head, fw_row_part part, fw_tile to);
void fw_write_rows(const fw_head *head, fw_row_part part, fw_tile from);

// Stages a part of the mask, and finds which of its keys any row sees and whether it adds to them.
// The tile that it sets has a row for each of the part's.
fw_key_range fw_read_mask(const fw_head *head, fw_row_part part, fw_tile *staged, bool *biased);

static inline fw_tile fw_buffer(const fw_stage *stage, char *workspace) {
    return (fw_tile){workspace + stage->offset, stage->dtype, stage->pitch,
                     fw_size_of(stage->dtype)};
}
