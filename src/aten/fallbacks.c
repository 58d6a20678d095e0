// Every rule that leaves a valid call to PyTorch. They are fixed, and time nothing.
// docs/differences.md lists them for users.
#include "aten/fallbacks.h"

#include "base/tier.h"
#include "engines/attention/attention.h"
#include "engines/convolution/convolution.h"
#include "engines/gemm/matmul.h"
#include "engines/index/put.h"
#include "engines/map/steps.h"
#include "engines/map/tiling.h"
#include "engines/norm/norm.h"
#include "engines/quantized/quantized.h"
#include "engines/reduce/reduce.h"
#include "engines/softmax/softmax.h"

// In elements.
enum {
    // Up to these a call is mostly overhead, of which PyTorch has more.
    TINY = 256,
    TINY_FOR_LIBM = 32,
    TINY_PRODUCT = 4096, // Terms.

    REPAYS_ONEDNN = 65536,
    LARGE_SOFTMAX = 32768,
    LONG_SOFTMAX = 32,
    LARGE_PROD = 16384,
    LONG_PROD = 256,
    REPAYS_PACKING_BYTES = 32, // Rows.
    SPARSE = 16,               // Of a scatter's target, for each update.
};

static bool portable_loses(const fw_job *job) {
    return job->tier == FW_TIER_PORTABLE && job->spans[0].count > TINY;
}

// As measured on Zen 3, Zen 5 and Sapphire Rapids. Elsewhere than on x86 it has not been.
static bool product_loses(const fw_judged_node *node) {
    const fw_job *job = node->job;
    const fw_gemm *each = &((const fw_matmul *)node->problem)->each;
    const fw_dtype dtype = job->tensors[0].dtype;
    if ((double)job->spans[job->input_count].count * (double)each->depth <= TINY_PRODUCT)
        return false;
    const fw_processor processor = fw_describe_processor();
    if (job->tier < FW_TIER_AVX2)
        return true;
    // PyTorch has no library for int8 weights.
    if (job->tensors[1].dtype == FW_INT8)
        return false;
    // Intel's library is at the peak on Intel's processors.
    if (!fw_is_half(dtype))
        return processor.is_intel;
    // Instructions for halves are no help to a product that is bound by memory.
    const bool thin = fw_min(fw_min(each->rows, each->columns), each->depth) == 1;
    if (dtype == FW_FLOAT16)
        return !thin && processor.multiplies_float16;
    return !thin && processor.multiplies_bfloat16 &&
           (processor.is_intel || job->tier != FW_TIER_AVX512);
}

// As for products, only x86's vector tiers have been measured.
static bool sums_of_products_lose(const fw_job *job, double terms, fw_dtype dtype) {
    return terms > TINY_PRODUCT && (job->tier < FW_TIER_AVX2 ||
                                    (fw_is_half(dtype) && fw_describe_processor().has_matrix_unit));
}

static bool convolution_loses(const fw_judged_node *node) {
    const fw_job *job = node->job;
    const int *tensors = ((const fw_convolution *)node->problem)->tensors;
    const int64_t channels = job->tensors[tensors[FW_WEIGHT]].sizes[0],
                  terms = job->spans[tensors[FW_WEIGHT]].count / channels;
    const double results = (double)job->spans[tensors[FW_NARROW]].count;
    return sums_of_products_lose(job, results * (double)terms, node->dtype);
}

static bool attention_loses(const fw_judged_node *node) {
    const fw_job *job = node->job;
    const double terms = (double)job->spans[FW_QUERY].count * (double)job->tensors[FW_KEY].sizes[2];
    return sums_of_products_lose(job, terms, job->tensors[FW_QUERY].dtype);
}

// With AVX512-VNNI PyTorch calls oneDNN, which multiplies four bytes in a lane to our two.
static bool integer_product_loses(const fw_judged_node *node) {
    const fw_job *job = node->job;
    return job->tier == FW_TIER_AVX512 && fw_has_dot_products(job->tier) &&
           job->tensors[0].sizes[0] > REPAYS_PACKING_BYTES;
}

static bool nibble_product_loses(const fw_judged_node *node) {
    return node->job->tier < FW_TIER_AVX2;
}

// Widening all of a half target costs more than PyTorch's few updates of it.
static bool put_loses(const fw_judged_node *node) {
    const fw_job *job = node->job;
    return job->tensors[job->input_count].dtype != node->dtype &&
           job->spans[job->input_count].count > fw_max(SPARSE * job->spans[0].count, TINY);
}

// In the other norms stock's variances can cancel, so speed has no say.
static bool norm_loses(const fw_judged_node *node) {
    const fw_job *job = node->job;
    int64_t elements = 0;
    for (int i = 0; i < job->input_count; i++)
        elements = fw_max(elements, job->spans[i].count);
    return job->tier == FW_TIER_PORTABLE && elements > TINY && strstr(node->overload, "layer_norm");
}

// With nothing to convert or exponentiate, PyTorch runs at the memory's speed across lines. On
// those whose elements are whole pages apart, that is slow enough to hide one of the two. Along
// lines, its bits vary with the number of threads.
static bool softmax_loses(const fw_judged_node *node) {
    const fw_job *job = node->job;
    const fw_softmax *what = node->problem;
    const fw_tensor *x = job->tensors;
    const int axis = what->axis;
    if (job->tier == FW_TIER_PORTABLE)
        return portable_loses(job);
    if (job->input_count == 1 || job->spans[0].count <= LARGE_SOFTMAX || axis == x->rank - 1 ||
        x->strides[axis] == 1 || x->sizes[axis] < LONG_SOFTMAX)
        return false;
    const bool crowded = job->tensors[2].strides[axis] * fw_size_of(x->dtype) % FW_SET_PERIOD == 0;
    return what->of_log + fw_is_half(x->dtype) <= crowded;
}

static bool reduction_loses(const fw_judged_node *node) {
    const fw_job *job = node->job;
    const fw_reduction *what = node->problem;
    const fw_tensor *x = &job->tensors[0];
    const int64_t elements = job->spans[0].count;
    if (portable_loses(job))
        return true;
    // PyTorch multiplies in float32, and so twice as many at once. But it shares a lone result
    // among its threads, whose number then changes the bits.
    bool long_rows = false;
    for (int axis = 0; axis < x->rank; axis++)
        long_rows |= what->axes >> axis & 1 && x->strides[axis] == 1 && x->sizes[axis] > LONG_PROD;
    return what->reducer == FW_PRODUCT && what->storage == FW_FLOAT32 && long_rows &&
           elements > LARGE_PROD && job->spans[job->input_count].count > 1;
}

// On strided data PyTorch runs one scalar loop. Where the arithmetic is a few instructions, that
// beats staging which moves little at a time. On many short rows of floats it has less overhead
// too.
static bool tiles_lose(const fw_job *job, const fw_map *map) {
    const fw_map_tiling *tiling = map->tiling;
    const fw_dtype dtype = map->chain.steps->dtype;
    if (!tiling || tiling->groups > 1 || map->chain.traits & COSTLY || tiling->copies_directly ||
        fw_is_half(dtype))
        return false;
    int64_t cost = 0; // Of staging an element, in quarters of a scalar copy.
    bool dense_rows = true;
    for (int i = 0; i < tiling->stream_count; i++) {
        const int64_t size = fw_size_of(job->tensors[tiling->streams[i].operand].dtype),
                      across = fw_abs(fw_stride_of(tiling->iterators, 0, i));
        dense_rows &= across <= size;
        if (tiling->streams[i].gathered)
            cost += fw_min(fw_max(size, across) / 2, size == 8 ? 8 : 4);
        else if (across > size && fw_stride_of(tiling->iterators, 1, i) != size)
            cost += 4;
    }
    const int64_t row_bytes = tiling->tiles.columns.size * fw_size_of(dtype);
    const bool adds_floats =
        fw_kind_of(dtype) == FW_SCALAR_FLOAT && !(map->chain.traits & (ON_BITS | GIVES_BOOL));
    return cost >= 8 || (adds_floats && dense_rows && tiling->tiles.rows.size >= 256 &&
                         row_bytes > 64 && row_bytes < 512);
}

static bool map_loses(const fw_judged_node *node) {
    const fw_job *job = node->job;
    const fw_map *map = node->problem;
    const fw_chain_step *step = map->chain.steps;
    const int64_t count = job->spans[map->shape].count;
    // Guards and the fused optimizers.
    if (map->refusal || map->prologue || map->flag != FW_NO_FLAG)
        return false;
    if (map->chain.traits & LIBM_IN_DOUBLE && step->dtype == FW_FLOAT64)
        return count > TINY_FOR_LIBM;
    if (count <= TINY)
        return false;
    // oneDNN's GELU reads its polynomial from a table, which AVX-512 holds in registers. That takes
    // fewer steps than ours, which keeps its precision in the negative tail.
    if (step->formula == FW_FORMULA(gelu, 1, 0) && step->dtype == FW_FLOAT32 &&
        job->tier == FW_TIER_AVX512 && count > REPAYS_ONEDNN && fw_is_contiguous(&job->tensors[0]))
        return true;
    return job->tier == FW_TIER_PORTABLE || tiles_lose(job, map);
}

static const struct {
    const char *warning;
    fw_scheduler *engine;
    bool (*loses)(const fw_judged_node *node);
    bool narrowly;
} rules[] = {
    // PyTorch has something to say, so it runs the call even on a forced tier.
    [FW_BYTE_MASK] = {.warning = "PyTorch warns that masks of uint8 are deprecated"},
    [FW_DEPRECATED] = {.warning = "PyTorch warns that this overload is deprecated"},
    [FW_DROPS_IMAGINARY_PART] = {.warning = "PyTorch warns that the imaginary part is lost"},
    [FW_NO_DEGREES_OF_FREEDOM] = {.warning = "PyTorch warns that no degrees of freedom are left"},
    [FW_NO_INDEX_IS_READ] = {.warning = "PyTorch checks some indices even if it reads none"},
    [FW_RESHAPES_OUT] = {.warning = "PyTorch has rules of its own for the shape of this `out`"},
    // It clones the input, which may leave the result the wrong shape.
    [FW_EMPTY_UNSHUFFLE] = {.warning = NULL},

    // PyTorch is faster. It takes these as a matrix product, whose error its caller has accepted.
    [FW_DISTANCES_BY_PRODUCTS] = {.warning = NULL},
    // It finishes each long row while that is in the cache, and we take two passes.
    [FW_WEIGHT_NORM_BY_ROWS] = {.warning = NULL},
    // Otherwise a call is judged by the first of these engines that it uses.
    [FW_FIRST_ENGINE_RULE] = {.engine = fw_schedule_convolution, .loses = convolution_loses},
    {.engine = fw_schedule_attention, .loses = attention_loses},
    {.engine = fw_schedule_attention_backward, .loses = attention_loses},
    {.engine = fw_schedule_matmul, .loses = product_loses},
    {.engine = fw_schedule_integer_product, .loses = integer_product_loses},
    {.engine = fw_schedule_nibble_product, .loses = nibble_product_loses},
    {.engine = fw_schedule_put, .loses = put_loses},
    {.engine = fw_schedule_row_norm, .loses = norm_loses},
    {.engine = fw_schedule_channel_norm, .loses = norm_loses},
    {.engine = NULL}, // Any that is not listed keeps its call.
    {.engine = fw_schedule_softmax, .loses = softmax_loses, .narrowly = true},
    {.engine = fw_schedule_reduction, .loses = reduction_loses, .narrowly = true},
    {.engine = fw_schedule_map, .loses = map_loses, .narrowly = true},
};

static bool outranks(int rule, const fw_verdict *verdict) {
    return verdict->rule == FW_NO_RULE || rule < verdict->rule;
}

void fw_leave_to_torch(fw_verdict *verdict, fw_rule rule) {
    if (outranks(rule, verdict))
        *verdict = (fw_verdict){rule, true};
}

void fw_judge_node(fw_verdict *verdict, const fw_judged_node *node) {
    int rule = FW_NO_RULE;
    for (int each = FW_FIRST_ENGINE_RULE; each < (int)FW_COUNT(rules); each++)
        if (rules[each].engine == node->engine || (!rules[each].engine && rule == FW_NO_RULE))
            rule = each;
    if (outranks(rule, verdict) || (rule == verdict->rule && !verdict->falls_back))
        *verdict = (fw_verdict){rule, rules[rule].loses && rules[rule].loses(node)};
}

bool fw_leaves_graph(fw_verdict verdict, fw_tier tier) {
    return verdict.falls_back && (tier == FW_TIER_PORTABLE || !rules[verdict.rule].narrowly);
}

const char *fw_torch_warning(fw_verdict verdict) { return rules[verdict.rule].warning; }
