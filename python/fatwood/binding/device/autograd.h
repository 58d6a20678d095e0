// The threads on which the device's backwards run.
#pragma once

#include <c10/core/AutogradState.h>
#include <torch/csrc/autograd/engine.h>

#include <thread>

#include "runtime.h"

namespace fatwood {

// On a thread of its own, a backward would start a second team of OpenMP threads, and the two would
// fight for the cores. A program can still ask for that, since this is done once for each thread.
inline void keep_backward_on_this_thread() {
    static thread_local bool done = false;
    if (!std::exchange(done, true))
        c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
}

// Once the engine has started a thread for any device, it refuses every backward in a forked child,
// even on the CPU. So it is started before it knows of this device, whose threads are added here.
struct DeviceThreads : torch::autograd::Engine {
    static void start() {
        Engine &engine = get_default_engine();
        engine.initialize_device_threads_pool();
        auto &queues = engine.*&DeviceThreads::device_ready_queues_;
        for (int index = static_cast<int>(queues.size()); index < device_count(); index++) {
            queues.push_back(std::make_shared<torch::autograd::ReadyQueue>());
            std::thread(&Engine::thread_init, &engine, index, queues.back(), true).detach();
        }
    }
};

} // namespace fatwood
