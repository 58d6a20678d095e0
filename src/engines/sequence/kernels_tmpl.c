// The compiler vectorises these plain loops.
#include "engines/sequence/sequence.h"
#include "simd/real.h"

static void write_sequence(fw_dtype dtype, char *to, fw_scalar base, fw_scalar step, int64_t first,
                           int32_t count) {
    uint64_t next = (uint64_t)base.integer + (uint64_t)step.integer * first;
    for (int32_t i = 0; dtype == FW_INT64 && i < count; i++, next += step.integer)
        ((uint64_t *)to)[i] = next;
    for (int32_t i = 0; dtype == FW_FLOAT32 && i < count; i++)
        ((float *)to)[i] = (float)(base.real + step.real * ((double)first + i));
    for (int32_t i = 0; dtype == FW_FLOAT64 && i < count; i++)
        ((double *)to)[i] = base.real + step.real * ((double)first + i);
}

const fw_sequence_writer FW_VARIANT(fw_sequence_writers) = {write_sequence};
