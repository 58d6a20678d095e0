// Turning sums into averages. Compilers vectorise it.
#include "engines/resample/separable/combine.h"
#include "simd/real.h"

FW_INLINE lane quotient(lane a, lane b) {
#ifdef REAL_IS_INTEGER
    // The lowest integer divided by -1 would trap.
    return b == -1 ? -a : a / b;
#else
    return a / b;
#endif
}

static lane divisor_at(const fw_tap_table *table, int64_t position) {
    return table->divisors ? ((const lane *)table->divisors)[position] : 1;
}

static void divide_row(lane *restrict row, int64_t count, int64_t width, lane outer,
                       const lane *restrict divisors) {
    if (!divisors) {
        width *= count;
        count = 1;
    }
    if (divisors && width == 1) {
        for (int64_t i = 0; i < count; i++)
            row[i] = quotient(row[i], outer * divisors[i]);
        return;
    }
    for (int64_t i = 0; i < count; i++, row += width) {
        const lane divisor = divisors ? outer * divisors[i] : outer;
        for (int64_t j = 0; j < width; j++)
            row[j] = quotient(row[j], divisor);
    }
}

static void divide_volume(const fw_volume *volume, const fw_tap_table *tables, int64_t divisor) {
    const int64_t *sizes = volume->sizes;
    const int64_t width = volume->strides[FW_AXIS_W] / (int64_t)sizeof(lane);
    lane *row = (lane *)volume->data;
    for (const lane *end = row + fw_count_of(sizes); row < end;)
        for (int64_t d = 0; d < sizes[FW_AXIS_D]; d++)
            for (int64_t h = 0; h < sizes[FW_AXIS_H]; h++, row += sizes[FW_AXIS_W] * width)
                divide_row(row, sizes[FW_AXIS_W], width,
                           (lane)divisor * divisor_at(&tables[0], d) * divisor_at(&tables[1], h),
                           (const lane *)tables[2].divisors);
}

const fw_divide_kernel FW_VARIANT(fw_divide) = divide_volume;
