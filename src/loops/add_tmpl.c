// Adding one tile to another.
#include "loops/tile.h"
#include "simd/storage.h"

FW_INLINE void add_as(fw_dtype storage, fw_tile to, fw_tile from, int64_t rows, int64_t columns) {
    const bool dense =
        to.column_stride == sizeof(lane) && from.column_stride == fw_size_of(storage);
    const int64_t vectorised = dense ? columns / LANES * LANES : 0;
    for (int64_t row = 0; row < rows; row++) {
        char *sums = to.data + row * to.row_stride;
        const char *terms = from.data + row * from.row_stride;
        for (int64_t i = 0; i < vectorised; i += LANES) {
            lane *sum = (lane *)sums + i;
            store(REAL_DTYPE, sum,
                  load(REAL_DTYPE, sum) + load(storage, terms + i * fw_size_of(storage)));
        }
        for (int64_t i = vectorised; i < columns; i++)
            *(lane *)(sums + i * to.column_stride) +=
                load_lane(storage, terms + i * from.column_stride);
    }
}

static void add(const fw_tile *to, const fw_tile *from, int64_t rows, int64_t columns) {
    FOR_STORAGE(from->dtype, add_as, *to, *from, rows, columns);
}

const fw_tile_kernel FW_VARIANT(fw_add_kernel) = add;
