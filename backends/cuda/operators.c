// The operators that have a kernel.
#include "image.h"
#include "runtime.h"

// clang-format off
#define KERNEL(name, prepare, enqueue, ...) {name, FW_KERNEL_AS_GIVEN, prepare, enqueue, .details = __VA_ARGS__},
#define LIST(name) KERNEL("_foreach_" name, fw_prepare_pointwise, fw_enqueue_list, NULL)
#define ADAM(name) KERNEL(name, fw_prepare_adam, fw_enqueue_adam, NULL)
#define FUSED(name, family) KERNEL("fatwood::" name, fw_prepare_##family, fw_enqueue_##family, NULL)
#define RESAMPLE(name, ...)                                                                        \
    KERNEL(name, fw_prepare_resample, fw_enqueue_resample, &(const fw_resampling){false, __VA_ARGS__}) \
    KERNEL(name "_backward", fw_prepare_resample, fw_enqueue_resample, &(const fw_resampling){true, __VA_ARGS__})
#define NEAREST(axes)                                                                              \
    RESAMPLE("upsample_nearest" axes, .nearest = true)                                             \
    RESAMPLE("_upsample_nearest_exact" axes, .nearest = true, .exact = true)

const fw_backend_kernel fw_cuda_operators[] = {
    KERNEL(FW_FLOAT_FORMULAS, fw_prepare_pointwise, fw_enqueue_pointwise, NULL)
    LIST("lerp.Scalar") LIST("lerp.ScalarList") LIST("lerp.List")
    LIST("addcdiv.Scalar") LIST("addcdiv.ScalarList") LIST("addcdiv.Tensor")
    LIST("addcmul.Scalar") LIST("addcmul.ScalarList") LIST("addcmul.Tensor")
    ADAM("_fused_adamw_") ADAM("_fused_adamw_.tensor_lr") ADAM("_fused_adam_") ADAM("_fused_adam_.tensor_lr")
    NEAREST("1d") NEAREST("2d") NEAREST("3d")
    RESAMPLE("upsample_linear1d", .cubic = false)
    RESAMPLE("upsample_bilinear2d", .cubic = false)
    RESAMPLE("upsample_trilinear3d", .cubic = false)
    RESAMPLE("upsample_bicubic2d", .cubic = true)
    RESAMPLE("_upsample_bilinear2d_aa", .antialias = true)
    RESAMPLE("_upsample_bicubic2d_aa", .cubic = true, .antialias = true)
    FUSED("swiglu", gated) FUSED("swiglu_backward", gated) FUSED("geglu", gated) FUSED("geglu_backward", gated)
    FUSED("rms_norm", rms_norm) FUSED("add_rms_norm", rms_norm) FUSED("rms_norm_backward", rms_norm)
    FUSED("rotary_mul", rotary) FUSED("moe_token_unpermute", unpermute)
    {.name = NULL},
};
// clang-format on
