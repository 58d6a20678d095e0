// Cutting a graph into sections. Threads are woken once for each, and its temporaries share one
// workspace. A section ends at a call of the host's. It also ends before it has made much for the
// host, or after much has died that the host could free, so that memory rises and falls as it would
// without a graph.
#include <stdio.h>

#include "graph/passes.h"
#include "graph/variant.h"

enum {
    MOST_CUTS = 32,       // For the sake of memory.
    LEAST_FLOW = 1 << 20, // Bytes that are worth a cut, if the sizes cannot grow.
    LARGE = 4 << 20,      // A buffer of so many gets its memory just in time.
};

static void *allocate(fw_graph_variant *self, int count, size_t size) {
    return fw_graph_allocate(&self->graph, (size_t)count * size);
}

static bool is_stored(const fw_graph *graph, const fw_use *use) {
    // An epilogue's last result takes the place of its layer's.
    return use->tensor.buffer >= 0 && (!use->node->leader->fused || fw_is_stored(graph, use));
}

static void note_uses(fw_graph_variant *self, fw_graph_node *leader, int unit) {
    fw_graph *graph = &self->graph;
    FW_EACH_MEMBER (member, leader) {
        FW_EACH_TENSOR (use, member) {
            if (!is_stored(graph, use))
                continue;
            fw_lifetime *life = &self->lifetimes[use->tensor.buffer];
            fw_graph_memory *memory = &graph->buffers[use->tensor.buffer];
            if (life->first < 0)
                *life = (fw_lifetime){unit, .bytes = fw_count_bytes(graph, &use->tensor)};
            else if (life->first == 0)
                memory->traits |= (use->writes ? FW_BUFFER_WRITTEN : 0) |
                                  (leader->constant ? FW_BUFFER_FOLDED : 0);
            memory->traits |= leader->overload ? FW_BUFFER_IN_KERNELS : 0;
            life->last = unit;
            life->hosted |= !leader->overload || memory->constant;
        }
    }
}

static void find_units(fw_graph_variant *self) {
    for (int i = 0; i < self->graph.buffer_count; i++)
        self->lifetimes[i].first = -1;
    FW_EACH_NODE (node, &self->graph) {
        if (!node->forked)
            self->units[self->unit_count++].first = node;
        self->units[self->unit_count - 1].count++;
        note_uses(self, node, self->unit_count - 1);
    }
}

static bool is_static_unit(const fw_graph *graph, const fw_unit *unit) {
    fw_graph_node *leader = unit->first;
    for (int i = 0; i < unit->count; i++, leader = leader->next) {
        FW_EACH_MEMBER (member, leader)
            if (!fw_is_static_node(graph, member))
                return false;
    }
    return true;
}

// Returns whether that is all of them.
static bool lower_static_units(fw_graph_variant *self) {
    fw_graph *graph = &self->graph;
    const fw_graph_lowering lowering = {graph, NULL, self->written, &graph->memory};
    bool all = true;
    for (fw_unit *unit = self->units; unit < self->units + self->unit_count; unit++) {
        const bool fixed = is_static_unit(graph, unit);
        if (fixed && unit->first->overload && graph->status == FW_OK)
            graph->status = fw_lower_groups(&lowering, unit->first, unit->count, &unit->program);
        all &= fixed;
    }
    return all;
}

static bool stands_alone(const fw_graph_variant *self, const fw_unit *unit) {
    const fw_graph_node *node = unit->first;
    return self->options.apart || !node->overload || node->constant || node->wide;
}

// Numbers each unit's section. That array first marks the cuts round large buffers. `flow` is
// scratch.
static void choose_cuts(fw_graph_variant *self, bool is_static, int64_t (*flow)[2], int *sections) {
    enum { MADE, FREED };
    const fw_graph *graph = &self->graph;
    int64_t total = 0, pending = 0;
    for (int i = 0; i < graph->buffer_count; i++) {
        const fw_lifetime *life = &self->lifetimes[i];
        const bool freed = graph->buffers[i].traits & FW_BUFFER_DONATED;
        if (life->first > 0 && fw_hint(&graph->exprs, life->bytes) >= LARGE)
            sections[life->first] = sections[fw_min(life->last + 1, self->unit_count - 1)] = true;
        if (!freed && (life->first <= 0 || life->last < self->unit_count - 1))
            continue;
        flow[freed ? life->last : life->first][freed] += fw_hint(&graph->exprs, life->bytes);
        total += fw_hint(&graph->exprs, life->bytes);
    }
    const int64_t most = fw_max(total / MOST_CUTS, is_static ? LEAST_FLOW : 0);
    for (int i = 1; i < self->unit_count; i++) {
        pending += flow[i - 1][FREED] + flow[i][MADE];
        const bool cut = sections[i] || pending > most || stands_alone(self, &self->units[i - 1]) ||
                         stands_alone(self, &self->units[i]);
        sections[i] = sections[i - 1] + cut;
        pending = cut ? 0 : pending;
    }
}

// Such as "addmm+gelu". A step that repeats is named once.
static const char *label_of(fw_graph_variant *self, fw_graph_node *leader) {
    enum { LONGEST = 96 };
    char *label = allocate(self, LONGEST, 1);
    const char *previous = "";
    FW_EACH_MEMBER (member, label ? leader : NULL) {
        const char *name =
            strrchr(member->label, ':') ? strrchr(member->label, ':') + 1 : member->label;
        const size_t length = strlen(label);
        if (strcmp(name, previous) != 0)
            snprintf(label + length, LONGEST - length, "%s%s", length ? "+" : "", name);
        previous = name;
    }
    return label;
}

static void describe_section(fw_graph_variant *self, fw_section *section,
                             const fw_section_parts *parts) {
    fw_graph_node *node = self->units[parts->first_unit].first;
    section->call = node->call;
    section->constant = node->constant;
    if (node->packing == FW_PACKS_WEIGHTS && fw_is_matmul(node))
        section->packed_matrix = &fw_left_factor(node)[1].tensor;
    fw_graph_tensor *tensors = allocate(self, node->call.tensor_count, sizeof *tensors);
    for (int i = 0; tensors && i < node->call.tensor_count; i++)
        tensors[i] = node->uses[i].tensor;
    section->call.tensors = tensors;
    for (int i = 0; i < parts->unit_count; i++)
        section->node_count += self->units[parts->first_unit + i].count;
    const char **labels = allocate(self, section->node_count, sizeof *labels);
    for (int i = 0; labels && i < section->node_count; i++, node = node->next)
        labels[i] = label_of(self, node);
    section->labels = labels;
}

typedef enum { MADE, DEAD, TEMPORARY } list_kind;

// The section in whose list the buffer is, or a negative number.
static int section_for(const fw_graph_variant *self, const int *sections, int buffer,
                       list_kind role) {
    const fw_lifetime *life = &self->lifetimes[buffer];
    if (life->first < 0 || life->hosted == (role == TEMPORARY))
        return -1;
    if (role != DEAD)
        return self->units[life->first].first->overload ? sections[life->first] : -1;
    // Constants that the rest reads are kept, and inputs that only constants read may not be given.
    const bool kept = life->first > 0 && self->graph.buffers[buffer].constant &&
                      !self->units[life->last].first->constant;
    return kept ? -1 : sections[life->last];
}

// Sorts the buffers into a list for each section, by their first use.
static void list_buffers(fw_graph_variant *self, fw_section *all, const int *sections,
                         const int32_t *order, list_kind role) {
    int32_t *next = allocate(self, self->graph.buffer_count, sizeof *next);
    for (int s = 0; next && s < self->outline.section_count; s++) {
        int count = 0;
        for (int i = 0; i < self->graph.buffer_count; i++)
            if (section_for(self, sections, order[i], role) == s)
                next[count++] = order[i];
        *(role == MADE   ? &all[s].made
          : role == DEAD ? &all[s].dead
                         : &self->parts[s].temporaries) = next;
        *(role == MADE   ? &all[s].made_count
          : role == DEAD ? &all[s].dead_count
                         : &self->parts[s].temporary_count) = count;
        next += count;
    }
}

// By insertion, since they are nearly in order.
static void sort_by_first_use(const fw_graph_variant *self, int32_t *order) {
    for (int buffer = 0; buffer < self->graph.buffer_count; buffer++) {
        int place = buffer;
        for (; place > 0 && self->lifetimes[order[place - 1]].first > self->lifetimes[buffer].first;
             place--)
            order[place] = order[place - 1];
        order[place] = buffer;
    }
}

void fw_cut_sections(fw_graph_variant *self) {
    fw_graph *graph = &self->graph;
    const int buffers = graph->buffer_count;
    int nodes = 0;
    FW_EACH_NODE (node, graph)
        nodes++;
    self->units = allocate(self, nodes, sizeof *self->units);
    self->parts = allocate(self, nodes, sizeof *self->parts);
    self->lifetimes = allocate(self, buffers, sizeof *self->lifetimes);
    self->written = allocate(self, buffers, sizeof *self->written);
    fw_section *all = allocate(self, nodes, sizeof *all);
    int *sections = allocate(self, nodes, sizeof *sections);
    int32_t *order = allocate(self, buffers, sizeof *order);
    uint8_t *traits = allocate(self, buffers, sizeof *traits);
    int64_t(*flow)[2] = allocate(self, nodes, sizeof *flow);
    if (!flow)
        return;
    memset(self->written, true, (size_t)buffers);
    find_units(self);
    choose_cuts(self, lower_static_units(self), flow, sections);
    self->outline = (fw_variant_outline){all, sections[self->unit_count - 1] + 1, buffers, traits};
    for (int i = self->unit_count - 1; i >= 0; i--) {
        self->parts[sections[i]].first_unit = i;
        self->parts[sections[i]].unit_count++;
    }
    for (int i = 0; i < buffers; i++) {
        fw_lifetime *life = &self->lifetimes[i];
        life->hosted |= life->first >= 0 && sections[life->first] != sections[life->last];
        traits[i] = (uint8_t)graph->buffers[i].traits;
    }
    sort_by_first_use(self, order);
    for (list_kind role = MADE; role <= TEMPORARY; role++)
        list_buffers(self, all, sections, order, role);
    for (int i = 0; i < self->outline.section_count; i++)
        describe_section(self, &all[i], &self->parts[i]);
}
