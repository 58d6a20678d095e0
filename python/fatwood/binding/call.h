// Running one call from PyTorch by name: planning it and making its outputs.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/native/Resize.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DefaultDtype.h>
#include <torch/headeronly/version.h>

#include <fatwood/binding.h>

#include <memory>
#include <vector>

#include "allocator.h"
#include "cuda_back_end.h"
#include "place.h"
#include "plans.h"

namespace fatwood {

// FW_TIER_DEFAULT runs nothing, so it stands for PyTorch's own kernel.
inline constexpr fw_tier torch_tier = FW_TIER_DEFAULT;

// What an overload's schema says of its arguments.
struct Form {
    size_t first_output = 0, outputs = 0; // Those that take the results are consecutive.
    bool resizes = false;                 // They are `out=` arguments.
    bool fills = false;                   // Every element of them is written.
    bool bumps_versions = false;          // No kernel above this one does it for them.
    bool has_stock = true;                // PyTorch has a kernel for it too.
    int scale = -1;                       // As from fw_scale_argument().
    std::vector<Kind> kinds;

    bool is_output(size_t argument) const { return argument - first_output < outputs; }
};

inline at::IntArrayRef sizes_of(const fw_tensor &tensor) {
    return {tensor.sizes, tensor.sizes + tensor.rank};
}
inline at::IntArrayRef strides_of(const fw_tensor &tensor) {
    return {tensor.strides, tensor.strides + tensor.rank};
}

inline at::TensorBase allocate(const fw_tensor &wanted, const Place &place) {
    if (!place.device.is_cpu())
        return place.empty(sizes_of(wanted), strides_of(wanted), scalar_types[wanted.dtype]);
    bool contiguous = true;
    for (int64_t axis = wanted.rank - 1, stride = 1; axis >= 0; stride *= wanted.sizes[axis--])
        contiguous &= wanted.strides[axis] == stride && stride > 0;
    const at::ScalarType type = scalar_types[wanted.dtype];
    return contiguous ? at::detail::empty_cpu(sizes_of(wanted), type) // It is the quicker.
                      : at::detail::empty_strided_cpu(sizes_of(wanted), strides_of(wanted), type);
}

// Raises the latest refusal if PyTorch's kernel cannot be trusted to refuse the call too.
[[gnu::noinline]] inline void raise_unless_safe() {
    TORCH_CHECK_VALUE(fw_last_exception() != FW_EXCEPTION_VALUE, fw_last_error());
    TORCH_CHECK_INDEX(fw_last_exception() != FW_EXCEPTION_INDEX, fw_last_error());
    TORCH_CHECK(fw_last_exception() != FW_EXCEPTION_RUNTIME, fw_last_error());
}

inline fw_options options_for(bool for_device, bool launch_only) {
    return {FW_TIER_DEFAULT,
            to_dtype(c10::get_default_dtype_as_scalartype()),
            nullptr,
            0,
            TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR,
            nullptr,
            for_device,
            launch_only,
            0};
}

class Call {
    using Entry = Arguments::Entry;

  public:
    // On the CPU, or with `cuda` on PyTorch's own CUDA tensors.
    [[gnu::noinline]] Call(const char *name, const Form &form, const CudaBackEnd *cuda = nullptr)
        : form(form), name(name), cuda(cuda) {}

    // On a back end's kernel.
    Call(const char *name, const Form &form, c10::Device device, fw_stream *stream)
        : form(form), name(name), place{device}, stream(stream) {}

    // Each signature in kernel.h would otherwise compile it again.
    [[gnu::noinline]] ~Call() = default;

    const Form &form;

    Arguments arguments;
    c10::SmallVector<at::Tensor, 3> made; // A functional form's results.
    bool raises_late = false;             // PyTorch would write to the outputs before it raised.

    fw_tier tier = torch_tier; // The one that ran it.

    // Whether to leave a call to PyTorch without even describing its arguments.
    bool declines_unseen(const c10::IValue &first) {
        if (cuda && cuda->has_small_items(first))
            excuse = torch_is_faster;
        return excuse;
    }

    // False if fatwood declines the call.
    [[gnu::noinline]] bool run() {
        if (arguments.valid())
            cuda ? run_on_cuda() : try_twice();
        for (const Entry &entry : arguments.tensors()) {
            if (tier == torch_tier)
                entry.check_storage();
            else if (form.bumps_versions && form.is_output(entry.argument))
                entry.tensor->unsafeGetTensorImpl()->bump_version();
        }
        return tier != torch_tier;
    }

    bool was_invalid() const { return !excuse && status != FW_ERROR_NOT_SUPPORTED; }

    // Why it has just been declined, in a word or two.
    [[gnu::noinline]] const char *kind_of_reason() const {
        if (excuse)
            return excuse;
        bool has_odd_dtype = false;
        for (const Entry &entry : arguments.tensors())
            has_odd_dtype |=
                entry.tensor->defined() && to_dtype(entry.tensor->scalar_type()) >=
                                               (arguments.valid() ? FW_COMPLEX64 : FW_DTYPE_COUNT);
        if (status == FW_ERROR_TYPE || (has_odd_dtype && status == FW_ERROR_NOT_SUPPORTED))
            return "dtype";
        if (!arguments.valid() || status == FW_ERROR_POINTER || status == FW_ERROR_OVERLAP)
            return "layout";
        return status == FW_ERROR_NOT_SUPPORTED ? "beyond a limit" : "invalid";
    }

    // The same in full.
    const char *reason() const {
        return excuse || !arguments.valid() ? kind_of_reason() : fw_last_error();
    }

  private:
    void try_twice() {
        // PyTorch takes a list an item at a time, and each comes back here.
        if (attempt() == FW_ERROR_OVERLAP && !arguments.has_lists()) {
            separate_inputs();
            attempt();
        }
    }

    [[gnu::noinline]] void run_on_cuda() {
        const std::optional<c10::Device> found =
            arguments.tensors().empty() ? std::nullopt : cuda->device_of(arguments);
        if (!found)
            return;
        const c10::DeviceGuard guard(*found);
        place = Place::beside(*arguments.tensors().front().tensor);
        stream = cuda->current_stream(*found);
        try_twice();
    }

    [[gnu::noinline]] fw_status launch(const fw_plan *plan, c10::ArrayRef<void *> data) const {
        Workspace workspace(place);
        const fw_status status = fw_plan_launch(plan, arguments.data(), data.data(), data.size(),
                                                stream, &workspace.allocator);
        if (status == FW_ERROR_MEMORY || status == FW_ERROR_INTERNAL)
            check_device(status);
        return status;
    }

    bool is_also_read(const at::Tensor &output) const {
        for (const Entry &entry : arguments.tensors())
            if (!form.is_output(entry.argument) && entry.tensor->is_same(output))
                return true;
        return false;
    }

    // Being right outranks being quick, and stock mishandles some overlap.
    [[gnu::noinline]] bool may_overlap() const {
        if (arguments.has_lists())
            return false;
        for (const Entry &output : arguments.tensors())
            for (const Entry &other : arguments.tensors())
                if (form.is_output(output.argument) && !other.tensor->is_same(*output.tensor) &&
                    other.tensor->is_alias_of(*output.tensor))
                    return true;
        return !copies.empty();
    }

    // Raises where stock would.
    void check_overlap(const at::Tensor &output, bool even_whole) const {
        at::assert_no_internal_overlap(output);
        for (const Entry &entry : arguments.tensors()) {
            at::assert_no_partial_overlap(output, *entry.tensor);
            if (even_whole && !form.is_output(entry.argument))
                at::assert_no_overlap(output, *entry.tensor);
        }
    }

    // Stock's check misses overlap between views that are not dense, and its result then depends on
    // the order of its loop. Reading from copies gives the result that the formula means.
    void separate_inputs() {
        const c10::ArrayRef<Entry> entries = arguments.tensors();
        for (const Entry &entry : entries)
            if (form.is_output(entry.argument) && fw_last_exception() != FW_EXCEPTION_UNWANTED)
                check_overlap(*entry.tensor, fw_last_exception() == FW_EXCEPTION_ALIASED);
        copies.resize(entries.size());
        for (size_t i = 0; i < entries.size(); i++) {
            const at::Tensor *tensor = entries[i].tensor;
            const bool written = form.is_output(entries[i].argument) || entries[i].updated;
            if (!written && !tensor->unsafeGetTensorImpl()->is_wrapped_number())
                tensor = &(copies[i] = tensor->clone());
            // An output is described again too, as it may have been resized.
            arguments.set(i, *tensor);
        }
    }

    [[gnu::noinline]] void resize(const at::Tensor &given, const fw_tensor &wanted) const {
        check_overlap(given, false);
        if (wanted.flags & FW_TENSOR_RESIZED_QUIETLY)
            given.unsafeGetTensorImpl()->set_sizes_contiguous({0});
        at::native::resize_output(given, sizes_of(wanted));
        given.unsafeGetTensorImpl()->set_sizes_and_strides(sizes_of(wanted), strides_of(wanted));
    }

    void prepare_outputs(const fw_plan *plan) {
        size_t index = 0;
        for (const Entry &entry : arguments.tensors()) {
            const bool output = form.is_output(entry.argument);
            if (!output && !fw_plan_updates(plan, entry.argument))
                continue;
            entry.check_storage();
            if (!output)
                arguments.mark_updated(&entry - arguments.tensors().data());
            else if (const fw_tensor &wanted = *fw_plan_output(plan, index++);
                     form.resizes && entry.tensor->sizes() != sizes_of(wanted))
                resize(*entry.tensor, wanted);
            entry.tensor->mutable_data_ptr(); // Ends copy-on-write.
            if (output && form.fills)
                will_fill(*entry.tensor);
        }
        made.clear();
        while (const fw_tensor *wanted = fw_plan_output(plan, index++))
            made.push_back(wanted->flags & FW_TENSOR_ABSENT ? at::TensorBase()
                                                            : allocate(*wanted, place));
    }

    fw_status execute(const fw_plan *plan) {
        // Outputs first, since preparing one may move the data of an input that it aliases.
        prepare_outputs(plan);
        FixedList<void *, 2 * Arguments::usual_tensors> data;
        data.reserve(arguments.tensors().size() + made.size());
        for (const Entry &entry : arguments.tensors())
            data.append() = entry.data();
        for (const at::Tensor &result : made) {
            data.append() = result.defined() ? result.mutable_data_ptr() : nullptr;
            will_fill(result);
        }

        if (stream)
            return launch(plan, {data.data(), data.size()});
        const fw_runner threads = runner_for(fw_plan_max_threads(plan));
        const size_t size = fw_plan_workspace_size(plan, &threads);
        if (size == 0)
            return fw_plan_run(plan, data.data(), data.size(), nullptr, 0, &threads);
        // The core calls no operator, so one for each thread is enough.
        alignas(64) static thread_local std::array<char, 8192> nearby;
        if (size <= nearby.size())
            return fw_plan_run(plan, data.data(), data.size(), nearby.data(), size, &threads);
        const c10::DataPtr workspace = c10::GetCPUAllocator()->allocate(size);
        return fw_plan_run(plan, data.data(), data.size(), workspace.get(), size, &threads);
    }

    [[gnu::noinline]] bool prefers_torch(const fw_plan *plan) const {
        if (fw_device_node node; cuda)
            return cuda->torch_is_faster && fw_plan_node(plan, &node) &&
                   cuda->torch_is_faster(&node);
        return !stream && form.has_stock && fw_plan_prefers_torch(plan);
    }

    // The binding is compiled with little optimisation, so the usual path asks to be inlined.
    [[gnu::noinline, gnu::flatten]] fw_status attempt() {
        const c10::ArrayRef<Entry> entries = arguments.tensors();
        // PyTorch resizes the items of a list itself.
        const bool resizes =
            form.resizes && arguments.data()[form.first_output].kind == FW_ARG_TENSOR;
        for (size_t i = 0; resizes && i < entries.size(); i++)
            if (form.is_output(entries[i].argument) && !is_also_read(*entries[i].tensor))
                arguments.allow_resize(i);
        if (stream)
            arguments.mark_host_tensors();
        const Plan owner(name, {arguments.data(), arguments.size()}, form.scale,
                         options_for(stream != nullptr, cuda != nullptr));
        const fw_plan *plan = owner.get();
        if (!plan) {
            raise_unless_safe();
            status = owner.refusal();
            return FW_ERROR_NOT_SUPPORTED;
        }
        if (cuda && owner.declined())
            excuse = "declined";
        else if (prefers_torch(plan) && !may_overlap())
            excuse = fw_plan_torch_warns(plan) ? "PyTorch warns" : torch_is_faster;
        if (excuse)
            return FW_ERROR_NOT_SUPPORTED;
        status = execute(plan);
        if (status == FW_OK)
            tier = fw_plan_tier(plan);
        else
            raise_unless_safe();
        if (cuda && (owner.declined() = status == FW_ERROR_NOT_SUPPORTED))
            excuse = "declined";
        raises_late = status != FW_OK && fw_last_exception() == FW_EXCEPTION_LATE;
        return status;
    }

    static constexpr const char *torch_is_faster = "PyTorch is faster";

    const char *name;
    const CudaBackEnd *cuda = nullptr;
    Place place;
    fw_stream *stream = nullptr;
    fw_status status = FW_ERROR_NOT_SUPPORTED;
    const char *excuse = nullptr;   // For declining a call that it could run.
    std::vector<at::Tensor> copies; // Of the inputs, if they overlap an output.
};

} // namespace fatwood
