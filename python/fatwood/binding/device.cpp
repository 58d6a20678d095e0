// Making torch.device("fatwood") exist. Python calls the functions here through ctypes.
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_fused_sdp_choice_native.h>

#include <deque>

#include "allocator.h"
#include "device/autocast.h"
#include "device/metadata.h"
#if FATWOOD_DISTRIBUTED
#include "device/collectives.h"
#endif

namespace {

using namespace fatwood;

struct Hooks final : at::PrivateUse1HooksInterface {
    bool isBuilt() const override { return true; }
    bool isAvailable() const override { return true; }
    bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }

    c10::DeviceIndex deviceCount() const override { return Guard().deviceCount(); }
    c10::DeviceIndex getCurrentDevice() const override { return current_device; }
    void setCurrentDevice(c10::DeviceIndex index) const override { exchangeDevice(index); }
    c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex index) const override {
        return exchangeDevice(index);
    }
    c10::DeviceIndex exchangeDevice(c10::DeviceIndex index) const override {
        return Guard().exchangeDevice({device_type, index}).index();
    }

    const at::Generator &getDefaultGenerator(c10::DeviceIndex index) const override {
        return default_generator({device_type, index});
    }
    at::Generator getNewGenerator(c10::DeviceIndex index) const override {
        return at::make_generator<Generator>(resolve({device_type, index}),
                                             at::detail::createCPUGenerator());
    }

    at::Allocator *getPinnedMemoryAllocator() const override { return &PinnedAllocator::get(); }
    bool isPinnedPtr(const void *data) const override { return PinnedAllocator::get().owns(data); }
    void resizePrivateUse1Bytes(const c10::Storage &storage, size_t bytes) const override {
        resize_storage(storage, bytes);
    }
};

// Nothing here is ever destroyed, since PyTorch cannot forget a device.
struct Routes {
    static Routes &get() {
        static auto *routes = new Routes;
        return *routes;
    }

    Route &of(const c10::OperatorHandle &op, Overload *overload = nullptr) {
        const std::lock_guard lock(mutex);
        Route *&route = by_name[op.operator_name()];
        route = route ? route : &all.emplace_back(op.schema(), overload);
        return *route;
    }

    std::mutex mutex;
    std::deque<Route> all;
    std::unordered_map<c10::OperatorName, Route *> by_name;
};

struct RoutedKernel final : c10::OperatorKernel {
    explicit RoutedKernel(Route &route) : route(route) {}
    void operator()(const c10::OperatorHandle &op, c10::DispatchKeySet keys, c10::Stack *stack) {
        route.run(op, keys, stack);
    }
    Route &route;
};

// For the operators of other libraries, and fatwood's own.
void route_any(const c10::OperatorHandle &op, c10::DispatchKeySet keys, c10::Stack *stack) {
    Routes::get().of(op).run(op, keys, stack);
}

// CUDA's histc takes integers, and programs expect that of any device but the CPU.
void count_in_bins(const c10::OperatorHandle &op, c10::DispatchKeySet keys, c10::Stack *stack) {
    c10::IValue &input = std::span(*stack).last(op.schema().arguments().size())[0];
    const at::ScalarType type = input.toTensor().scalar_type();
    if (!c10::isIntegralType(type, false))
        return route_any(op, keys, stack);
    input = input.toTensor().to(at::kDouble);
    route_any(op, keys, stack);
    stack->back() = stack->back().toTensor().to(type);
}

torch::Library &library_for(const char *space, std::optional<c10::DispatchKey> key) {
    static auto *libraries = new std::deque<torch::Library>;
    return libraries->emplace_back(torch::Library::IMPL, space, key, __FILE__, __LINE__);
}

template <auto function> torch::CppFunction boxed() {
    return torch::CppFunction::makeFromBoxedFunction<function>();
}

// What an operator with a kernel for the CPU does on the device, unless it is routed.
std::optional<torch::CppFunction> special_kernel(const std::string &name,
                                                 const c10::FunctionSchema &schema) {
    if (name == "empty.memory_format")
        return torch::CppFunction(TORCH_FN(empty));
    if (name == "empty_strided")
        return torch::CppFunction(TORCH_FN(empty_strided));
    if (name == "set_")
        return torch::CppFunction(TORCH_FN(forget_storage));
    if (name == "resize_")
        return boxed<resize>();
    if (name == "set_.source_Storage_storage_offset")
        return boxed<set_storage>();
    if (name == "histc")
        return boxed<count_in_bins>();
    // Dropout's kernel is a few other operators, which then draw from the device's generator.
    if (is_view(schema) || name.starts_with("set_.") || name == "is_set_to" ||
        name == "native_dropout")
        return boxed<run_as_it_is>();
    return std::nullopt;
}

void route_aten(const c10::OperatorHandle &op, const std::string &name, Overload *overload) {
    using c10::DispatchKey;
    static torch::Library &aten = library_for("aten", std::nullopt);
    const c10::FunctionSchema &schema = op.schema();
    for (const DispatchKey kind : tensor_kinds) {
        const bool dense = kind == DispatchKey::Dense;
        // The other operators are made of these.
        if (!op.hasKernelForDispatchKey(key_on(c10::kCPU, kind)) &&
            !(dense && picks_parts_by_device(schema)) &&
            !(kind == DispatchKey::Quantized && name == "copy_"))
            continue;
        Route &route = Routes::get().of(op, overload);
        std::optional<torch::CppFunction> kernel;
        if (dense)
            kernel = special_kernel(name, schema);
        else if (is_view(schema) || serves_any_device(name, kind))
            kernel = boxed<run_as_it_is>();
        aten.impl(name.c_str(), key_on(device_type, kind),
                  kernel ? std::move(*kernel)
                         : torch::CppFunction::makeFromBoxedFunctor(
                               std::make_unique<RoutedKernel>(route)));
    }
}

void route_collective([[maybe_unused]] const c10::OperatorHandle &op) {
#if FATWOOD_DISTRIBUTED
    using c10::DispatchKey;
    static torch::Library &library = library_for("c10d", std::nullopt);
    if (!op.hasKernelForDispatchKey(DispatchKey::PrivateUse1) || op.schema().returns().empty())
        return;
    // The dense one is last, since it replaces the kernel that both call.
    for (const DispatchKey key : {DispatchKey::SparsePrivateUse1, DispatchKey::PrivateUse1})
        library.impl(
            c10::toString(op.operator_name()).c_str(), key,
            torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Collective>(
                op.schema().name(), op.getComputedKernelForDispatchKey(DispatchKey::PrivateUse1))));
#endif
}

void register_operators() {
    using c10::DispatchKey;
    torch::Library &aten = library_for("aten", DispatchKey::PrivateUse1),
                   &autocast = library_for("aten", DispatchKey::AutocastPrivateUse1);
    std::unordered_map<std::string_view, Overload *> own;
    for (Overload &overload : overloads())
        own.emplace(overload.name, &overload);
    for (const c10::OperatorName &whole : c10::Dispatcher::singleton().getAllOpNames()) {
        const auto op = c10::Dispatcher::singleton().findSchema(whole);
        if (!op)
            continue;
        const std::string full = c10::toString(whole);
        if (const auto fused = own.find(full); fused != own.end())
            Routes::get().of(*op, fused->second);
        if (full.starts_with("c10d::"))
            route_collective(*op);
        if (!full.starts_with("aten::"))
            continue;
        const std::string base = whole.name.substr(std::strlen("aten::")),
                          name = full.substr(std::strlen("aten::"));
        if (op->hasKernelForDispatchKey(DispatchKey::AutocastCPU))
            autocast.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunctor(
                                            std::make_unique<AutocastKernel>(base)));
        const auto overload = own.find(name);
        route_aten(*op, name, overload == own.end() ? nullptr : overload->second);
    }
    aten.impl("record_stream", [](at::Tensor & /*self*/, c10::Stream /*stream*/) {});
    aten.impl("_has_compatible_shallow_copy_type", can_swap_data);
    library_for("aten", DispatchKey::AutogradPrivateUse1)
        .impl("_has_compatible_shallow_copy_type", can_swap_data);
    for (const DispatchKey kind : tensor_kinds)
        library_for("_", key_on(device_type, kind)).fallback(boxed<route_any>());
    library_for("_", DispatchKey::AutocastPrivateUse1)
        .fallback(torch::CppFunction::makeFallthrough());
    // Attention is fused wherever it would be on the CPU. The choice reads no data.
    at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(
        at::native::_fused_sdp_choice_cpp);
}

void refuse_on_cpu(const c10::OperatorHandle &op, c10::Stack * /*stack*/) {
    TORCH_CHECK_NOT_IMPLEMENTED(false, op.operator_name(), " has no kernel of PyTorch's for the ",
                                "CPU. fatwood's takes real floats, on its device or when enabled");
}

} // namespace

// PyTorch expects the fused cells and SyncBatchNorm's steps of every device, but has no CPU kernels
// for fatwood's to replace and fall back on. These stand in, and raise what the dispatcher would.
TORCH_LIBRARY_IMPL(aten, CPU, library) {
    for (const char *name :
         {"_thnn_fused_lstm_cell", "_thnn_fused_lstm_cell_backward_impl", "_thnn_fused_gru_cell",
          "_thnn_fused_gru_cell_backward", "batch_norm_stats", "batch_norm_elemt",
          "batch_norm_elemt.out", "batch_norm_gather_stats_with_counts",
          "batch_norm_backward_reduce", "batch_norm_backward_elemt"}) {
        const auto op = c10::Dispatcher::singleton().findOp(
            torch::jit::parseName(std::string("aten::") + name));
        if (op && !op->hasComputedKernelForDispatchKey(c10::DispatchKey::CPU))
            library.impl(name, boxed<refuse_on_cpu>());
    }
}

// `path` is null for the built-in back end. `is_alone` says that there is no GPU, which would start
// autograd's threads anyway. Returns null, or what went wrong.
FW_API const char *fatwood_register_device(const char *path, int fallback, bool is_alone) {
    return what_went_wrong([&] {
        TORCH_CHECK(!at::isPrivateUse1HooksRegistered(),
                    "another library has taken PyTorch's one slot for a device");
        if (path)
            check_device(fw_accelerator_open(path, &accelerator));
        on_fallback = static_cast<Fallback>(fallback);
        take_over_all();
        install_allocator();
        keep_backward_on_this_thread();
        if (is_alone)
            DeviceThreads::start();
        static const auto *guard = new Guard;
        static auto *hooks = new Hooks;
        const c10::impl::DeviceGuardImplRegistrar registrar(device_type, guard);
        c10::SetAllocator(device_type, &DeviceAllocator::get());
        at::RegisterPrivateUse1HooksInterface(hooks);
        register_operators();
    });
}

FW_API const char *fatwood_back_end_name() { return fw_accelerator_name(accelerator); }
FW_API bool fatwood_back_end_has(const char *name) {
    return fw_accelerator_has_kernel(accelerator, name);
}
FW_API const char *fatwood_unplanned_kernel(size_t index) {
    return index < unplanned_kernels().size() ? unplanned_kernels()[index].text.c_str() : nullptr;
}
FW_API int fatwood_device_count() { return device_count(); }

FW_API void fatwood_set_default_generator(c10::GeneratorImpl *generator) {
    default_generator(generator->device()) =
        at::Generator(c10::intrusive_ptr<c10::GeneratorImpl>::reclaim_copy(generator));
}

// Gives the name of the first operator from `*index` on that has counted any calls, or null. Its
// counts, on the back end and in PyTorch, are put in `calls`, and `*index` moves past it.
FW_API const char *fatwood_next_routed(size_t *index, uint64_t *calls) {
    Routes &routes = Routes::get();
    const std::lock_guard lock(routes.mutex);
    while (*index < routes.all.size()) {
        const Route &route = routes.all[(*index)++];
        calls[0] = route.on_back_end;
        calls[1] = route.on_torch;
        if (calls[0] || calls[1])
            return route.name.c_str();
    }
    return nullptr;
}

FW_API void fatwood_reset_routed() {
    const std::lock_guard lock(Routes::get().mutex);
    for (Route &route : Routes::get().all)
        route.on_back_end = route.on_torch = 0;
}
