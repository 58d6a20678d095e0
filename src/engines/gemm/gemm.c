// Goto's algorithm. A block of the right factor, kc by nc, is packed into panels that stay in the
// L2 cache. A microkernel runs mr rows of the left factor, which stay in L1, along those panels.
// The left factor is read where it lies if it can be. The depth's blocks are added in order.
#include "engines/gemm/gemm.h"

#include <string.h>

#include "base/dtype.h"
#include "base/tier.h"
#include "engines/gemm/triples.h"

FW_VARIANT_TABLE(fw_gemm_config, fw_gemm_configs, f32, f64);

enum {
    L1_BYTES = 32 << 10,     // The smallest in use.
    LEAST_BLOCK = 256 << 10, // Bytes of packed panels. They get half of the L2 cache, within these.
    MOST_BLOCK = 512 << 10,
    SHALLOWEST = 32,       // A shallower product is bound by writing, and gains no more from nc.
    COLUMN_MULTIPLE = 64,  // Every nr divides it.
    DEPTH_MULTIPLE = 16,   // Whole cache lines.
    STRIP = 48,            // Every tile's height divides it.
    MC = 22 * STRIP,       // Enough rows to repay packing, whose sums still stay in a cache.
    STAGED_MC = 6 * STRIP, // If those sums have to be kept in the workspace.
    THIN_ROW_BYTES = 2048, // Of a row of sums for a thin kernel, so that four fit L1.
    SWEEP_KC = 192,        // Short, so that many threads can share a depth.
    DOT_KC = 4096,         // Long, since a dot has a sum in each lane.
    SHARED_DOT_KC = 1024,  // Several rows of the left factor stay in L1.
    LEAST_FETCHED = 128 << 10, // Bytes of a factor, to repay prefetching it.
    // In a microkernel's step. Memory gives no more, and a faster right factor evicts the panels.
    MOST_LEFT_LINES = 8,
    MOST_RIGHT_LINES = 2,
};

const fw_gemm_config *fw_gemm_config_for(fw_tier tier, fw_dtype dtype) {
    return fw_gemm_configs[fw_compute_dtype(dtype)][tier];
}

const fw_bfloat16_kernels *fw_bfloat16_kernels_for(fw_tier tier) {
#ifdef FW_HAS_avx512
    extern const fw_bfloat16_kernels fw_bfloat16_kernel_table_avx512_f32;
    if (tier == FW_TIER_AVX512 && fw_describe_processor().multiplies_bfloat16)
        return &fw_bfloat16_kernel_table_avx512_f32;
#endif
    (void)tier;
    return NULL;
}

const fw_gemm_config *fw_triples_config_for(fw_tier tier) {
#ifdef FW_HAS_avx512
    extern const fw_gemm_config fw_triples_config_avx512_f32;
    if (tier == FW_TIER_AVX512 && fw_describe_processor().adds_apart)
        return &fw_triples_config_avx512_f32;
#endif
    (void)tier;
    return NULL;
}

// Only the right factor has a say, since once packed it serves any rows and any kind of result.
static bool suits_triples(const fw_gemm *gemm) {
    enum { LEAST_DEPTH = 96, FEWEST_COLUMNS = 96 }; // Less would not repay staging and finishing.
    return gemm->takes_triples && gemm->matrices[FW_RIGHT].dtype == FW_FLOAT32 &&
           gemm->depth >= LEAST_DEPTH && gemm->columns >= FEWEST_COLUMNS;
}

static const fw_gemm_config *choose_config(const fw_gemm *gemm, fw_tier tier) {
    if (suits_triples(gemm) && fw_triples_config_for(tier))
        return fw_triples_config_for(tier);
    const fw_bfloat16_kernels *bfloat16 = fw_bfloat16_kernels_for(tier);
    // Staging widens int8 to bfloat16, which holds it exactly.
    const fw_dtype left = gemm->matrices[FW_LEFT].dtype;
    const bool pairs = bfloat16 && gemm->method == FW_BY_PANELS && !gemm->packers[FW_LEFT] &&
                       !gemm->packers[FW_RIGHT] && (left == FW_BFLOAT16 || left == FW_INT8) &&
                       gemm->matrices[FW_RIGHT].dtype == FW_BFLOAT16;
    return pairs ? &bfloat16->paired : fw_gemm_config_for(tier, gemm->matrices[FW_RESULT].dtype);
}

static bool is_paired(const fw_gemm_plan *plan) {
    return plan->config->term_dtype != plan->config->dtype;
}

// The rows of a panel of so many terms.
static int64_t panel_height(const fw_gemm_plan *plan, int64_t depth) {
    return is_paired(plan) ? (depth + 1) / 2 : depth;
}

// Whether a matrix has dense rows, of the dtype that the kernels take.
static bool is_plain(const fw_gemm_plan *plan, int matrix) {
    const fw_tile *own = &plan->gemm.matrices[matrix];
    if (matrix == FW_LEFT)
        return own->dtype == plan->config->term_dtype &&
               fw_lie_densely(own->column_stride, plan->gemm.depth, own->dtype) &&
               !(is_paired(plan) && plan->gemm.depth % 2);
    return own->dtype == plan->config->dtype &&
           fw_lie_densely(own->column_stride, plan->gemm.columns, own->dtype);
}

// Whether the kernels can read the addend, or write finished results, where those lie.
static bool is_reached(const fw_gemm_plan *plan, int matrix) {
    const fw_tile *own = &plan->gemm.matrices[matrix];
    return is_plain(plan, matrix) || (own->dtype == plan->config->term_dtype &&
                                      own->column_stride == fw_size_of(own->dtype) &&
                                      !(matrix == FW_RESULT && plan->gemm.epilogue));
}

static bool wants_columns(const fw_gemm *gemm) {
    return gemm->method == FW_BY_DOTS || gemm->method == FW_BY_PAIRS;
}

static void choose_blocks(fw_gemm_plan *plan) {
    const fw_gemm *gemm = &plan->gemm;
    const int64_t size = fw_size_of(plan->config->dtype);
    const int64_t deepest[] = {[FW_BY_PANELS] = plan->config->kc,
                               [FW_BY_SWEEP] = SWEEP_KC,
                               [FW_BY_DOTS] = gemm->rows > 1 ? SHARED_DOT_KC : DOT_KC,
                               [FW_BY_PAIRS] = INT64_C(2) * plan->config->kc};
    plan->kc =
        fw_min(fw_even_length(gemm->depth, deepest[gemm->method], DEPTH_MULTIPLE), gemm->depth);
    const int64_t height = panel_height(plan, plan->kc);
    int64_t widest = THIN_ROW_BYTES / size;
    if (gemm->method == FW_BY_PANELS) {
        const int64_t bytes =
            fw_max(fw_min(fw_describe_processor().l2_bytes / 2, MOST_BLOCK), LEAST_BLOCK);
        widest = fw_round_up(bytes / size / fw_max(height, SHALLOWEST) - COLUMN_MULTIPLE / 2,
                             COLUMN_MULTIPLE);
    }
    plan->nc = fw_even_length(gemm->columns, widest, plan->config->nr);
    const bool keeps_sums = gemm->depth > plan->kc && !is_plain(plan, FW_RESULT);
    plan->mc = fw_even_length(gemm->rows, keeps_sums ? STAGED_MC : MC, STRIP / 2);
    // A narrow and shallow product takes more rows at a time, to repay the calls.
    const int64_t in_cache = L1_BYTES / 2 / size / (plan->nc + (gemm->epilogue ? 0 : height));
    plan->strip = fw_max(in_cache / STRIP * STRIP, STRIP);
    if (gemm->epilogue && in_cache < STRIP)
        plan->strip = fw_max(in_cache / plan->config->mr, 1) * plan->config->mr;
    if (gemm->method == FW_BY_PAIRS)
        plan->strip = FW_PAIR_ROWS;
    if (plan->config->triples) {
        plan->mc = plan->strip = fw_even_length(gemm->rows, FW_TRIPLES_STRIP, plan->config->mr);
        plan->nc = is_plain(plan, FW_RESULT) ? gemm->columns : FW_TRIPLES_BAND;
    }
}

// Staging costs more than it saves on a factor that the L1 cache holds anyway.
static void reserve_stages(fw_gemm_plan *plan, int64_t strip, int64_t columns) {
    const fw_gemm *gemm = &plan->gemm;
    const fw_tile *a = &gemm->matrices[FW_LEFT], *b = &gemm->matrices[FW_RIGHT];
    const fw_dtype dtype = plan->config->dtype;
    const int64_t kc = plan->kc, longest_step = L1_BYTES / kc;
    int64_t *total = &plan->workspace_size;
    const bool steps_through = !wants_columns(gemm) && !plan->config->triples &&
                               a->dtype == dtype && fw_abs(a->column_stride) <= longest_step;
    if (gemm->packers[FW_LEFT] || !(is_plain(plan, FW_LEFT) || steps_through))
        plan->left = fw_reserve_tile(total, plan->config->term_dtype, strip, kc, false);
    if (wants_columns(gemm) && !fw_lie_densely(b->row_stride, gemm->depth, b->dtype))
        plan->right = fw_reserve_tile(total, b->dtype, columns, kc, false);
    if (gemm->method == FW_BY_SWEEP && b->dtype == FW_INT8)
        plan->right = fw_reserve_tile(total, dtype, kc, columns, false);
    else if (gemm->method == FW_BY_SWEEP &&
             !fw_lie_densely(b->column_stride, gemm->columns, b->dtype))
        plan->right = fw_reserve_tile(total, b->dtype, kc, columns, false);
    if (gemm->method == FW_BY_PANELS) {
        const int64_t width = fw_min(fw_round_up(columns, plan->config->lanes), plan->config->nr);
        plan->right = (fw_stage){.dtype = dtype, .pitch = width * fw_size_of(dtype)};
        // An odd number of rows keeps the panels out of each other's cache sets.
        const int64_t footer = plan->config->triples ? FW_TRIPLES_FOOTER : 0;
        plan->panel_step = ((panel_height(plan, kc) + footer) | 1) * plan->right.pitch;
        plan->right.used =
            !gemm->prepacked && (gemm->packers[FW_RIGHT] || !is_plain(plan, FW_RIGHT) ||
                                 fw_abs(b->row_stride) > longest_step);
        if (plan->right.used)
            plan->right.offset = fw_reserve(total, fw_ceil_div(columns, width) * plan->panel_step);
    }
    // An addend of another dtype would be rounded on its way through the result.
    const bool takes_addend = gemm->beta == 0 || is_reached(plan, FW_ADDEND) ||
                              gemm->matrices[FW_ADDEND].dtype == gemm->matrices[FW_RESULT].dtype;
    if (!(gemm->depth <= kc && takes_addend ? is_reached : is_plain)(plan, FW_RESULT))
        plan->result =
            fw_reserve_tile(total, dtype, gemm->depth > kc ? plan->mc : strip, columns, false);
}

// Few panels pass each row of the left factor too quickly for a microkernel's own prefetching.
static int factor_to_prefetch(const fw_gemm_plan *plan) {
    const fw_gemm *gemm = &plan->gemm;
    if (gemm->method != FW_BY_PANELS || plan->config->triples)
        return FW_MATRICES;
    if (gemm->streams_right && gemm->rows < 2 * gemm->columns)
        return FW_RIGHT;
    const int factor =
        gemm->columns < fw_min(gemm->rows, (int64_t)plan->config->mr * plan->config->nr) ? FW_LEFT
                                                                                         : FW_RIGHT;
    const double bytes = (double)(factor == FW_LEFT ? gemm->rows : gemm->columns) *
                         (double)gemm->depth * (double)fw_size_of(gemm->matrices[factor].dtype);
    const bool is_read = !gemm->packers[factor] && (factor == FW_LEFT || plan->right.used);
    return is_read && bytes > LEAST_FETCHED ? factor : FW_MATRICES;
}

void fw_plan_gemm(fw_gemm_plan *plan, const fw_gemm *gemm, fw_tier tier) {
    *plan = (fw_gemm_plan){*gemm, tier, .config = choose_config(gemm, tier)};
    choose_blocks(plan);
    const int64_t strip = fw_min(plan->strip, gemm->rows),
                  columns = fw_min(plan->nc, gemm->columns);
    int64_t *total = &plan->workspace_size;
    reserve_stages(plan, strip, columns);
    plan->prefetches = factor_to_prefetch(plan);
    if (gemm->method != FW_BY_PANELS)
        plan->sums =
            fw_reserve_tile(total, plan->config->dtype, strip, columns + plan->config->mr, false);
    if (plan->config->triples)
        plan->sums = fw_reserve_tile(total, FW_UINT8, strip + 1, FW_TRIPLES_PITCH, false);
    if (gemm->method == FW_BY_PAIRS)
        plan->pairs = fw_reserve(total, FW_PAIR_ROWS * plan->kc * (int64_t)sizeof(float));
    if (gemm->epilogue) {
        plan->operands =
            fw_reserve(total, gemm->epilogue->operand_count * (int64_t)sizeof(fw_tile));
        plan->chain_scratch = fw_reserve(total, gemm->epilogue->scratch_size);
    }
}

static inline fw_tile tile_at(const fw_gemm_plan *plan, const fw_gemm_block *block, int matrix,
                              int64_t row, int64_t column) {
    fw_tile tile = plan->gemm.matrices[matrix];
    tile.data = block->data[matrix];
    return fw_shift_tile(tile, row, column);
}

static void pack(const fw_gemm_plan *plan, const fw_gemm_block *block, int factor,
                 const fw_tile *to, int64_t top, int64_t left, int64_t rows, int64_t columns) {
    if (plan->gemm.packers[factor]) {
        plan->gemm.packers[factor](block->context, to, top, left, rows, columns);
        return;
    }
    const fw_tile from = tile_at(plan, block, factor, top, left);
    fw_copy_tile(plan->tier, to, &from, rows, columns);
}

// Copies every other term, from `term` on, to its place in a panel of pairs.
static void copy_terms(const fw_gemm_plan *plan, fw_tile panel, fw_tile from, int64_t term,
                       int64_t count, int64_t columns) {
    panel = fw_shift_tile(panel, term / 2, 0);
    panel.data += term % 2 * fw_size_of(FW_BFLOAT16);
    from = fw_shift_tile(from, term, 0);
    from.row_stride *= 2;
    panel.dtype = from.dtype;
    if (count > 0)
        fw_copy_tile(plan->tier, &panel, &from, count, columns);
}

// In a dense column the pairs lie ready, and move as floats do.
static void pack_pairs(const fw_gemm_plan *plan, fw_tile panel, fw_tile from, int64_t depth,
                       int64_t columns) {
    const int64_t pairs = depth / 2;
    if (from.row_stride == fw_size_of(from.dtype)) {
        const fw_tile words = {from.data, panel.dtype, from.row_stride, from.column_stride};
        copy_terms(plan, panel, words, 0, pairs, columns);
    } else {
        copy_terms(plan, panel, from, 0, pairs, columns);
        copy_terms(plan, panel, from, 1, pairs, columns);
    }
    if (depth % 2) {
        memset(fw_shift_tile(panel, pairs, 0).data, 0, (size_t)panel.row_stride);
        copy_terms(plan, panel, from, depth - 1, 1, columns);
    }
}

// Fills the product's `b` with the right factor from (front, left) on.
static void pack_panels(const fw_gemm_plan *plan, const fw_gemm_block *block, int64_t front,
                        int64_t left, const fw_product *product) {
    const fw_tile *b = &plan->gemm.matrices[FW_RIGHT];
    const int64_t nr = plan->config->nr;
    if (!plan->gemm.packers[FW_RIGHT] && !plan->config->triples && b->dtype != FW_INT8 &&
        b->column_stride == fw_size_of(b->dtype)) {
        const fw_tile from = tile_at(plan, block, FW_RIGHT, front, left);
        plan->config->pack_rows(product, &from);
        return;
    }
    fw_tile panel = product->b;
    for (int64_t done = 0; done < product->columns; done += nr, panel.data += product->panel_step) {
        const int64_t columns = fw_min(nr, product->columns - done);
        if (is_paired(plan))
            pack_pairs(plan, panel, tile_at(plan, block, FW_RIGHT, front, left + done),
                       product->depth, columns);
        else
            pack(plan, block, FW_RIGHT, &panel, front, left + done, product->depth, columns);
    }
}

// The panels of each block of the depth lie together. Any factors for triples follow them.
static int64_t packed_offset(const fw_gemm_plan *plan, int64_t front, int64_t left) {
    const int64_t nr = plan->config->nr,
                  factors = plan->config->triples ? plan->kc * (int64_t)sizeof(float) : 0,
                  block = fw_ceil_div(plan->gemm.columns, nr) * plan->panel_step +
                          fw_round_up(factors, FW_ALIGNMENT);
    return fw_ceil_div(front, plan->kc) * block + fw_ceil_div(left, nr) * plan->panel_step;
}

static fw_tile panels_at(const fw_gemm_plan *plan, char *data) {
    return (fw_tile){data, plan->right.dtype, plan->right.pitch, fw_size_of(plan->right.dtype)};
}

int64_t fw_packed_size(const fw_gemm_plan *plan) {
    return packed_offset(plan, plan->gemm.depth, 0);
}

void fw_pack_right(const fw_gemm_plan *plan, const fw_gemm_block *block, char *packed) {
    fw_product product = {.panel_step = plan->panel_step, .columns = block->columns};
    for (int64_t front = block->front, back = front + block->depth; front < back;
         front += plan->kc) {
        product.b = panels_at(plan, packed + packed_offset(plan, front, block->left));
        product.depth = fw_min(plan->kc, back - front);
        pack_panels(plan, block, front, block->left, &product);
        product.factors = packed + packed_offset(plan, front, plan->gemm.columns);
        if (plan->config->balance)
            plan->config->balance(&product);
    }
}

// Sets the product's `b` to the right factor from (front, left) on.
static void provide_right(const fw_gemm_plan *plan, const fw_gemm_block *block, int64_t front,
                          int64_t left, fw_product *product) {
    product->panel_step = plan->panel_step;
    if (plan->gemm.prepacked) {
        product->b = panels_at(plan, block->data[FW_RIGHT] + packed_offset(plan, front, left));
    } else if (!plan->right.used) {
        product->b = tile_at(plan, block, FW_RIGHT, front, left);
        product->panel_step = plan->config->nr * product->b.column_stride;
    } else if (plan->gemm.method == FW_BY_SWEEP) {
        product->b = fw_stage_tile_in(plan->tier, &plan->right, block->workspace,
                                      tile_at(plan, block, FW_RIGHT, front, left), product->depth,
                                      product->columns);
    } else if (wants_columns(&plan->gemm)) {
        const fw_tile columns = fw_flip_tile(tile_at(plan, block, FW_RIGHT, front, left));
        product->b = fw_flip_tile(fw_stage_tile_in(plan->tier, &plan->right, block->workspace,
                                                   columns, product->columns, product->depth));
    } else {
        product->b = panels_at(plan, block->workspace + plan->right.offset);
        if (!block->same_right || block->columns > plan->nc || block->depth > plan->kc)
            pack_panels(plan, block, front, left, product);
    }
}

static void multiply_panels(const fw_gemm_config *config, const fw_product *product) {
    const int columns = (int)product->columns, edge = columns % config->nr;
    const int edge_vectors = (edge + config->lanes - 1) / config->lanes;
    // An edge that needs as many vectors as a panel goes with the panels.
    const int wide = edge_vectors * config->lanes == config->nr ? columns : columns - edge;
    const char *last_panel = product->b.data + wide / config->nr * product->panel_step;
    fw_microkernel *const *by_height = config->microkernels[config->nr / config->lanes - 1];
    // Eight rows that share a cache set would leave no way for `b`.
    const int64_t tallest = columns <= config->lanes && product->a.row_stride % FW_SET_PERIOD
                                ? config->tall_mr
                                : config->mr;
    for (int64_t top = 0, rows = 0; top < product->rows; top += rows) {
        rows = fw_tile_height(product->rows - top, tallest);
        if (wide > 0)
            by_height[(rows - 1) / 2](product, product->b.data, top, rows, 0, wide);
        if (wide < columns)
            config->microkernels[edge_vectors - 1][(rows - 1) / 2](product, last_panel, top, rows,
                                                                   wide, columns);
    }
}

// An odd depth is staged, so there is room for a zero to pair the last term with.
static void multiply_pairs(const fw_gemm_plan *plan, fw_product product) {
    for (int64_t row = 0; product.depth % 2 && row < product.rows; row++)
        memset(product.a.data + row * product.a.row_stride +
                   product.depth * fw_size_of(FW_BFLOAT16),
               0, (size_t)fw_size_of(FW_BFLOAT16));
    product.a.column_stride = fw_size_of(plan->config->dtype);
    product.depth = panel_height(plan, product.depth);
    multiply_panels(plan->config, &product);
}

static void run_epilogue(const fw_gemm_plan *plan, const fw_gemm_block *block, int64_t top,
                         int64_t left, const fw_product *product) {
    fw_tile *operands = (fw_tile *)(block->workspace + plan->operands);
    operands[0] = product->to;
    operands[0].column_stride = fw_size_of(product->to.dtype); // Even for one column.
    for (int i = 1; i < plan->gemm.epilogue->operand_count; i++)
        operands[i] = fw_shift_tile(block->operands[i - 1], top, left);
    fw_run_chain(plan->gemm.epilogue, operands, product->rows, product->columns,
                 block->workspace + plan->chain_scratch);
}

// From the result to an input of the epilogue that lies like it, or 0.
static ptrdiff_t find_residual(const fw_gemm_plan *plan, const fw_gemm_block *block) {
    const fw_tile *result = &plan->gemm.matrices[FW_RESULT];
    for (int i = 0; i + 1 < plan->gemm.epilogue->operand_count && !plan->result.used; i++)
        if (block->operands[i].row_stride == result->row_stride &&
            block->operands[i].column_stride == result->column_stride)
            return (ptrdiff_t)((uintptr_t)block->operands[i].data -
                               (uintptr_t)block->data[FW_RESULT]);
    return 0;
}

// Takes one strip through one block of the depth. The caller has set the product's sizes and `b`.
static void multiply_strip(const fw_gemm_plan *plan, const fw_gemm_block *block, int64_t top,
                           int64_t left, int64_t front, fw_product *product) {
    const fw_gemm *gemm = &plan->gemm;
    if (plan->left.used) {
        product->a = fw_staged_tile(&plan->left, block->workspace, gemm->matrices[FW_LEFT]);
        if (!product->same_left)
            pack(plan, block, FW_LEFT, &product->a, top, front, product->rows, product->depth);
    } else {
        product->a = tile_at(plan, block, FW_LEFT, top, front);
    }
    const fw_tile result = tile_at(plan, block, FW_RESULT, top, left);
    fw_tile to = fw_staged_tile(&plan->result, block->workspace, result);
    if (plan->result.used && block->depth > plan->kc)
        to = fw_shift_tile(to, (top - block->top) % plan->mc, 0);
    const bool is_first = front == block->front,
               is_last = front + product->depth == block->front + block->depth;
    product->to = is_last && is_reached(plan, FW_RESULT) ? result : to;
    product->residual = is_last && gemm->epilogue ? find_residual(plan, block) : 0;
    product->beta = is_first ? gemm->beta : 1;
    if (!is_first) {
        product->addend = to;
    } else if (gemm->beta == 0 || !block->data[FW_ADDEND]) {
        product->addend.data = NULL;
    } else {
        product->addend = tile_at(plan, block, FW_ADDEND, top, left);
        if (!is_reached(plan, FW_ADDEND)) {
            fw_copy_tile(plan->tier, &to, &product->addend, product->rows, product->columns);
            product->addend = to;
        }
    }
    if (plan->config->triples)
        plan->config->triples(product);
    else if (is_paired(plan))
        multiply_pairs(plan, *product);
    else if (gemm->method == FW_BY_PANELS)
        multiply_panels(plan->config, product);
    else
        plan->config->thin[gemm->method](product);
    if (!is_last)
        return;
    if (gemm->epilogue)
        run_epilogue(plan, block, top, left, product);
    fw_stage_tile_out(plan->tier, result, product->to, product->rows, product->columns);
}

// Triples stage a tall strip once, and stream all the panels past it. It is finished band by band.
static void multiply_bands(const fw_gemm_plan *plan, const fw_gemm_block *block, int64_t top,
                           int64_t first, int64_t front, fw_product product) {
    const int64_t end = first + product.columns;
    char *packed = block->data[FW_RIGHT];
    product.factors = packed + packed_offset(plan, front, plan->gemm.columns);
    for (int64_t left = first; left < end; left += product.columns, product.same_left = true) {
        product.columns = fw_even_length(end - left, FW_TRIPLES_BAND, plan->config->nr);
        product.columns = fw_min(product.columns, end - left);
        provide_right(plan, block, front, left, &product);
        int64_t next[] = {front, left + product.columns};
        if (next[1] == end && front + product.depth < block->front + block->depth)
            next[0] += product.depth, next[1] = first;
        product.following = packed + packed_offset(plan, next[0], next[1]);
        multiply_strip(plan, block, top, left, front, &product);
    }
}

// Spreads the prefetching of a tile over the last steps that `rows` rows of the product take.
static void pace(const fw_gemm_plan *plan, const fw_product *product, int64_t rows, fw_tile tile,
                 int64_t tall, int64_t wide) {
    const fw_gemm_config *config = plan->config;
    const int64_t size = fw_size_of(tile.dtype);
    if (tile.column_stride != size) {
        tile = fw_flip_tile(tile);
        FW_SWAP(int64_t, tall, wide);
    }
    if (tile.column_stride != size)
        return;
    const int64_t steps = fw_ceil_div(rows, config->mr) *
                          fw_ceil_div(product->columns, config->nr) *
                          (product->depth * fw_size_of(config->term_dtype) / FW_ALIGNMENT);
    // A row that does not start at a line ends in one more.
    const int64_t skew = (int64_t)((uintptr_t)tile.data % FW_ALIGNMENT),
                  lines = fw_ceil_div(skew + wide * size, FW_ALIGNMENT);
    const int64_t each = fw_min(fw_ceil_div(lines, fw_max(steps / tall, 1)),
                                plan->prefetches == FW_LEFT ? MOST_LEFT_LINES : MOST_RIGHT_LINES);
    *product->next =
        (fw_paced_prefetch){{tile.data - skew, tile.row_stride, tall, lines * FW_ALIGNMENT, 0},
                            steps - tall * fw_ceil_div(lines, each),
                            each * FW_ALIGNMENT};
}

// The block of the right factor that is likely to be packed after this one.
static void prefetch_right(const fw_gemm_plan *plan, const fw_gemm_block *block, int64_t rows,
                           int64_t front, int64_t left, const fw_product *product) {
    front += product->depth;
    if (front == block->front + block->depth) {
        front = block->front;
        left += product->columns;
    }
    const int64_t columns = fw_min(product->columns, plan->gemm.columns - left);
    if (columns > 0 && plan->gemm.prepacked) {
        fw_tile panels = panels_at(plan, block->data[FW_RIGHT] + packed_offset(plan, front, left));
        panels.row_stride = plan->panel_step;
        pace(plan, product, rows, panels, fw_ceil_div(columns, plan->config->nr),
             plan->panel_step / panels.column_stride);
    } else if (columns > 0) {
        pace(plan, product, rows, tile_at(plan, block, FW_RIGHT, front, left),
             fw_min(plan->kc, block->front + block->depth - front), columns);
    }
}

// The rows of the left factor that are read next. Staging reads a whole strip at once.
static void prefetch_left(const fw_gemm_plan *plan, const fw_gemm_block *block, int64_t top,
                          int64_t front, const fw_product *product) {
    top += plan->left.used ? product->rows : plan->config->mr;
    if (top >= block->top + block->rows) {
        front += product->depth;
        if (front == block->front + block->depth)
            front = block->front;
        else
            top = block->top;
    }
    const int64_t rows = fw_min(product->rows, plan->gemm.rows - top);
    if (rows > 0)
        pace(plan, product, product->rows, tile_at(plan, block, FW_LEFT, top, front), rows,
             product->depth);
}

void fw_run_gemm(const fw_gemm_plan *plan, const fw_gemm_block *block) {
    const int64_t bottom = block->top + block->rows, right = block->left + block->columns,
                  back = block->front + block->depth;
    fw_product product;
    fw_paced_prefetch next = {.region.rows = 0};
    product.alpha = plan->gemm.alpha;
    product.next = &next;
    product.same_left = false;
    if (plan->sums.used) {
        product.sums = block->workspace + plan->sums.offset;
        product.sums_pitch = plan->sums.pitch;
        product.pairs = block->workspace + plan->pairs;
    }
    for (int64_t left = block->left; left < right; left += plan->nc) {
        product.columns = fw_min(plan->nc, right - left);
        for (int64_t first = block->top; first < bottom; first += plan->mc) {
            const int64_t end = fw_min(first + plan->mc, bottom);
            for (int64_t front = block->front; front < back; front += plan->kc) {
                product.depth = fw_min(plan->kc, back - front);
                provide_right(plan, block, front, left, &product);
                if (plan->prefetches == FW_RIGHT)
                    prefetch_right(plan, block, end - first, front, left, &product);
                for (int64_t top = first; top < end; top += plan->strip) {
                    product.rows = fw_min(plan->strip, end - top);
                    if (plan->prefetches == FW_LEFT)
                        prefetch_left(plan, block, top, front, &product);
                    if (plan->config->triples)
                        multiply_bands(plan, block, top, left, front, product);
                    else
                        multiply_strip(plan, block, top, left, front, &product);
                }
            }
        }
    }
}
