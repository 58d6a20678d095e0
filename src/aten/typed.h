// What the typed functions share: gathering a call's arguments.
#pragma once

#include "aten/plan.h"
#include "fatwood/ops.h"

#define TENSOR fw_arg_tensor
#define INTEGER(value) fw_arg_scalar(fw_int(value))

// Calls the overload `name` with the arguments that follow.
#define CALL(name, runner, ...)                                                                    \
    fw_call(name, (fw_arg[]){__VA_ARGS__}, FW_COUNT(((fw_arg[]){__VA_ARGS__})), NULL, runner)

// The same for an overload whose name has the number of `axes` in it, from `least` to 3.
#define CALL_FOR_AXES(prefix, suffix, least, axes, runner, ...)                                    \
    ((axes) < (least) || (axes) > 3                                                                \
         ? fw_set_error(FW_ERROR_VALUE, "%s: there is none for %d axes", prefix, axes)             \
         : CALL(((const char *[]){prefix "1d" suffix, prefix "2d" suffix,                          \
                                  prefix "3d" suffix})[(axes)-1],                                  \
                runner, __VA_ARGS__))

// The sizes of a tensor's last axes. If it has no such thing the list is empty, and is refused.
static inline fw_arg fw_last_sizes(const fw_tensor *tensor, int axes) {
    const bool has = tensor && tensor->rank >= axes && tensor->rank <= FW_MAX_RANK;
    return has ? fw_arg_ints(tensor->sizes + tensor->rank - axes, axes) : fw_arg_ints(NULL, 0);
}

// One of a window's lists, or `usual` if it is all zeros.
static inline fw_arg fw_window_list(const int64_t *values, int axes, const int64_t *usual) {
    static const int64_t ones[] = {1, 1, 1};
    const bool zeros = values[0] == 0 && values[1] == 0 && values[2] == 0;
    return fw_arg_ints(!zeros ? values : usual ? usual : ones, axes);
}

static inline fw_status fw_refuse_null(const char *function, const char *argument) {
    return fw_set_error(FW_ERROR_POINTER, "%s: `%s` is null", function, argument);
}
