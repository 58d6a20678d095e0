// `fatwood check`: each call that fatwood takes is also run by stock, on copies, and in float64.
#pragma once

#include <c10/util/ParallelGuard.h>

#include <map>
#include <mutex>

#include "../kernel.h"

#include "stack.h"

namespace fatwood {

class Check {
  public:
    using Report = void(const char *name, uint64_t calls, bool is_stock, double error,
                        const char *shapes, const char *stack);

    static void run(Overload &overload, const c10::OperatorHandle &op, c10::DispatchKeySet keys,
                    c10::Stack *stack) {
        // Stock would draw other numbers, and move the program's generator on.
        const bool draws = overload.form.kinds.back() == Kind::generator;
        // Inside a parallel region, waiting for the GIL could deadlock.
        if (comparing || watching != Watch::check || c10::ParallelGuard::is_enabled() || draws ||
            !overload.is_active())
            return comparing ? overload.stock.load()->callBoxed(op, keys, stack)
                             : run_overload(overload, op, keys, stack);
        const c10::Stack given(
            stack->end() - static_cast<ptrdiff_t>(op.schema().arguments().size()), stack->end());
        std::optional<c10::Stack> same, wide;
        aside([&] {
            same = copy(given, overload.form, false);
            wide = copy(given, overload.form, true);
        });
        if (const Outcome tried = try_boxed(overload, op, stack); !tried.ran)
            return run_stock_boxed(overload, tried, op, keys, stack);
        const Tensors ours = outcome(op.schema(), given, *stack);
        std::optional<Tensors> stock, exact;
        const auto run_stock = [&](c10::Stack &arguments) {
            c10::Stack results = arguments;
            overload.stock.load()->callBoxed(op, keys, &results);
            return outcome(op.schema(), arguments, results);
        };
        // Stock's can run out of bounds in halves.
        const bool unsafe = op.schema().name().starts_with("aten::grid_sampler") &&
                            given[0].toTensor().itemsize() == 2;
        if (same && !unsafe)
            aside([&] { stock = run_stock(*same); });
        if (wide)
            aside([&] { exact = run_stock(*wide); });
        if (exact || stock)
            aside([&] {
                record(c10::str("aten::", overload.name), given, ours, stock,
                       exact ? *exact : *stock);
            });
    }

    // Sets whether this thread's calls go straight to stock, and returns what that was.
    static bool compare(bool on) { return std::exchange(comparing, on); }

    // Python runs a compiled graph on stock, and gives no results if that fails.
    static void record_graph(std::string_view name, at::TensorList given, at::TensorList ours,
                             at::TensorList stock, at::TensorList exact) {
        if (!stock.empty() || !exact.empty())
            record(std::string(name), {given}, ours.vec(),
                   stock.empty() ? std::nullopt : std::optional(stock.vec()),
                   (exact.empty() ? stock : exact).vec());
    }

    static void report(Report *each) {
        const std::lock_guard lock(get().mutex);
        for (const auto &[name, record] : get().records)
            for (const Worst &worst : record.worst)
                if (worst.error >= 0)
                    each(name.c_str(), record.calls, &worst != record.worst.data(), worst.error,
                         worst.shapes.c_str(), worst.stack.c_str());
    }

  private:
    using Tensors = std::vector<at::Tensor>;

    struct Worst {
        double error = -1;
        std::string shapes, stack;
    };

    struct Record {
        uint64_t calls = 0;
        std::array<Worst, 2> worst; // fatwood's, and stock's.
    };

    static Check &get() {
        static auto *check = new Check;
        return *check;
    }

    // The program sees none of this work: no call counted, no warning, no error.
    template <class Work> static void aside(Work work) {
        comparing = true;
        what_went_wrong(work);
        comparing = false;
    }

    // With the same strides, even where they overlap.
    static at::Tensor copy(const at::Tensor &tensor, bool widens) {
        if (!tensor.defined() || tensor.unsafeGetTensorImpl()->is_wrapped_number())
            return tensor;
        const at::ScalarType type = !widens                      ? tensor.scalar_type()
                                    : tensor.is_complex()        ? at::kComplexDouble
                                    : tensor.is_floating_point() ? at::kDouble
                                                                 : tensor.scalar_type();
        const auto span = static_cast<int64_t>(
            at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), 1));
        return tensor.as_strided({span}, {1})
            .to(type, false, true)
            .as_strided(tensor.sizes(), tensor.strides(), 0);
    }

    static c10::Stack copy(c10::Stack values, const Form &form, bool widens) {
        for (size_t i = 0; i < values.size(); i++) {
            change_tensors(values[i],
                           [&](const at::Tensor &tensor) { return copy(tensor, widens); });
            if (widens && form.kinds[i] == Kind::dtype && values[i].isInt() &&
                at::isFloatingType(values[i].toScalarType()))
                values[i] = at::kDouble;
        }
        return values;
    }

    // The results, and the arguments that it may have written.
    static Tensors outcome(const c10::FunctionSchema &schema, const c10::Stack &arguments,
                           const c10::Stack &stack) {
        Tensors tensors;
        const auto collect = [&](const c10::IValue &value) {
            for (const c10::IValue &item :
                 value.isList() ? value.toListRef() : c10::ArrayRef(value))
                tensors.push_back(item.isTensor() ? item.toTensor() : at::Tensor());
        };
        std::for_each(stack.end() - static_cast<ptrdiff_t>(schema.returns().size()), stack.end(),
                      collect);
        for (size_t i = 0; i < arguments.size(); i++)
            if (may_write(schema, i))
                collect(arguments[i]);
        // The order of ties is open, so only the values count.
        if (schema.name() == "aten::sort" || schema.name() == "aten::topk")
            tensors.resize(1);
        return tensors;
    }

    // Relative to the largest exact value. For integers, it is the share of them that differ.
    static double error_of(const at::Tensor &got, const at::Tensor &exact) {
        if (!got.defined() || !exact.defined() || exact.numel() == 0)
            return 0;
        if (got.sizes() != exact.sizes())
            return INFINITY;
        if (!got.is_floating_point() && !got.is_complex())
            return got.ne(exact).sum().item<double>() / static_cast<double>(got.numel());
        const at::Tensor rounded = exact.to(got.scalar_type()),
                         special = rounded.isfinite().logical_not();
        const at::Tensor matches =
            got.eq(rounded).logical_or(got.isnan().logical_and(rounded.isnan()));
        if (special.logical_or(got.isfinite().logical_not())
                .logical_and(matches.logical_not())
                .any()
                .item<bool>())
            return INFINITY;
        const auto largest = [&](const at::Tensor &x) {
            return x.abs().masked_fill(special, 0).max().item<double>();
        };
        const double error = largest(
                         got.to(at::promoteTypes(got.scalar_type(), at::kDouble)).sub(exact)),
                     scale = largest(exact);
        return scale > 0 ? error / scale : error;
    }

    static std::string describe(const c10::Stack &arguments) {
        enum { MOST_SHOWN = 5 };
        std::string text;
        int count = 0;
        for (const c10::IValue &value : arguments)
            each_tensor(value, [&](const at::Tensor &tensor) {
                if (!tensor.unsafeGetTensorImpl()->is_wrapped_number() && count++ < MOST_SHOWN)
                    text += c10::str(count > 1 ? ", " : "",
                                     fw_dtype_name(to_dtype(tensor.scalar_type())), tensor.sizes());
            });
        return count > MOST_SHOWN ? text + ", ..." : text;
    }

    static void record(const std::string &name, const c10::Stack &given, const Tensors &ours,
                       const std::optional<Tensors> &stock, const Tensors &exact) {
        std::array<double, 2> errors = {0, stock ? 0. : -1.};
        for (size_t i = 0; i < std::min(ours.size(), exact.size()); i++) {
            errors[0] = std::max(errors[0], error_of(ours[i], exact[i]));
            errors[1] = stock ? std::max(errors[1], error_of(stock->at(i), exact[i])) : -1;
        }
        std::unique_lock lock(get().mutex);
        Record &record = get().records[name];
        record.calls++;
        if (errors[0] <= record.worst[0].error && errors[1] <= record.worst[1].error)
            return;
        // A thread that has the GIL may be waiting for the lock.
        lock.unlock();
        const std::string shapes = describe(given), stack = python_stack();
        lock.lock();
        for (size_t side = 0; side < errors.size(); side++)
            if (errors[side] > record.worst[side].error)
                record.worst[side] = {errors[side], shapes, stack};
    }

    static inline thread_local bool comparing = false;
    std::mutex mutex;
    std::map<std::string, Record> records;
};

} // namespace fatwood
