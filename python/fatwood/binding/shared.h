// What the CPU's side of the binding and the device's side both see.
#pragma once

#include <c10/util/Exception.h>

#include <fatwood/fatwood.h>

#include <utility>

namespace fatwood {

// While the device borrows the CPU, this thread uses fatwood's kernels and pool, enabled or not.
inline thread_local bool lent_to_device = false;

class LendToDevice {
  public:
    LendToDevice() : before(std::exchange(lent_to_device, true)) {}
    LendToDevice(const LendToDevice &) = delete;
    ~LendToDevice() { lent_to_device = before; }

  private:
    bool before;
};

inline void check_device(fw_status status) {
    TORCH_CHECK_WITH(OutOfMemoryError, status != FW_ERROR_MEMORY, fw_last_error());
    TORCH_CHECK(status == FW_OK, fw_last_error());
}

// For Python's calls, which change the dispatcher. Replacing a kernel is our purpose, so PyTorch's
// warning about it is no news.
template <class Work> const char *what_went_wrong(Work work) {
    struct Silence final : c10::WarningHandler {
        void process(const c10::Warning & /*warning*/) override {}
    } silence;
    const c10::WarningUtils::WarningHandlerGuard guard(&silence);
    try {
        work();
        return nullptr;
    } catch (const c10::Error &error) {
        fw_set_error(FW_ERROR_INTERNAL, "%s", error.what_without_backtrace());
    } catch (const std::exception &error) {
        fw_set_error(FW_ERROR_INTERNAL, "%s", error.what());
    }
    return fw_last_error();
}

// Installs every overload's kernel on the CPU. Those that are not enabled pass their calls on.
void take_over_all();

} // namespace fatwood
