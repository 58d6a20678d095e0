#include "loops/gather.h"

#include "base/tier.h"
#include "base/util.h"

FW_TIER_TABLE(fw_gather_kernels, fw_gathers);

static int64_t offsets_size(int64_t count) {
    return fw_round_up(count * (int64_t)sizeof(int64_t), FW_ALIGNMENT);
}

static int64_t controls_size(int64_t count, int64_t item_size) {
    const int64_t line = item_size <= FW_GATHER_MAX_ITEM ? count * item_size : 0;
    return FW_GATHER_MAX_LAYERS * fw_round_up(line, FW_ALIGNMENT);
}

int64_t fw_gather_size(int64_t count, int64_t item_size) {
    const int64_t controls = controls_size(count, item_size);
    return offsets_size(count) + controls + controls / 16 * (int64_t)sizeof(int32_t);
}

fw_gather fw_gather_create(char *workspace, int64_t count, int64_t item_size, int64_t to_stride) {
    char *controls = workspace + offsets_size(count);
    return (fw_gather){.count = count,
                       .item_size = item_size,
                       .to_stride = to_stride,
                       .offsets = (int64_t *)workspace,
                       .controls = (uint8_t *)controls,
                       .windows = (int32_t *)(controls + controls_size(count, item_size))};
}

void fw_gather_compile(fw_tier tier, fw_gather *gather, int64_t lines) {
    // Compiling a byte takes about as long as moving this many items one by one.
    enum { ITEMS_PER_BYTE = 6 };
    if (gather->item_size <= FW_GATHER_MAX_ITEM && gather->to_stride == gather->item_size &&
        lines >= ITEMS_PER_BYTE * gather->item_size)
        fw_gathers[tier]->compile(gather);
}

void fw_gather_lines(fw_tier tier, const fw_gather *gather, char *to, const char *from,
                     const fw_line *lines, int64_t count) {
    fw_gathers[tier]->run(gather, to, from, lines, count);
}
