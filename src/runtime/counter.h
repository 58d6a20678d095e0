// A count that only rises, and that threads can wait for. A waiter spins briefly before it sleeps,
// since being woken takes longer than most passes do.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/util.h"

typedef struct {
    _Atomic int64_t value;
    atomic_int sleepers;
    pthread_mutex_t lock;
    pthread_cond_t risen;
} fw_counter;

#define FW_COUNTER_AT_ZERO                                                                         \
    { 0, 0, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER }

// Waiters then see all that this thread has written. Sleepers are woken once it is at `target`.
void fw_counter_add(fw_counter *counter, int64_t amount, int64_t target);

// Whether it gets to `target` within so many pauses, each of 20 to 50 ns.
bool fw_counter_spin(fw_counter *counter, int64_t target, int pauses);

void fw_counter_wait(fw_counter *counter, int64_t target);
