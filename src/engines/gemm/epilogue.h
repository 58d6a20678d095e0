// A chain that runs on a job's result, a matrix with dense rows, while that is in a cache.
#pragma once

#include "engines/map/chain.h"
#include "loops/matrix.h"

enum { FW_MOST_EPILOGUE_INPUTS = 4 };

typedef struct {
    const fw_chain *chain; // NULL if there is none. It reads and writes the result as operand 0.
    // Its other operands are the job's tensors from this one on. They have the result's shape, and
    // rows that are dense or repeat one element.
    int first_input;
} fw_epilogue;

static inline void fw_find_epilogue_inputs(const fw_job *job, char *const *data,
                                           const fw_epilogue *epilogue, fw_tile *inputs) {
    for (int i = 0; i + 1 < epilogue->chain->operand_count; i++)
        inputs[i] = fw_matrix_of(job, data, epilogue->first_input + i);
}

static inline void fw_finish_results(const fw_job *job, char *const *data,
                                     const fw_epilogue *epilogue, int64_t top, int64_t left,
                                     int64_t rows, int64_t columns, char *scratch) {
    fw_tile operands[1 + FW_MOST_EPILOGUE_INPUTS] = {fw_matrix_of(job, data, job->input_count)};
    fw_find_epilogue_inputs(job, data, epilogue, operands + 1);
    for (int i = 0; i < epilogue->chain->operand_count; i++)
        operands[i] = fw_shift_tile(operands[i], top, left);
    fw_run_chain(epilogue->chain, operands, rows, columns, scratch);
}
