// Formulas that compare, choose, or work on bits.
#ifdef FORMULA // For table.h.
FORMULA(add_bools, 2, 1, BYTES, GIVES_BOOL)
FORMULA(equal, 2, 0, NUMBERS, GIVES_BOOL)
FORMULA(unequal, 2, 0, NUMBERS, GIVES_BOOL)
FORMULA(less, 2, 0, REALS, GIVES_BOOL)
FORMULA(at_most, 2, 0, REALS, GIVES_BOOL)
FORMULA(greater, 2, 0, REALS, GIVES_BOOL)
FORMULA(at_least, 2, 0, REALS, GIVES_BOOL)
FORMULA(test_nan, 1, 0, REALS, GIVES_BOOL)
FORMULA(test_posinf, 1, 0, REALS, GIVES_BOOL)
FORMULA(test_neginf, 1, 0, REALS, GIVES_BOOL)
FORMULA(test_sign, 1, 0, REALS, GIVES_BOOL)
FORMULA(logical_not, 1, 0, REALS, GIVES_BOOL)
FORMULA(logical_and, 2, 0, REALS, GIVES_BOOL)
FORMULA(logical_or, 2, 0, REALS, GIVES_BOOL)
FORMULA(logical_xor, 2, 0, REALS, GIVES_BOOL)
FORMULA(bitwise_not, 1, 0, INTEGERS, 0)
FORMULA(bitwise_and, 2, 0, INTEGERS, 0)
FORMULA(bitwise_or, 2, 0, INTEGERS, 0)
FORMULA(bitwise_xor, 2, 0, INTEGERS, 0)
FORMULA(shift_left, 2, 0, INTEGERS, 0)
FORMULA(shift_right, 2, 0, INTEGERS, 0)
FORMULA(is_false, 1, 0, BYTES, FINDS_FAULT)
FORMULA(where, 3, 0, BITS, BOOL_FIRST)
FORMULA(masked_fill, 2, 1, BITS, BOOL_SECOND)
FORMULA(is_nonzero, 1, 0, REALS, GIVES_BOOL)
#elif !defined(FW_FORMULAS_LOGIC_H)
#define FW_FORMULAS_LOGIC_H

#include "simd/formulas/arithmetic.h"

FW_INLINE real where(real condition, real self, real other) {
    return choose(condition == 0, other, self);
}
FW_INLINE real masked_fill(real self, real masked, real value) {
    return where(masked, value, self);
}

FW_INLINE real equal(real self, real other) { return truth(self == other); }
FW_INLINE real unequal(real self, real other) { return truth(self != other); }
FW_INLINE real less(real self, real other) { return truth(self < other); }
FW_INLINE real at_most(real self, real other) { return truth(self <= other); }
FW_INLINE real greater(real self, real other) { return truth(self > other); }
FW_INLINE real at_least(real self, real other) { return truth(self >= other); }

FW_INLINE real is_nonzero(real self) { return truth(self != 0); }
FW_INLINE real logical_not(real self) { return truth(self == 0); }
FW_INLINE real logical_and(real self, real other) { return truth((self != 0) & (other != 0)); }
FW_INLINE real logical_or(real self, real other) { return truth((self != 0) | (other != 0)); }
FW_INLINE real logical_xor(real self, real other) { return truth((self != 0) ^ (other != 0)); }

FW_INLINE real test_nan(real self) { return truth(is_nan(self)); }

#ifdef REAL_IS_FLOAT
FW_INLINE real test_sign(real self) { return truth(has_sign(self)); }
FW_INLINE real test_posinf(real self) { return truth(self == INFINITY); }
FW_INLINE real test_neginf(real self) { return truth(self == -INFINITY); }
#endif

#ifdef REAL_IS_INTEGER
FW_INLINE real test_sign(real self) { return truth(is_negative(self)); }
FW_INLINE real test_posinf(real self) { return test_nan(self); }
FW_INLINE real test_neginf(real self) { return test_nan(self); }

FW_INLINE real add_bools(real self, real other, real alpha) {
    return logical_or(self, other * alpha);
}

FW_INLINE real is_false(real self) { return logical_not(self); }
FW_INLINE real bitwise_not(real self) { return (real)~self; }
FW_INLINE real bitwise_and(real self, real other) { return self & other; }
FW_INLINE real bitwise_or(real self, real other) { return self | other; }
FW_INLINE real bitwise_xor(real self, real other) { return self ^ other; }

// A count that is negative or too large shifts every bit out.
enum { LAST_BIT = 8 * sizeof(lane) - 1 };

// Few instruction sets shift narrow lanes each by its own count, so those take its bits in turn.
FW_INLINE real shift(real self, real count, bool left) {
    if (sizeof(lane) >= 4)
        return left ? (real)((real_bits)self << (real_bits)(count & LAST_BIT))
                    : (real)(self >> (count & LAST_BIT));
#pragma GCC unroll 4
    for (int bit = 0; bit < 2 + (int)sizeof(lane); bit++)
        self = choose((count & splat((lane)(INT64_C(1) << bit))) == 0, self,
                      left ? (real)((real_bits)self << (1 << bit)) : (real)(self >> (1 << bit)));
    return self;
}

FW_INLINE real shift_left(real self, real count) {
    return choose((count & LAST_BIT) == count, shift(self, count, true), splat(0));
}

FW_INLINE real shift_right(real self, real count) {
    return choose((count & LAST_BIT) == count, shift(self, count, false),
                  choose(is_negative(self), splat((lane)-1), splat(0)));
}
#endif
#endif
