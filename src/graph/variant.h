// An optimised graph, cut into units and sections.
#pragma once

#include "graph/lower.h"

// Groups that run side by side, as one program.
typedef struct {
    fw_graph_node *first;
    int count;
    const fw_program *program; // NULL if it depends on the sizes, or is the host's.
} fw_unit;

typedef struct {
    int first, last; // Units. The first is negative if it is never stored.
    fw_expr bytes;
    bool hosted; // The host gives it memory. Otherwise it lies in its section's workspace.
} fw_lifetime;

// A section's units, and the buffers in its workspace in order of first use.
typedef struct {
    int first_unit, unit_count;
    const int32_t *temporaries;
    int temporary_count;
} fw_section_parts;

struct fw_graph_variant {
    fw_graph graph;
    fw_graph_options options;
    fw_runner runner; // That they point to.
    fw_variant_outline outline;
    fw_unit *units;
    int unit_count;
    fw_lifetime *lifetimes; // Of each buffer.
    fw_section_parts *parts;
    bool *written; // For fw_graph_lowering.
};

// Sets all that follows `options`, once the passes are done.
void fw_cut_sections(fw_graph_variant *variant);
