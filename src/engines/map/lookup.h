// A half has only 65,536 values, so a costly function of one is quicker looked up than computed.
// Each table is filled by the formula's own loop when a run first wants it, and lasts from then on.
#pragma once

#include "engines/map/pointwise.h"

// Whether a scheduled call should use a table.
bool fw_suits_lookup(const fw_job *job);

// NULL if the table cannot be used just now. The loop then gives the same bits.
const uint16_t *fw_lookup_table(const fw_pointwise_state *state);

// `to` may be `from`.
void fw_look_up(const uint16_t *table, char *to, const char *from, int64_t count);
