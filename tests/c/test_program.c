// Programs of a toy engine, which sums vectors: order, forks, shared temporaries and inspections.
#include <stdlib.h>

#include "harness.h"
#include "program/executor.h"

enum { LENGTH = 4096, TASK = 16, MOST_OPERANDS = 24, COST = 1 << 20 };

// result[i] = the sum of inputs[i], where an input repeats if it is shorter. It goes through the
// shared workspace, in two passes.
static void add_inputs(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    uint32_t *own = (uint32_t *)workspace;
    // As a kernel's setting up may, this relies on its phase not being over.
    memset(own, 0xFF, sizeof(uint32_t[TASK]));
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        memset(own, 0, sizeof(uint32_t[TASK]));
        for (int input = 0; input < job->input_count; input++)
            for (int64_t i = 0; i < TASK; i++)
                own[i] += ((uint32_t *)data[input])[(task * TASK + i) % job->spans[input].count];
        memcpy((uint32_t *)tasks->shared + task * TASK, own, sizeof(uint32_t[TASK]));
    }
}

// Backwards, so that a task needs what another worker has written.
static void store_reversed(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const int64_t last = job->spans[job->input_count].count - 1;
    (void)workspace;
    for (int64_t task = 0; fw_next_task(tasks, &task);)
        for (int64_t i = task * TASK; i < (task + 1) * TASK; i++)
            ((uint32_t *)data[job->input_count])[i] = ((uint32_t *)tasks->shared)[last - i];
}

static fw_status schedule_sum(fw_job *job) {
    const int64_t count = job->spans[job->input_count].count;
    job->workspace_size = FW_ALIGNMENT * (1 + random_below(3));
    fw_reserve(&job->shared_size, count * (int64_t)sizeof(uint32_t));
    // Some passes have work for only a few workers.
    FW_TRY(fw_add_pass(job, (fw_pass){add_inputs, count / TASK, .cost = COST >> random_below(7)}));
    return fw_add_pass(job, (fw_pass){store_reversed, count / TASK, .cost = COST});
}

static void find_odd(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    (void)workspace;
    for (int64_t i = 0; tasks->finding != FW_INVALID && fw_next_task(tasks, &i);) {
        if (((uint32_t *)data[0])[i] % 2) {
            (void)FW_FAIL(job, FW_ERROR_VALUE, "element %d is odd", (int)i);
            tasks->finding = FW_INVALID;
        }
    }
}

static fw_status schedule_sum_of_even(fw_job *job) {
    FW_TRY(fw_add_pass(job, (fw_pass){find_odd, job->spans[0].count, COST, .inspects = 1}));
    return schedule_sum(job);
}

static void start(fw_program *program, int arguments) {
    fw_start_program(program);
    program->planner = (fw_planner){"toy", .threads = 1};
    program->argument_count = arguments;
}

static fw_view argument(int index, int64_t length) {
    return (fw_view){fw_contiguous(NULL, FW_INT32, length > 1, &length), {.source = index}};
}

static fw_view temporary(fw_program *program, int64_t length) {
    fw_view view = argument(0, length);
    assert_int_equal(fw_new_temporary(program, &view), FW_OK);
    return view;
}

static void add(fw_program *program, fw_scheduler *engine, const fw_view *views, int inputs) {
    fw_node *node = NULL;
    assert_int_equal(fw_new_node(program, views, NULL, inputs, 1, &node), FW_OK);
    node->raises = FW_EXCEPTION_VALUE;
    assert_int_equal(fw_append_node(program, node, engine), FW_OK);
}

static void run_in_turn(void *calls, int workers, fw_work *work, void *job) {
    ++*(int *)calls;
    for (int i = 0, first = (int)random_below(workers); i < workers; i++)
        work(job, (first + i) % workers);
}

static fw_status run(const fw_program *program, void *const *data, bool in_order,
                     const fw_runner *runner) {
    const guarded workspace = guard(fw_program_workspace(program, runner));
    const fw_status status =
        fw_run_program(program, &(fw_memory){data, workspace.start}, in_order, runner);
    unguard(workspace);
    return status;
}

static void a_chain_reuses_its_temporaries_and_wakes_the_threads_once(void **unused) {
    (void)unused;
    enum { NODES = 20 };
    static uint32_t x[LENGTH], result[LENGTH];
    fw_program program;
    start(&program, 3);
    fw_view last = argument(0, LENGTH);
    for (int i = 1; i <= NODES; i++) {
        const fw_view next = i < NODES ? temporary(&program, LENGTH) : argument(2, LENGTH);
        add(&program, schedule_sum, (fw_view[]){last, argument(1, 1), next}, 2);
        last = next;
    }
    assert_int_equal(fw_finish_program(&program), FW_OK);
    assert_int_equal(program.shared_size, 3 * sizeof x);
    for (uint32_t i = 0; i < LENGTH; i++)
        x[i] = i;
    // The scalar is bound anew in each run.
    for (uint32_t scalar = 1; scalar < 4; scalar++) {
        int calls = 0;
        const fw_runner runner = {run_in_turn, &calls, 7};
        assert_int_equal(run(&program, (void *[]){x, &scalar, result}, false, &runner), FW_OK);
        assert_int_equal(calls, 1);
        for (uint32_t i = 0; i < LENGTH; i++)
            assert_int_equal(result[i], i + NODES * scalar);
    }
    fw_planner_destroy(&program.planner);
}

enum { MOST_VALUES = 120 };

typedef struct {
    fw_program program;
    fw_view views[MOST_VALUES];
    uint32_t wanted[MOST_VALUES][LENGTH];
    bool ready[MOST_VALUES]; // It is not from another branch of an open fork.
    int count;
} random_program;

static void add_random_node(random_program *self, const fw_view *result) {
    fw_view views[MOST_OPERANDS + 1];
    const int inputs = 1 + (int)random_below(random_below(4) ? 2 : MOST_OPERANDS);
    const int64_t length = result ? LENGTH : TASK * (1 + random_below(LENGTH / TASK));
    uint32_t *wanted = memset(self->wanted[self->count], 0, sizeof self->wanted[0]);
    for (int input = 0; input < inputs; input++) {
        int pick = self->count - 1 - (int)random_below(1 + random_below(self->count));
        while (!self->ready[pick])
            pick--;
        views[input] = self->views[pick];
        for (int64_t i = 0; i < length; i++)
            wanted[length - 1 - i] += self->wanted[pick][i % views[input].tensor.sizes[0]];
    }
    views[inputs] = self->views[self->count] = result ? *result : temporary(&self->program, length);
    self->ready[self->count++] = true;
    add(&self->program, schedule_sum, views, inputs);
}

// NOLINTNEXTLINE(misc-no-recursion)
static void add_random_nodes(random_program *self, int depth) {
    for (int64_t left = 1 + random_below(depth ? 3 : 12);
         left-- && self->count + 1 < MOST_VALUES;) {
        if (depth == 2 || random_below(3)) {
            add_random_node(self, NULL);
            continue;
        }
        fw_fork fork = fw_begin_fork(&self->program);
        const int first = self->count;
        for (int64_t branches = 1 + random_below(3); branches--;) {
            fw_begin_branch(&self->program, &fork);
            add_random_nodes(self, depth + 1);
            memset(self->ready + first, false, self->count - first);
        }
        fw_end_fork(&self->program, &fork);
        memset(self->ready + first, true, self->count - first);
    }
}

static void random_programs_with_forks_are_right_on_any_runner(void **unused) {
    (void)unused;
    static random_program self;
    static uint32_t result[LENGTH];
    fw_runner *pool = NULL;
    int calls = 0;
    assert_int_equal(fw_thread_pool_create(4, &pool), FW_OK);
    for (uint64_t seed = 0; seed < case_count(120); seed++) {
        seed_random(seed);
        start(&self.program, 2);
        self.views[0] = argument(0, LENGTH);
        self.ready[0] = true;
        self.count = 1;
        for (int i = 0; i < LENGTH; i++)
            self.wanted[0][i] = (uint32_t)random_below(1 << 30);
        add_random_nodes(&self, 0);
        add_random_node(&self, (fw_view[]){argument(1, LENGTH)});
        assert_int_equal(fw_finish_program(&self.program), FW_OK);
        const fw_runner in_turn = {run_in_turn, &calls, seed % 8 ? 3 : 700};
        const fw_runner *runners[] = {NULL, pool, &in_turn};
        for (size_t i = 0; i < 2 * COUNT(runners); i++) {
            memset(result, 0, sizeof result);
            assert_int_equal(
                run(&self.program, (void *[]){self.wanted[0], result}, i % 2, runners[i / 2]),
                FW_OK);
            assert_memory_equal(result, self.wanted[self.count - 1], sizeof result);
        }
        fw_planner_destroy(&self.program.planner);
    }
    fw_thread_pool_destroy(pool);
}

// The first node writes `early` = reversed x. The second inspects x, or else `early`.
static void an_inspection_runs_as_soon_as_its_input_is_there(void **unused) {
    (void)unused;
    static uint32_t x[LENGTH], early[LENGTH], late[LENGTH];
    int calls = 0;
    for (int variety = 0; variety < 4; variety++) {
        const bool computed = variety % 2;
        const fw_runner runner = {run_in_turn, &calls, variety / 2 ? 5 : 1};
        fw_program program;
        start(&program, 3);
        add(&program, schedule_sum, (fw_view[]){argument(0, LENGTH), argument(1, LENGTH)}, 1);
        add(&program, schedule_sum_of_even,
            (fw_view[]){argument(computed, LENGTH), argument(2, LENGTH)}, 1);
        assert_int_equal(fw_finish_program(&program), FW_OK);
        x[0] = x[LENGTH - 1] = 2;
        x[5] = x[LENGTH - 10] = 1;
        early[0] = late[0] = 0;
        assert_refused(run(&program, (void *[]){x, early, late}, false, &runner), FW_ERROR_VALUE,
                       computed ? "toy: element 9 is odd" : "toy: element 5 is odd");
        assert_int_equal(fw_last_exception(), FW_EXCEPTION_VALUE);
        assert_int_equal(early[0], computed ? 2 : 0);
        assert_int_equal(late[0], 0);
        // What the failed run has left in `early` is not what is inspected.
        x[5] = x[LENGTH - 10] = 4;
        assert_int_equal(run(&program, (void *[]){x, early, late}, false, &runner), FW_OK);
        assert_int_equal(late[computed ? 5 : 9], 4);
        fw_planner_destroy(&program.planner);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_chain_reuses_its_temporaries_and_wakes_the_threads_once),
        cmocka_unit_test(random_programs_with_forks_are_right_on_any_runner),
        cmocka_unit_test(an_inspection_runs_as_soon_as_its_input_is_there)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
