"""Fit the polynomials of src/simd/, and print their coefficients as C, lowest power first.

Each fit minimises the largest error that it causes in the whole function, relative to that
function's value. Coefficients are rounded one at a time, and the later ones are fitted again to
make up for it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpmath as mp
import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
# For a point of the interval: the polynomial's variable, its wanted value, and an error's weight.
Sampler = Callable[[Any], tuple[Any, Any, Any]]


@dataclass
class Fit:
    name: str
    terms: int
    low: float
    high: float
    sample: Sampler
    dtype: type[np.floating[Any]] = np.float32


def second_order(function: Callable[[Any], Any]) -> Sampler:
    """For x + x^2 P(x)."""
    return lambda x: (x, (function(x) - x) / x**2, x**2 / function(x))


def odd(function: Callable[[Any], Any]) -> Sampler:
    """For x + x^3 P(x^2)."""
    return lambda x: (x**2, (function(x) - x) / x**3, x**3 / function(x))


def relative(variable: Any, value: Any) -> tuple[Any, Any, Any]:
    return variable, value, 1 / value


def erf_exponent(x: Any) -> tuple[Any, Any, Any]:
    """For erf(x) = 1 - exp(-x - x P(x))."""
    return x, -mp.log(mp.erfc(x)) / x - 1, x * mp.erfc(x) / mp.erf(x)


def tail(scaled: Callable[[Any], Any], pivot: int, centre: float) -> Sampler:
    """For P(s - centre) / (x + pivot), where s = x / (x + pivot)."""
    return lambda s: relative(s - centre, scaled(pivot * s / (1 - s)) * pivot / (1 - s))


def erfinv_ratio(w: Any) -> Any:
    """Return erfinv(x) / x, where w = -log(1 - x^2)."""
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


FITS = [
    Fit("exp", 5, -0.347, 0.347, second_order(mp.expm1)),
    Fit("log", 8, -1 / 3, 1 / 3, second_order(mp.log1p)),
    Fit("sin", 3, 0, 0.79, odd(mp.sin)),
    Fit("cos", 4, 0, 0.79, lambda x: (x**2, (mp.cos(x) - 1) / x**2, x**2 / mp.cos(x))),
    Fit("tan", 7, 0, 0.795, odd(mp.tan)),
    Fit("asin", 5, 0, 0.5, odd(mp.asin)),
    Fit("atan", 9, 0, 1, odd(mp.atan)),
    Fit("sinc", 4, 0, 0.5, odd(lambda x: mp.sinpi(x) / mp.pi)),
    Fit("erf", 8, 0, 4, erf_exponent),
    Fit("erfc", 11, 0, 10.1 / 12.1, tail(lambda x: mp.erfc(x) * mp.exp(x * x), 2, 0.5)),
    Fit("normal", 10, 0, 14.5 / 17.5, tail(lambda x: mp.ncdf(-x) * mp.exp(x * x / 2), 3, 9 / 32)),
    Fit("erfinv_centre", 10, 0, 5, lambda w: relative(w, erfinv_ratio(w))),
    Fit("erfinv_edge", 10, 2.236, 4, lambda s: relative(s - 3, erfinv_ratio(s * s))),
    # log2((1 + s) / (1 - s)) = s P(s^2), for powers.
    Fit("log2", 5, 0, 0.2, lambda s: relative(s * s, 2 * mp.atanh(s) / s / mp.ln2), np.float64),
]

# The same functions in float64, with these counts of terms.
DOUBLE_TERMS = {"sin": 6, "cos": 7, "tan": 15, "asin": 12, "atan": 20, "sinc": 8}


def minimax(basis: Vector, wanted: Vector) -> Vector:
    """Lawson's iteration: least squares, with more and more weight where the error is largest."""
    weights = np.ones(len(wanted))
    for _ in range(200):
        root = np.sqrt(weights / weights.sum())
        solution: Vector = np.linalg.lstsq(basis * root[:, None], wanted * root)[0]
        weights = root**2 * (np.abs(basis @ solution - wanted) + 1e-30)
    return solution


def solve(fit: Fit) -> tuple[list[float], float]:
    """Return the coefficients, and the largest relative error that they leave."""
    nodes = (1 - np.cos(np.pi * (np.arange(400) + 0.5) / 400)) / 2
    points = [fit.sample(mp.mpf(fit.low + (fit.high - fit.low) * node)) for node in nodes]
    variable, value, weight = np.array(points, dtype=np.float64).T
    basis = np.vander(variable, fit.terms, increasing=True) * weight[:, None]
    left, coefficients = value * weight, []
    for term in range(fit.terms):
        coefficients.append(float(fit.dtype(minimax(basis[:, term:], left)[0])))
        left = left - coefficients[-1] * basis[:, term]
    return coefficients, np.abs(left).max()


def interpolate(fit: Fit, terms: int) -> list[float]:
    """Chebyshev interpolation in x^2, since the least squares are too coarse for float64."""
    terms_down = mp.chebyfit(lambda s: fit.sample(mp.sqrt(s))[1], [0, fit.high**2], terms)
    return [float(term) for term in reversed(terms_down)]


def main() -> None:
    mp.mp.dps = 50
    for fit in FITS:
        coefficients, error = solve(fit)
        ctype, suffix = ("float", "F") if fit.dtype is np.float32 else ("double", "")
        literals = ", ".join(f"{fit.dtype(c)!s}{suffix}" for c in coefficients)
        print(f"// Relative error {error:.1e}.")
        print(f"static const {ctype} {fit.name}_terms[] = {{{literals}}};")
        if fit.name in DOUBLE_TERMS:
            literals = ", ".join(map(repr, interpolate(fit, DOUBLE_TERMS[fit.name])))
            print(f"static const double {fit.name}_terms[] = {{{literals}}};")


if __name__ == "__main__":
    main()
