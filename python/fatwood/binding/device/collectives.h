// torch.distributed on the device: a process group is given mirrors, and so needs to know only the
// CPU.
#pragma once

#include <c10/core/StreamGuard.h>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "mirror.h"

namespace fatwood {

// Gathers and scatters have lists of lists, whose items are changed one by one.
template <class Change> void change_flat_values(c10::IValue &value, Change change) {
    if (!value.isList() || value.toList().elementType()->kind() != c10::TypeKind::ListType)
        return change(value);
    c10::impl::GenericList lists(value.toList().elementType());
    for (c10::IValue list : value.toListRef()) {
        change(list);
        lists.push_back(std::move(list));
    }
    value = lists;
}

// It may end on the process group's own thread.
class Exchange {
  public:
    explicit Exchange(c10::Device device) : stream(current_stream(device)) {}

    c10::IValue adopt(c10::IValue result) {
        const std::lock_guard lock(mutex);
        const c10::StreamGuard guard(stream);
        change_flat_values(result, [&](c10::IValue &flat) { mirror.adopt(flat, stream.device()); });
        return result;
    }

    void finish() {
        const std::lock_guard lock(mutex);
        const c10::StreamGuard guard(stream);
        if (!std::exchange(finished, true))
            mirror.write_back();
    }

    Mirror mirror;

  private:
    const c10::Stream stream;
    std::mutex mutex;
    bool finished = false;
};

// The process group's work, and then the copies back to the device.
class MirroredWork final : public c10d::Work {
  public:
    MirroredWork(c10::intrusive_ptr<c10d::Work> on_host, std::shared_ptr<Exchange> shared,
                 bool has_future)
        : Work(-1, on_host->retrieveOpType()), inner(std::move(on_host)),
          exchange(std::move(shared)) {
        const auto finish = [exchange = exchange](c10::ivalue::Future &done) {
            c10::IValue result = done.value(); // It raises if the work has failed.
            exchange->finish();
            return exchange->adopt(std::move(result));
        };
        if (has_future)
            future = inner->getFuture()->then(finish, inner->getFuture()->elementType());
    }

    bool wait(std::chrono::milliseconds timeout) override {
        return finish_if(inner->wait(timeout));
    }
    bool isCompleted() override { return finish_if(inner->isCompleted()); }
    void synchronize() override { inner->synchronize(); }
    void abort() override { inner->abort(); }
    bool isSuccess() const override { return inner->isSuccess(); }
    std::exception_ptr exception() const override { return inner->exception(); }
    int sourceRank() const override { return inner->sourceRank(); }
    uint64_t getSequencenumber() const override { return inner->getSequencenumber(); }

    std::vector<at::Tensor> result() override {
        return exchange->adopt(inner->result()).toTensorVector();
    }

    c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
        return future ? future : Work::getFuture();
    }

  private:
    bool finish_if(bool done) {
        if (done && !inner->exception())
            exchange->finish();
        return done;
    }

    const c10::intrusive_ptr<c10d::Work> inner;
    const std::shared_ptr<Exchange> exchange;
    c10::intrusive_ptr<c10::ivalue::Future> future;
};

// PyTorch's own kernel for the device only finds the process group's back end and calls it.
class Collective final : public c10::OperatorKernel {
  public:
    Collective(const std::string &name, c10::SafeKernelFunction stock)
        : sends(name == "c10d::send"), receives(name.starts_with("c10d::recv_")),
          stock(std::move(stock)) {}

    void operator()(const c10::OperatorHandle &op, c10::DispatchKeySet keys, c10::Stack *stack) {
        const std::span values = std::span(*stack).last(op.schema().arguments().size());
        const c10::Device device = device_of(values);
        const c10::DeviceGuard guard(device);
        const auto exchange = std::make_shared<Exchange>(device);
        Mirror &mirror = exchange->mirror;
        // The schemas do not say so, but results always go to the first argument.
        for (size_t i = 0; i < values.size(); i++)
            change_flat_values(values[i],
                               [&](c10::IValue &flat) { mirror.add(flat, i == 0 && !sends); });
        for (c10::IValue &value : values)
            change_flat_values(value, [&](c10::IValue &flat) { mirror.reflect(flat); });
        stock.callBoxed(op, keys, stack);
        const std::span results = std::span(*stack).last(op.schema().returns().size());
        for (c10::IValue &result : results.first(results.size() - 1))
            result = exchange->adopt(std::move(result));
        if (auto work = results.back().toCustomClass<c10d::Work>())
            results.back() = c10::intrusive_ptr<c10d::Work>(
                c10::make_intrusive<MirroredWork>(std::move(work), exchange, !sends && !receives));
        else
            exchange->finish();
    }

  private:
    const bool sends, receives;
    const c10::SafeKernelFunction stock;
};

} // namespace fatwood
