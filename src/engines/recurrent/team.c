#include "engines/recurrent/team.h"

enum { PATIENCE = 32 }; // Pauses. A member that is running claims its slice well within them.

void fw_start_team(fw_team *team, int members) {
    team->done = (fw_counter)FW_COUNTER_AT_ZERO;
    fw_start_claims(&team->claims, members);
}

// Whether it found any.
static bool run_claim(fw_team *team, fw_tasks *slices, int64_t stage, int64_t end,
                      fw_slice_work *work, const void *context) {
    if (!fw_claim_tasks(slices))
        return false;
    for (int64_t slice = slices->begin; slice < slices->end; slice++)
        work(context, stage, slice);
    fw_counter_add(&team->done, slices->end - slices->begin, end);
    return true;
}

void fw_work_in_team(fw_team *team, int members, int member, int64_t stages, fw_slice_work *work,
                     const void *context) {
    for (int64_t stage = 0; members == 1 && stage < stages; stage++)
        work(context, stage, 0);
    bool stood_in = false; // For an absent member, which is then not waited for.
    for (int64_t stage = 0; members > 1 && stage < stages; stage++) {
        const int64_t end = (stage + 1) * members;
        fw_shares shares =
            fw_divide_tasks(&team->claims, end - members, members, members, 1, member);
        fw_tasks slices = {.shares = &shares};
        run_claim(team, &slices, stage, end, work, context);
        const int patience = stood_in ? 0 : PATIENCE;
        stood_in = false;
        if (fw_counter_spin(&team->done, end, patience))
            continue;
        fw_claim_everywhere(&shares);
        while (run_claim(team, &slices, stage, end, work, context))
            stood_in = true;
        fw_counter_wait(&team->done, end);
    }
}
