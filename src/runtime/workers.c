#include "runtime/workers.h"

#if defined(__x86_64__)
#include <xmmintrin.h>

// MXCSR's fields for flushing results, rounding, and reading subnormals as zero.
enum { MODE_BITS = 0x8000 | 0x6000 | 0x0040 };

uint32_t fw_float_mode(void) { return _mm_getcsr() & MODE_BITS; }

static void set_float_mode(uint32_t mode) { _mm_setcsr((_mm_getcsr() & ~MODE_BITS) | mode); }
#elif defined(__aarch64__)
// All of FPCR but the bits that enable traps.
enum { MODE_BITS = ~0x9F00 };

static uint64_t read_fpcr(void) {
    uint64_t fpcr = 0;
    __asm__ volatile("mrs %0, fpcr" : "=r"(fpcr));
    return fpcr;
}

uint32_t fw_float_mode(void) { return (uint32_t)read_fpcr() & MODE_BITS; }

static void set_float_mode(uint32_t mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"((read_fpcr() & ~MODE_BITS) | mode) : "memory");
}
#else
#include <fenv.h>

uint32_t fw_float_mode(void) { return (uint32_t)(fegetround() ^ FE_TONEAREST); }

static void set_float_mode(uint32_t mode) { fesetround((int)mode ^ FE_TONEAREST); }
#endif

typedef struct {
    fw_work *work;
    void *job;
    uint32_t mode;
} job_in_mode;

static void work_in_mode(void *context, int worker) {
    const job_in_mode *shared = context;
    const uint32_t own = fw_float_mode();
    if (own == shared->mode) {
        shared->work(shared->job, worker);
        return;
    }
    set_float_mode(shared->mode);
    shared->work(shared->job, worker);
    set_float_mode(own);
}

void fw_run_workers(const fw_runner *runner, int workers, fw_work *work, void *job) {
    runner->run(runner->context, workers, work_in_mode, &(job_in_mode){work, job, fw_float_mode()});
}
