// The operations of real.h on complex numbers. C's own * and / recover infinities from NaNs, which
// PyTorch does not.
#pragma once

#include <tgmath.h>

FW_INLINE real from_parts(lane_part re, lane_part im) {
    const union {
        lane_part parts[2];
        real value;
    } pun = {{re, im}};
    return pun.value;
}

FW_INLINE lane_part magnitude(real x) { return sqrt(creal(x) * creal(x) + cimag(x) * cimag(x)); }
FW_INLINE real conjugate(real x) { return from_parts(creal(x), -cimag(x)); }

FW_INLINE real multiply(real a, real b) {
    return from_parts(creal(a) * creal(b) - cimag(a) * cimag(b),
                      creal(a) * cimag(b) + cimag(a) * creal(b));
}

FW_INLINE real multiply_add(real a, real b, real c) { return multiply(a, b) + c; }

// Smith's method: scaling by the divisor's larger part keeps its square from overflowing.
FW_INLINE real divide(real a, real b) {
    if (b == 0)
        return from_parts(creal(a) / (lane_part)0, cimag(a) / (lane_part)0);
    if (fabs(cimag(b)) > fabs(creal(b))) {
        a = from_parts(cimag(a), -creal(a));
        b = from_parts(cimag(b), -creal(b));
    }
    const lane_part ratio = cimag(b) / creal(b), scale = creal(b) + cimag(b) * ratio;
    return from_parts((creal(a) + cimag(a) * ratio) / scale, (cimag(a) - creal(a) * ratio) / scale);
}
