// What the program has shown about its use of memory, for each class of sizes.
//
// Keeping freed memory, and huge pages, pay only for a program that allocates the same again. For
// any other they are bloat. So fresh memory is at first treated as malloc treats it. A block that
// took some, and is freed, earns its class credit for as much, and blocks that credit covers are
// kept.
#pragma once

#include "runtime/memory/pages.h"

typedef struct {
    size_t credit;
    bool dense; // The block that last earned credit was written nearly all over.
} fw_reuse;

enum { FW_SIZE_CLASSES = 64 };

// One for each power of two. Blocks that share huge pages are all of one class.
static inline int fw_size_class(size_t size) {
    return FW_SIZE_CLASSES - 1 - __builtin_clzll(size | FW_HUGE_PAGE / 2);
}

// Whether a block, of which `fresh` bytes are new to the pool, is for the most part reuse.
static inline bool fw_is_reuse(const fw_reuse *reuse, size_t size, size_t fresh) {
    return fresh <= reuse->credit + size / 2;
}

static inline void fw_spend_credit(fw_reuse *reuse, size_t fresh) {
    reuse->credit -= fresh < reuse->credit ? fresh : reuse->credit;
}
