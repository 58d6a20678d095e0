// A half has only 65,536 values, so a costly function of one is quicker looked up than computed.
// Each table is filled by the formula's own loop when a run first wants it, and lasts from then on.
#pragma once

#include "engines/map/steps.h"

// Whether a step should use a table, on so many elements in all.
bool fw_suits_lookup(const fw_chain_step *step, fw_tier tier, int64_t count);

// Does the step's work on rows of any length. False if the table cannot be used just now. The loop
// then gives the same bits.
bool fw_look_up(const fw_chain_step *step, const fw_pointwise_rows *operands, int64_t rows,
                int64_t columns);
