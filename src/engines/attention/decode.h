// The forward for a few rows, such as one new token against a cache.
#pragma once

#include "engines/attention/heads.h"

bool fw_suits_decoding(const fw_heads *heads);

fw_status fw_schedule_decoding(fw_job *job, const fw_heads *heads);
