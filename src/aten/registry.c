// Every overload of every family, by name.
#include <pthread.h>
#include <string.h>

#include "aten/plan.h"
#include "fatwood/binding.h"

// The array `overloads`: ATen's, then fatwood's own, the composites, and last the internal ones.
#include "aten/overloads.h"

enum { SLOTS = 4 * FW_OVERLOAD_COUNT };

typedef struct {
    const char *name; // The overload's own, or its bare name.
    const fw_overload *overload;
} slot;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static slot slots[SLOTS];

// A hash table, because the lookup is on the path of every call from PyTorch.
static slot *slot_for(const char *name) {
    size_t hash = 0;
    for (const char *c = name; *c; c++)
        hash = hash * 33 + (unsigned char)*c;
    while (slots[hash % SLOTS].name && strcmp(slots[hash % SLOTS].name, name) != 0)
        hash++;
    return &slots[hash % SLOTS];
}

static void initialise(void) {
    for (size_t i = 0; i < FW_OVERLOAD_COUNT; i++)
        *slot_for(overloads[i].name) = (slot){overloads[i].name, &overloads[i]};
    for (size_t i = 0; fw_callable_overload(i); i++) {
        slot *bare = slot_for(overloads[i].bare_name);
        if (!bare->name && overloads[i].form != FW_OUT)
            *bare = (slot){overloads[i].bare_name, &overloads[i]};
    }
}

static const slot *look_up(const char *name) {
    static const char prefix[] = "aten::";
    pthread_once(&once, initialise);
    const bool qualified = strncmp(name, prefix, strlen(prefix)) == 0;
    return slot_for(qualified ? name + strlen(prefix) : name);
}

const fw_overload *fw_find_overload(const char *name) {
    const slot *found = look_up(name);
    const fw_overload *overload = found->overload;
    return overload && found->name == overload->name && !overload->composite ? overload : NULL;
}

const fw_overload *fw_find_callable(const char *name) {
    const fw_overload *overload = look_up(name)->overload;
    return overload && !overload->internal ? overload : NULL;
}

const fw_overload *fw_callable_overload(size_t index) {
    return index < FW_OVERLOAD_COUNT && !overloads[index].internal ? &overloads[index] : NULL;
}

const char *fw_operator_name(size_t index) {
    const fw_overload *overload = fw_callable_overload(index);
    return overload && !overload->composite ? overload->name : NULL;
}

const char *fw_operator_signature(size_t index) {
    return fw_callable_overload(index) ? overloads[index].signature : NULL;
}

const char *fw_operator_schema(size_t index) {
    return fw_operator_name(index) ? overloads[index].schema : NULL;
}

uint32_t fw_operator_dtypes(size_t index) {
    const fw_operator *op = fw_callable_overload(index) ? overloads[index].op : NULL;
    return op ? op->driver->dtypes(op) : 0;
}
