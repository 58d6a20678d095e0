// Sharing the workspace among temporaries.
#pragma once

#include "program/value.h"

// Gives each an offset from `start` on, and returns where they end. They come in order of first
// use, and the list is used up.
int64_t fw_place_temporaries(fw_temporary *temporaries, int64_t start);
