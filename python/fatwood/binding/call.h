// Running one call from PyTorch by name: planning it, making its outputs, and lending it threads.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/native/Resize.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DefaultDtype.h>
#include <torch/csrc/stable/c/shim.h>
#include <torch/headeronly/version.h>

#include <memory>
#include <vector>

#include "arguments.h"

namespace fatwood {

// FW_TIER_DEFAULT runs nothing, so it stands for PyTorch's own kernel.
inline constexpr fw_tier torch_tier = FW_TIER_DEFAULT;

// What an overload's schema says of its arguments. Those that it writes are consecutive.
struct Form {
    size_t first_written = 0, written = 0;
    bool resizes = false; // They are `out=` arguments.

    bool writes(size_t index) const { return index - first_written < written; }
};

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
    // Running a worker again does only the tasks that are still unclaimed.
    if (torch_parallel_for(0, workers, 1, run_range, &task) != 0)
        run_range(0, workers, &task);
}

inline fw_runner torch_runner() {
    uint32_t threads = 1;
    torch_get_num_threads(&threads);
    return {run_on_torch_threads, nullptr, static_cast<int>(threads)};
}

inline at::IntArrayRef sizes_of(const fw_tensor &tensor) {
    return {tensor.sizes, tensor.sizes + tensor.rank};
}
inline at::IntArrayRef strides_of(const fw_tensor &tensor) {
    return {tensor.strides, tensor.strides + tensor.rank};
}

inline at::TensorBase allocate(const fw_tensor &wanted) {
    bool contiguous = true;
    for (int64_t axis = wanted.rank - 1, stride = 1; axis >= 0; stride *= wanted.sizes[axis--])
        contiguous &= wanted.strides[axis] == stride && stride > 0;
    const at::ScalarType type = scalar_types[wanted.dtype];
    return contiguous ? at::detail::empty_cpu(sizes_of(wanted), type) // It is the quicker.
                      : at::detail::empty_strided_cpu(sizes_of(wanted), strides_of(wanted), type);
}

// Raises the latest refusal if PyTorch's kernel cannot be trusted to refuse the call too.
inline void raise_unless_safe() {
    TORCH_CHECK_VALUE(fw_last_exception() != FW_EXCEPTION_VALUE, fw_last_error());
    TORCH_CHECK(fw_last_exception() == FW_EXCEPTION_NONE, fw_last_error());
}

class Call {
  public:
    Call(const char *name, const Form &form) : name(name), form(form) {}

    Arguments arguments;
    c10::SmallVector<at::Tensor, 2> made; // A functional form's results.

    // Returns the tier that ran the call, or torch_tier if fatwood declines it.
    [[gnu::noinline]] fw_tier run() {
        if (arguments.valid() && attempt() == FW_ERROR_OVERLAP) {
            separate_inputs();
            attempt();
        }
        for (size_t i = 0; i < arguments.size() && tier == torch_tier; i++)
            arguments.check_storage(i);
        return tier;
    }

  private:
    bool is_also_read(const at::Tensor &output) const {
        for (size_t i = 0; i < arguments.size(); i++)
            if (arguments.tensor(i) && !form.writes(i) && arguments.tensor(i)->is_same(output))
                return true;
        return false;
    }

    // Being right outranks being quick, and stock mishandles some overlap.
    bool may_overlap() const {
        for (size_t output = form.first_written; form.writes(output); output++)
            for (size_t i = 0; i < arguments.size(); i++)
                if (const at::Tensor *other = arguments.tensor(i))
                    if (!other->is_same(*arguments.tensor(output)) &&
                        other->is_alias_of(*arguments.tensor(output)))
                        return true;
        return !copies.empty();
    }

    // Raises where stock would.
    void check_overlap(const at::Tensor &output) const {
        at::assert_no_internal_overlap(output);
        for (size_t i = 0; i < arguments.size(); i++)
            if (arguments.tensor(i))
                at::assert_no_partial_overlap(output, *arguments.tensor(i));
    }

    // Stock's check misses overlap between views that are not dense, and its result then depends on
    // the order of its loop. Reading from copies gives the result that the formula means.
    void separate_inputs() {
        for (size_t i = 0; i < form.written; i++)
            check_overlap(*arguments.tensor(form.first_written + i));
        copies.resize(arguments.size());
        for (size_t i = 0; i < arguments.size(); i++) {
            const at::Tensor *tensor = arguments.tensor(i);
            if (tensor && !form.writes(i) && !tensor->unsafeGetTensorImpl()->is_wrapped_number())
                tensor = &(copies[i] = tensor->clone());
            // An output is described again too, as it may have been resized.
            if (tensor)
                arguments.set(i, *tensor);
        }
    }

    void prepare_output(size_t index, const fw_tensor &wanted) {
        if (form.written == 0) {
            made.push_back(wanted.flags & FW_TENSOR_ABSENT ? at::TensorBase() : allocate(wanted));
            return;
        }
        const at::Tensor &given = *arguments.tensor(form.first_written + index);
        arguments.check_storage(form.first_written + index);
        if (form.resizes && given.sizes() != sizes_of(wanted)) {
            check_overlap(given);
            if (wanted.flags & FW_TENSOR_RESIZED_QUIETLY)
                given.unsafeGetTensorImpl()->set_sizes_contiguous({0});
            at::native::resize_output(given, sizes_of(wanted));
            given.unsafeGetTensorImpl()->set_sizes_and_strides(sizes_of(wanted),
                                                               strides_of(wanted));
        }
        given.mutable_data_ptr(); // Ends copy-on-write.
    }

    fw_status execute(const fw_plan *plan) {
        // Outputs first, since preparing one may move the data of an input that it aliases.
        for (size_t i = 0; const fw_tensor *wanted = fw_plan_output(plan, i); i++)
            prepare_output(i, *wanted);
        c10::SmallVector<void *, Arguments::capacity> data;
        for (size_t i = 0; i < arguments.size(); i++)
            if (arguments.tensor(i))
                data.push_back(arguments.data_of(i));
        for (const at::Tensor &result : made)
            data.push_back(result.defined() ? result.mutable_data_ptr() : nullptr);

        const fw_runner threads = fw_plan_max_threads(plan) > 1 ? torch_runner() : fw_runner{};
        const size_t size = fw_plan_workspace_size(plan, &threads);
        alignas(64) std::array<char, 4096> nearby;
        if (size <= nearby.size())
            return fw_plan_run(plan, data.data(), data.size(), nearby.data(), size, &threads);
        const c10::DataPtr workspace = c10::GetCPUAllocator()->allocate(size);
        return fw_plan_run(plan, data.data(), data.size(), workspace.get(), size, &threads);
    }

    fw_status attempt() {
        for (size_t i = form.first_written; form.resizes && form.writes(i); i++)
            if (!is_also_read(*arguments.tensor(i)))
                arguments.allow_resize(i);
        std::array<char, FW_PLAN_STORAGE> storage;
        const fw_options options{FW_TIER_DEFAULT, to_dtype(c10::get_default_dtype_as_scalartype()),
                                 storage.data(), storage.size(),
                                 TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR};
        fw_plan *plan = nullptr;
        if (fw_plan_create(name, arguments.data(), arguments.size(), &options, &plan) != FW_OK)
            raise_unless_safe();
        const std::unique_ptr<fw_plan, void (*)(fw_plan *)> owner(plan, fw_plan_destroy);
        if (!plan || (fw_plan_prefers_torch(plan) && !may_overlap()))
            return FW_ERROR_NOT_SUPPORTED;
        const fw_status status = execute(plan);
        if (status == FW_OK)
            tier = fw_plan_tier(plan);
        else
            raise_unless_safe();
        return status;
    }

    const char *name;
    const Form &form;
    std::vector<at::Tensor> copies; // Of the inputs, if they overlap an output.
    fw_tier tier = torch_tier;
};

} // namespace fatwood
