// The kernel that PyTorch's dispatcher calls, for any operator. What fatwood declines, invalid
// calls included, goes to the kernel that it replaced.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <atomic>
#include <string>

#include "call.h"
#include "small_moves.h"
#include "values.h"

namespace fatwood {

// What a command has asked to be told about calls.
enum class Watch { nothing, profile, check };
inline std::atomic<Watch> watching = Watch::nothing;

// Who ran a call, and why PyTorch did. Both texts last.
struct Verdict {
    const char *tier, *reason;
};
inline thread_local Verdict *awaited_verdict = nullptr;

// Only the first is the call's own: PyTorch's kernel may reach another overload unrecorded.
inline void give_verdict(Verdict verdict) {
    if (awaited_verdict)
        *std::exchange(awaited_verdict, nullptr) = verdict;
}

// Tells `fatwood check` of a call that has run on one of fatwood's kernels.
void note_for_check(std::string_view overload);

// It is never destroyed, so a call that is under way outlasts disable().
struct Overload {
    const char *name = nullptr;
    Form form;
    c10::DispatchKey key = c10::DispatchKey::CPU;
    const CudaBackEnd *cuda = nullptr; // Unless that is the CPU's.
    bool composite = false;            // PyTorch makes it of other operators, on any device.
    // For the overloads of small_moves.h on the CPU: the tier under which a short cut is counted.
    fw_tier moving_tier = torch_tier;
    std::atomic<bool> enabled = false;
    std::atomic<const c10::SafeKernelFunction *> stock = nullptr; // Null until ours replaces it.
    std::array<std::atomic<uint64_t>, FW_TIER_COUNT> calls{};

    bool is_active() const { return enabled.load(std::memory_order_relaxed) || lent_to_device; }

    void count(fw_tier tier, const Call *declined = nullptr) {
        calls[tier].fetch_add(1, std::memory_order_relaxed);
        if (watching.load(std::memory_order_relaxed) != Watch::nothing)
            report(tier, declined);
    }

    [[gnu::noinline]] void report(fw_tier tier, const Call *declined) const {
        if (declined)
            give_verdict({"torch", declined->kind_of_reason()});
        else if (watching == Watch::check)
            note_for_check(name);
        else
            give_verdict({cuda ? "cuda" : fw_tier_name(tier), ""});
    }
};

// Those at the CPU's key. Never destroyed, because operators may still be called during exit.
std::vector<Overload> &overloads();

inline c10::OperatorHandle find_operator(const std::string &name) {
    const auto op = c10::Dispatcher::singleton().findOp(torch::jit::parseName(name));
    TORCH_CHECK(op, "this PyTorch has no operator ", name);
    return *op;
}

// Replaces the arguments on the stack with the results, unless fatwood declines the call.
inline bool run_boxed(Call &call, const c10::OperatorHandle &op, c10::Stack *stack) {
    const Form &form = call.form;
    const size_t arity = form.kinds.size();
    c10::IValue *values = stack->data() + stack->size() - arity;
    if (call.declines_unseen(values[0]))
        return false;
    call.arguments.add_all(values, form.kinds);
    if (!call.run())
        return false;
    const std::vector<c10::Argument> &returns = op.schema().returns();
    for (size_t i = 0; i < form.outputs && !returns.empty(); i++)
        call.made.push_back(std::move(values[form.first_output + i]).toTensor());
    torch::jit::drop(*stack, arity);
    if (!returns.empty() && returns[0].type()->kind() == c10::TypeKind::ListType)
        stack->emplace_back(at::TensorList(call.made));
    else if (!returns.empty() && returns[0].type()->kind() == c10::TypeKind::BoolType)
        stack->emplace_back(call.made[0].is_cpu() ? *call.made[0].const_data_ptr<bool>()
                                                  : call.made[0].item<bool>());
    else
        for (at::Tensor &result : call.made)
            stack->emplace_back(std::move(result));

    return true;
}

// What became of a call. A Call is large, and PyTorch's kernel may call fatwood's again, so those
// who make one do so in a frame of their own, which is gone before PyTorch's kernel runs.
struct Outcome {
    bool ran = false, raises_late = false;
};

[[gnu::noinline]] inline Outcome try_boxed(Overload &overload, const c10::OperatorHandle &op,
                                           c10::Stack *stack, const char **reason = nullptr) {
    Call call(overload.name, overload.form, overload.cuda);
    const bool ran = run_boxed(call, op, stack);
    overload.count(call.tier, ran ? nullptr : &call);
    if (!ran && reason)
        *reason = call.reason();
    return {ran, call.raises_late};
}

template <class... Args>
[[gnu::noinline]] Outcome try_unboxed(Overload &overload, at::Tensor *results, Args... args) {
    Call call(overload.name, overload.form, overload.cuda);
    (call.arguments.add(args), ...);
    const bool ran = call.run();
    overload.count(call.tier, ran ? nullptr : &call);
    for (size_t i = 0; ran && i < call.made.size(); i++)
        results[i] = std::move(call.made[i]);
    return {ran, call.raises_late};
}

template <class... Args>
bool try_short_cut(Overload &overload, [[maybe_unused]] at::Tensor &result,
                   [[maybe_unused]] Args... args) {
    bool ran = false;
    if constexpr (requires { move_bytes(args...); })
        ran = overload.moving_tier != torch_tier && move_bytes(args...);
    else if constexpr (requires { join_bytes(result, args...); })
        ran = overload.moving_tier != torch_tier && join_bytes(result, args...);
    if (ran)
        overload.count(overload.moving_tier);
    return ran;
}

// Hands PyTorch a call that fatwood has declined.
inline void run_stock_boxed(const Overload &overload, Outcome outcome,
                            const c10::OperatorHandle &op, c10::DispatchKeySet keys,
                            c10::Stack *stack) {
    const size_t arity = op.schema().arguments().size();
    c10::IValue *values = stack->data() + stack->size() - arity;
    const std::string refusal = outcome.raises_late ? fw_last_error() : "";
    for (size_t i = 0; i < arity && outcome.raises_late; i++)
        if (overload.form.is_output(i))
            values[i] = values[i].toTensor().clone();
    overload.stock.load()->callBoxed(op, keys, stack);
    TORCH_CHECK_INDEX(!outcome.raises_late, refusal);
}

inline void run_overload(Overload &overload, const c10::OperatorHandle &op,
                         c10::DispatchKeySet keys, c10::Stack *stack) {
    const Outcome outcome = overload.is_active() ? try_boxed(overload, op, stack) : Outcome{};
    if (!outcome.ran)
        run_stock_boxed(overload, outcome, op, keys, stack);
}

template <auto run> struct BoxedKernel final : c10::OperatorKernel {
    explicit BoxedKernel(Overload &overload) : bound(overload) {}

    void operator()(const c10::OperatorHandle &op, c10::DispatchKeySet keys, c10::Stack *stack) {
        run(bound, op, keys, stack);
    }

    Overload &bound;
};

template <auto run> void bind_boxed(torch::Library &aten, Overload &overload) {
    aten.impl(overload.name, torch::CppFunction::makeFromBoxedFunctor(
                                 std::make_unique<BoxedKernel<run>>(overload)));
}

// Boxing a tensor that Python owns takes the GIL twice, which costs as much as all of a tiny call.
// So the commonest C++ signatures also have an entry that skips the boxing. An operator of any
// other signature needs nothing here.
using In = const at::Tensor &;
using Out = at::Tensor &;
using Pieces = const at::ITensorListRef &;
using Number = const at::Scalar &;
using Ints = at::IntArrayRef;
using Real = std::optional<double>;
using Maybe = const std::optional<at::Tensor> &;
using Three = std::tuple<at::Tensor, at::Tensor, at::Tensor>;
using Bound = const std::optional<at::Scalar> &;

// Each type as a schema prints it, with "!" after an argument that is written.
template <class T> constexpr const char *spelling = nullptr;
template <> inline constexpr const char *spelling<In> = "Tensor,";
template <> inline constexpr const char *spelling<Out> = "Tensor!,";
template <> inline constexpr const char *spelling<Maybe> = "Tensor?,";
template <> inline constexpr const char *spelling<double> = "float,";
template <> inline constexpr const char *spelling<Pieces> = "Tensor[],";
template <> inline constexpr const char *spelling<Number> = "Scalar,";
template <> inline constexpr const char *spelling<Ints> = "int[],";
template <> inline constexpr const char *spelling<Real> = "float?,";
template <> inline constexpr const char *spelling<Bound> = "Scalar?,";
template <> inline constexpr const char *spelling<int64_t> = "int,";
template <> inline constexpr const char *spelling<bool> = "bool,";

template <class Result, class Stock, class... Args>
Result call_stock(const Stock &stock, c10::DispatchKeySet keys, Args... args) {
    if constexpr (requires { stock.kernelFunction(); }) {
        return stock.kernelFunction().template call<Result, Args...>(stock.opHandle(), keys,
                                                                     args...);
    } else {
        c10::Stack stack{c10::IValue(args)...};
        stock.callBoxed(stock.opHandle(), keys, &stack);
        if constexpr (std::is_reference_v<Result>)
            return std::get<Out>(std::tuple<Args...>(args...));
        else if constexpr (std::is_same_v<Result, Three>)
            return {stack[0].toTensor(), stack[1].toTensor(), stack[2].toTensor()};
        else
            return std::move(stack.back()).toTensor();
    }
}

// Registers the entry for these argument types, if they are the ones that `signature` spells.
template <class Result, class... Args>
bool bind_returning(torch::Library &aten, Overload &bound, const std::string &signature) {
    constexpr bool writes = std::is_reference_v<Result>, has_three = std::is_same_v<Result, Three>;
    if (signature != (std::string(has_three ? "3 " : "1 ") + ... + spelling<Args>))
        return false;
    aten.impl(bound.name, [captured = &bound](Args... args) -> Result {
        Overload &overload = *captured;
        std::array<at::Tensor, has_three ? 3 : 1> results;
        Outcome outcome;
        if (overload.is_active())
            outcome = try_short_cut<Args...>(overload, results[0], args...)
                          ? Outcome{.ran = true}
                          : try_unboxed<Args...>(overload, results.data(), args...);
        if (!outcome.ran) {
            TORCH_CHECK_INDEX(!(writes && outcome.raises_late), fw_last_error());
            return call_stock<Result, c10::SafeKernelFunction, Args...>(
                *overload.stock, c10::DispatchKeySet(overload.key), args...);
        }
        if constexpr (writes)
            return std::get<Out>(std::tuple<Args...>(args...));
        else
            return std::make_from_tuple<Result>(std::move(results));
    });
    return true;
}

template <class... Args>
bool bind_unboxed(torch::Library &aten, Overload &bound, const std::string &signature) {
    using Result = std::conditional_t<(std::is_same_v<Args, Out> || ...), Out, at::Tensor>;
    return bind_returning<Result, Args...>(aten, bound, signature);
}

template <class... Rest>
bool bind_any_form(torch::Library &aten, Overload &overload, const std::string &signature) {
    return bind_unboxed<In, Rest...>(aten, overload, signature) ||
           bind_unboxed<Out, Rest...>(aten, overload, signature) ||
           bind_unboxed<In, Rest..., Out>(aten, overload, signature);
}

template <class... Scales>
bool bind_resampling(torch::Library &aten, Overload &overload, const std::string &signature) {
    return bind_unboxed<In, Ints, Scales...>(aten, overload, signature) ||
           bind_unboxed<In, Ints, Ints, Scales...>(aten, overload, signature);
}

inline void bind(torch::Library &aten, Overload &overload, const c10::FunctionSchema &schema) {
    // The number of results, of which the first must be a tensor, and then the arguments.
    std::string signature = std::to_string(schema.returns().size()) + " ";
    if (!schema.returns().empty() &&
        schema.returns()[0].type()->kind() == c10::TypeKind::TensorType)
        for (const c10::Argument &argument : schema.arguments())
            signature += argument.type()->str() + (is_written(argument) ? "!," : ",");
    // Other operators spell a list alike, but take it as another type.
    if (schema.name() == "aten::cat" &&
        (bind_unboxed<Pieces, int64_t>(aten, overload, signature) ||
         bind_unboxed<Pieces, int64_t, Out>(aten, overload, signature)))
        return;
    for (const auto try_binding :
         {bind_any_form<>,
          bind_any_form<In>,
          bind_any_form<In, In>,
          bind_any_form<In, Number>,
          bind_any_form<In, In, Number>,
          bind_any_form<Number>,
          bind_unboxed<Out, In, bool>,
          bind_unboxed<In, Number, Number>,
          bind_unboxed<In, Number, Number, Number>,
          bind_unboxed<Number, Number, Number, Out>,
          bind_unboxed<In, Bound, Bound>,
          bind_unboxed<In, In, In, Number, Number>,
          bind_unboxed<In, int64_t, In>,
          bind_unboxed<In, int64_t, In, bool>,
          bind_unboxed<In, int64_t, bool>,
          bind_resampling<Real>,
          bind_resampling<Real, Real>,
          bind_resampling<Real, Real, Real>,
          bind_unboxed<In, Ints, Ints, bool, Real, Real>,
          bind_unboxed<In, In, int64_t, int64_t, bool>,
          bind_unboxed<In, Ints, Ints, Ints, Ints, Ints>,
          bind_unboxed<In, In, Maybe, Ints, Ints, Ints, bool, Ints, int64_t>,
          bind_returning<Three, In, Maybe, Maybe, Maybe, Maybe, bool, double, double>,
          bind_returning<Three, In, Ints, Maybe, Maybe, double>})
        if (try_binding(aten, overload, signature))
            return;
    bind_boxed<run_overload>(aten, overload);
}

} // namespace fatwood
