// Noticing that there are more busy threads than cores, as in a pool of processes.
//
// An OpenMP region waits for every thread of its team, so it then takes a scheduler's time slice
// however little work it has. Stock runs many small calls on one thread that fatwood shares out,
// and those would be a thousand times slower. So a thread whose regions keep stalling runs its
// small calls alone for a while. No result depends on that.
#pragma once

#include <algorithm>
#include <chrono>

namespace fatwood {

class Stalls {
  public:
    using Clock = std::chrono::steady_clock;

    // `lost` is how much longer a region took than one thread would have needed.
    void record(Clock::duration lost, Clock::time_point now) {
        if (lost < shortest_stall) {
            recent = std::max(recent - 1, 0);
            return;
        }
        // One stall may be chance. Each further one makes the pause four times as long.
        recent = std::min(recent + 1, most_counted);
        if (recent > 1)
            resume = now + std::min(lost * (1 << 2 * (recent - 1)), longest_pause);
    }

    bool are_frequent() const { return recent > 1 && Clock::now() < resume; }

  private:
    // Waking a sleeping thread takes less, and a time slice more.
    static constexpr Clock::duration shortest_stall = std::chrono::microseconds(500);
    static constexpr Clock::duration longest_pause = std::chrono::seconds(1);
    static constexpr int most_counted = 4;

    int recent = 0;
    Clock::time_point resume;
};

inline thread_local Stalls stalls;

} // namespace fatwood
