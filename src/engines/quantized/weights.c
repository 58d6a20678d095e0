// Weights to fatwood's format, and rows of them back to floats.
#include "base/half.h"
#include "base/tier.h"
#include "engines/index/indices.h"
#include "engines/quantized/kernels.h"
#include "loops/stage.h"

FW_TIER_TABLE(fw_weight_quantizer, fw_quantize_weights);

enum {
    GROUP_FLOATS = FW_GROUP_TERMS * FW_PANEL_CHANNELS,
    STAGED_GROUPS = 32, // Of a row that is looked up.
    COST = 4,           // Of a weight, either way.
};

// A task is a group of a panel.
static void quantize(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const int64_t *sizes = job->tensors[FW_SOURCE].sizes, *format = job->tensors[FW_CODES].sizes;
    const fw_tile staged = {workspace, FW_FLOAT32, sizeof(float), sizeof(float[FW_PANEL_CHANNELS])};
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        const int64_t top = task / format[1] * FW_PANEL_CHANNELS,
                      left = task % format[1] * FW_GROUP_TERMS;
        const fw_tile from = fw_shift_tile(fw_matrix_of(job, data, FW_SOURCE), top, left);
        memset(workspace, 0, sizeof(float[GROUP_FLOATS]));
        fw_copy_tile(job->tier, &staged, &from, fw_min(FW_PANEL_CHANNELS, sizes[0] - top),
                     fw_min(FW_GROUP_TERMS, sizes[1] - left));
        (*fw_quantize_weights[job->tier])(data[FW_CODES] + task * format[2] * FW_CODE_ROW_BYTES,
                                          data[FW_SCALES] + task * FW_SCALE_ROW_BYTES,
                                          (const float *)workspace, (int)format[2]);
    }
}

fw_status fw_schedule_quantization(fw_job *job) {
    const int64_t tasks = job->spans[FW_SCALES].count / FW_PANEL_CHANNELS;
    fw_reserve_volume(&job->workspace_size, FW_FLOAT32, GROUP_FLOATS, false);
    return fw_add_pass(job, (fw_pass){quantize, tasks, .cost = tasks * GROUP_FLOATS * COST});
}

// `codes` are a channel's first in the group.
FW_INLINE void dequantize_group(int bits, const uint8_t *codes, float scale, float *to) {
    const int quads_per_row = 8 / bits, middle = 1 << (bits - 1);
#pragma GCC unroll 8
    for (int quad = 0; quad < FW_GROUP_TERMS / FW_QUAD; quad++) {
        for (int i = 0; i < FW_QUAD; i++) {
            const int byte = codes[quad / quads_per_row * FW_CODE_ROW_BYTES + i],
                      code = byte >> quad % quads_per_row * bits & (2 * middle - 1);
            to[quad * FW_QUAD + i] = (float)(code - middle) * scale;
        }
    }
}

static void dequantize_row(const fw_job *job, char *const *data, int64_t channel, fw_tile to,
                           float *floats) {
    const int64_t *format = job->tensors[FW_CODES].sizes, own = channel % FW_PANEL_CHANNELS,
                  terms = job->tensors[job->input_count].sizes[1];
    for (int64_t group = 0; group < format[1]; group++) {
        const int64_t at = channel / FW_PANEL_CHANNELS * format[1] + group,
                      staged = group % STAGED_GROUPS;
        const uint8_t *codes =
            (const uint8_t *)data[FW_CODES] + at * format[2] * FW_CODE_ROW_BYTES + own * FW_QUAD;
        const float scale =
            fw_from_bf16(((const fw_loose_half *)data[FW_SCALES])[at * FW_PANEL_CHANNELS + own]);
        if (format[2] == 8)
            dequantize_group(8, codes, scale, floats + staged * FW_GROUP_TERMS);
        else
            dequantize_group(4, codes, scale, floats + staged * FW_GROUP_TERMS);
        if (staged + 1 < STAGED_GROUPS && group + 1 < format[1])
            continue;
        const int64_t left = (group - staged) * FW_GROUP_TERMS;
        const fw_tile part = fw_shift_tile(to, 0, left);
        fw_copy_tile(job->tier, &part, &(fw_tile){(char *)floats, FW_FLOAT32, 0, sizeof(float)}, 1,
                     fw_min((staged + 1) * FW_GROUP_TERMS, terms - left));
    }
}

typedef struct {
    fw_index_checks checks;
    fw_index_scale scale;
} lookup;

// A task is a row.
static void look_up(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_index_scale *scale = &((const lookup *)job->state)->scale;
    const fw_tile indices = fw_matrix_of(job, data, FW_SOURCE),
                  result = fw_matrix_of(job, data, job->input_count);
    for (int64_t row = 0; fw_next_task(tasks, &row);) {
        const int64_t channel = fw_load_index(scale->wide, fw_shift_tile(indices, 0, row).data);
        if (fw_is_stray(channel, scale->last))
            tasks->finding = FW_INVALID;
        else
            dequantize_row(job, data, channel, fw_shift_tile(result, row, 0), (float *)workspace);
    }
}

fw_status fw_schedule_quantized_lookup(fw_job *job) {
    const int64_t channels = *(const int64_t *)job->state;
    FW_TRY(fw_job_allocate(job, sizeof(lookup), &job->state));
    lookup *self = job->state;
    *self = (lookup){
        .scale = {.last = channels - 1, .wide = job->tensors[FW_SOURCE].dtype == FW_INT64}};
    FW_TRY(fw_add_index_inspection(job, FW_SOURCE, 1, &self->scale));
    fw_reserve_volume(&job->workspace_size, FW_FLOAT32, (int64_t)STAGED_GROUPS * FW_GROUP_TERMS,
                      false);
    return fw_add_pass(job, (fw_pass){look_up, job->spans[FW_SOURCE].count,
                                      .cost = job->spans[job->input_count].count * COST});
}
