// For those who expand table.h.
#pragma once

// IN_<domain> is one of these. It keeps its argument if the type at hand is in that domain.
#define KEEP(...) __VA_ARGS__
#define DROP(...)

// A formula's arguments, from the array `x`.
#define ARGUMENTS(tensors, scalars) TENSORS_##tensors SCALARS_##scalars(tensors)
#define TENSORS_1 x[0]
#define TENSORS_2 TENSORS_1, x[1]
#define TENSORS_3 TENSORS_2, x[2]
#define TENSORS_4 TENSORS_3, x[3]
#define SCALARS_0(at)
#define SCALARS_1(at) , x[at]
#define SCALARS_2(at) SCALARS_1(at), x[(at) + 1]
#define SCALARS_3(at) SCALARS_2(at), x[(at) + 2]

// An entry in a table of loops.
#define LIST_LOOP(formula, tensors, scalars, domain, traits)                                       \
    IN_##domain([FW_FORMULA(formula, tensors, scalars)] = formula##_##tensors##_##scalars##_loop, )
