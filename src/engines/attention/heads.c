#include "engines/attention/heads.h"

#include <inttypes.h>

#include "base/tier.h"
#include "engines/attention/tuning.h"

FW_VARIANT_TABLE(fw_attention_kernels, fw_attention_variants, f32, f64);

static fw_head_layout find_layout(const fw_job *job, int index, int64_t group) {
    const fw_tensor *tensor = &job->tensors[index];
    const int skipped = index == FW_MASK ? 4 - tensor->rank : 0;
    int64_t strides[4] = {0};
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->sizes[axis] > 1)
            strides[skipped + axis] = tensor->strides[axis] * fw_size_of(tensor->dtype);

    return (fw_head_layout){{NULL, tensor->dtype, strides[2], strides[3]},
                            strides[0],
                            strides[1] * (fw_is_of_keys(index) ? 1 : group),
                            strides[1]};
}

fw_status fw_describe_heads(const fw_job *job, fw_heads *heads) {
    // More would take terabytes, and could overflow the size of the workspace.
    const int64_t most = INT64_C(1) << 40;
    if (fw_max(job->spans[FW_QUERY].count, job->spans[FW_KEY].count) > most)
        return FW_FAIL(job, FW_ERROR_VALUE, "`query` or `key` has more than %" PRId64 " elements",
                       most);
    const int64_t *query = job->tensors[FW_QUERY].sizes, *key = job->tensors[FW_KEY].sizes;
    const int64_t group = query[1] / key[1];
    const fw_dtype dtype = fw_compute_dtype(job->tensors[FW_QUERY].dtype);
    *heads = (fw_heads){.what = *(const fw_attention *)job->state,
                        .tier = job->tier,
                        .dtype = dtype,
                        .kernels = fw_attention_variants[dtype][job->tier],
                        .count = key[0] * key[1],
                        .per_batch = key[1],
                        .queries = query[2],
                        .rows = group * query[2],
                        .keys = key[2],
                        .width = key[3],
                        .tensor_count = job->tensor_count,
                        .masked = fw_has_operand(job, FW_MASK),
                        .drops = fw_has_operand(job, FW_KEEP)};
    for (int i = 0; i < job->tensor_count; i++)
        if (fw_has_operand(job, i))
            heads->layouts[i] = find_layout(job, i, group);
    const fw_head_layout *mask = &heads->layouts[FW_MASK];
    heads->rows_share_mask =
        heads->masked && mask->tile.row_stride == 0 && (group == 1 || mask->group_stride == 0);
    return FW_OK;
}

int64_t fw_attention_cost(const fw_heads *heads, int products) {
    // A few rows cost as much as reading the keys.
    const double rows = (double)fw_max(heads->rows, TERMS_PER_COST / 2),
                 terms = (double)heads->count * rows * (double)heads->keys * (double)heads->width,
                 cost = terms * products / TERMS_PER_COST;
    return fw_cost_of(cost + 1);
}

void fw_select_head(fw_head *head, const fw_heads *heads, char *const *data, int64_t index) {
    const int64_t batch = index / heads->per_batch, own = index % heads->per_batch;
    head->heads = heads;
    for (int i = 0; i < heads->tensor_count; i++) {
        const fw_head_layout *layout = &heads->layouts[i];
        const int64_t offset = batch * layout->batch_stride + own * layout->key_stride;
        head->data[i] = offset ? data[i] + offset : data[i];
    }
}

// Each head of queries gives one run of rows, unless it has a single query.
static void copy_rows(const fw_head *head, fw_row_part part, fw_tile buffer, bool writes) {
    const fw_heads *heads = head->heads;
    const fw_head_layout *layout = &heads->layouts[part.tensor];
    const int64_t run = heads->queries == 1 ? heads->rows : heads->queries;
    for (int64_t done = 0, rows = 0; done < part.rows; done += rows) {
        const int64_t member = (part.top + done) / run, row = (part.top + done) % run;
        rows = fw_min(run - row, part.rows - done);
        fw_tile own = layout->tile;
        own.data = head->data[part.tensor] + member * layout->group_stride;
        if (heads->queries == 1)
            own.row_stride = layout->group_stride;
        own = fw_shift_tile(own, row, part.left);
        const fw_tile staged = fw_shift_tile(buffer, done, 0);
        fw_copy_tile(heads->tier, writes ? &own : &staged, writes ? &staged : &own, rows,
                     part.columns);
    }
}

void fw_read_rows(const fw_head *head, fw_row_part part, fw_tile to) {
    copy_rows(head, part, to, false);
}

void fw_write_rows(const fw_head *head, fw_row_part part, fw_tile from) {
    copy_rows(head, part, from, true);
}

fw_key_range fw_read_mask(const fw_head *head, fw_row_part part, fw_tile *staged, bool *biased) {
    if (head->heads->rows_share_mask) {
        part.rows = 1;
        staged->row_stride = 0;
    }
    fw_read_rows(head, part, *staged);
    return head->heads->kernels->find_visible(staged, part.rows, part.columns, biased);
}
