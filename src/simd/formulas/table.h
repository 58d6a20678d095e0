// Lists the pointwise formulas, whose rows stand at the head of the files that define them. Whoever
// includes this defines
//
//   FORMULA(formula, tensors, scalars, domain, traits)
//
// `tensors` and `scalars` count the formula's arguments. `domain` names the types that it is
// compiled for (all.h), and `traits` are in list.h.
#include "simd/formulas/activations.h"
#include "simd/formulas/arithmetic.h"
#include "simd/formulas/logic.h"
#include "simd/formulas/losses.h"

#undef FORMULA
