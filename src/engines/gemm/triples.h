// Products that take three terms in two multiplications, for processors whose adders work beside
// their multipliers. Two of the three use Winograd's inner product ("A New Algorithm for Inner
// Product", 1968):
//
//     a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
//
// The last two products belong to a row or a column alone, and so are summed once. A triple is a
// term from each third of a block's depth.
//
// That is accurate only if a and b are alike in size. So powers of two give each row of `a` and
// each column of `b` a norm of about 1, and even out the rows of `b` at the cost of the columns of
// `a`. Half of the first terms change sign in both, so that the extra products cancel. A row or a
// panel that is still uneven, or not finite, is multiplied plainly.
#pragma once

#include "engines/gemm/config.h"

enum {
    FW_TRIPLES_STRIP = 264,  // The most rows in a product. Staged, they take half of the L2 cache.
    FW_TRIPLES_PITCH = 1728, // Bytes of scratch for each of those. It needs one row more.
    FW_TRIPLES_BAND = 128,   // Columns that are finished at a time.
    FW_TRIPLES_FOOTER = 3,   // Rows that follow a panel's terms.
};

// NULL unless the tier and the processor suit it. It is for float32.
const fw_gemm_config *fw_triples_config_for(fw_tier tier);
