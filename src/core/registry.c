// Every overload of every family, by name.
#include <pthread.h>
#include <string.h>

#include "core/operator.h"
#include "core/util.h"

static const fw_operator *const families[] = {
    fw_pointwise_operators, fw_nearest_operators, fw_interpolation_operators, fw_grid_operators,
    fw_pool_operators,      fw_pad_operators,     fw_unfold_operators,        fw_shuffle_operators};

enum { MAX_OVERLOADS = 1024, SLOTS = 2 * MAX_OVERLOADS };

static pthread_once_t once = PTHREAD_ONCE_INIT;
static fw_overload overloads[MAX_OVERLOADS];
static size_t overload_count;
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

static void add_overloads(const fw_operator *op) {
    fw_overload overload = {.op = op};
    for (int i = 0; i < FW_MAX_PARAMETERS; i++)
        overload.parameter_count += op->parameters[i].name != NULL;
    for (int i = 0; i < FW_MAX_OUTPUTS; i++)
        overload.output_count += op->outputs[i] != NULL;
    for (overload.form = 0; overload.form < FW_FORM_COUNT; overload.form++) {
        overload.name = op->names[overload.form];
        if (overload.name && overload_count < MAX_OVERLOADS) {
            overloads[overload_count] = overload;
            *slot_for(overload.name) = &overloads[overload_count++];
        }
    }
}

static void initialise(void) {
    for (size_t family = 0; family < FW_COUNT(families); family++)
        for (const fw_operator *op = families[family]; op->driver; op++)
            add_overloads(op);
}

const fw_overload *fw_find_overload(const char *name) {
    static const char prefix[] = "aten::";
    pthread_once(&once, initialise);
    const bool qualified = strncmp(name, prefix, strlen(prefix)) == 0;
    return *slot_for(qualified ? name + strlen(prefix) : name);
}

const char *fw_operator_name(size_t index) {
    pthread_once(&once, initialise);
    return index < overload_count ? overloads[index].name : NULL;
}
