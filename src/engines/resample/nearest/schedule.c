// Scheduling nearest resampling. The forward is a remap. The backward is cut into rows and chunks.
#include "base/tier.h"
#include "engines/resample/nearest/nearest.h"

FW_VARIANT_TABLE(fw_sum_kernels, fw_sums, f32, f64);

enum {
    BUFFER_BYTES = 8192, // The buffers and the table then stay in L1.
    MIN_CAPACITY = 16,
    MAX_WIDTH = 1 << 16, // More channels count as rows, which bounds the workspace.
    EVEN_CHUNK = 16384,  // Even runs need no buffer.
    SHORT_ROW = 16,    // Elements, below which transposing planes costs less than a row's overhead.
    GROUP_PLANES = 32, // As many floats as AVX2 sums at once.
    GROUP_ELEMENTS = 2048,  // Tiny planes come in larger groups, which else are mostly overhead.
    LARGEST_GROUPED = 8192, // Elements in a plane: it bounds a worker's workspace.
};

fw_status fw_schedule_nearest(fw_job *job) {
    const fw_nearest *nearest = job->state;
    const fw_volume from = fw_volume_of(&job->tensors[0], nearest->axes),
                    to = fw_volume_of(&job->tensors[1], nearest->axes);
    fw_iterator axes;
    axes.rank = 0;
    int64_t origin = 0;
    for (int axis = FW_AXIS_W; axis >= 0; axis--) {
        fw_axis next = {to.sizes[axis], {to.strides[axis], from.strides[axis]}};
        if (axis >= FW_AXIS_D) {
            const fw_index_map *map = &nearest->maps[axis - FW_AXIS_D];
            next.strides[FW_FIRST_MAPPED + axis - FW_AXIS_D] = !fw_is_identity(map);
            // The iterator drops an axis of one position, which need not pick the first.
            origin += map->out == 1 ? fw_source(map, 0) * from.strides[axis] : 0;
        }
        fw_iterator_add(&axes, &next, FW_TO);
    }
    fw_iterator_finish(&axes);
    return fw_schedule_remap(job, &axes, nearest->maps, origin);
}

static void find_rows(fw_nearest_backward *backward) {
    // No axis moves W's position, so the axes keep the order in which they come.
    enum { ALONG_W = FW_FIRST_MAPPED + 2 };
    backward->rows.rank = 0;
    for (int axis = FW_AXIS_H; axis >= 0; axis--) {
        fw_axis next = {backward->to.sizes[axis], {backward->to.strides[axis]}};
        if (axis >= FW_AXIS_D)
            next.strides[FW_FIRST_MAPPED + axis - FW_AXIS_D] = 1;
        else
            next.strides[FW_FROM] = backward->from.strides[axis];
        if (axis != FW_AXIS_C || backward->format.width == 1)
            fw_iterator_add(&backward->rows, &next, ALONG_W);
    }
    fw_iterator_finish(&backward->rows);
}

static int find_even_length(const fw_nearest_backward *backward, const fw_index_map *along) {
    const bool fits =
        along->shift == 1 || (along->shift == 2 && backward->format.storage != FW_FLOAT64);
    const bool even = fits && along->out == along->in << along->shift &&
                      backward->format.width == 1 && backward->dense_from && backward->dense_to &&
                      backward->kernels->sum_even_runs;
    return even ? 1 << along->shift : 0;
}

static void size_buffers(fw_job *job, fw_nearest_backward *backward, const fw_index_map *along) {
    const int64_t item_size =
        backward->format.width * fw_size_of(fw_compute_dtype(backward->format.storage));
    const int64_t longest = fw_max(along->in, along->out),
                  most = fw_max(BUFFER_BYTES / item_size, MIN_CAPACITY);
    backward->batch =
        fw_max(fw_min(fw_min(most / longest, FW_MAX_BATCH), fw_iterator_count(&backward->rows)), 1);
    backward->capacity = fw_min(most, backward->batch * longest);
    // A chunk's gradients should fit the buffer. Where they do not, they are scattered in pieces.
    const double fitting =
        (double)(along->shift < 0 ? most - 2 : most) / (along->inverse > 1 ? along->inverse : 1);
    backward->chunk = longest <= most ? along->in : fw_min(along->in, fw_max((int64_t)fitting, 1));

    const int64_t bytes = backward->capacity * item_size + FW_ALIGNMENT;
    const int64_t table =
        (backward->capacity + backward->kernels->lanes + 1) * (int64_t)sizeof(int32_t);
    backward->items = fw_reserve(&job->workspace_size, 2 * bytes);
    backward->sums = fw_reserve(&job->workspace_size, bytes);
    backward->scratch = fw_reserve(&job->workspace_size, bytes);
    backward->starts = fw_reserve(&job->workspace_size, table);
    backward->longest = fw_reserve(&job->workspace_size, table);
    backward->picks = fw_reserve(&job->workspace_size, 2 * table);
}

// Returns the number of groups, or 0 if the rows are better taken as they are.
static int64_t group_planes(fw_job *job, fw_nearest_backward *backward) {
    static const fw_halving cuts[] = {{FW_AXIS_N, 1}, {FW_AXIS_C, GROUP_PLANES / 2}};
    fw_volume *tensors = backward->tensors;
    const int64_t *sizes = tensors[1].sizes, planes = sizes[FW_AXIS_N] * sizes[FW_AXIS_C],
                  width = fw_has_channels_last(tensors) ? sizes[FW_AXIS_C] : 1,
                  row = fw_max(tensors[0].sizes[FW_AXIS_W], sizes[FW_AXIS_W]) * width,
                  plane = fw_max(job->spans[0].count, job->spans[1].count) / planes;
    backward->stages[0].used = false;
    if (row >= SHORT_ROW || planes < GROUP_PLANES / 2 || width >= GROUP_PLANES / 4 ||
        plane > LARGEST_GROUPED)
        return 0;
    fw_merge_batch(tensors, 2);
    backward->groups = fw_start_tiling((int64_t[]){sizes[FW_AXIS_N], sizes[FW_AXIS_C], 1, 1, 1});
    const int64_t groups = fw_limit_tiles(&backward->groups, cuts, FW_COUNT(cuts),
                                          fw_max(GROUP_PLANES, GROUP_ELEMENTS / fw_max(plane, 1)));
    for (int i = 0; i < 2; i++) {
        fw_volume *staged = i ? &backward->to : &backward->from;
        staged->sizes[FW_AXIS_N] = 1;
        staged->sizes[FW_AXIS_C] = fw_count_of(backward->groups.tile);
        *staged = fw_dense_volume(NULL, staged->dtype, staged->sizes, true);
        backward->stages[i] = fw_reserve_volume(&job->workspace_size, staged->dtype,
                                                fw_count_of(staged->sizes), true);
    }
    return groups;
}

fw_status fw_schedule_nearest_backward(fw_job *job) {
    const fw_nearest *nearest = job->state;
    const fw_index_map *along = &nearest->maps[2];
    FW_TRY(fw_job_allocate(job, sizeof(fw_nearest_backward), &job->state));
    fw_nearest_backward *backward = job->state;
    backward->maps = nearest->maps;
    backward->from = backward->tensors[0] = fw_volume_of(&job->tensors[0], nearest->axes);
    backward->to = backward->tensors[1] = fw_volume_of(&job->tensors[1], nearest->axes);
    const int64_t groups = group_planes(job, backward);
    const fw_volume from = backward->from, to = backward->to;

    // The gradient's layout decides, as it is mostly the larger. An expanded one has no say.
    const bool channels_last = fw_has_channels_last(from.strides[FW_AXIS_C] ? &from : &to) &&
                               to.sizes[FW_AXIS_C] <= MAX_WIDTH;
    backward->kernels = fw_sums[fw_compute_dtype(to.dtype)][job->tier];
    backward->format = (fw_row_format){to.dtype, channels_last ? to.sizes[FW_AXIS_C] : 1,
                                       from.strides[FW_AXIS_D], from.strides[FW_AXIS_H]};
    backward->dense_from = fw_has_dense_rows(&from, channels_last);
    backward->dense_to = fw_has_dense_rows(&to, channels_last);
    // Dense rows may be stored as one, even if they have one item.
    if (backward->dense_to)
        backward->to.strides[FW_AXIS_W] = backward->format.width * fw_size_of(to.dtype);
    find_rows(backward);
    size_buffers(job, backward, along);
    backward->even_length = find_even_length(backward, along);
    if (backward->even_length)
        backward->chunk = fw_min(along->in, EVEN_CHUNK);
    const int64_t chunks = fw_ceil_div(along->in, backward->chunk);
    return fw_add_pass(job, (fw_pass){fw_run_nearest_backward,
                                      groups ? groups : chunks * fw_iterator_count(&backward->rows),
                                      .cost = fw_max(job->spans[0].count, job->spans[1].count)});
}
