// The workers are started once, and each walks through all the phases.
//
// A runner may call its workers one after another, so a barrier cannot wait for workers. It waits
// for the phase's tasks, which are numbered through the whole run, and a worker that has waited a
// moment takes whatever is still unclaimed. One that starts late passes the finished phases.
#include "program/executor.h"

#include "runtime/counter.h"
#include "runtime/workers.h"

static int count_workers(const fw_program *program, const fw_runner *runner) {
    return (int)fw_min(fw_count_threads(runner), program->most_workers);
}

// A step needs no more in order than side by side.
size_t fw_program_workspace(const fw_program *program, const fw_runner *runner) {
    int64_t most = 0;
    for (int i = 0; i < program->side_by_side.count; i++) {
        const fw_phase *phase = &program->side_by_side.phases[i];
        const int64_t workers = fw_min(fw_count_threads(runner), phase->workers);
        int64_t size = 0;
        most = __builtin_mul_overflow(phase->workspace_size, workers, &size) ? INT64_MAX
                                                                             : fw_max(most, size);
    }
    return (size_t)most + (size_t)program->shared_size;
}

typedef struct {
    const fw_program *program;
    fw_memory memory;
    _Atomic fw_finding finding;
    const fw_step *_Atomic failed;
} run;

static void resolve_operands(const fw_memory *memory, const fw_node *node, char **data) {
    for (int i = 0; i < node->job.tensor_count; i++) {
        const fw_origin *origin = &node->origins[i];
        data[i] =
            origin->repeats ? (char *)&memory->data[origin->source] : fw_resolve(memory, origin);
    }
}

// `offset` is that of the worker's own workspace, among all of those.
static void run_step(run *self, const fw_step *step, fw_tasks *tasks, int64_t offset) {
    fw_finding known = atomic_load_explicit(&self->finding, memory_order_relaxed);
    // Later steps would read what the failed one has not written.
    if (known == FW_INVALID)
        return;
    const fw_node *node = step->node;
    char *workspace = self->memory.workspace, *few[FW_FEW_OPERANDS], **data = few;
    if (node->job.tensor_count > FW_FEW_OPERANDS)
        data = (char **)(workspace + node->pointers);
    else
        resolve_operands(&self->memory, node, few);
    tasks->finding = known;
    tasks->shared = workspace ? workspace + node->shared.offset : NULL;
    step->pass->kernel(&node->job, data, tasks,
                       workspace ? workspace + self->program->shared_size + offset : NULL);
    if (tasks->finding == FW_INVALID)
        self->failed = step;
    while (known < tasks->finding &&
           !atomic_compare_exchange_weak(&self->finding, &known, tasks->finding)) {
    }
}

static void run_alone(run *self, const fw_step *step) {
    run_step(self, step, &(fw_tasks){.expected = step->pass->task_count}, 0);
}

static const fw_step *step_with_task(const fw_phase *phase, int64_t task) {
    const fw_step *first = phase->steps;
    for (int count = phase->step_count; count > 1; count -= count / 2)
        first += first[count / 2].start <= task ? count / 2 : 0;
    return first;
}

static void run_claims(run *self, const fw_phase *phase, fw_shares *shares, int worker) {
    const int64_t offset = worker * phase->workspace_size;
    fw_tasks tasks = {.expected = shares->each + 1, .shares = shares};
    if (phase->step_count == 1)
        run_step(self, phase->steps, &tasks, offset);
    // A kernel may return without claiming all, and what it leaves must be counted as done.
    while (fw_claim_tasks(&tasks)) {
        if (phase->step_count == 1)
            continue;
        for (const fw_step *step = step_with_task(phase, tasks.begin); tasks.begin < tasks.end;
             step++) {
            const int64_t begin = tasks.begin - step->start,
                          end = fw_min(tasks.end - step->start, step->pass->task_count);
            run_step(self, step, &(fw_tasks){begin, begin, .expected = end}, offset);
            tasks.begin = step->start + end;
        }
    }
}

typedef struct {
    run *shared;
    const fw_schedule *schedule;
    int workers;
    _Alignas(FW_ALIGNMENT) fw_counter done;
    _Atomic int64_t seats; // The next that is free. A phase's are numbered as its first tasks are.
    fw_claims claims;
} team;

// A kernel is entered only with a claim in hand. Otherwise the phase could end, and its temporaries
// and workspace be reused, while the kernel was still setting up.
static void work_on(team *self, const fw_phase *phase, fw_shares *shares, int worker) {
    shares->claimed = 0;
    if (!fw_hold_tasks(shares))
        return;
    run_claims(self->shared, phase, shares, worker);
    if (phase + 1 < self->schedule->phases + self->schedule->count)
        fw_counter_add(&self->done, shares->claimed, shares->first + phase->task_count);
}

// A phase with work for only some of the workers goes to the first that come. Returns the worker's
// number among those, or else one that is too high.
static int take_seat(team *self, int64_t first, int seats) {
    int64_t taken = self->seats;
    while (taken < first + seats &&
           !atomic_compare_exchange_weak(&self->seats, &taken, fw_max(taken, first) + 1)) {
    }
    return (int)fw_min(fw_max(taken - first, 0), seats);
}

static void run_worker(void *context, int worker) {
    // Long enough for an owner that is nearly done to take its last claim itself.
    enum { PATIENCE = 64 };
    team *self = context;
    int64_t done = 0;
    for (int i = 0; i < self->schedule->count; i++) {
        const fw_phase *phase = &self->schedule->phases[i];
        const int seats = (int)fw_min(phase->workers, self->workers),
                  seat = seats == self->workers ? worker : take_seat(self, done, seats);
        fw_shares shares = fw_divide_tasks(&self->claims, done, phase->task_count, seats,
                                           phase->least_claim, seat);
        const bool last = i + 1 == self->schedule->count;
        if (last)
            fw_claim_own_only(&shares, seats);
        done += phase->task_count;
        if (seat < seats)
            work_on(self, phase, &shares, seat);
        if (last || fw_counter_spin(&self->done, done, PATIENCE))
            continue;
        fw_claim_everywhere(&shares);
        if (seat < seats)
            work_on(self, phase, &shares, seat);
        fw_counter_wait(&self->done, done);
    }
}

// Apart, so that a lone worker's stack has no room for the claims.
static __attribute__((noinline)) void run_together(run *shared, const fw_schedule *schedule,
                                                   int workers, const fw_runner *runner) {
    team self;
    self.shared = shared;
    self.schedule = schedule;
    self.workers = workers;
    atomic_init(&self.seats, 0);
    self.done = (fw_counter)FW_COUNTER_AT_ZERO;
    fw_start_claims(&self.claims, workers);
    fw_run_workers(runner, workers, run_worker, &self);
}

// A message belongs to a thread. So the caller inspects again, which also finds the first fault
// whichever one a worker found.
static void inspect_again(run *self) {
    const fw_step *failed = self->failed;
    self->finding = FW_USUAL;
    for (int i = 0; i < self->program->in_order.count; i++) {
        const fw_step *step = self->program->in_order.phases[i].steps;
        if (step->pass == failed->pass || (step->level == 0 && failed->level == 0))
            run_alone(self, step);
    }
    if (self->finding != FW_INVALID)
        (void)FW_FAIL(&failed->node->job, FW_ERROR_VALUE, "%s changed during the call", "an input");
}

static fw_status report_failure(run *self, int workers) {
    const fw_step *failed = self->failed;
    // Another thread has changed it since the inspection.
    if (!failed->pass->inspects)
        return fw_raise(FW_EXCEPTION_INDEX,
                        FW_FAIL(&failed->node->job, FW_ERROR_VALUE,
                                "%s went out of bounds during the call", "an index"));
    if (workers > 1)
        inspect_again(self);
    failed = self->failed;
    return fw_raise(failed->node->raises, FW_ERROR_VALUE);
}

fw_status fw_run_program(const fw_program *program, const fw_memory *memory, bool in_order,
                         const fw_runner *runner) {
    run self = {program, *memory, FW_USUAL, NULL};
    for (const fw_node *node = program->wide_nodes; node; node = node->next_wide)
        resolve_operands(memory, node, (char **)(memory->workspace + node->pointers));
    const int workers = count_workers(program, runner);
    if (workers > 1) {
        fw_schedule schedule = in_order ? program->in_order : program->side_by_side;
        // The runner's own join can serve as the barrier before a last phase for one worker.
        const fw_phase *last = &schedule.phases[schedule.count - 1];
        const bool ends_alone = last->workers == 1 && schedule.count > 1;
        schedule.count -= ends_alone;
        run_together(&self, &schedule, workers, runner);
        for (int i = 0; ends_alone && i < last->step_count; i++)
            run_alone(&self, &last->steps[i]);
    }
    for (int i = 0; i < program->in_order.count && workers == 1; i++)
        run_alone(&self, program->in_order.phases[i].steps);
    return self.finding == FW_INVALID ? report_failure(&self, workers) : FW_OK;
}
