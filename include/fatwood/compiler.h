// Graphs of calls, as torch.compile's back end and fatwood.export build them. UNSTABLE: any release
// may change it, and fatwood.h leaves it out. Its functions trust their arguments.
//
// A graph is built once. Optimising it for some sizes gives a variant, which suits most other sizes
// too. A variant gives a plan for each set of sizes, and the host runs a plan section by section.
#ifndef FATWOOD_COMPILER_H
#define FATWOOD_COMPILER_H

#include "fatwood/call.h"
#include "fatwood/graph.h"

typedef struct fw_graph fw_graph;
typedef struct fw_graph_variant fw_graph_variant;
typedef struct fw_graph_plan fw_graph_plan;

// An integer, which may depend on the symbols that each plan is given.
typedef int32_t fw_expr;

// Model files hold these numbers.
typedef enum fw_expr_kind {
    FW_EXPR_CONSTANT, // The first operand.
    FW_EXPR_SYMBOL,   // The one that the first operand numbers.
    FW_EXPR_ADD,      // The operands of the rest are expressions.
    FW_EXPR_MULTIPLY,
    FW_EXPR_DIVIDE, // It rounds down.
    FW_EXPR_MIN,
    FW_EXPR_MAX,
} fw_expr_kind;

// A buffer is the memory of an input or of one result. Every other tensor is a view of one.
enum fw_buffer_traits {
    FW_BUFFER_FROZEN = 1,  // An input that seldom changes. What follows from those alone is kept.
    FW_BUFFER_DONATED = 2, // An input that the host can free after its last use.
    FW_BUFFER_GROWS = 4,   // An input that begins a cat, with room after it for the rest.
    // A variant adds the rest.
    FW_BUFFER_WRITTEN = 8,     // An input that it writes.
    FW_BUFFER_FOLDED = 16,     // An input that its constant sections read.
    FW_BUFFER_IN_KERNELS = 32, // A kernel uses it.
};

enum { FW_ABSENT_BUFFER = -1, FW_UNREAD_BUFFER = -2 };

typedef struct fw_graph_tensor {
    int32_t buffer;
    fw_dtype dtype;
    int32_t rank;
    fw_expr offset; // In bytes, from the first element of the input or result.
    fw_expr sizes[FW_MAX_RANK], strides[FW_MAX_RANK];
} fw_graph_tensor;

// A tensor takes the call's next, and a list the next `count`. A scalar may stand for a tensor.
typedef struct fw_graph_arg {
    fw_arg_kind kind;
    int32_t count;
    const fw_expr *exprs; // So many ints. A scalar has one if it is symbolic.
    fw_scalar scalar;     // A dtype is its integer.
    const char *text;
} fw_graph_arg;

// A call's id, unless it is one of the host's own.
enum { FW_CALL_KERNELS = -1, FW_CALL_ENTRY = -2, FW_CALL_EXIT = -3 };

typedef struct fw_graph_call {
    const char *name;
    const fw_graph_arg *args;       // The host's own call has one: the ints that it needs.
    const fw_graph_tensor *tensors; // The inputs, then the results.
    int32_t arg_count, input_count, tensor_count;
    int32_t id;
    bool has_effects; // It must run, and in order with the others that have.
} fw_graph_call;

// Building fails only for lack of memory, which fw_graph_optimize() reports. NULL means the same.
FW_API fw_graph *fw_graph_create(void);
FW_API void fw_graph_destroy(fw_graph *graph);
FW_API fw_expr fw_graph_expr(fw_graph *graph, fw_expr_kind kind, int64_t first, int64_t second);
FW_API int32_t fw_graph_buffer(fw_graph *graph, unsigned traits);

// Appends a call that the host can make, and that `kernel`, unless NULL, does as one of fatwood's
// overloads. Results beyond that overload's are new values of the arguments that it would update.
// The host's call writes whole new buffers. If its id is FW_CALL_KERNELS it only gives a name, and
// the kernel may copy to part of a buffer, or to an input.
// The first call is FW_CALL_ENTRY, whose results are the inputs. The last, FW_CALL_EXIT, reads the
// outputs.
FW_API void fw_graph_add(fw_graph *graph, const fw_graph_call *call, const fw_graph_call *kernel);

typedef struct fw_graph_options {
    fw_options calls; // Without `storage`.
    fw_generator generator;
    bool apart;     // Each node gets a section of its own, so that the host can time it.
    bool compact;   // Packed weights may cost a little time where that saves much memory.
    bool untrusted; // Each plan first proves that every tensor lies within its buffer.
} fw_graph_options;

// Fails unless every call is a kernel's, which takes it and stays within its buffers at these
// sizes. `call`, unless NULL, gets the number of the one at fault. The entry's is 0.
FW_API fw_status fw_graph_check(const fw_graph *graph, const int64_t *symbols,
                                const fw_options *options, int *call);

// The graph must outlive the variant, and that its plans. All three are then immutable.
FW_API fw_status fw_graph_optimize(const fw_graph *graph, const int64_t *symbols,
                                   const fw_graph_options *options, fw_graph_variant **variant);
FW_API void fw_variant_destroy(fw_graph_variant *variant);

// The host gives memory to the buffers that are `made`, runs the section, and frees the `dead`.
// Its own calls make their results themselves. Other buffers lie in the workspace.
typedef struct fw_section {
    fw_graph_call call;
    // It depends on frozen inputs alone. Once those sections, which follow the entry, have run, the
    // host may keep the buffers that they leave and skip them.
    bool constant;
    // Unless NULL, it only packs this matrix, to the same bytes in any graph on the same tier.
    const fw_graph_tensor *packed_matrix;
    const int32_t *made, *dead;
    int32_t made_count, dead_count;
    const char *const *labels; // Of its nodes, such as "addmm+gelu".
    int32_t node_count;
} fw_section;

typedef struct fw_variant_outline {
    const fw_section *sections;
    int32_t section_count, buffer_count;
    const uint8_t *traits; // Of each buffer.
} fw_variant_outline;

FW_API const fw_variant_outline *fw_variant_outline_of(const fw_graph_variant *variant);

// Fails if the variant does not suit these symbols, and another is needed.
FW_API fw_status fw_variant_plan(const fw_graph_variant *variant, const int64_t *symbols,
                                 fw_graph_plan **plan);
FW_API void fw_graph_plan_destroy(fw_graph_plan *plan);

// The bytes that it has taken from malloc.
FW_API size_t fw_graph_plan_size(const fw_graph_plan *plan);

// Of each expression.
FW_API const int64_t *fw_graph_plan_values(const fw_graph_plan *plan);
FW_API size_t fw_buffer_size(const fw_graph_plan *plan, int32_t buffer);

// These are for a section of FW_CALL_KERNELS. `data` has a pointer for each buffer, and the run
// sets those that lie in the workspace. That and the buffers that are made are aligned to 64 bytes.
// After a failure, see fw_last_exception().
FW_API int fw_section_max_threads(const fw_graph_plan *plan, int32_t section);
FW_API size_t fw_section_workspace(const fw_graph_plan *plan, int32_t section,
                                   const fw_runner *runner);
FW_API fw_status fw_section_run(const fw_graph_plan *plan, int32_t section, void **data,
                                void *workspace, const fw_runner *runner);

// A graph's latest variants and plans, for any number of threads. The graph must outlive it.
typedef struct fw_graph_cache fw_graph_cache;

// What the host keeps for each variant, such as its constants.
typedef struct fw_graph_host {
    // It is called under the cache's lock. NULL means that there is no memory.
    void *(*adopt)(void *context, const fw_graph_variant *variant);
    void (*forget)(void *state); // This one is not.
    void *context;
} fw_graph_host;

FW_API fw_graph_cache *fw_graph_cache_create(const fw_graph *graph, const fw_graph_host *host);
FW_API void fw_graph_cache_destroy(fw_graph_cache *cache);

// Both last until the lease ends, even if the cache drops them.
typedef struct fw_lease {
    const fw_graph_plan *plan;
    void *state; // The host's, for the plan's variant.
} fw_lease;

// The options count only if a new variant is needed.
FW_API fw_status fw_lease_plan(fw_graph_cache *cache, const int64_t *symbols, size_t count,
                               const fw_graph_options *options, fw_lease **lease);
FW_API void fw_end_lease(fw_lease *lease);

// For fatwood.export and fatwood.load. The checksum of a model file is Fletcher's of the fourth
// order: the sums start at 0, and `count` is a multiple of 4.
FW_API void fw_add_to_checksum(uint64_t sums[4], const void *bytes, size_t count);

// How Python nests the inputs and outputs, as JSON.
FW_API const char *fw_model_structure(const fw_model *model);

#endif
