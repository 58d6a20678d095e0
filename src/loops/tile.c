#include "loops/tile.h"

#include "base/dtype.h"
#include "base/tier.h"

FW_DECLARE_VARIANTS(fw_tile_kernel, fw_copy_kernel, f32)
FW_DECLARE_VARIANTS(fw_tile_kernel, fw_cast_kernel, f32)
FW_DECLARE_VARIANTS(fw_tile_kernel, fw_add_kernel, f32)
FW_DECLARE_VARIANTS(fw_tile_kernel, fw_add_kernel, f64)
extern const fw_tile_kernel fw_add_kernel_portable_c64, fw_add_kernel_portable_c128;

void fw_copy_tile(fw_tier tier, const fw_tile *to, const fw_tile *from, int64_t rows,
                  int64_t columns) {
    static const fw_tile_kernel *const kernels[FW_TIER_COUNT] = FW_VARIANTS(fw_copy_kernel, f32);
    (*kernels[tier])(to, from, rows, columns);
}

void fw_cast_tile(fw_tier tier, const fw_tile *to, const fw_tile *from, int64_t rows,
                  int64_t columns) {
    static const fw_tile_kernel *const kernels[FW_TIER_COUNT] = FW_VARIANTS(fw_cast_kernel, f32);
    (*kernels[tier])(to, from, rows, columns);
}

void fw_add_tile(fw_tier tier, const fw_tile *to, const fw_tile *from, int64_t rows,
                 int64_t columns) {
    static const fw_tile_kernel *const kernels[][FW_TIER_COUNT] = {FW_VARIANTS(fw_add_kernel, f32),
                                                                   FW_VARIANTS(fw_add_kernel, f64)};
    const fw_tile_kernel kernel = to->dtype == FW_COMPLEX64 ? fw_add_kernel_portable_c64
                                  : to->dtype == FW_COMPLEX128
                                      ? fw_add_kernel_portable_c128
                                      : *kernels[to->dtype == FW_FLOAT64][tier];
    kernel(to, from, rows, columns);
}

void fw_load_tile(fw_tier tier, const fw_tile *to, const fw_tile *from, int64_t rows,
                  int64_t columns, char *scratch) {
    const int64_t size = fw_size_of(from->dtype);
    if (to->dtype == from->dtype) {
        fw_copy_tile(tier, to, from, rows, columns);
    } else if (from->column_stride == size || columns == 1) {
        fw_cast_tile(tier, to, from, rows, columns);
    } else {
        const fw_tile dense = {scratch, from->dtype, columns * size, size};
        fw_copy_tile(tier, &dense, from, rows, columns);
        fw_cast_tile(tier, to, &dense, rows, columns);
    }
}

void fw_store_tile(fw_tier tier, const fw_tile *to, const fw_tile *from, int64_t rows,
                   int64_t columns, char *scratch) {
    const int64_t size = fw_size_of(to->dtype);
    if (to->dtype == from->dtype) {
        fw_copy_tile(tier, to, from, rows, columns);
    } else if (to->column_stride == size || columns == 1) {
        fw_cast_tile(tier, to, from, rows, columns);
    } else {
        const fw_tile cast = {scratch, to->dtype, columns * size, size};
        fw_cast_tile(tier, &cast, from, rows, columns);
        fw_copy_tile(tier, to, &cast, rows, columns);
    }
}
