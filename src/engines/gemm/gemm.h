// The GEMM library: result = epilogue(alpha * left right + beta * addend), on the calling thread.
//
// An engine describes its product and plans it when it is scheduled. Its tasks then each run a
// block of it. Where blocks' rows and columns end changes no bit. Neither does the tier, unless it
// multiplies bfloat16 in pairs or takes triples.
#pragma once

#include "engines/gemm/config.h"
#include "engines/map/chain.h"
#include "loops/stage.h"

enum { FW_LEFT, FW_RIGHT, FW_ADDEND, FW_RESULT, FW_MATRICES };

// Stands in for a factor that is not a plain matrix, such as quantised weights or an unfolded
// image. It writes the elements from (top, left) on to `to`, which has dense rows of the compute
// dtype. For the right factor, that is one panel.
typedef void fw_packer(const void *context, const fw_tile *to, int64_t top, int64_t left,
                       int64_t rows, int64_t columns);

typedef struct {
    // Any strides. Beside float32 they may be halves, and a factor int8. No data is set.
    fw_tile matrices[FW_MATRICES];
    int64_t rows, columns, depth; // None is 0.
    double alpha, beta;           // There is an addend unless beta is 0. It may be the result.
    fw_gemm_method method;

    // The rest is optional. The right factor's packer and `prepacked` need FW_BY_PANELS.
    fw_packer *packers[FW_RIGHT + 1];
    bool prepacked;     // The right factor's data comes from fw_pack_right().
    bool streams_right; // That data is not in a cache yet.
    bool takes_triples; // It may be packed for those, in blocks that have all the columns.
    // Runs on finished sums while they are in the L1 cache. It reads and writes its operand 0,
    // which is those sums in the compute dtype.
    const fw_chain *epilogue;
} fw_gemm;

typedef struct {
    fw_gemm gemm;
    fw_tier tier;
    const fw_gemm_config *config;
    int64_t mc, nc, kc; // The rows, columns and depth that are taken at a time.
    int64_t strip;      // The rows of those that are staged and finished at a time.
    fw_stage left, right, result, sums;
    int64_t panel_step;
    int prefetches;                         // That factor, or FW_MATRICES for neither.
    int64_t pairs, operands, chain_scratch; // Offsets in the workspace.
    int64_t workspace_size;
} fw_gemm_plan;

void fw_plan_gemm(fw_gemm_plan *plan, const fw_gemm *gemm, fw_tier tier);

// A part of a product, no larger than the one planned. It may lie anywhere that the data reaches.
typedef struct {
    char *data[FW_MATRICES];  // Each matrix's element (0, 0). A NULL addend is left out.
    int64_t top, left, front; // The first row, column and term.
    int64_t rows, columns, depth;
    char *workspace;         // Aligned, with the plan's workspace_size.
    const void *context;     // For the packers.
    const fw_tile *operands; // The epilogue's from 1 on, each at element (0, 0).
    // The last block that ran in this workspace had the same part of the same right factor.
    bool same_right;
} fw_gemm_block;

void fw_run_gemm(const fw_gemm_plan *plan, const fw_gemm_block *block);

// The bytes of the whole right factor when packed. That layout is only for plans of the same tier,
// dtypes, depth and columns.
int64_t fw_packed_size(const fw_gemm_plan *plan);

// Packs a block's part of the right factor into its place in `packed`, which is aligned. Such a
// block, and one that reads the outcome, starts at multiples of config->nr columns and kc terms.
void fw_pack_right(const fw_gemm_plan *plan, const fw_gemm_block *block, char *packed);

// Whether `count` elements this many bytes apart lie side by side.
static inline bool fw_lie_densely(int64_t stride, int64_t count, fw_dtype dtype) {
    return count == 1 || stride == fw_size_of(dtype);
}
