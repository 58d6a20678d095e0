// One run of a compiled graph, on PyTorch's tensors.
//
// Python starts it, lets go of the inputs and then finishes it, so that a backward frees each saved
// tensor after its last use.
#pragma once

#include "../observe/check.h"
#include "../observe/profile.h"
#include "graph.h"

namespace fatwood {

class GraphRun {
  public:
    GraphRun(Graph &graph, std::shared_ptr<const GraphPlan> given, at::TensorList inputs)
        : graph(graph), plan(std::move(given)), variant(*plan->variant),
          values(fw_graph_plan_values(plan->own)), buffers(variant.outline.buffer_count),
          data(buffers.size()), wholes(buffers.size()) {
        const std::span<const fw_graph_tensor> wanted = results_of(variant.sections().front());
        TORCH_CHECK(inputs.size() == wanted.size(), "the graph takes ", wanted.size(), " tensors");
        for (size_t i = 0; i < inputs.size(); i++)
            adopt(wanted[i], inputs[i]);
        if (variant.has_constants)
            constants = graph.constants_for(variant, buffers);
    }

    bool will_fold() const { return variant.has_constants && !constants; }

    std::tuple<std::vector<at::Tensor>, std::vector<int64_t>> finish() {
        const std::span<const fw_section> sections = variant.sections();
        size_t next = 1;
        if (will_fold())
            fold();
        else if (constants)
            for (const auto &[buffer, tensor] : constants->buffers)
                hold(buffer, tensor);
        while (sections[next].constant)
            next++;
        free_dead(sections.front());
        for (; next + 1 < sections.size(); next++)
            run_section(next);
        for (const auto &[entry, count] : variant.nodes)
            entry->second.fetch_add(count, std::memory_order_relaxed);
        return {views_for(sections.back().call), numbers_for(sections.back().call)};
    }

  private:
    static std::span<const fw_graph_tensor> results_of(const fw_section &section) {
        return {section.call.tensors + section.call.input_count,
                section.call.tensors + section.call.tensor_count};
    }

    at::DimVector evaluate(const fw_expr *exprs, int32_t count) const {
        at::DimVector numbers(count);
        for (int32_t i = 0; i < count; i++)
            numbers[i] = values[exprs[i]];
        return numbers;
    }

    std::vector<int64_t> numbers_for(const fw_graph_call &call) const {
        const at::DimVector numbers = evaluate(call.args->exprs, call.args->count);
        return {numbers.begin(), numbers.end()};
    }

    bool has_trait(int32_t buffer, unsigned trait) const {
        return variant.outline.traits[buffer] & trait;
    }

    void hold(int32_t buffer, at::Tensor tensor) {
        data[buffer] = has_trait(buffer, FW_BUFFER_WRITTEN)
                           ? tensor.mutable_data_ptr()
                           : const_cast<void *>(tensor.const_data_ptr());
        buffers[buffer] = std::move(tensor);
    }

    bool has_shape(const at::Tensor &tensor, const fw_graph_tensor &wanted) const {
        bool same = tensor.defined() && tensor.is_cpu() && tensor.layout() == at::kStrided &&
                    tensor.scalar_type() == scalar_types[wanted.dtype] &&
                    tensor.dim() == wanted.rank;
        for (int axis = 0; same && axis < wanted.rank; axis++)
            same = tensor.sizes()[axis] == values[wanted.sizes[axis]];
        return same;
    }

    bool lies_as(const at::Tensor &tensor, const fw_graph_tensor &wanted) const {
        fw_tensor given;
        size_t missing = 0;
        bool same = describe(tensor, given, missing);
        Arguments::Entry{&tensor, missing, 0, false}.check_storage();
        for (int axis = 0; same && axis < wanted.rank; axis++)
            same = given.sizes[axis] <= 1 || given.strides[axis] == values[wanted.strides[axis]];
        return tensor.numel() == 0 ||
               (same && (reinterpret_cast<uintptr_t>(given.data) & (tensor.itemsize() - 1)) == 0);
    }

    // PyTorch's meta kernels are not always right about a result. One of another layout is copied.
    // One of another shape, such as a workspace, can only be passed on.
    void adopt(const fw_graph_tensor &wanted, const at::Tensor &tensor) {
        const int32_t buffer = wanted.buffer;
        if (buffer < 0)
            return;
        wholes[buffer] = &wanted;
        if (!has_shape(tensor, wanted)) {
            TORCH_CHECK(!has_trait(buffer, FW_BUFFER_IN_KERNELS), "a compiled graph expects a ",
                        fw_dtype_name(wanted.dtype), " tensor of shape ",
                        at::IntArrayRef(evaluate(wanted.sizes, wanted.rank)),
                        ", but has been given another");
            buffers[buffer] = tensor;
        } else if (lies_as(tensor, wanted)) {
            hold(buffer, tensor);
        } else {
            hold(buffer, copy_as(tensor, wanted));
            if (has_trait(buffer, FW_BUFFER_WRITTEN))
                copied_inputs.emplace_back(tensor, buffers[buffer]);
        }
    }

    at::Tensor copy_as(const at::Tensor &tensor, const fw_graph_tensor &wanted) const {
        const at::NoGradGuard no_grad;
        const at::DimVector strides = evaluate(wanted.strides, wanted.rank);
        at::Tensor copy =
            at::detail::empty_strided_cpu(tensor.sizes(), strides, tensor.scalar_type());
        at::Tensor to = copy, from = tensor;
        for (int axis = 0; axis < wanted.rank; axis++) {
            if (strides[axis] == 0 && tensor.numel() > 0) {
                to = to.narrow(axis, 0, 1);
                from = from.narrow(axis, 0, 1);
            }
        }
        to.copy_(from);
        return copy;
    }

    // It shares the buffer's storage and version counter, but is no view to autograd.
    at::Tensor view_of(const fw_graph_tensor &wanted) const {
        const at::Tensor &whole = buffers[wanted.buffer];
        const at::ScalarType type = scalar_types[wanted.dtype];
        const int64_t start =
            whole.storage_offset() * static_cast<int64_t>(whole.itemsize()) + values[wanted.offset];
        at::Tensor view = at::detail::make_tensor<c10::TensorImpl>(
            c10::Storage(whole.storage()), c10::DispatchKeySet(c10::DispatchKey::CPU),
            c10::scalarTypeToTypeMeta(type));
        c10::TensorImpl &own = *view.unsafeGetTensorImpl();
        own.set_sizes_and_strides(evaluate(wanted.sizes, wanted.rank),
                                  evaluate(wanted.strides, wanted.rank),
                                  start / static_cast<int64_t>(c10::elementSize(type)));
        if (!view.is_inference() && !whole.is_inference())
            own.set_version_counter(whole.unsafeGetTensorImpl()->version_counter());
        return view;
    }

    std::vector<at::Tensor> views_for(const fw_graph_call &call) const {
        std::vector<at::Tensor> views;
        for (const fw_graph_tensor &wanted : std::span(call.tensors, call.input_count)) {
            const fw_graph_tensor *whole = wholes[wanted.buffer];
            const bool is_whole = whole && std::memcmp(whole, &wanted, sizeof wanted) == 0;
            views.push_back(is_whole ? buffers[wanted.buffer] : view_of(wanted));
        }
        return views;
    }

    void call_host(const fw_section &section) {
        static const c10::OperatorHandle op = find_operator("fatwood_graph::call");
        c10::Stack stack = {reinterpret_cast<int64_t>(&graph), section.call.id,
                            views_for(section.call), numbers_for(section.call)};
        op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, stack);
        const c10::ArrayRef<c10::IValue> made = stack.back().toListRef();
        const std::span<const fw_graph_tensor> wanted = results_of(section);
        TORCH_CHECK(made.size() == wanted.size(), section.call.name, " has given ", made.size(),
                    " results, but was traced with ", wanted.size());
        for (size_t i = 0; i < made.size(); i++)
            adopt(wanted[i], made[i].isNone() ? at::Tensor() : made[i].toTensor());
    }

    // From the pool even without enable(), since fresh pages would cost more than most nodes.
    static c10::DataPtr allocate_bytes(size_t bytes) {
        c10::DataPtr block = allocate_pooled(bytes);
        return block ? std::move(block) : c10::GetCPUAllocator()->allocate(bytes);
    }

    static at::Tensor make_buffer(size_t bytes) {
        at::Tensor buffer = at::detail::make_tensor<c10::TensorImpl>(
            c10::Storage({}, bytes, allocate_bytes(bytes), c10::GetCPUAllocator(), true),
            c10::DispatchKeySet(c10::DispatchKey::CPU), c10::scalarTypeToTypeMeta(at::kByte));
        buffer.unsafeGetTensorImpl()->set_sizes_contiguous({static_cast<int64_t>(bytes)});
        return buffer;
    }

    Shapes shapes_of(const fw_graph_call &call) const {
        Shapes shapes;
        for (const fw_graph_tensor &input : std::span(call.tensors, call.input_count))
            if (input.buffer != FW_ABSENT_BUFFER)
                shapes.add(scalar_types[input.dtype], evaluate(input.sizes, input.rank));
        return shapes;
    }

    void run_kernels(size_t index) {
        const fw_graph_plan *own = plan->own;
        const auto number = static_cast<int32_t>(index);
        const fw_section &section = variant.sections()[index];
        for (const int32_t buffer : std::span(section.made, section.made_count)) {
            hold(buffer, make_buffer(fw_buffer_size(own, buffer)));
            will_fill(buffers[buffer]);
        }
        const fw_runner threads = runner_for(fw_section_max_threads(own, number));
        const c10::DataPtr workspace = allocate_bytes(fw_section_workspace(own, number, &threads));
        std::optional<Profile::Frame> timer;
        if (watching == Watch::profile && section.node_count == 1) {
            const auto &[name, tier] = variant.first_nodes[index]->first;
            timer.emplace(&name, Verdict{tier, ""}, shapes_of(section.call));
        }
        const fw_status status =
            fw_section_run(own, number, data.data(), workspace.get(), &threads);
        TORCH_CHECK_INDEX(status == FW_OK || fw_last_exception() != FW_EXCEPTION_INDEX, refusal,
                          fw_last_error());
        TORCH_CHECK(status == FW_OK, refusal, fw_last_error());
    }

    void free_dead(const fw_section &section) {
        for (const int32_t buffer : std::span(section.dead, section.dead_count))
            buffers[buffer].reset();
    }

    void run_section(size_t index) {
        const fw_section &section = variant.sections()[index];
        section.call.id == FW_CALL_KERNELS ? run_kernels(index) : call_host(section);
        free_dead(section);
        if (index + 2 == variant.sections().size())
            for (const auto &[input, copy] : copied_inputs)
                input.variable_data().copy_(copy);
    }

    // False unless the section packs an input, which another graph may have done.
    bool pack_once(size_t index) {
        const fw_section &section = variant.sections()[index];
        const fw_graph_tensor *matrix = section.packed_matrix;
        if (!matrix || !has_trait(matrix->buffer, FW_BUFFER_FROZEN))
            return false;
        const at::Tensor weight = buffers[matrix->buffer];
        std::vector<int64_t> view = {matrix->dtype, values[matrix->offset]};
        for (int axis = 0; axis < matrix->rank; axis++)
            view.insert(view.end(), {values[matrix->sizes[axis]], values[matrix->strides[axis]]});
        const int32_t packed = results_of(section).front().buffer;
        if (at::Tensor found = PackedMatrices::find(weight, view); found.defined()) {
            hold(packed, std::move(found));
        } else {
            run_section(index);
            PackedMatrices::add(weight, std::move(view), buffers[packed]);
        }
        return true;
    }

    void fold() {
        const auto made = std::make_shared<Constants>();
        std::vector<bool> is_input(buffers.size());
        for (const fw_graph_tensor &input : results_of(variant.sections().front())) {
            is_input[input.buffer] = true;
            if (has_trait(input.buffer, FW_BUFFER_FOLDED))
                made->sources.emplace_back(input.buffer, buffers[input.buffer]);
        }
        for (size_t index = 1; variant.sections()[index].constant; index++) {
            if (!pack_once(index))
                run_section(index);
            variant.first_nodes[index]->second++;
        }
        for (int32_t buffer = 0; buffer < variant.outline.buffer_count; buffer++)
            if (!is_input[buffer] && buffers[buffer].defined())
                made->buffers.emplace_back(buffer, buffers[buffer]);
        graph.keep(variant, made);
    }

    // By this start, Python knows to ask PyTorch for its own error.
    static constexpr const char *refusal = "fatwood's kernel for ";

    Graph &graph;
    const std::shared_ptr<const GraphPlan> plan;
    Variant &variant;
    const int64_t *values;
    std::vector<at::Tensor> buffers;
    std::vector<void *> data;
    std::vector<const fw_graph_tensor *> wholes; // How each buffer from PyTorch was described.
    std::vector<std::pair<at::Tensor, at::Tensor>> copied_inputs; // That the graph writes.
    std::shared_ptr<const Constants> constants;
};

// Whether any of these inputs may share a byte with another.
inline bool writes_shared_memory(at::TensorList inputs, at::IntArrayRef written) {
    struct Extent {
        const char *begin, *end;
        bool written;
    };
    std::vector<Extent> extents(inputs.size());
    for (size_t i = 0; i < inputs.size(); i++) {
        const at::Tensor &input = inputs[i];
        if (!is_plain(input) || input.numel() == 0 || input.key_set().has(c10::DispatchKey::Python))
            continue;
        extents[i].begin = static_cast<const char *>(input.const_data_ptr());
        extents[i].end = extents[i].begin + at::detail::computeStorageNbytes(
                                                input.sizes(), input.strides(), input.itemsize());
    }
    for (const int64_t i : written)
        extents[i].written = true;
    std::ranges::sort(extents, std::less(), &Extent::begin);
    const char *ends[2] = {}; // Of all so far, and of those that are written.
    for (const Extent &extent : extents) {
        if (std::less()(extent.begin, ends[!extent.written]))
            return true;
        for (int kind = 0; kind <= extent.written; kind++)
            ends[kind] = std::max(ends[kind], extent.end, std::less());
    }
    return false;
}

// Operators are the quickest way for Python to pass many tensors. It gives `call` its kernel.
inline void define_graph_operators() {
    enum Start : int64_t { declined, started, will_fold };
    static thread_local std::unique_ptr<GraphRun> pending;
    static auto *library = new torch::Library(torch::Library::FRAGMENT, "fatwood_graph",
                                              std::nullopt, __FILE__, __LINE__);
    library->def("call(int graph, int id, Tensor[] tensors, int[] numbers) -> Tensor?[]");
    // A dispatch mode sees the host's calls, but not these.
    const auto define = [](const std::string &schema, auto kernel) {
        library->def(schema.c_str(), decltype(kernel)(kernel));
        library->impl(schema.substr(0, schema.find('(')).c_str(), c10::DispatchKey::Python,
                      std::move(kernel));
    };
    define("writes_shared_memory(Tensor[] inputs, int[] written) -> bool",
           [](at::TensorList inputs, at::IntArrayRef written) {
               return writes_shared_memory(inputs, written);
           });
    define("start(int graph, Tensor[] inputs, int[] symbols) -> int",
           [](int64_t address, at::TensorList inputs, at::IntArrayRef symbols) -> int64_t {
               // NOLINTNEXTLINE(performance-no-int-to-ptr): Python holds it as an int.
               Graph &graph = *reinterpret_cast<Graph *>(address);
               std::shared_ptr<const GraphPlan> plan = graph.plan_for(symbols);
               if (!plan)
                   return declined;
               pending = std::make_unique<GraphRun>(graph, std::move(plan), inputs);
               return pending->will_fold() ? will_fold : started;
           });
    define("compare(str name, str[] outputs, float[] limits, Tensor[] given, Tensor[] ours, "
           "Tensor[] stock, Tensor[] wide) -> bool",
           &Check::compare_graph);
    define("probe(Tensor[] results) -> bool", &Check::probe_graph);
    define("error_limit(ScalarType dtype) -> float", &error_limit);
    define("finish() -> (Tensor[], int[])", [] {
        const std::unique_ptr<GraphRun> run = std::move(pending);
        TORCH_CHECK(run, "no graph has been started");
        return run->finish();
    });
}

} // namespace fatwood
