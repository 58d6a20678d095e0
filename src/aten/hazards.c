#include "aten/hazards.h"

#include "base/overlap.h"

fw_status fw_check_pointer(const fw_plan *plan, int tensor, const void *pointer) {
    // Most pointers suit any dtype.
    if (pointer && (uintptr_t)pointer % sizeof(double) == 0)
        return FW_OK;
    const fw_dtype dtype = plan->tensors[tensor].dtype;
    const bool loose =
        plan->overload->op->driver->takes_misaligned && fw_kind_of(dtype) == FW_SCALAR_FLOAT;
    const int64_t alignment =
        loose ? 1 : fw_size_of(dtype) >> (fw_kind_of(dtype) == FW_SCALAR_COMPLEX);
    if (plan->spans[tensor].count > 0 && (!pointer || ((uintptr_t)pointer & (alignment - 1))))
        return FW_REFUSE(plan, FW_ERROR_POINTER, "the data of `%s` is %s",
                         plan->tensor_names[tensor], pointer ? "misaligned" : "null");
    return FW_OK;
}

fw_status fw_check_pointers(const fw_plan *plan, const fw_memory *memory, size_t count) {
    if (count != (size_t)fw_program_of(plan)->argument_count)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "runs on %d data pointers, not %zu",
                         fw_program_of(plan)->argument_count, count);
    if (!memory->data)
        return FW_REFUSE(plan, FW_ERROR_POINTER, "`%s` is null", "data");
    for (int i = 0; i < plan->tensor_count; i++) {
        const fw_origin *origin = &plan->origins[i];
        FW_TRY(fw_check_pointer(plan, i, fw_resolve(memory, origin)));
        for (int each = 1; each <= origin->repeats; each++)
            FW_TRY(fw_check_pointer(plan, i, memory->data[origin->source + each]));
    }
    return FW_OK;
}

static uintptr_t address_of(const fw_plan *plan, const fw_memory *memory, int tensor) {
    return (uintptr_t)fw_resolve(memory, &plan->origins[tensor]);
}

FW_INLINE bool clash(const fw_plan *plan, const fw_memory *memory, int written, int other,
                     int repeat) {
    const fw_span *a = &plan->spans[written], *b = &plan->spans[other];
    if (a->count == 0 || b->count == 0 ||
        (plan->tensors[written].flags ^ plan->tensors[other].flags) & FW_TENSOR_ON_HOST)
        return false;
    const uintptr_t address = repeat ? (uintptr_t)memory->data[plan->origins[other].source + repeat]
                                     : address_of(plan, memory, other);
    const int64_t distance = (int64_t)(address - address_of(plan, memory, written));
    if (distance >= a->end - b->begin || distance <= a->begin - b->end)
        return false;
    const fw_tensor *target = &plan->tensors[written], *source = &plan->tensors[other];
    const fw_driver *driver = plan->overload->op->driver;
    if (distance == 0 && !plan->origins[other].written &&
        (driver->elementwise || (driver->updates_self && other == 0)) &&
        source->rank <= target->rank && a->count == b->count && fw_same_positions(target, source))
        return false;
    return fw_overlap(target, source, distance);
}

static fw_status check_tensors(const fw_plan *plan, const fw_memory *memory) {
    for (int written = 0; written < plan->tensor_count; written++) {
        if (!plan->origins[written].written)
            continue;
        for (int other = 0; other < (written < plan->input_count ? plan->input_count : written);
             other++)
            for (int repeat = 0; repeat <= plan->origins[other].repeats; repeat++)
                if (other != written && clash(plan, memory, written, other, repeat))
                    return fw_refuse_output(
                        plan, FW_REFUSE(plan, FW_ERROR_OVERLAP, "writing `%s` would overwrite `%s`",
                                        plan->tensor_names[written], plan->tensor_names[other]));
    }
    return FW_OK;
}

fw_status fw_check_overlap(const fw_plan *plan, const fw_memory *memory) {
    if (!plan->overload->op->driver->per_item)
        return check_tensors(plan, memory);
    for (int item = 0; plan->input_count + item < plan->tensor_count; item++)
        if (plan->spans[plan->input_count + item].count > 0)
            FW_TRY(check_tensors(plan->items[item], memory));
    // Its results are made from the inputs as they were, which running in order would not give.
    if (plan->overload->form == FW_OUT && fw_items_interfere(plan, memory))
        return FW_REFUSE(plan, FW_ERROR_OVERLAP, "an item of `%s` overlaps another item's tensor",
                         plan->tensor_names[plan->input_count]);
    return FW_OK;
}

typedef struct {
    uintptr_t begin, end;
    int item;
    bool written;
} extent;

int64_t fw_extents_size(const fw_plan *plan) {
    return plan->tensor_count * (int64_t)sizeof(extent);
}

// Shell's sort, since qsort may allocate.
static void sort_extents(extent *extents, int count) {
    for (int gap = count; gap > 1;) {
        gap = gap < 5 ? 1 : (int)((INT64_C(5) * gap - 1) / 11);
        for (int i = gap; i < count; i++) {
            const extent moving = extents[i];
            int at = i;
            for (; at >= gap && extents[at - gap].begin > moving.begin; at -= gap)
                extents[at] = extents[at - gap];
            extents[at] = moving;
        }
    }
}

bool fw_items_interfere(const fw_plan *plan, const fw_memory *memory) {
    extent *extents = (extent *)memory->workspace;
    int count = 0;
    for (int i = 0; i < plan->tensor_count; i++) {
        const uintptr_t address = address_of(plan, memory, i);
        if (plan->spans[i].count > 0)
            extents[count++] =
                (extent){address + plan->spans[i].begin, address + plan->spans[i].end,
                         plan->origins[i].item, plan->origins[i].written};
    }
    sort_extents(extents, count);
    // A chain of extents that touch is harmless if it is all one item's, or is only read.
    extent chain = {0};
    bool mixed = false;
    for (const extent *next = extents; next < extents + count; next++) {
        if (next->begin >= chain.end) {
            chain = *next;
            mixed = false;
        }
        chain.end = next->end > chain.end ? next->end : chain.end;
        chain.written |= next->written;
        mixed |= next->item != chain.item;
        if (mixed && chain.written)
            return true;
    }
    return false;
}
