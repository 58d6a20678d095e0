// From the name that a caller gives to the overload that it means.
#pragma once

#include "aten/operator.h"

// A name without a dot stands for the first of its overloads that takes arguments of these kinds.
// That is never an out form, so that no input is mistaken for an output.
fw_status fw_choose_overload(const char *name, const fw_arg *args, size_t arg_count,
                             const fw_overload **overload);
