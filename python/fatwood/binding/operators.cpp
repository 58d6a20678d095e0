// Taking over PyTorch's CPU operators, giving them back, and counting their calls.
// Python calls the functions here through ctypes, one thread at a time.
#include <torch/library.h>

#include <string>
#include <vector>

#include "kernel.h"

namespace {

// Never destroyed, here or below, because operators may still be called during exit.
std::vector<fatwood::Counters> &counters() {
    static auto *all = [] {
        size_t count = 0;
        while (fw_operator_name(count))
            count++;
        return new std::vector<fatwood::Counters>(count);
    }();
    return *all;
}

torch::Library *library = nullptr;

// Replacing a kernel is our purpose, so PyTorch's warning about it is no news.
struct Silence final : c10::WarningHandler {
    void process(const c10::Warning & /*warning*/) override {}
};

void take_over(torch::Library &aten, size_t index) {
    const char *name = fw_operator_name(index);
    const auto op = c10::Dispatcher::singleton().findOp(torch::jit::parseName(std::string("aten::") + name));
    TORCH_CHECK(op, "this PyTorch has no operator aten::", name);
    aten.impl(name, torch::CppFunction::makeFromBoxedFunctor(std::make_unique<fatwood::Kernel>(name, *op, counters()[index])));
}

} // namespace

// Takes over exactly the overloads with these indices. Returns null, or what went wrong.
FW_API const char *fatwood_take_over(const size_t *indices, size_t count) {
    Silence silence;
    const c10::WarningUtils::WarningHandlerGuard guard(&silence);
    delete std::exchange(library, nullptr);
    try {
        auto aten = std::make_unique<torch::Library>(torch::Library::IMPL, "aten", c10::DispatchKey::CPU, __FILE__, __LINE__);
        for (size_t i = 0; i < count; i++)
            take_over(*aten, indices[i]);
        library = aten.release();
        return nullptr;
    } catch (const std::exception &error) {
        fw_set_error(FW_ERROR_INTERNAL, "%s", error.what());
        return fw_last_error();
    }
}

FW_API uint64_t fatwood_calls(size_t index, int tier) { return counters()[index][tier]; }

FW_API void fatwood_reset_calls() {
    for (fatwood::Counters &tiers : counters())
        for (std::atomic<uint64_t> &calls : tiers)
            calls = 0;
}
