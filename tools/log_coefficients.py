"""Print csrc/scalar/log_series.h, the polynomial at the heart of every logarithm here.

log((2 + u) / (2 - u)) = u + u**3 * Q(u**2). The kernels keep |u| <= 0.4, and Q is the Chebyshev
interpolant on that interval, which is within a bit of the best polynomial of its degree.

Usage: python tools/log_coefficients.py > csrc/scalar/log_series.h
"""

import mpmath
import numpy as np

LARGEST_U = "0.4"
TERMS = {"float": (np.float32, 4, "f"), "double": (np.float64, 8, "")}


def exact_q(square: mpmath.mpf) -> mpmath.mpf:
    u = mpmath.sqrt(square)
    return (2 * mpmath.atanh(u / 2) - u) / u**3


def literal(value: float, suffix: str) -> str:
    digits, exponent = value.hex().split("p")
    return f"{digits.rstrip('0')}p{exponent}{suffix}"


def function(c_type: str) -> str:
    dtype, terms, suffix = TERMS[c_type]
    end = mpmath.mpf(LARGEST_U) ** 2
    coefficients = [float(dtype(float(c))) for c in mpmath.chebyfit(exact_q, [0, end], terms)]
    squares = mpmath.linspace(end / 2000, end, 2000)
    error = max(abs(mpmath.polyval(coefficients, z) - exact_q(z)) * z for z in squares)
    first, *rest = (literal(c, suffix) for c in coefficients)
    return "\n".join(
        [
            f"// Adds at most 2^{float(mpmath.log(error, 2)):.1f} to the relative error of a log.",
            f"PN_FUNCTION {c_type} log_series({c_type} z) {{",
            f"  {c_type} q = {first};",
            *(f"  q = fused(q, z, {c});" for c in rest),
            "  return q;",
            "}",
        ]
    )


def main() -> None:
    mpmath.mp.prec = 200
    print("// Written by tools/log_coefficients.py; do not edit.")
    print(f"// Q(z), where log((2 + u) / (2 - u)) = u + u^3 Q(u^2) and |u| <= {LARGEST_U}.")
    print('#pragma once\n\n#include "scalar/bits.h"\n\nnamespace pn {\nnamespace {\n')
    for c_type in TERMS:
        print(function(c_type), end="\n\n")
    print("}  // namespace\n}  // namespace pn")


if __name__ == "__main__":
    main()
