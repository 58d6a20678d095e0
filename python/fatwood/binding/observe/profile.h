// `fatwood profile`: the calls and time of every operator, by who ran it, why, and on what shapes.
#pragma once

#include <ATen/record_function.h>

#include <chrono>
#include <map>
#include <mutex>

#include "reasons.h"
#include "shapes.h"

namespace fatwood {

class Profile {
  public:
    using Report = void(const char *name, const char *tier, const char *reason, const char *shapes,
                        uint64_t calls, double seconds);
    using Clock = std::chrono::steady_clock;

    // Times one call, for as long as it lives. The texts last.
    class Frame final : public at::ObserverContext {
      public:
        Frame(const std::string *name, Verdict verdict, Shapes shapes, bool may_wrap = false)
            : name(name), verdict(verdict), shapes(std::move(shapes)), may_wrap(may_wrap),
              outer(std::exchange(innermost, this)),
              outer_verdict(std::exchange(awaited_verdict, &this->verdict)),
              start(outer ? Clock::now() : get().begin_work()) {}
        Frame(const Frame &) = delete;
        ~Frame() override { end(); }

        void end() {
            if (this != innermost)
                return;
            const Clock::time_point now = Clock::now();
            innermost = outer;
            awaited_verdict = outer_verdict;
            get().add(*this, now);
            if (!outer)
                return;
            outer->inner += now - start;
            // Autocast, vmap and dispatch modes call the operator again. That is still one call.
            if (outer->name == name && outer->may_wrap && awaited_verdict == &outer->verdict) {
                outer->verdict = verdict;
                outer->shapes = std::move(shapes);
                outer->calls = 0;
            }
        }

      private:
        friend Profile;

        const std::string *name;
        Verdict verdict;
        Shapes shapes;
        bool may_wrap;
        uint64_t calls = 1;
        Frame *outer;
        Verdict *outer_verdict;
        Clock::time_point start;
        Clock::duration inner{}; // Spent in the operators that it calls.
    };

    static void start() {
        at::addGlobalCallback(at::RecordFunctionCallback(enter, leave)
                                  .needsInputs(true)
                                  .scopes({at::RecordScope::FUNCTION}));
    }

    // Forgets all calls so far, and ignores those of the next seconds.
    static void restart(double delay) {
        Profile &self = get();
        const std::lock_guard lock(self.mutex);
        const double century = 3e9; // Much more would overflow the clock.
        const auto wait =
            std::chrono::duration_cast<Clock::duration>(Seconds(std::min(delay, century)));
        self.since = std::max(self.since, Clock::now() + wait);
        self.tallies.clear();
        self.busy = {};
    }

    // Also gives the seconds that it covers, and those in which any thread was in an operator.
    static void report(Report *each, double *wall, double *busy) {
        Profile &self = get();
        std::unique_lock lock(self.mutex);
        const Clock::time_point now = Clock::now();
        *wall = Seconds(std::max(now, self.since) - self.since).count();
        *busy = Seconds(self.busy + self.current_work(now)).count();
        // A thread that has the GIL may be waiting for the lock.
        const auto all = std::move(self.tallies);
        self.tallies.clear();
        lock.unlock();
        for (const auto &[key, by_shapes] : all) {
            const auto &[name, tier, reason] = key;
            for (const auto &[shapes, tally] : by_shapes)
                each(name->c_str(), tier, reason, shapes.text().c_str(), tally.calls,
                     Seconds(tally.time).count());
        }
    }

  private:
    using Seconds = std::chrono::duration<double>;

    struct Tally {
        uint64_t calls = 0;
        Clock::duration time{};
    };

    struct Operator {
        std::string name; // Empty if it is not listed.
        const Overload *overload = nullptr;
    };

    // Whatever an operator calls while it is traced is tracing too.
    struct Traced final : at::ObserverContext {
        Traced() { tracing = true; }
        Traced(const Traced &) = delete;
        ~Traced() override { tracing = false; }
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

    static const Overload *overload_of(std::string_view name) {
        constexpr std::string_view aten = "aten::";
        name.remove_prefix(name.starts_with(aten) ? aten.size() : 0);
        for (size_t index = 0; index < overloads().size(); index++)
            if (name == fw_operator_name(index))
                return &overloads()[index];
        return nullptr;
    }

    const Operator &find(const c10::OperatorName &name) {
        const std::lock_guard lock(mutex);
        const auto [found, is_new] = operators.try_emplace(name);
        if (is_new && does_work(name))
            found->second = {c10::toString(name), overload_of(c10::toString(name))};
        return found->second;
    }

    static std::unique_ptr<at::ObserverContext> enter(const at::RecordFunction &function) {
        const std::optional<c10::OperatorName> name =
            watching == Watch::profile && !tracing ? function.operator_name() : std::nullopt;
        if (!name)
            return nullptr;
        const c10::ArrayRef<c10::IValue> arguments(function.inputs().data(),
                                                   function.inputs().size());
        if (is_tracing(arguments))
            return std::make_unique<Traced>();
        const Operator &op = get().find(*name);
        if (op.name.empty())
            return nullptr;
        // If the call reaches fatwood's kernel, that gives the verdict instead.
        const char *kind = kind_of_tensors(arguments);
        return std::make_unique<Frame>(&op.name,
                                       Verdict{"torch", kind ? kind : why_not_reached(op.overload)},
                                       Shapes(arguments), !kind);
    }

    static void leave(const at::RecordFunction & /*function*/, at::ObserverContext *context) {
        if (innermost && context == innermost)
            innermost->end();
    }

    Clock::time_point begin_work() {
        const std::lock_guard lock(mutex);
        const Clock::time_point now = Clock::now();
        if (working++ == 0)
            work_start = now;
        return now;
    }

    Clock::duration current_work(Clock::time_point now) const {
        return working ? now - std::min(now, std::max(work_start, since)) : Clock::duration();
    }

    void add(const Frame &frame, Clock::time_point now) {
        const std::lock_guard lock(mutex);
        if (!frame.outer && working == 1)
            busy += current_work(now);
        working -= !frame.outer;
        if (frame.start < since)
            return;
        auto &by_shapes = tallies[{frame.name, frame.verdict.tier, frame.verdict.reason}];
        // Sizes that follow the data must not fill the memory.
        constexpr size_t most_shapes = 4096;
        const bool fits = by_shapes.size() < most_shapes || by_shapes.contains(frame.shapes);
        Tally &tally = fits ? by_shapes[frame.shapes] : by_shapes[{}];
        tally.calls += frame.calls;
        tally.time += now - frame.start - frame.inner;
    }

    static inline thread_local Frame *innermost = nullptr;
    static inline thread_local bool tracing = false;
    std::mutex mutex;
    std::unordered_map<c10::OperatorName, Operator> operators;
    std::map<std::tuple<const std::string *, const char *, const char *>, std::map<Shapes, Tally>>
        tallies;
    Clock::time_point since, work_start;
    Clock::duration busy{}; // With a thread in an operator, before `work_start`.
    int working = 0;        // Threads that are in one.
};

} // namespace fatwood
