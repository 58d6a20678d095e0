// Lending PyTorch's threads to the core.
#pragma once

#include <torch/csrc/stable/c/shim.h>

#include <fatwood/fatwood.h>

#include "forks.h"
#include "stalls.h"

namespace fatwood {

// For the one thread that cannot enter OpenMP. False if no threads can be started.
inline bool run_on_own_threads(int workers, fw_work *work, void *job) {
    static fw_runner *pool = nullptr;
    static pid_t process = 0;
    if (!pool || pool->threads < workers || process != getpid()) {
        fw_thread_pool_destroy(pool);
        process = getpid();
        if (fw_thread_pool_create(workers, &pool) != FW_OK)
            return false;
    }
    pool->run(pool->context, workers, work, job);
    return true;
}

inline void run_on_torch_threads(void * /*context*/, int workers, fw_work *work, void *job) {
    using Clock = Stalls::Clock;
    struct Task {
        fw_work *work;
        void *job;
        Clock::duration first_took;
    } task{work, job, {}};
    const auto run_range = [](int64_t begin, int64_t end, void *context) {
        Task &shared = *static_cast<Task *>(context);
        const Clock::time_point start = begin == 0 ? Clock::now() : Clock::time_point();
        for (int64_t worker = begin; worker < end; worker++)
            shared.work(shared.job, static_cast<int>(worker));
        if (begin == 0)
            shared.first_took = Clock::now() - start;
    };
    const Clock::time_point start = Clock::now();
    const bool ran = team_is_lost() ? run_on_own_threads(workers, work, job)
                                    : torch_parallel_for(0, workers, 1, run_range, &task) == 0;
    // Our work throws nothing, so a failure has come before any worker started.
    if (!ran)
        run_range(0, workers, &task);
    if (const Clock::time_point end = Clock::now(); task.first_took.count() > 0)
        stalls.record(end - start - task.first_took * workers, end);
}

inline fw_runner torch_runner() {
    uint32_t threads = 1;
    torch_get_num_threads(&threads);
    return {run_on_torch_threads, nullptr, static_cast<int>(threads)};
}

inline fw_runner runner_for(int useful) {
    // A call with work for so many threads takes about a time slice on one.
    constexpr int large = 1024;
    return useful == 1 || (useful < large && stalls.are_frequent()) ? fw_runner{} : torch_runner();
}

} // namespace fatwood
