#include "loops/walk.h"

#include <inttypes.h>

// For one axis. They keep planning under a second, whatever sizes a call asks for.
enum { MOST_TILES = 1 << 20, MOST_TABLE_BYTES = 256 << 20 };

void fw_start_walk(fw_walk *walk, const fw_tap_rules *taps) {
    walk->rules = taps->rules;
    walk->transposed = taps->transposed;
    walk->spreads = false;
}

static int64_t source_size(const fw_walk *walk, int i) {
    return walk->transposed ? walk->rules[i].out : walk->rules[i].in;
}

void fw_estimate_source(const fw_walk *walk, const int64_t *tile, int64_t *sizes) {
    sizes[FW_AXIS_N] = tile[FW_AXIS_N];
    sizes[FW_AXIS_C] = tile[FW_AXIS_C];
    for (int i = 0, axis = FW_AXIS_D; i < FW_SPATIAL_AXES; i++, axis++) {
        sizes[axis] = source_size(walk, i);
        if (tile[axis] == walk->tiling.sizes[axis])
            continue;
        const double ratio = (double)sizes[axis] / (double)walk->tiling.sizes[axis];
        const double halo = (double)walk->rules[i].longest * (walk->transposed ? ratio : 1);
        const double estimate = (double)(tile[axis] - 1) * ratio + halo + 0.5;
        sizes[axis] = estimate < (double)sizes[axis] ? fw_max((int64_t)estimate, 1) : sizes[axis];
    }
}

static void find_largest_source(const fw_walk *walk, int64_t *sizes) {
    const fw_tiling *tiling = &walk->tiling;
    sizes[FW_AXIS_N] = tiling->tile[FW_AXIS_N];
    sizes[FW_AXIS_C] = tiling->tile[FW_AXIS_C];
    for (int i = 0, axis = FW_AXIS_D; i < FW_SPATIAL_AXES; i++, axis++) {
        sizes[axis] = 0;
        for (int64_t first = 0; first < tiling->sizes[axis]; first += tiling->tile[axis]) {
            const fw_range range = {first, fw_min(tiling->tile[axis], tiling->sizes[axis] - first)};
            sizes[axis] =
                fw_max(sizes[axis], fw_reach(&walk->rules[i], walk->transposed, range).count);
        }
    }
}

static int64_t table_size(const fw_walk *walk, int i, int64_t results, int64_t sources) {
    return walk->transposed ? fw_tap_table_size(&walk->rules[i], sources, results)
                            : fw_tap_table_size(&walk->rules[i], results, 0);
}

static fw_status refuse_axis(const fw_job *job, int64_t size) {
    return FW_FAIL(job, FW_ERROR_NOT_SUPPORTED, "an axis of %" PRId64 " positions is too long",
                   size);
}

static fw_tap_table make_table(const fw_walk *walk, int i, fw_range results, fw_range sources,
                               void *memory) {
    return fw_make_tap_table(&walk->rules[i], walk->dtype, walk->transposed ? sources : results,
                             walk->transposed ? results : (fw_range){0, 0}, memory);
}

fw_status fw_make_tables(fw_job *job, fw_walk *walk, fw_dtype dtype, int64_t *source) {
    const fw_tiling *tiling = &walk->tiling;
    walk->dtype = dtype;
    walk->table_offset = -1;
    for (int axis = FW_AXIS_D; axis < FW_VOLUME_RANK; axis++)
        if (tiling->counts[axis] > MOST_TILES)
            return refuse_axis(job, tiling->sizes[axis]);
    find_largest_source(walk, source);
    for (int i = 0, axis = FW_AXIS_D; i < FW_SPATIAL_AXES; i++, axis++) {
        const fw_range results = {0, tiling->sizes[axis]}, sources = {0, source_size(walk, i)};
        int64_t size = table_size(walk, i, results.count, sources.count);
        const bool few_rows = fw_count_of(tiling->counts) == tiling->counts[axis];
        // Fixed-point weights depend on the whole axis.
        const bool by_tile = axis == FW_AXIS_W && fw_has_long_rows(walk) && dtype != FW_UINT8 &&
                             (few_rows || size > MOST_TABLE_BYTES);
        size = by_tile ? table_size(walk, i, tiling->tile[axis], source[axis]) : size;
        if (size > MOST_TABLE_BYTES)
            return refuse_axis(job, fw_max(results.count, sources.count));
        if (by_tile) {
            walk->table_offset = fw_reserve(&job->workspace_size, size);
            return FW_OK;
        }
        void *memory = NULL;
        FW_TRY(fw_job_allocate(job, size, &memory));
        walk->tables[i] = make_table(walk, i, results, sources, memory);
    }
    walk->spreads = false;
    return FW_OK;
}

void fw_open_tile(const fw_walk *walk, int64_t number, char *workspace, fw_walk_tile *tile) {
    tile->source = tile->result = fw_tile_region(&walk->tiling, number);
    for (int i = 0, axis = FW_AXIS_D; i < FW_SPATIAL_AXES; i++, axis++) {
        const fw_range results = {tile->result.begin[axis], tile->result.sizes[axis]};
        const bool own_table = axis == FW_AXIS_W && walk->table_offset >= 0;
        fw_tap_table *table = &tile->tables[i];
        fw_range sources;
        if (walk->transposed && !own_table) {
            const fw_taps *first = walk->tables[i].taps + results.first,
                          *last = first + results.count - 1;
            sources = (fw_range){first->first, last->first + last->count - first->first};
        } else {
            sources = fw_reach(&walk->rules[i], walk->transposed, results);
        }
        if (own_table) {
            *table = make_table(walk, i, walk->spreads ? (fw_range){0, 0} : results, sources,
                                workspace + walk->table_offset);
        } else {
            *table = walk->tables[i];
            table->taps += results.first;
            if (table->divisors)
                table->divisors +=
                    (walk->transposed ? sources : results).first * fw_size_of(walk->dtype);
        }
        table->origin = tile->source.begin[axis] = sources.first;
        tile->source.sizes[axis] = sources.count;
    }
}
