// Linear scan. The live temporaries are kept in order of offset. At each tick the dead ones leave,
// and the new ones take the gaps by next fit, so that a fork with thousands takes linear time.
#include "program/liveness.h"

#include "base/util.h"

static void drop_dead(fw_temporary **live, int tick) {
    while (*live) {
        if ((*live)->last < tick)
            *live = (*live)->next;
        else
            live = &(*live)->next;
    }
}

// No larger workspace can be had, and the cap keeps sums from overflowing.
static int64_t end_of(const fw_temporary *temporary) {
    return fw_min(temporary->offset + fw_round_up(temporary->bytes, FW_ALIGNMENT), FW_MAX_BYTES);
}

int64_t fw_place_temporaries(fw_temporary *temporaries, int64_t start) {
    fw_temporary *live = NULL;
    int64_t end = start;
    while (temporaries) {
        const int tick = temporaries->first;
        drop_dead(&live, tick);
        fw_temporary **place = &live;
        for (int64_t offset = start; temporaries && temporaries->first == tick;) {
            if (!*place || (*place)->offset - offset >= temporaries->bytes) {
                fw_temporary *placed = temporaries;
                temporaries = placed->next;
                placed->offset = offset;
                placed->next = *place;
                *place = placed;
            }
            offset = end_of(*place);
            end = fw_max(end, offset);
            place = &(*place)->next;
        }
    }
    return end;
}
