// Short forms of some operators; aten.h has a function for every overload. Each is the `out=` form,
// with the output first: `out` must have the result's shape, and may have any strides. A pointwise
// operator works in place if `self` is passed as `out`.
#ifndef FATWOOD_OPS_H
#define FATWOOD_OPS_H

#include "fatwood/tensor.h"
#include "fatwood/threads.h"

// self + weight * (end - self)
FW_API fw_status fw_lerp(const fw_tensor *out, const fw_tensor *self, const fw_tensor *end,
                         const fw_tensor *weight, const fw_runner *runner);
FW_API fw_status fw_lerp_scalar(const fw_tensor *out, const fw_tensor *self, const fw_tensor *end,
                                fw_scalar weight, const fw_runner *runner);

// self + value * tensor1 / tensor2
FW_API fw_status fw_addcdiv(const fw_tensor *out, const fw_tensor *self, const fw_tensor *tensor1,
                            const fw_tensor *tensor2, fw_scalar value, const fw_runner *runner);

// self + value * tensor1 * tensor2
FW_API fw_status fw_addcmul(const fw_tensor *out, const fw_tensor *self, const fw_tensor *tensor1,
                            const fw_tensor *tensor2, fw_scalar value, const fw_runner *runner);

// 1 / (1 + exp(-self))
FW_API fw_status fw_sigmoid(const fw_tensor *out, const fw_tensor *self, const fw_runner *runner);

// grad_output * conj((1 - output) * output)
FW_API fw_status fw_sigmoid_backward(const fw_tensor *grad_input, const fw_tensor *grad_output,
                                     const fw_tensor *output, const fw_runner *runner);

// Nearest resampling of [batch, channels, 1 to 3 axes]. The two tensors give the sizes. `scales`
// is NULL or holds a scale factor per axis, outermost first, as ATen's `scales` arguments do.
FW_API fw_status fw_upsample_nearest1d(const fw_tensor *out, const fw_tensor *self,
                                       const double *scales, const fw_runner *runner);
FW_API fw_status fw_upsample_nearest2d(const fw_tensor *out, const fw_tensor *self,
                                       const double *scales, const fw_runner *runner);
FW_API fw_status fw_upsample_nearest3d(const fw_tensor *out, const fw_tensor *self,
                                       const double *scales, const fw_runner *runner);
FW_API fw_status fw_upsample_nearest_exact1d(const fw_tensor *out, const fw_tensor *self,
                                             const double *scales, const fw_runner *runner);
FW_API fw_status fw_upsample_nearest_exact2d(const fw_tensor *out, const fw_tensor *self,
                                             const double *scales, const fw_runner *runner);
FW_API fw_status fw_upsample_nearest_exact3d(const fw_tensor *out, const fw_tensor *self,
                                             const double *scales, const fw_runner *runner);

FW_API fw_status fw_upsample_nearest1d_backward(const fw_tensor *grad_input,
                                                const fw_tensor *grad_output, const double *scales,
                                                const fw_runner *runner);
FW_API fw_status fw_upsample_nearest2d_backward(const fw_tensor *grad_input,
                                                const fw_tensor *grad_output, const double *scales,
                                                const fw_runner *runner);
FW_API fw_status fw_upsample_nearest3d_backward(const fw_tensor *grad_input,
                                                const fw_tensor *grad_output, const double *scales,
                                                const fw_runner *runner);
FW_API fw_status fw_upsample_nearest_exact1d_backward(const fw_tensor *grad_input,
                                                      const fw_tensor *grad_output,
                                                      const double *scales,
                                                      const fw_runner *runner);
FW_API fw_status fw_upsample_nearest_exact2d_backward(const fw_tensor *grad_input,
                                                      const fw_tensor *grad_output,
                                                      const double *scales,
                                                      const fw_runner *runner);
FW_API fw_status fw_upsample_nearest_exact3d_backward(const fw_tensor *grad_input,
                                                      const fw_tensor *grad_output,
                                                      const double *scales,
                                                      const fw_runner *runner);

// Interpolation, with the same conventions. Those that end in `_aa` antialias.
FW_API fw_status fw_upsample_linear1d(const fw_tensor *out, const fw_tensor *self,
                                      bool align_corners, const double *scales,
                                      const fw_runner *runner);
FW_API fw_status fw_upsample_bilinear2d(const fw_tensor *out, const fw_tensor *self,
                                        bool align_corners, const double *scales,
                                        const fw_runner *runner);
FW_API fw_status fw_upsample_trilinear3d(const fw_tensor *out, const fw_tensor *self,
                                         bool align_corners, const double *scales,
                                         const fw_runner *runner);
FW_API fw_status fw_upsample_bicubic2d(const fw_tensor *out, const fw_tensor *self,
                                       bool align_corners, const double *scales,
                                       const fw_runner *runner);
FW_API fw_status fw_upsample_bilinear2d_aa(const fw_tensor *out, const fw_tensor *self,
                                           bool align_corners, const double *scales,
                                           const fw_runner *runner);
FW_API fw_status fw_upsample_bicubic2d_aa(const fw_tensor *out, const fw_tensor *self,
                                          bool align_corners, const double *scales,
                                          const fw_runner *runner);

FW_API fw_status fw_upsample_linear1d_backward(const fw_tensor *grad_input,
                                               const fw_tensor *grad_output, bool align_corners,
                                               const double *scales, const fw_runner *runner);
FW_API fw_status fw_upsample_bilinear2d_backward(const fw_tensor *grad_input,
                                                 const fw_tensor *grad_output, bool align_corners,
                                                 const double *scales, const fw_runner *runner);
FW_API fw_status fw_upsample_trilinear3d_backward(const fw_tensor *grad_input,
                                                  const fw_tensor *grad_output, bool align_corners,
                                                  const double *scales, const fw_runner *runner);
FW_API fw_status fw_upsample_bicubic2d_backward(const fw_tensor *grad_input,
                                                const fw_tensor *grad_output, bool align_corners,
                                                const double *scales, const fw_runner *runner);
FW_API fw_status fw_upsample_bilinear2d_aa_backward(const fw_tensor *grad_input,
                                                    const fw_tensor *grad_output,
                                                    bool align_corners, const double *scales,
                                                    const fw_runner *runner);
FW_API fw_status fw_upsample_bicubic2d_aa_backward(const fw_tensor *grad_input,
                                                   const fw_tensor *grad_output, bool align_corners,
                                                   const double *scales, const fw_runner *runner);

// The values of ATen's `interpolation_mode` and `padding_mode`.
typedef enum fw_grid_mode { FW_GRID_LINEAR, FW_GRID_NEAREST, FW_GRID_CUBIC } fw_grid_mode;
typedef enum fw_grid_padding { FW_GRID_ZEROS, FW_GRID_BORDER, FW_GRID_REFLECTION } fw_grid_padding;

// grid_sampler_2d or grid_sampler_3d, by the rank of `input`. `grad_input` may be NULL.
FW_API fw_status fw_grid_sampler(const fw_tensor *out, const fw_tensor *input,
                                 const fw_tensor *grid, fw_grid_mode mode, fw_grid_padding padding,
                                 bool align_corners, const fw_runner *runner);
FW_API fw_status fw_grid_sampler_backward(const fw_tensor *grad_input, const fw_tensor *grad_grid,
                                          const fw_tensor *grad_output, const fw_tensor *input,
                                          const fw_tensor *grid, fw_grid_mode mode,
                                          fw_grid_padding padding, bool align_corners,
                                          const fw_runner *runner);

// A sliding window. The arrays run from the outermost spatial axis.
typedef struct fw_window {
    int axes; // 2 or 3.
    int64_t kernel_size[3];
    int64_t stride[3]; // All zeros means the kernel's size for a pool, and 1 for the others.
    int64_t padding[3];
    int64_t dilation[3];      // All zeros means 1. Averages have no other.
    bool ceil_mode;           // Pools only.
    bool count_include_pad;   // Averages only.
    int64_t divisor_override; // Averages only. 0 means none.
} fw_window;

// Pooling of [batch, channels, axes], with or without the batch. `indices` is int64.
FW_API fw_status fw_max_pool(const fw_tensor *out, const fw_tensor *indices, const fw_tensor *self,
                             const fw_window *window, const fw_runner *runner);
FW_API fw_status fw_max_pool_backward(const fw_tensor *grad_input, const fw_tensor *grad_output,
                                      const fw_tensor *indices, const fw_window *window,
                                      const fw_runner *runner);
FW_API fw_status fw_avg_pool(const fw_tensor *out, const fw_tensor *self, const fw_window *window,
                             const fw_runner *runner);
FW_API fw_status fw_avg_pool_backward(const fw_tensor *grad_input, const fw_tensor *grad_output,
                                      const fw_window *window, const fw_runner *runner);

// The same over the last 2 or 3 `axes`, with windows that the tensors' sizes give.
FW_API fw_status fw_adaptive_max_pool(const fw_tensor *out, const fw_tensor *indices,
                                      const fw_tensor *self, int axes, const fw_runner *runner);
FW_API fw_status fw_adaptive_max_pool_backward(const fw_tensor *grad_input,
                                               const fw_tensor *grad_output,
                                               const fw_tensor *indices, int axes,
                                               const fw_runner *runner);
FW_API fw_status fw_adaptive_avg_pool(const fw_tensor *out, const fw_tensor *self, int axes,
                                      const fw_runner *runner);
FW_API fw_status fw_adaptive_avg_pool_backward(const fw_tensor *grad_input,
                                               const fw_tensor *grad_output, int axes,
                                               const fw_runner *runner);

// Padding of the last 1 to 3 `axes`. `padding` has two widths for each, starting with the last.
FW_API fw_status fw_reflection_pad(const fw_tensor *out, const fw_tensor *self, int axes,
                                   const int64_t *padding, const fw_runner *runner);
FW_API fw_status fw_reflection_pad_backward(const fw_tensor *grad_input,
                                            const fw_tensor *grad_output, int axes,
                                            const int64_t *padding, const fw_runner *runner);
FW_API fw_status fw_replication_pad(const fw_tensor *out, const fw_tensor *self, int axes,
                                    const int64_t *padding, const fw_runner *runner);
FW_API fw_status fw_replication_pad_backward(const fw_tensor *grad_input,
                                             const fw_tensor *grad_output, int axes,
                                             const int64_t *padding, const fw_runner *runner);

// From images to a column for each place of a two-dimensional window, and the transpose.
FW_API fw_status fw_im2col(const fw_tensor *out, const fw_tensor *self, const fw_window *window,
                           const fw_runner *runner);
FW_API fw_status fw_col2im(const fw_tensor *out, const fw_tensor *self, const fw_window *window,
                           const fw_runner *runner);

FW_API fw_status fw_pixel_shuffle(const fw_tensor *out, const fw_tensor *self,
                                  int64_t upscale_factor, const fw_runner *runner);
FW_API fw_status fw_pixel_unshuffle(const fw_tensor *out, const fw_tensor *self,
                                    int64_t downscale_factor, const fw_runner *runner);
FW_API fw_status fw_channel_shuffle(const fw_tensor *out, const fw_tensor *self, int64_t groups,
                                    const fw_runner *runner);

#endif
