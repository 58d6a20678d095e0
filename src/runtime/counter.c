#include "runtime/counter.h"

void fw_counter_add(fw_counter *counter, int64_t amount, int64_t target) {
    if (atomic_fetch_add(&counter->value, amount) + amount < target || counter->sleepers == 0)
        return;
    pthread_mutex_lock(&counter->lock);
    pthread_cond_broadcast(&counter->risen);
    pthread_mutex_unlock(&counter->lock);
}

bool fw_counter_spin(fw_counter *counter, int64_t target, int pauses) {
    for (; atomic_load_explicit(&counter->value, memory_order_acquire) < target; pauses--) {
        if (pauses == 0)
            return false;
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("isb"); // Most cores take no time over `yield`.
#endif
    }
    return true;
}

void fw_counter_wait(fw_counter *counter, int64_t target) {
    // About twice as long as it takes to sleep and be woken.
    enum { PAUSES = 4096 };
    if (fw_counter_spin(counter, target, PAUSES))
        return;
    pthread_mutex_lock(&counter->lock);
    counter->sleepers++;
    while (counter->value < target)
        pthread_cond_wait(&counter->risen, &counter->lock);
    counter->sleepers--;
    pthread_mutex_unlock(&counter->lock);
}
