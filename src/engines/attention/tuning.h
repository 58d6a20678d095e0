// The tuning constants of attention, as measured on Zen 3.
#pragma once

enum {
    // A block of keys repays the rescaling of the sums, and a panel of its scores stays in L1.
    MOST_BLOCK_KEYS = 144,
    BLOCK_SCORE_BYTES = 18 << 10,
    KEY_MULTIPLE = 12, // Whole tiles, and whole steps of the softmax.

    // A chunk's panels stay in L2 while the blocks pass. Longer chunks stage the keys less often.
    CHUNK_BYTES = 256 << 10,
    BAND = 64, // Rows. The depth of a product for the keys' gradients. Every nr divides it.
    TASKS_PER_WORKER = 6, // Causal chunks differ in cost.
    STAGED_ROWS = 64,     // Fewer do not repay a copy of keys that could be read where they lie.

    // With fewer heads the backward splits each, at the cost of a copy of the keys' gradients.
    BACKWARD_TASKS = 16,
    LEAST_PART = 128, // Rows.

    // Decoding.
    FEW_ROWS = 4,          // They would leave most of a panel's lanes idle.
    MOST_DECODED_ROWS = 8, // Of single queries, which have too few panels to share among threads.
    SWEPT_ROWS = 2,        // More are quicker on the microkernels.
    PIECE_KEYS = 256,

    TERMS_PER_COST = 16, // Multiplications that take as long as an element of a simple operator.
};
