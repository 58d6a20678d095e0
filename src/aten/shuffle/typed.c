// The typed functions of the shuffles.
#include "aten/typed.h"

fw_status fw_pixel_shuffle(const fw_tensor *out, const fw_tensor *self, int64_t upscale_factor,
                           const fw_runner *runner) {
    return CALL("pixel_shuffle.out", runner, TENSOR(self), INTEGER(upscale_factor), TENSOR(out));
}

fw_status fw_pixel_unshuffle(const fw_tensor *out, const fw_tensor *self, int64_t downscale_factor,
                             const fw_runner *runner) {
    return CALL("pixel_unshuffle.out", runner, TENSOR(self), INTEGER(downscale_factor),
                TENSOR(out));
}

fw_status fw_channel_shuffle(const fw_tensor *out, const fw_tensor *self, int64_t groups,
                             const fw_runner *runner) {
    return CALL("channel_shuffle.out", runner, TENSOR(self), INTEGER(groups), TENSOR(out));
}
