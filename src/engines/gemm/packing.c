// Packing a right factor once, for many products. A task is a panel, or for triples a block of
// the depth.
#include "engines/gemm/matmul.h"

typedef struct {
    fw_gemm_plan plan;
    int tensor;
} packing;

static void plan_panels(fw_gemm_plan *plan, const fw_matmul *problem, fw_tier tier) {
    fw_gemm each = problem->each;
    each.method = FW_BY_PANELS;
    each.prepacked = each.takes_triples = true;
    fw_plan_gemm(plan, &each, tier);
}

int64_t fw_packed_matmul_size(const fw_matmul *problem, fw_tier tier) {
    fw_gemm_plan plan;
    plan_panels(&plan, problem, tier);
    return fw_packed_size(&plan);
}

static void pack_panels(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const packing *self = job->state;
    const fw_gemm *each = &self->plan.gemm;
    const int64_t nr = self->plan.config->nr;
    fw_gemm_block block = {
        {[FW_RIGHT] = data[self->tensor]}, .columns = each->columns, .depth = each->depth};
    (void)workspace;
    while (fw_claim_tasks(tasks)) {
        if (self->plan.config->triples) {
            block.front = tasks->begin * self->plan.kc;
            block.depth = fw_min(tasks->end * self->plan.kc, each->depth) - block.front;
        } else {
            block.left = tasks->begin * nr;
            block.columns = fw_min(tasks->end * nr, each->columns) - block.left;
        }
        fw_pack_right(&self->plan, &block, data[job->input_count]);
    }
}

fw_status fw_schedule_matmul_packing(fw_job *job) {
    const fw_matmul *problem = job->state;
    FW_TRY(fw_job_allocate(job, sizeof(packing), &job->state));
    packing *self = job->state;
    self->tensor = problem->tensors[FW_RIGHT];
    plan_panels(&self->plan, problem, job->tier);
    const int64_t tasks = self->plan.config->triples
                              ? fw_ceil_div(problem->each.depth, self->plan.kc)
                              : fw_ceil_div(problem->each.columns, self->plan.config->nr);
    return fw_add_pass(job, (fw_pass){pack_panels, tasks, .cost = job->spans[self->tensor].count});
}
