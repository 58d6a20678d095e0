// PyTorch's generator for the CPU, the 32-bit Mersenne Twister. Random operators take any
// fw_generator, but draw from this one in vectors, and on several threads.
//
// A plan keeps the context of its generator, which must therefore outlast it.
#ifndef FATWOOD_RANDOM_H
#define FATWOOD_RANDOM_H

#include "fatwood/call.h"

#define FW_TWISTER_WORDS 624

// The whole state. A copy of it replays the stream.
typedef struct fw_twister {
    uint32_t words[FW_TWISTER_WORDS];
    uint32_t next;   // The word that is drawn next.
    uint32_t left;   // How many can be drawn before the next twist.
    bool has_normal; // Normal samples come in pairs, and one is left over:
    double normal;   // this one.
} fw_twister;

// As torch.manual_seed().
FW_API void fw_twister_seed(fw_twister *twister, uint64_t seed);

// A generator that advances `twister`. Only one call at a time may use it.
FW_API fw_generator fw_twister_generator(fw_twister *twister);

// A twister that is kept elsewhere, such as behind a lock. A run calls `borrow` once, and then
// `give_back` on the same thread, which need not be the caller's.
typedef struct fw_twister_lender {
    void (*borrow)(void *owner, fw_twister *twister);
    void (*give_back)(void *owner, const fw_twister *twister);
    // Optional: as a generator's. A call that needs only a few words takes them all in one draw.
    void (*draw)(void *owner, uint32_t *words, size_t count);
    void *owner;
} fw_twister_lender;

// A generator that borrows from `lender`. A plan copies the lender, and keeps only its owner.
FW_API fw_generator fw_lent_generator(fw_twister_lender *lender);

#endif
