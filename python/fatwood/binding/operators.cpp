// Taking over PyTorch's CPU operators, giving them back, and counting their calls.
// Python calls the functions here through ctypes, one thread at a time.
#include "kernel.h"

std::vector<fatwood::Overload> &fatwood::overloads() {
    static auto *all = [] {
        size_t count = 0;
        while (fw_operator_name(count))
            count++;
        return new std::vector<Overload>(count);
    }();
    return *all;
}

namespace {

using fatwood::Overload;
using fatwood::overloads;

torch::Library *library = nullptr;
bool stays = false;

fatwood::Form form_of(const c10::FunctionSchema &schema) {
    const std::vector<c10::Argument> &arguments = schema.arguments();
    TORCH_CHECK(arguments.size() <= fatwood::Arguments::capacity, schema.name(),
                " has too many arguments");
    fatwood::Form form;
    for (size_t i = 0; i < arguments.size(); i++) {
        const bool out = arguments[i].is_out();
        if (out || (i == 0 && fatwood::is_written(arguments[i])))
            form.first_output = i - form.outputs++;
        form.resizes |= out;
        form.dtypes |= arguments[i].real_type()->str().starts_with("ScalarType") << i;
    }
    // Stock's fused optimizers leave the version counters alone.
    form.bumps_versions = schema.name().starts_with("aten::_foreach_");
    return form;
}

void take_over(torch::Library &aten, size_t index) {
    Overload &overload = overloads()[index];
    const std::string name = std::string("aten::") + fw_operator_name(index);
    const auto op = c10::Dispatcher::singleton().findOp(torch::jit::parseName(name));
    TORCH_CHECK(op, "this PyTorch has no operator ", name);
    if (!overload.name) {
        overload.name = fw_operator_name(index);
        overload.form = form_of(op->schema());
        overload.composite = !op->hasKernelForDispatchKey(c10::DispatchKey::CPU);
    }
    // It differs from last time only if the program has registered a kernel of its own.
    c10::SafeKernelFunction stock = op->getComputedKernelForDispatchKey(c10::DispatchKey::CPU);
    if (!overload.stock || overload.stock.load()->debug() != stock.debug())
        overload.stock = new c10::SafeKernelFunction(std::move(stock));
    fatwood::bind(aten, overload, op->schema());
}

void install() {
    delete std::exchange(library, nullptr);
    auto aten = std::make_unique<torch::Library>(torch::Library::IMPL, "aten",
                                                 c10::DispatchKey::CPU, __FILE__, __LINE__);
    for (size_t index = 0; index < overloads().size(); index++)
        if (stays || overloads()[index].enabled)
            take_over(*aten, index);
    library = aten.release();
}

} // namespace

void fatwood::stay_installed() {
    stays = true;
    install();
}

// Enables exactly the overloads with these indices. Returns null, or what went wrong.
FW_API const char *fatwood_take_over(const size_t *indices, size_t count) {
    for (Overload &overload : overloads())
        overload.enabled = false;
    for (size_t i = 0; i < count; i++)
        overloads()[indices[i]].enabled = true;
    return fatwood::what_went_wrong(install);
}

FW_API uint64_t fatwood_calls(size_t index, int tier) { return overloads()[index].calls[tier]; }

// The first overload from this one on that has been called, or the number of overloads.
FW_API size_t fatwood_next_called(size_t index) {
    const auto is_zero = [](const std::atomic<uint64_t> &calls) { return calls == 0; };
    while (index < overloads().size() &&
           std::all_of(overloads()[index].calls.begin(), overloads()[index].calls.end(), is_zero))
        index++;
    return index;
}

FW_API void fatwood_reset_calls() {
    for (Overload &overload : overloads())
        for (std::atomic<uint64_t> &calls : overload.calls)
            calls.store(0, std::memory_order_relaxed);
}
