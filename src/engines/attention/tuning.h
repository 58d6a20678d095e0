// The tuning constants of attention, as measured on Zen 3.
#pragma once

enum {
    // A block of keys repays the rescaling of the sums, and a panel of its scores stays in L1.
    MOST_BLOCK_KEYS = 144,
    BLOCK_SCORE_BYTES = 18 << 10,
    BLOCK_BYTES = 192 << 10, // Its keys and values stay in L2.
    KEY_MULTIPLE = 12,       // Whole tiles, and whole steps of the softmax.

    // A chunk's panels stay in L2 while the blocks pass. Longer chunks stage the keys less often.
    CHUNK_BYTES = 256 << 10,
    LEAST_CHUNK_BANDS = 2, // However wide the rows.
    BAND = 64, // Rows. The depth of a product for the keys' gradients. Every nr divides it.
    TASKS_PER_WORKER = 4, // Causal chunks differ in cost.
    STAGED_ROWS = 64,     // Fewer do not repay a copy of keys that could be read where they lie.

    // With fewer heads the backward splits each, at the cost of a copy of the keys' gradients.
    BACKWARD_TASKS = 16,
    LEAST_PART = 128, // Rows.

    // Decoding. Few rows would leave most of a panel's lanes idle. Against a long cache it also
    // pays
    // for more, above all for single queries, which have too few panels to share among threads.
    FEW_ROWS = 4,
    LONG_CACHE = 128, // Keys.
    MOST_DECODED_ROWS = 8,
    MOST_SINGLE_QUERIES = 16,
    PIECE_KEYS = 256,

    // For so few queries PyTorch takes dot products in lanes, which err less than sums in order.
    // Sums
    // in slices match that.
    SLICES = 8,
    LEAST_SLICE = 4,

    TERMS_PER_COST = 16, // Multiplications that take as long as an element of a simple operator.
};
