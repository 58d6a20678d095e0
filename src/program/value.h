// The values that a program's nodes read and write, and views of them.
#pragma once

#include "base/shape.h"

// Bytes of the workspace, which it may share with those that are never in use at the same time.
typedef struct fw_temporary {
    int64_t bytes, offset;
    int first, last; // The ticks between which it is in use (program.h), or 0 until it is.
    struct fw_temporary *next;
} fw_temporary;

enum { FW_TEMPORARY = -1, FW_CONSTANT = -2, FW_NO_ITEM = -1 };

// Where a run finds a tensor's data.
typedef struct {
    int source; // An index into the run's arguments, FW_TEMPORARY or FW_CONSTANT.
    int item;   // Its place in a list, or FW_NO_ITEM.
    union {
        char *fixed; // A constant's.
        fw_temporary *temporary;
    };
    int64_t offset;
    bool written;
    // So many of the next arguments have this tensor's layout too, and it stands for them all. A
    // kernel then gets the address of their pointers. That keeps a long list small.
    int repeats;
} fw_origin;

// What a run's origins refer to.
typedef struct {
    void *const *data;
    char *workspace;
} fw_memory;

static inline char *fw_resolve(const fw_memory *memory, const fw_origin *origin) {
    if (origin->source == FW_TEMPORARY)
        return memory->workspace ? memory->workspace + origin->temporary->offset + origin->offset
                                 : NULL;
    char *base = origin->source == FW_CONSTANT ? origin->fixed : memory->data[origin->source];
    return base ? base + origin->offset : NULL;
}

typedef struct {
    fw_tensor tensor; // First, so that an fw_arg can point to the view.
    fw_origin origin;
} fw_view;

void fw_narrow(fw_view *view, int axis, int64_t start, int64_t length);

// Gives it these sizes and row-major strides.
void fw_reshape(fw_view *view, int rank, const int64_t *sizes);

// Broadcasts it to the rank and sizes of `shape`.
void fw_expand(fw_view *view, const fw_tensor *shape);

// Turns a view of a matrix into one of its diagonal.
void fw_take_diagonal(fw_view *view);
