// `fatwood profile`: the calls and time of every operator, by who ran it and why.
#pragma once

#include <ATen/record_function.h>

#include <chrono>
#include <map>
#include <mutex>

#include "../kernel.h"

namespace fatwood {

class Profile {
  public:
    using Report = void(const char *name, const char *tier, const char *reason, uint64_t calls,
                        double seconds);

    static void start() {
        at::addGlobalCallback(
            at::RecordFunctionCallback(enter, leave).scopes({at::RecordScope::FUNCTION}));
    }

    static void report(Report *each) {
        const std::lock_guard lock(get().mutex);
        for (const auto &[key, tally] : get().tallies) {
            const auto &[name, tier, reason] = key;
            each(name->c_str(), tier, reason, tally.calls,
                 std::chrono::duration<double>(tally.time).count());
        }
    }

    using Clock = std::chrono::steady_clock;

    // The texts last.
    static void add(const std::string *name, Verdict verdict, Clock::duration time) {
        const std::lock_guard lock(get().mutex);
        Tally &tally = get().tallies[{name, verdict.tier, verdict.reason}];
        tally.calls++;
        tally.time += time;
    }

  private:
    struct Frame final : at::ObserverContext {
        Verdict verdict{"torch", "no kernel"};
        Verdict *outer_verdict = nullptr;
        Frame *outer = nullptr;
        const std::string *name = nullptr;
        Clock::time_point start;
        Clock::duration inner{}; // Spent in the operators that it calls.
    };

    struct Tally {
        uint64_t calls = 0;
        Clock::duration time{};
    };

    static Profile &get() {
        static auto *profile = new Profile;
        return *profile;
    }

    // Wrappers, factories, views and sizes are no kernel's work.
    static bool does_work(const c10::OperatorName &name) {
        const auto op = c10::Dispatcher::singleton().findSchema(name);
        if (!op || op->hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd))
            return false;
        const bool bookkeeps = std::ranges::any_of(
            std::array{"empty", "aten::set_", "_local_scalar_dense", "_unsafe_view", "profiler::"},
            [&](const char *part) { return name.name.find(part) != std::string::npos; });
        const bool is_factory = op->schema().argumentIndexWithName("device") &&
                                !op->hasKernelForDispatchKey(c10::DispatchKey::CPU);
        return !bookkeeps && !is_factory && !is_view(op->schema()) &&
               !op->hasTag(at::Tag::inplace_view);
    }

    // Null if it is not listed.
    const std::string *name_of(const c10::OperatorName &name) {
        const std::lock_guard lock(mutex);
        const auto [found, is_new] = names.try_emplace(name);
        if (is_new && does_work(name))
            found->second = c10::toString(name);
        return found->second.empty() ? nullptr : &found->second;
    }

    static std::unique_ptr<at::ObserverContext> enter(const at::RecordFunction &function) {
        const std::optional<c10::OperatorName> whole =
            watching == Watch::profile ? function.operator_name() : std::nullopt;
        const std::string *name = whole ? get().name_of(*whole) : nullptr;
        if (!name)
            return nullptr;
        auto frame = std::make_unique<Frame>();
        frame->name = name;
        frame->outer = std::exchange(innermost, frame.get());
        frame->outer_verdict = std::exchange(awaited_verdict, &frame->verdict);
        frame->start = Clock::now();
        return frame;
    }

    static void leave(const at::RecordFunction & /*function*/, at::ObserverContext *context) {
        const auto *frame = static_cast<Frame *>(context);
        if (!frame || frame != innermost)
            return;
        const Clock::duration time = Clock::now() - frame->start;
        innermost = frame->outer;
        awaited_verdict = frame->outer_verdict;
        if (innermost)
            innermost->inner += time;
        if (watching == Watch::profile)
            add(frame->name, frame->verdict, time - frame->inner);
    }

    static inline thread_local Frame *innermost = nullptr;
    std::mutex mutex;
    std::unordered_map<c10::OperatorName, std::string> names;
    std::map<std::tuple<const std::string *, const char *, const char *>, Tally> tallies;
};

} // namespace fatwood
