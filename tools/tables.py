"""Prints csrc/scalar/tables.h: the tables and polynomials of every logarithm and exponential.

Each polynomial is the Chebyshev interpolant on its interval, which is within a bit of the best one
of its degree.

Usage: python tools/tables.py > csrc/scalar/tables.h
"""

from collections.abc import Callable
from typing import NamedTuple

import mpmath
import numpy as np
from mpmath import mpf

TYPES = {"float": (np.float32, "f"), "double": (np.float64, "")}
# Near the reciprocal of each interval's middle, and so short that m * c - 1 is exact.
RECIPROCALS = (1.3125, 1.25, 1.125, 1.0625, 1, 0.875, 0.8125, 0.71875)
LOG_INTERVAL = ("-0.0704", "0.0665")


class Polynomial(NamedTuple):
    name: str
    meaning: str
    exact: Callable[[mpf], mpf]
    interval: tuple[str, str]
    terms: tuple[int, int]  # for float and double
    # An error of 1 in the polynomial is a relative error of at most this times |z| in the result.
    weight: int = 1


def log1p_tail(r: mpf) -> mpf:
    return (mpmath.log1p(r) - r) / r**2


def atanh_tail(square: mpf) -> mpf:
    u = mpmath.sqrt(square)
    return (2 * mpmath.atanh(u / 2) - u) / u**3


def exp_tail(order: int) -> Callable[[mpf], mpf]:
    return lambda x: mpmath.hyp1f1(1, order + 1, x) / mpmath.factorial(order)


def exp2_tail(x: mpf) -> mpf:
    return mpmath.ln2 * exp_tail(1)(x * mpmath.ln2)


POLYNOMIALS = [
    Polynomial("log1p_tail", "log1p(z) = z + z^2 P(z)", log1p_tail, LOG_INTERVAL, (5, 11)),
    Polynomial("rough_log1p_tail", "The same, for half types", log1p_tail, LOG_INTERVAL, (3, 0)),
    Polynomial("wide_log1p_tail", "The same, with no table", log1p_tail, ("-0.334", "0.5"), (9, 0)),
    Polynomial(
        "short_log1p_tail", "The same, for gradients", log1p_tail, ("-0.334", "0.5"), (7, 0)
    ),
    Polynomial(
        "unit_log1p_tail", "The same, for softplus of half types", log1p_tail, ("0", "1"), (7, 0)
    ),
    Polynomial("atanh_tail", "2 atanh(u / 2) = u + u^3 P(u^2)", atanh_tail, ("0", "0.16"), (4, 8)),
    Polynomial("expm1_tail", "expm1(z) = z + z^2 P(z)", exp_tail(2), ("-0.347", "0.347"), (6, 12)),
    Polynomial(
        "expm1mx_tail",
        "expm1(z) - z = z^2 / 2 + z^3 P(z)",
        exp_tail(3),
        ("-1.5", "1.5"),
        (9, 17),
        3,
    ),
    Polynomial("exp2_tail", "2^z = 1 + z P(z)", exp2_tail, ("-0.5", "0.5"), (6, 12)),
    Polynomial(
        "twice_exp2_tail",
        "2^(z + 1) = 2 + z P(z)",
        lambda z: 2 * exp2_tail(z),
        ("-0.5", "0.5"),
        (6, 0),
    ),
    Polynomial(
        "expm1mx_over_square", "expm1(z) - z = z^2 P(z)", exp_tail(2), ("-1.5", "1.5"), (8, 17), 2
    ),
]


def rounded(value: mpf, c_type: str) -> mpf:
    return mpf(float(TYPES[c_type][0](float(value))))


def literal(value: mpf, c_type: str) -> str:
    digits, exponent = float(rounded(value, c_type)).hex().split("p")
    return f"{digits.rstrip('0')}p{exponent}{TYPES[c_type][1]}"


def log_tables(c_type: str) -> dict[str, list[mpf]]:
    """With j = 8 k + i, `j * step + logs[i]` is `k log 2 - log c[i]`.

    The steps are rounded first, so that the sum is exactly 0 in the interval around 1.
    """

    def short(value: mpf) -> mpf:
        return mpmath.nint(value * 2**16) / 2**16

    exact = mpmath.log(2) / 8
    step, high = rounded(exact, c_type), short(exact)
    low = rounded(exact - high, c_type)
    logs = [-mpmath.log(c) for c in RECIPROCALS]
    return {
        "reciprocals": [mpf(c) for c in RECIPROCALS],
        "logs": [log - i * step for i, log in enumerate(logs)],
        "logs_hi": [short(log) - i * high for i, log in enumerate(logs)],
        "logs_lo": [log - short(log) - i * low for i, log in enumerate(logs)],
        "log_steps": [step, high, low],
    }


def joined(tables: dict[str, list[mpf]], c_type: str) -> str:
    entries, accessors, start = "", "", 0
    for name, values in tables.items():
        entries += f"      // {name}\n"
        entries += "".join(f"      {literal(value, c_type)},\n" for value in values)
        accessors += (
            f"\nPN_FUNCTION const {c_type}* {name}({c_type} type) "
            f"{{ return log_tables(type) + {start}; }}"
        )
        start += len(values)
    return (
        f"PN_FUNCTION const {c_type}* log_tables({c_type}) {{\n"
        f"  alignas(64) static const {c_type} table[] = {{\n{entries}  }};\n  return table;\n}}"
        + accessors
    )


def polynomial(p: Polynomial, c_type: str, terms: int) -> str:
    low, high = map(mpf, p.interval)
    coefficients = [rounded(c, c_type) for c in mpmath.chebyfit(p.exact, [low, high], terms)]
    points = [z for z in mpmath.linspace(low, high, 1000) if z]
    error = p.weight * max(abs((mpmath.polyval(coefficients, z) - p.exact(z)) * z) for z in points)
    entries = "".join(f",\n                    {literal(c, c_type)}" for c in coefficients[::-1])
    return (
        f"// {p.meaning}, where P takes [{p.interval[0]}, {p.interval[1]}].\n"
        f"// It adds at most 2^{float(mpmath.log(error, 2)):.1f} to the relative error.\n"
        f"template <class T, std::enable_if_t<{'!' * (c_type == 'double')}kIsSingle<T>, int> = 0>\n"
        f"PN_FUNCTION T {p.name}(T z) {{\n  return polynomial(z{entries});\n}}"
    )


def main() -> None:
    mpmath.mp.prec = 200
    parts = [
        "// Written by tools/tables.py; do not edit.\n// clang-format off\n#pragma once",
        '#include "scalar/polynomial.h"\n\nnamespace pn {\nnamespace {',
        "// log.h says what these are. `logs` is also given as a multiple of 2^-16 and a rest,\n"
        "// and `log_steps` is log(2) / 8, whole and in two such parts.\n"
        "// They share an array, so that a GPU computes one address for all.",
        *(joined(log_tables(c_type), c_type) for c_type in TYPES),
        *(
            polynomial(p, c_type, terms)
            for p in POLYNOMIALS
            for c_type, terms in zip(TYPES, p.terms, strict=True)
            if terms
        ),
        "}  // namespace\n}  // namespace pn",
    ]
    print("\n\n".join(parts))


if __name__ == "__main__":
    main()
