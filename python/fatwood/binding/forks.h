// Keeping OpenMP usable across a fork.
//
// libgomp keeps a team of threads for each thread that has entered a parallel region. A forked
// child has none of them, and waits for them for ever at its next region. fatwood enters regions
// where stock does not, on either side of a fork. So the thread that forks first ends its team, and
// both processes start a new one when they need it.
#pragma once

#include <fatwood/memory.h>

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

// OpenMP 5's, from the runtime that PyTorch has loaded. It is null in a PyTorch without one.
extern "C" [[gnu::weak]] int omp_pause_resource_all(int kind);

namespace fatwood {

// The thread that forks is the child's main thread, so only that one can have lost a team.
inline std::atomic<bool> main_team_is_lost = false;

inline bool team_is_lost() {
    return main_team_is_lost.load(std::memory_order_relaxed) && syscall(SYS_gettid) == getpid();
}

// If PyTorch was `inherited`, a fork has already happened unwatched.
inline void watch_forks(bool inherited) {
    static thread_local bool team_has_ended = false;
    const auto end_team = [] {
        constexpr int omp_pause_soft = 1;
        team_has_ended = omp_pause_resource_all && !team_is_lost();
        if (team_has_ended)
            omp_pause_resource_all(omp_pause_soft);
    };
    main_team_is_lost = inherited;
    // A thread that ends may free memory, so the team must end before the pool locks itself for the
    // fork. The pool registers its handlers at its first call, and the last registered runs first.
    fw_memory_stats();
    pthread_atfork(end_team, nullptr, [] { main_team_is_lost = !team_has_ended; });
}

} // namespace fatwood
