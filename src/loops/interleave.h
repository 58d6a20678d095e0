// Interleaving two to four dense streams of elements into one dense row, or the reverse. It is the
// transpose with a side too short for a vector.
#pragma once

#include "loops/tile.h"

enum { FW_MAX_STREAMS = 4, FW_LARGEST_INTERLEAVED = 8 };

typedef struct {
    bool splits; // The row is read, and the streams are written.
    int streams;
    int64_t offsets[FW_MAX_STREAMS]; // Of each stream from the first, in bytes.
} fw_interleave;

// Does so for each row of two tiles. Streams have `length` elements, of FW_LARGEST_INTERLEAVED
// bytes at most.
typedef void (*fw_interleave_kernel)(const fw_interleave *interleave, const fw_tile *to,
                                     const fw_tile *from, int64_t rows, int64_t length);
