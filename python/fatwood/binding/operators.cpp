// Taking over PyTorch's operators, switching them on and off, and counting their calls.
// Python calls the functions here through ctypes, one thread at a time.
#include "allocator.h"
#include "composites.h"
#include "graph/run.h"
#include "observe/check.h"
#include "observe/profile.h"
#include "own.h"

namespace {

using fatwood::Overload;

size_t count_overloads() {
    size_t count = 0;
    while (fw_operator_name(count))
        count++;
    return count;
}

// The CPU, or CUDA. Never destroyed, because operators may be called during exit.
struct Side {
    std::vector<Overload> overloads = std::vector<Overload>(count_overloads());
    c10::DispatchKey key = c10::DispatchKey::CPU;
    const fatwood::CudaBackEnd *cuda = nullptr;
    std::optional<torch::Library> aten;
};

Side &side_of(bool on_cuda) {
    static auto *sides = new std::array<Side, 2>;
    return (*sides)[on_cuda];
}

fatwood::Form form_of(const c10::FunctionSchema &schema) {
    const std::vector<c10::Argument> &arguments = schema.arguments();
    fatwood::Form form;
    for (size_t i = 0; i < arguments.size(); i++) {
        const bool out = arguments[i].is_out();
        if (out || (i == 0 && fatwood::is_written(arguments[i])))
            form.first_output = i - form.outputs++;
        form.resizes |= out;
        form.kinds.push_back(fatwood::kind_of(arguments[i]));
    }
    form.fills = form.resizes || schema.name() == "aten::copy_" || schema.name() == "aten::fill_" ||
                 schema.name() == "aten::zero_";
    // Stock's fused optimizers leave the version counters alone.
    form.bumps_versions = schema.name().starts_with("aten::_foreach_");
    return form;
}

// The dispatcher records only the file that registered a kernel. PyTorch generates its own, such as
// ATen/RegisterCPU_0.cpp, and the binding has some for the device.
bool is_the_programs(const c10::SafeKernelFunction &kernel) {
    const std::string_view file = __FILE__, binding = file.substr(0, file.rfind('/'));
    return kernel.debug().find("ATen/Register") == std::string::npos &&
           kernel.debug().find(binding) == std::string::npos;
}

// A kernel is installed once and for good: removing it would crash a thread that is calling it. So
// one that the program registers later stays above it.
void take_over(Side &side, size_t index) {
    Overload &overload = side.overloads[index];
    if (overload.stock || !overload.form.has_stock)
        return;
    const c10::OperatorHandle op =
        fatwood::find_operator(std::string("aten::") + fw_operator_name(index));
    if (!overload.name) {
        overload.name = fw_operator_name(index);
        overload.form = form_of(op.schema());
        overload.form.scale = fw_scale_argument(overload.name);
        overload.key = side.key;
        overload.cuda = side.cuda;
        // A forced tier runs every call.
        const char *forced = std::getenv("FATWOOD_ISA");
        if (!side.cuda && fatwood::has_short_cut(overload.name) && !(forced && *forced))
            fw_default_tier(&overload.moving_tier);
        overload.composite = !op.hasKernelForDispatchKey(side.key);
    }
    c10::SafeKernelFunction stock = op.getComputedKernelForDispatchKey(side.key);
    if (is_the_programs(stock))
        return;
    overload.stock = new c10::SafeKernelFunction(std::move(stock));
    if (!side.aten)
        side.aten.emplace(torch::Library::IMPL, "aten", side.key, __FILE__, __LINE__);
    if (fatwood::watching == fatwood::Watch::check && !side.cuda)
        fatwood::bind_boxed<fatwood::Check::run>(*side.aten, overload);
    else
        fatwood::bind(*side.aten, overload, op.schema());
}

void bind_own_operators(Side &side) {
    for (size_t index = 0; index < side.overloads.size(); index++) {
        Overload &overload = side.overloads[index];
        if (!std::string_view(fw_operator_name(index)).starts_with("fatwood::"))
            continue;
        overload.name = fw_operator_name(index);
        overload.key = side.key;
        overload.cuda = side.cuda;
        if (fw_operator_schema(index) &&
            (!side.cuda || fw_accelerator_has_kernel(side.cuda->accelerator, overload.name))) {
            const c10::OperatorHandle op = fatwood::find_operator(overload.name);
            overload.form = form_of(op.schema());
            fatwood::bind_own(overload, op);
        }
        overload.form.has_stock = false;
    }
}

} // namespace

std::vector<Overload> &fatwood::overloads() { return side_of(false).overloads; }

void fatwood::note_for_check(std::string_view overload) {
    Check::skip(c10::str(overload.starts_with("fatwood::") ? "" : "aten::", overload));
}

void fatwood::take_over_all() {
    for (size_t index = 0; index < overloads().size(); index++)
        take_over(side_of(false), index);
}

// Gives kernels to fatwood's own operators, once Python has defined them and their autograd.
// Returns null, or what went wrong.
FW_API const char *fatwood_bind_own() {
    return fatwood::what_went_wrong([] {
        fatwood::define_graph_operators();
        bind_own_operators(side_of(false));
    });
}

// Switches the takeover of a composite operator, for the CPU or the fatwood device. Returns null,
// or what went wrong.
FW_API const char *fatwood_take_over_composite(const char *name, const char *twin, bool enabled,
                                               bool on_device) {
    using Key = c10::DispatchKey;
    using fatwood::Composite;
    static auto *composites = new std::map<std::pair<std::string, Key>, Composite *>;
    return fatwood::what_went_wrong([&] {
        const c10::OperatorHandle op = fatwood::find_operator(name);
        for (const Key key : {Composite::implicit, Key::SparseCPU, Key::SparseCsrCPU}) {
            Composite *&composite = (*composites)[{name, key}];
            if (!composite && enabled && op.hasKernelForDispatchKey(key)) {
                c10::SafeKernelFunction stock =
                    op.getComputedKernelForDispatchKey(key == Composite::implicit ? Key::CPU : key);
                if (!is_the_programs(stock))
                    composite = Composite::install(name, key, std::move(stock), twin);
            }
            if (composite)
                (on_device ? composite->serves_device : composite->enabled) = enabled;
        }
    });
}

// Enables exactly the overloads with these indices. Returns null, or what went wrong.
FW_API const char *fatwood_take_over(bool on_cuda, const size_t *indices, size_t count) {
    Side &side = side_of(on_cuda);
    std::vector<bool> chosen(side.overloads.size());
    const char *error = fatwood::what_went_wrong([&] {
        for (const size_t index : std::span(indices, count)) {
            take_over(side, index);
            chosen[index] = true;
        }
    });
    for (size_t index = 0; index < chosen.size(); index++)
        side.overloads[index].enabled = chosen[index] && !error;
    return error;
}

// For benchmarks alone: no other thread may be calling an operator.
FW_API void fatwood_remove_kernels(bool on_cuda) {
    side_of(on_cuda).aten.reset();
    for (Overload &overload : side_of(on_cuda).overloads)
        delete overload.stock.exchange(nullptr);
}

FW_API void fatwood_watch_forks(bool inherited_torch) { fatwood::watch_forks(inherited_torch); }

FW_API const char *
fatwood_open_cuda(const char *path, const char *device,
                  decltype(fatwood::CudaBackEnd::get_stream) get_stream,
                  decltype(fatwood::CudaBackEnd::torch_is_faster) torch_is_faster) {
    return fatwood::what_went_wrong([&] {
        fatwood::CudaBackEnd cuda{nullptr, c10::Device(device).type(), get_stream, torch_is_faster};
        fatwood::check_device(fw_accelerator_open(path, &cuda.accelerator));
        side_of(true).key =
            c10::computeDispatchKey(at::kFloat, at::kStrided, c10::Device(cuda.type));
        side_of(true).cuda = new fatwood::CudaBackEnd(cuda);
        bind_own_operators(side_of(true));
    });
}

FW_API bool fatwood_cuda_has(const char *name) {
    return fw_accelerator_has_kernel(side_of(true).cuda->accelerator, name);
}

// Gives the first overload from this one on that has been called, or the number of overloads. Its
// counts are put in `calls`, by tier.
FW_API size_t fatwood_next_called(bool on_cuda, size_t index, uint64_t *calls) {
    const std::vector<Overload> &overloads = side_of(on_cuda).overloads;
    for (; index < overloads.size(); index++) {
        std::copy(overloads[index].calls.begin(), overloads[index].calls.end(), calls);
        if (std::any_of(calls, calls + FW_TIER_COUNT, [](uint64_t count) { return count > 0; }))
            break;
    }
    return index;
}

// It takes over the graph.
FW_API void *fatwood_adopt_graph(fw_graph *graph) { return new fatwood::Graph(graph); }

FW_API void fatwood_destroy_graph(fatwood::Graph *graph) { delete graph; }

FW_API void fatwood_forget_weights(fatwood::Graph *graph, const c10::StorageImpl *storage) {
    graph->forget(storage);
}

FW_API void fatwood_report_nodes(fatwood::NodeCounts::Report *each) {
    fatwood::NodeCounts::report(each);
}

FW_API void fatwood_reset_calls() {
    fatwood::NodeCounts::reset();
    for (const bool on_cuda : {false, true})
        for (Overload &overload : side_of(on_cuda).overloads)
            for (std::atomic<uint64_t> &calls : overload.calls)
                calls.store(0, std::memory_order_relaxed);
}

FW_API void fatwood_use_pool(bool use) {
    if (use)
        fatwood::install_allocator();
    fatwood::pooling = use;
}

FW_API void fatwood_watch(fatwood::Watch watch) {
    fatwood::watching = watch;
    if (watch == fatwood::Watch::profile)
        fatwood::Profile::start();
}

FW_API bool fatwood_compare(bool on) { return fatwood::Check::compare(on); }

FW_API void fatwood_restart_profile(double delay) { fatwood::Profile::restart(delay); }

FW_API void fatwood_report_profile(fatwood::Profile::Report *each, double *wall, double *busy) {
    fatwood::Profile::report(each, wall, busy);
}

FW_API void fatwood_report_check(fatwood::Check::Report *each,
                                 fatwood::Check::ReportSkipped *each_skipped) {
    fatwood::Check::report(each, each_skipped);
}
