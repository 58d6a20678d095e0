// Each line is scanned strictly in order, so only different lines can share a vector or be given to
// different workers. A kernel takes lines whose elements lie side by side as they are, transposes
// long dense ones in registers, and goes through any others element by element, two lines at a
// time.
#include "engines/scan/scan.h"

#include "base/tier.h"
#include "engines/scan/kernels.h"

FW_VARIANT_TABLE(fw_scan_kernels, fw_scan_variants, f32, f64, i64);

enum {
    BLOCK = 16,         // The fewest lines that fill a kernel's vectors.
    WIDEST_TILE = 1024, // Lines, whose running totals stay in L1.
    STAGED_LINES = 32,  // The fewest that are worth transposing through a buffer.
    SHORT_LINE = 64,    // It is never cut, since rounding a batch up adds little to its tile.
    TILE = 4096,        // Elements, unless the lines are dense and long.
    // Workers on narrow strips of the same rows prefetch each other's results, which halves their
    // speed. It takes so many to gain.
    STRIP_WORKERS = 3,
};

static bool is_dense(const fw_job *job, const fw_axis *axis, int operand) {
    return axis->size >= BLOCK && axis->strides[operand] == fw_size_of(job->tensors[operand].dtype);
}

static bool runs_across(const fw_job *job, const fw_lines *lines) {
    const fw_axis *line = &lines->line, *others = &lines->others.axes[0];
    // The kernel cannot transpose float16.
    if (is_dense(job, line, 0) && is_dense(job, line, 1))
        return lines->storage == FW_FLOAT16 && others->size >= STAGED_LINES;
    return others->size >= BLOCK && (is_dense(job, others, 0) || is_dense(job, others, 1));
}

fw_status fw_schedule_scan(fw_job *job) {
    const fw_scan *what = job->state;
    void *memory = NULL;
    FW_TRY(fw_job_allocate(job, sizeof(fw_lines), &memory));
    fw_lines *lines = job->state = memory;
    const fw_dtype dtype = job->tensors[1].dtype;
    lines->storage = fw_is_integral(dtype) ? FW_INT64 : dtype;
    const fw_scan_kernels *kernels = fw_scan_variants[fw_compute_dtype(lines->storage)][job->tier];
    lines->kernel = what->multiplies ? kernels->product : kernels->sum;
    lines->context = &lines->line.size;
    lines->sweeps = 0;
    lines->buffers_output = false;
    lines->group = BLOCK;
    fw_find_lines(job, lines, what->axis);
    lines->group = 1;
    lines->takes_strides = lines->along = !runs_across(job, lines);

    const int64_t count = lines->others.axes[0].size, length = lines->line.size,
                  elements = job->spans[0].count, workers = fw_job_workers(job, elements);
    const int64_t share = fw_ceil_div(fw_iterator_count(&lines->others), workers);
    const bool staged = fw_needs_staging(job, lines, 0) || fw_needs_staging(job, lines, 1),
               apart = lines->along && is_dense(job, &lines->line, 1);
    int64_t batch = fw_round_up(fw_max(TILE / length, 1), lines->along ? BLOCK : STAGED_LINES);
    if (!lines->along && !staged)
        batch = workers < STRIP_WORKERS ? WIDEST_TILE : fw_round_up(share, STAGED_LINES);
    // Workers that wrote interleaved lines would fight over cache lines.
    batch = fw_max(fw_min(fw_min(batch, apart ? share : count), WIDEST_TILE), 1);
    const bool whole = length <= SHORT_LINE || (!staged && (apart || !lines->along));
    fw_cut_lines(job, lines, batch, whole ? length : fw_max(TILE / batch, 1), elements);
    return fw_add_line_passes(job, batch * (int64_t)sizeof(double), elements);
}
