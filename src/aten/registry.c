// Every overload of every family, by name.
#include <pthread.h>
#include <string.h>

#include "aten/plan.h"
#include "fatwood/binding.h"

// The array `overloads`: ATen's, then fatwood's own, and last the internal ones.
#include "aten/overloads.h"

enum { SLOTS = 4 * FW_OVERLOAD_COUNT };

static pthread_once_t once = PTHREAD_ONCE_INIT;
static const fw_overload *slots[SLOTS];

// A hash table, because the lookup is on the path of every call from PyTorch.
static const fw_overload **slot_for(const char *name) {
    size_t hash = 0;
    for (const char *c = name; *c; c++)
        hash = hash * 33 + (unsigned char)*c;
    while (slots[hash % SLOTS] && strcmp(slots[hash % SLOTS]->name, name) != 0)
        hash++;
    return &slots[hash % SLOTS];
}

static void initialise(void) {
    for (size_t i = 0; i < FW_OVERLOAD_COUNT; i++)
        *slot_for(overloads[i].name) = &overloads[i];
}

const fw_overload *fw_find_overload(const char *name) {
    static const char prefix[] = "aten::";
    pthread_once(&once, initialise);
    const bool qualified = strncmp(name, prefix, strlen(prefix)) == 0;
    return *slot_for(qualified ? name + strlen(prefix) : name);
}

const char *fw_operator_name(size_t index) {
    return index < FW_OVERLOAD_COUNT && !overloads[index].internal ? overloads[index].name : NULL;
}

const char *fw_operator_schema(size_t index) {
    return fw_operator_name(index) ? overloads[index].schema : NULL;
}

uint32_t fw_operator_dtypes(size_t index) {
    const fw_operator *op = fw_operator_name(index) ? overloads[index].op : NULL;
    return op ? op->driver->dtypes(op) : 0;
}
