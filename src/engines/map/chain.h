// A chain is a list of pointwise formulas that runs on a tile in one go. It reads and writes any
// number of operands, of any dtypes. This one is `out = relu(x + 2 * bias)`:
//
//     FW_TRY(fw_start_chain(chain, planner, tier, 3));
//     fw_value *sum = FW_APPLY(chain, FW_FORMULA(add, 2, 1), FW_FLOAT32,
//                              fw_chain_input(chain, 0, FW_FLOAT32),
//                              fw_chain_input(chain, 1, FW_BFLOAT16),
//                              fw_chain_constant(chain, fw_int(2)));
//     fw_chain_output(chain, FW_APPLY(chain, FW_FORMULA(relu, 1, 0), FW_FLOAT32, sum), 2,
//     FW_FLOAT32); FW_TRY(fw_finish_chain(chain, rows, columns, count));
//
// Any number of threads may then call fw_run_chain().
#pragma once

#include "engines/map/loops.h"
#include "loops/tile.h"
#include "runtime/job.h"

// An input, a constant or a formula's result.
typedef struct {
    fw_dtype dtype;
    int operand;        // Whose tile holds it, or negative (steps.h).
    int buffer;         // For a result that no operand holds.
    int made, last_use; // Numbers of steps. `made` is negative unless it is a result.
    double element[2];  // A constant's.
} fw_value;

typedef struct {
    fw_value input;
    fw_value *output; // NULL unless it is written.
    bool streamed;    // All its elements are read, and not just the first as a scalar.
    // The caller may set this before it finishes the chain, if the tile's column stride will always
    // be 0. That can save a buffer.
    bool repeats;
} fw_chain_operand;

typedef struct {
    fw_planner *planner;
    fw_status status; // The first failure. fw_finish_chain() returns it.
    fw_tier tier;
    int operand_count, step_count;
    fw_chain_operand *operands;
    struct fw_chain_step *steps, *last_step;
    unsigned traits; // Of all its formulas together.
    // The caller may set this, if no step reads an input that an earlier result has replaced. That
    // can save a copy.
    bool writes_early;

    // fw_finish_chain() sets these.
    int64_t scratch_size;
    int64_t block_rows, block_elements; // The most in a block.
    int64_t buffers, buffer_size;       // Bytes: their offset in the scratch, and that of each.
} fw_chain;

// Operands are numbered from 0. One may be read, written, both or neither.
fw_status fw_start_chain(fw_chain *chain, fw_planner *planner, fw_tier tier, int operand_count);

fw_value *fw_chain_input(fw_chain *chain, int operand, fw_dtype dtype);
fw_value *fw_chain_constant(fw_chain *chain, fw_scalar number);

// The arguments are the formula's tensors, which are cast to `dtype`, and then its scalars. A
// scalar is a constant, or an input whose first element is read when the chain runs. It returns an
// array of the results, which are rounded to `dtype` unless they are bools. The formula `identity`
// casts.
fw_value *fw_chain_apply(fw_chain *chain, fw_formula formula, fw_dtype dtype,
                         fw_value *const *arguments);
#define FW_APPLY(chain, formula, dtype, ...)                                                       \
    fw_chain_apply(chain, formula, dtype, (fw_value *const[]){__VA_ARGS__})

// Has the value written to an operand of this dtype. Inputs are read as they were before any write.
void fw_chain_output(fw_chain *chain, fw_value *value, int operand, fw_dtype dtype);

// The sizes of the largest tile, and `count`, the elements in all tiles, are only hints.
fw_status fw_finish_chain(fw_chain *chain, int64_t rows, int64_t columns, int64_t count);

// `operands` has a tile for each. Its rows are dense, or for an input the column stride may be 0.
// An input's row stride may be 0 too. An output may be the very tile of an input, and overlaps
// nothing else. Nothing outside the tiles is touched. `scratch` is aligned, has scratch_size bytes,
// and need not be kept between calls. Returns whether a formula found a fault.
bool fw_run_chain(const fw_chain *chain, const fw_tile *operands, int64_t rows, int64_t columns,
                  char *scratch);
