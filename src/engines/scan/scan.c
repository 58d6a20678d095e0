#include "engines/scan/scan.h"

#include "base/dtype.h"
#include "base/tier.h"
#include "engines/scan/kernels.h"

FW_DECLARE_FLOAT_VARIANTS(fw_scan_kernels, fw_scan)
FW_DECLARE_VARIANTS(fw_scan_kernels, fw_scan, i64)

fw_status fw_schedule_scan(fw_job *job) {
    enum {
        FEW_LINES = 8,
        WIDEST_TILE = 1024,
        STAGED_LINES = 32,
        STAGED_ELEMENTS = 4096,
        TINY = 256
    };
    static const fw_scan_kernels *const variants[FW_DTYPE_COUNT][FW_TIER_COUNT] = {
        FW_FLOAT_VARIANTS(fw_scan), [FW_INT64] = FW_VARIANTS(fw_scan, i64)};
    const fw_scan *what = job->state;
    void *memory = NULL;
    FW_TRY(fw_job_allocate(job, sizeof(fw_lines), &memory));
    fw_lines *lines = job->state = memory;
    const fw_dtype dtype = job->tensors[1].dtype;
    lines->storage = fw_is_integral(dtype) ? FW_INT64 : dtype;
    const fw_scan_kernels *kernels = variants[fw_compute_dtype(lines->storage)][job->tier];
    lines->kernel = what->multiplies ? kernels->product : kernels->sum;
    lines->group = STAGED_LINES;
    fw_find_lines(job, lines, what->axis);
    lines->group = 1;
    // Short lines and those of float16 are transposed through a buffer. The kernel transposes the
    // rest.
    const int64_t count = lines->others.axes[0].size, length = lines->line.size,
                  elements = job->spans[0].count;
    const bool dense_lines = lines->line.strides[0] == fw_size_of(job->tensors[0].dtype);
    lines->along = count < FEW_LINES ||
                   (dense_lines && (elements <= TINY || count < STAGED_LINES / 2 ||
                                    (length >= STAGED_LINES && lines->storage != FW_FLOAT16)));
    const bool staged = fw_needs_staging(job, lines, 0) || fw_needs_staging(job, lines, 1);
    int64_t batch = WIDEST_TILE;
    while (batch > STAGED_LINES && (staged ? batch * length > STAGED_ELEMENTS : 2 * batch > count))
        batch /= 2;
    batch = lines->along ? fw_round_up(fw_max(STAGED_ELEMENTS / length, 1), count < FEW_LINES ? 1
                                                                            : count < STAGED_LINES
                                                                                ? FEW_LINES
                                                                                : 2 * FEW_LINES)
                         : batch;
    fw_cut_lines(job, lines, batch, staged ? fw_max(STAGED_ELEMENTS / batch, 1) : length,
                 fw_min(batch, count) * 8);
    return fw_add_pass(job, (fw_pass){fw_run_plain_lines, lines->task_count, .cost = elements});
}
