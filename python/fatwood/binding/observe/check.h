// `fatwood check`: each call that fatwood takes is also run by stock, on copies, and in float64.
#pragma once

#include <c10/util/ParallelGuard.h>

#include <map>
#include <mutex>

#include "replay.h"
#include "shapes.h"
#include "stack.h"

namespace fatwood {

class Check {
  public:
    // One side's worst call.
    using Report = void(const char *name, uint64_t calls, uint64_t failures, bool is_stock,
                        double error, double limit, const char *output, const char *shapes,
                        const char *stack);
    using ReportSkipped = void(const char *name, uint64_t calls);

    // The kernel of every overload.
    static void run(Overload &overload, const c10::OperatorHandle &op, c10::DispatchKeySet keys,
                    c10::Stack *stack) {
        const auto stock = [&](c10::Stack *values) {
            overload.stock.load()->callBoxed(op, keys, values);
        };
        if (comparing || !overload.is_active())
            return stock(stack);
        Outcome tried;
        const bool draws = overload.form.kinds.back() == Kind::generator;
        const auto ours = [&] { return (tried = try_boxed(overload, op, stack)).ran; };
        if (!(draws ? ours() : call(op, stack, ours, stock)))
            run_stock_boxed(overload, tried, op, keys, stack);
    }

    // Returns what `ours` does: whether it has taken the call. It must draw no random numbers,
    // since stock would draw others, and move the program's generator on.
    static bool call(const c10::OperatorHandle &op, c10::Stack *stack,
                     const std::function<bool()> &ours, const Replay::Kernel &stock) {
        // Inside a parallel region, waiting for the GIL could deadlock.
        if (comparing || watching != Watch::check || c10::ParallelGuard::is_enabled())
            return !comparing && ours();
        const c10::Stack given = torch::jit::last(*stack, op.schema().arguments().size()).vec();
        std::optional<Replay> replay;
        aside([&] { replay.emplace(op, given, stock); });
        if (const Raised flag(covered); !ours())
            return false;
        const std::string name = c10::toString(op.operator_name());
        std::optional<Comparison> comparison;
        if (replay)
            aside([&] { comparison = replay->compare(given, *stack); });
        comparison ? record(name, Shapes(given), *comparison) : skip(name);
        return true;
    }

    // Sets whether this thread's calls go straight to stock, and returns what that was.
    static bool compare(bool on) { return std::exchange(comparing, on); }

    // Python runs a compiled graph on stock, and gives no results if that fails. This returns
    // whether it should go on to probe_graph().
    static bool compare_graph(std::string name, const std::vector<std::string> &outputs,
                              at::ArrayRef<double> limits, at::TensorList given,
                              at::TensorList ours, at::TensorList stock, at::TensorList wide) {
        const at::TensorList exact = wide.empty() ? stock : wide;
        graph = {std::move(name), Shapes({given}), {}};
        const bool measured = !exact.empty() && aside([&] {
            for (size_t i = 0; i < ours.size(); i++)
                graph.comparison.add(i, outputs.at(i), ours[i],
                                     stock.empty() ? at::Tensor() : stock.at(i), exact.at(i),
                                     limits.at(i));
        });
        if (!measured)
            skip(std::exchange(graph, {}).name);
        return measured && goes_on(!wide.empty());
    }

    // Takes the results of a run with noise of half the limits. Returns whether it wants another.
    static bool probe_graph(at::TensorList probe) {
        return goes_on(!probe.empty() && aside([&] {
            graph.comparison.add_probe([&](ComparedOutput &output, size_t index) {
                output.allow_for(output.change_in(probe.at(index)),
                                 output.limit > 0 ? 2 / output.limit : 0);
            });
        }));
    }

    // Counts a call that has run on fatwood's kernel, unless it is a part of one that is compared.
    static void skip(const std::string &name) {
        if (comparing || covered)
            return;
        const std::lock_guard lock(get().mutex);
        get().skipped[name]++;
    }

    static void report(Report *each, ReportSkipped *each_skipped) {
        std::unique_lock lock(get().mutex);
        const auto all = get().records;
        const auto all_skipped = get().skipped;
        lock.unlock();
        for (const auto &[name, record] : all)
            for (const Worst &worst : record.worst)
                if (worst.error >= 0)
                    each(name.c_str(), record.calls, record.failures, &worst != record.worst.data(),
                         worst.error, worst.limit, worst.output.c_str(), worst.shapes.c_str(),
                         worst.stack.c_str());
        for (const auto &[name, calls] : all_skipped)
            each_skipped(name.c_str(), calls);
    }

  private:
    struct Worst {
        bool fails = false;
        double error = -1, limit = 0;
        std::string output, shapes, stack;

        bool operator<(const Worst &other) const {
            return std::pair(fails, error) < std::pair(other.fails, other.error);
        }
    };

    struct Record {
        uint64_t calls = 0, failures = 0;
        std::array<Worst, 2> worst; // fatwood's, and stock's.
    };

    struct GraphCall {
        std::string name;
        Shapes shapes;
        Comparison comparison;
    };

    // Sets a flag for as long as it lives.
    struct Raised {
        explicit Raised(bool &flag) : flag(flag), before(std::exchange(flag, true)) {}
        Raised(const Raised &) = delete;
        ~Raised() { flag = before; }
        bool &flag;
        const bool before;
    };

    static Check &get() {
        static auto *check = new Check;
        return *check;
    }

    // The program sees none of this work: no call counted, no warning, no error. False if it fails.
    static bool aside(const std::function<void()> &work) {
        const Raised flag(comparing);
        const at::NoGradGuard no_grad;
        return !what_went_wrong(work);
    }

    static bool goes_on(bool can_probe) {
        if (can_probe && graph.comparison.wants_probe())
            return true;
        const GraphCall done = std::exchange(graph, {});
        record(done.name, done.shapes, done.comparison);
        return false;
    }

    static Worst worst_of(const Comparison &comparison, ComparedOutput::Side side) {
        Worst worst;
        worst.error = comparison.outputs.empty() ? 0 : -1;
        for (const ComparedOutput &output : comparison.outputs)
            worst = std::max(worst, {side == ComparedOutput::fatwood && output.fails(),
                                     output.error(side), output.limit, output.name, "", ""});
        return worst;
    }

    static void record(const std::string &name, const Shapes &shapes,
                       const Comparison &comparison) {
        std::array<Worst, 2> worst = {worst_of(comparison, ComparedOutput::fatwood),
                                      worst_of(comparison, ComparedOutput::stock)};
        std::unique_lock lock(get().mutex);
        Record &record = get().records[name];
        if (record.worst[0] < worst[0] || record.worst[1] < worst[1]) {
            // A thread that has the GIL may be waiting for the lock.
            lock.unlock();
            worst[0].shapes = worst[1].shapes = shapes.text();
            worst[0].stack = worst[1].stack = python_stack();
            lock.lock();
        }
        record.calls++;
        record.failures += worst[0].fails;
        for (size_t side = 0; side < worst.size(); side++)
            if (record.worst[side] < worst[side])
                record.worst[side] = worst[side];
    }

    static inline thread_local bool comparing = false;
    static inline thread_local bool covered = false; // Within a call that will be compared.
    static inline thread_local GraphCall graph;
    std::mutex mutex;
    std::map<std::string, Record> records;
    std::map<std::string, uint64_t> skipped;
};

} // namespace fatwood
