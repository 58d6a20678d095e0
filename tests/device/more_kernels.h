// Kernels that the tests add to the example back end: one of each sort that it lacks. They run on
// the calling thread, on contiguous float32.
#pragma once

#include <math.h>
#include <stdatomic.h>
#include <stdint.h>

#include <fatwood/backend.h>

static float *floats(const fw_tensor *tensor) {
    return (float *)((uintptr_t)tensor->data ^ (uintptr_t)1 << 54); // NOLINT
}

static fw_failure only_floats(fw_launch *call) {
    return call->args[0].as.tensor->dtype == FW_FLOAT32 && call->outputs[0].dtype == FW_FLOAT32
               ? NULL
               : "only float32 is done";
}

static fw_failure run_now(const fw_launch *call, void *workspace, void *stream) {
    (void)workspace;
    fatwood_backend.synchronize(stream);
    (*(void (*const *)(const fw_launch *))call->kernel->details)(call);
    return NULL;
}

static void log_gamma(const fw_launch *call) {
    for (int64_t i = 0; i < fw_element_count(call->outputs); i++)
        floats(call->outputs)[i] = (float)lgamma(floats(call->args[0].as.tensor)[i]);
}

static void scale(const fw_launch *call) {
    for (int64_t i = 0; i < fw_element_count(call->outputs); i++)
        floats(call->outputs)[i] =
            floats(call->args[0].as.tensor)[i] * (float)call->args[1].as.scalar.real;
}

// It marks its result, so that a test can tell who made it.
static void sevens(const fw_launch *call) {
    for (const fw_tensor *y = call->outputs; y < call->outputs + call->output_count; y++)
        for (int64_t i = 0; !(y->flags & FW_TENSOR_ABSENT) && i < fw_element_count(y); i++)
            floats(y)[i] = 7;
}

static void draw(const fw_launch *call) {
    const fw_generator source = call->args[call->arg_count - 1].as.generator;
    for (int64_t i = 0; i < fw_element_count(call->outputs); i++) {
        uint32_t word = 0;
        source.draw(source.context, &word, 1);
        floats(call->outputs)[i] = (float)(word >> 8) / (1 << 24);
    }
}

static void rms_norm(const fw_launch *call) {
    const fw_tensor *x = call->args[0].as.tensor;
    const float *weight =
        call->args[1].kind == FW_ARG_TENSOR ? floats(call->args[1].as.tensor) : NULL;
    const int64_t width = x->sizes[x->rank - 1];
    for (int64_t row = 0; row < fw_element_count(x) / width; row++) {
        const float *from = floats(x) + row * width;
        double sum = 0;
        for (int64_t i = 0; i < width; i++)
            sum += (double)from[i] * from[i];
        const double rstd = 1 / sqrt(sum / (double)width + call->args[2].as.scalar.real);
        floats(&call->outputs[1])[row] = (float)rstd;
        for (int64_t i = 0; i < width; i++)
            floats(call->outputs)[row * width + i] =
                (float)(from[i] * rstd * (weight ? weight[i] : 1));
    }
}

static fw_failure count_nonzero(fw_launch *call) {
    const fw_tensor *x = call->args[0].as.tensor;
    if (x->rank != 1 || x->dtype != FW_FLOAT32)
        return "only lines of float32 are done";
    int64_t count = 0;
    for (int64_t i = 0; i < x->sizes[0]; i++)
        count += floats(x)[i] != 0;
    return call->add_output(call, FW_INT64, 2, (int64_t[]){count, 1});
}

static void nonzero(const fw_launch *call) {
    const fw_tensor *x = call->args[0].as.tensor;
    int64_t *next = (void *)floats(call->outputs);
    for (int64_t i = 0; i < x->sizes[0]; i++)
        if (floats(x)[i] != 0)
            *next++ = i;
}

// The tests' addcdiv waits for this, and so holds up its stream.
atomic_int gate_is_open = 1;

#define NOW(name, flags, prepare, run)                                                             \
    {                                                                                              \
        name, FW_KERNEL_CONTIGUOUS | (flags), prepare, run_now,                                    \
            .details = &(void (*const)(const fw_launch *)) {                                       \
            run                                                                                    \
        }                                                                                          \
    }
#define MORE_KERNELS                                                                               \
    NOW("aten::lgamma", 0, only_floats, log_gamma), NOW("tests::scale", 0, only_floats, scale),    \
        NOW("convolution", 0, only_floats, sevens),                                                \
        NOW("convolution_backward", 0, only_floats, sevens),                                       \
        NOW("aten::linalg_qr", 0, only_floats, sevens), NOW("uniform_", 0, only_floats, draw),     \
        NOW("fatwood::swiglu", 0, only_floats, sevens),                                            \
        NOW("fatwood::rms_norm", 0, only_floats, rms_norm),                                        \
        NOW("nonzero", FW_KERNEL_ADDS_OUTPUTS, count_nonzero, nonzero)
