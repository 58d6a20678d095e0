// The one boxed kernel. It turns PyTorch's argument stack into a call by name, and hands what
// fatwood declines, invalid calls included, to the kernel that it replaced.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/Resize.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DefaultDtype.h>
#include <torch/csrc/stable/c/shim.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <span>

#include "describe.h"

namespace fatwood {

// Calls per fw_tier. FW_TIER_DEFAULT runs nothing, so its place counts PyTorch's.
using Counters = std::array<std::atomic<uint64_t>, FW_TIER_COUNT>;
inline constexpr fw_tier torch_tier = FW_TIER_DEFAULT;

inline void run_on_torch_threads(void * /*context*/, int workers, fw_work *work, void *job) {
    struct Task {
        fw_work *work;
        void *job;
    } task{work, job};
    const auto run_range = [](int64_t begin, int64_t end, void *context) {
        const Task &shared = *static_cast<Task *>(context);
        for (int64_t worker = begin; worker < end; worker++)
            shared.work(shared.job, static_cast<int>(worker));
    };
    torch_parallel_for(0, workers, 1, run_range, &task);
}

inline fw_runner torch_runner() {
    uint32_t threads = 1;
    torch_get_num_threads(&threads);
    return {run_on_torch_threads, nullptr, static_cast<int>(threads)};
}

inline at::IntArrayRef sizes_of(const fw_tensor &tensor) { return {tensor.sizes, tensor.sizes + tensor.rank}; }
inline at::IntArrayRef strides_of(const fw_tensor &tensor) { return {tensor.strides, tensor.strides + tensor.rank}; }

class Kernel final : public c10::OperatorKernel {
  public:
    Kernel(const char *name, const c10::OperatorHandle &op, Counters &counters)
        : name(name), counters(counters), stock(op.getComputedKernelForDispatchKey(c10::DispatchKey::CPU)) {
        for (const c10::Argument &argument : op.schema().arguments()) {
            if (argument.alias_info() && argument.alias_info()->isWrite()) {
                written.push_back(arity);
                resizes = argument.is_out();
            }
            arity++;
        }
    }

    void operator()(const c10::OperatorHandle &op, c10::DispatchKeySet keys, c10::Stack *stack) {
        // Another thread may call disable() meanwhile.
        const auto alive = c10::intrusive_ptr<Kernel>::reclaim_copy(this);
        const Values values(stack->data() + stack->size() - arity, arity);
        Results results;
        fw_tier tier = torch_tier;
        if (run(values, results, tier) == FW_ERROR_OVERLAP) {
            separate_inputs(values);
            run(values, results, tier);
        }
        counters[tier].fetch_add(1, std::memory_order_relaxed);
        if (tier == torch_tier) {
            stock.callBoxed(op, keys, stack);
            return;
        }
        torch::jit::drop(*stack, arity);
        for (at::Tensor &result : results)
            stack->emplace_back(std::move(result));
    }

  private:
    using Values = std::span<c10::IValue>;
    using Results = c10::SmallVector<at::Tensor, 2>;

    bool is_written(size_t index) const { return std::find(written.begin(), written.end(), index) != written.end(); }

    bool is_also_read(Values values, const at::Tensor &output) const {
        for (size_t i = 0; i < arity; i++)
            if (values[i].isTensor() && !is_written(i) && values[i].toTensor().is_same(output))
                return true;
        return false;
    }

    // Raises where stock would.
    void check_overlap(Values values, const at::Tensor &output) const {
        at::assert_no_internal_overlap(output);
        for (const c10::IValue &value : values)
            if (value.isTensor())
                at::assert_no_partial_overlap(output, value.toTensor());
    }

    // Stock's check misses overlap between views that are not dense, and its result then depends on
    // the order of its loop. Reading from copies gives the result that the formula means.
    void separate_inputs(Values values) const {
        for (const size_t index : written)
            check_overlap(values, values[index].toTensor());
        for (size_t i = 0; i < arity; i++)
            if (values[i].isTensor() && !is_written(i) && !values[i].toTensor().unsafeGetTensorImpl()->is_wrapped_number())
                values[i] = values[i].toTensor().clone();
    }

    at::Tensor make_output(Values values, size_t index, const fw_tensor &wanted) const {
        if (written.empty())
            return at::detail::empty_strided_cpu(sizes_of(wanted), strides_of(wanted), scalar_types[wanted.dtype]);
        const at::Tensor &given = values[written[index]].toTensor();
        if (given.sizes() != sizes_of(wanted)) {
            check_overlap(values, given);
            at::native::resize_output(given, sizes_of(wanted));
            given.unsafeGetTensorImpl()->set_sizes_and_strides(sizes_of(wanted), strides_of(wanted));
        }
        return given;
    }

    // Sets `tier` only if fatwood has run the call.
    fw_status run(Values values, Results &results, fw_tier &tier) const {
        Arguments arguments;
        if (!arguments.read({values.data(), values.size()}))
            return FW_ERROR_NOT_SUPPORTED;
        for (const size_t index : written)
            if (resizes && !is_also_read(values, values[index].toTensor()))
                arguments.allow_resize(index);
        const fw_options options{FW_TIER_DEFAULT, to_dtype(c10::get_default_dtype_as_scalartype())};
        fw_plan *plan = nullptr;
        fw_plan_create(name, arguments.data(), arguments.size(), &options, &plan);
        const std::unique_ptr<fw_plan, void (*)(fw_plan *)> owner(plan, fw_plan_destroy);
        if (!plan || fw_plan_prefers_torch(plan))
            return FW_ERROR_NOT_SUPPORTED;

        // Outputs first: resizing one, or ending its copy-on-write, may move an input's data too.
        results.clear();
        for (size_t i = 0; const fw_tensor *wanted = fw_plan_output(plan, i); i++)
            results.emplace_back(make_output(values, i, *wanted)).mutable_data_ptr();
        c10::SmallVector<void *, Arguments::capacity> data;
        for (const c10::IValue &value : values)
            if (value.isTensor())
                data.push_back(const_cast<void *>(value.toTensor().const_data_ptr()));
        for (size_t i = written.size(); i < results.size(); i++)
            data.push_back(results[i].mutable_data_ptr());

        const fw_runner runner = torch_runner();
        const size_t size = fw_plan_workspace_size(plan, &runner);
        const c10::DataPtr workspace = size ? c10::GetCPUAllocator()->allocate(size) : c10::DataPtr();
        const fw_status status = fw_plan_run(plan, data.data(), data.size(), workspace.get(), size, &runner);
        if (status == FW_OK)
            tier = fw_plan_tier(plan);
        return status;
    }

    const char *name;
    Counters &counters;
    const c10::SafeKernelFunction stock;
    size_t arity = 0;
    c10::SmallVector<size_t, 2> written; // The arguments that are outputs.
    bool resizes = false;
};

} // namespace fatwood
