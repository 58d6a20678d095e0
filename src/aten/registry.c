// Every overload of every family, by name.
#include <pthread.h>
#include <string.h>

#include "aten/plan.h"
#include "base/util.h"

// Each family's table ends with a row that has no driver.
// clang-format off
#define EACH_FAMILY(X)                                                                             \
    X(pointwise) X(nearest) X(interpolation) X(grid) X(pool) X(pad) X(unfold) X(shuffle)           \
    X(compound) X(copy) X(cat) X(triangle) X(foreach) X(optimizer) X(reduce) X(scan) X(softmax)    \
    X(layer_norm) X(channel_norm) X(loss) X(nll) X(matmul) X(convolution) X(gather) X(index)       \
    X(scatter) X(sort)
// clang-format on
#define DECLARE(family) extern const fw_operator fw_##family##_operators[];
#define LIST(family) fw_##family##_operators,
EACH_FAMILY(DECLARE)
static const fw_operator *const families[] = {EACH_FAMILY(LIST)};

enum { SLOTS = 2 * FW_MAX_OVERLOADS };

static pthread_once_t once = PTHREAD_ONCE_INIT;
static fw_overload overloads[FW_MAX_OVERLOADS];
static size_t public_count, internal_count; // They fill `overloads` from its two ends.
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
        if (!overload.name || public_count + internal_count == FW_MAX_OVERLOADS)
            continue;
        overload.internal = strncmp(overload.name, FW_INTERNAL, strlen(FW_INTERNAL)) == 0;
        overload.index =
            (int)(overload.internal ? FW_MAX_OVERLOADS - ++internal_count : public_count++);
        overloads[overload.index] = overload;
        *slot_for(overload.name) = &overloads[overload.index];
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
    return index < public_count ? overloads[index].name : NULL;
}

uint32_t fw_operator_dtypes(size_t index) {
    const fw_operator *op = fw_operator_name(index) ? overloads[index].op : NULL;
    return op ? op->driver->dtypes(op) : 0;
}
