// A program is nodes over values. A node is an engine's job, and a value is an argument, a constant
// or a temporary. Arguments are pointers that each run supplies, scalars among them as tensors of
// rank 0. An eager call is a program of one or a few nodes.
//
// Nodes run in the order in which they are added, except that the branches of a fork may run side
// by side. A finished program is immutable, so threads may run it at once.
#pragma once

#include "base/status.h"
#include "program/value.h"
#include "runtime/job.h"

// A node with more operands than this has its pointers in the workspace, and not on the stack.
enum { FW_FEW_OPERANDS = 16 };

typedef struct fw_node {
    fw_job job;
    const fw_origin *origins; // For each of the job's tensors.
    fw_exception raises;      // If an inspection fails.

    // The program sets these.
    fw_temporary shared;       // The job's shared workspace.
    int64_t pointers;          // Their offset in the workspace, if its operands are many.
    struct fw_node *next_wide; // Of such nodes.
} fw_node;

// One pass of a node.
typedef struct fw_step {
    const fw_node *node;
    const fw_pass *pass;
    int level;     // Steps of one level may run side by side. Level 0 is for early inspections.
    int64_t start; // The number of its first task in its phase.
    struct fw_step *next;
} fw_step;

// Steps whose tasks the workers share, before they all go on to the next phase.
typedef struct {
    const fw_step *steps;
    int step_count, workers;
    int64_t task_count, least_claim;
    int64_t workspace_size; // For each worker.
} fw_phase;

typedef struct {
    fw_phase *phases;
    int count;
} fw_schedule;

typedef struct {
    fw_planner planner;
    int argument_count;

    // While it is built. The clock ticks for each node or whole fork, from 2. Early inspections
    // run at 1.
    fw_step *steps, **last_step;
    int step_count, level, level_count, clock, fork_depth;
    bool has_forks;
    bool *written; // For each argument: whether some node so far writes it.
    fw_temporary *temporaries, **last_temporary; // In order of first use.

    // Once it is finished.
    fw_schedule in_order, side_by_side;
    fw_node *wide_nodes;
    int most_workers;
    int64_t
        shared_size; // Of the workspace: pointers and temporaries. The workers' own parts follow.
} fw_program;

// The caller then sets `planner` and, before adding a node, `argument_count`.
void fw_start_program(fw_program *program);

// A tensor of rank 0 that the program holds.
fw_status fw_new_constant(fw_program *program, fw_dtype dtype, fw_scalar value, fw_view *view);

// Makes a value for a view whose dtype, sizes and dense strides are set.
fw_status fw_new_temporary(fw_program *program, fw_view *view);

// A node on copies of these views: the inputs and then the outputs. `names` may be NULL.
fw_status fw_new_node(fw_program *program, const fw_view *views, const char *const *names,
                      int input_count, int output_count, fw_node **node);

// Schedules a node whose operands, state and tier are set, and adds its passes.
fw_status fw_append_node(fw_program *program, fw_node *node, fw_scheduler *engine);

// No branch of a fork may write what another uses, unless the program is run in order. Forks nest.
typedef struct {
    int start, end; // Levels.
} fw_fork;

fw_fork fw_begin_fork(fw_program *program);
void fw_begin_branch(fw_program *program, fw_fork *fork);
void fw_end_fork(fw_program *program, fw_fork *fork);

// Places the temporaries and makes the schedules.
fw_status fw_finish_program(fw_program *program);

// Makes a finished program that runs `part` after what it ran before. They have the same arguments.
// Start it as any other, and give each of its schedules room for all the phases. A part with wide
// nodes must be the only one.
void fw_join_program(fw_program *whole, const fw_program *part);
