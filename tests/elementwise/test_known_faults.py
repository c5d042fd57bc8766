"""Inputs that other libraries get wrong, with the right values written out."""

import sys
from math import inf, nan

import numpy as np
import paddle
import pytest

import paddle_numerics as pn

from ..support.arrays import array, assert_identical, tensor
from ..support.modes import each_mode

f4, f8 = np.float32, np.float64
DBL_MIN = sys.float_info.min

EXACT = {
    "no tolerance around zero": ("xlogy", [f4(1e-16), f4([0, -1, inf])], f4([-inf, nan, inf])),
    "the zero is positive": ("xlogy", [f4([0, -0.0]), f4([0.5, -1])], f4([0, 0])),
    "NaN is not swallowed": ("xlogy", [f4([0]), f4([nan])], f4([nan])),
    "the sign of a half NaN": ("signbit", [np.uint16([0xFE00]).view("f2")], [True]),
    "an unknown extent": ("signbit", [f4([-0.0, 0, -1])], [True, False, True]),
    "equal operands give y": (
        "nextafter",
        [np.float16([0]), np.float16([-0.0])],
        np.float16([-0.0]),
    ),
    "bfloat16 steps": (
        "nextafter",
        [array([0], "bfloat16"), array([1], "bfloat16")],
        array([9.18e-41], "bfloat16"),
    ),
    "float16 steps": ("nextafter", [np.float16([3]), np.float16([-1])], np.float16([2.998046875])),
    "float16 spacing is signed": ("spacing", [np.float16([-1])], np.float16([-(2**-10)])),
    "float32 spacing is signed": ("spacing", [f4([-1])], f4([-(2**-23)])),
}

CLOSE = {
    "a subnormal is not flushed": ("xlogy", [f4([1]), f4([1e-40])], -92.10341, 1e-7),
    "integer counts": ("xlogy", [np.int32([2]), f4([3])], 2.1972246, 1e-7),
    "rel_entr's ratio overflows": ("rel_entr", [f8([4]), f8([DBL_MIN])], 2839.13085, 1e-9),
    "kl_div's ratio overflows": ("kl_div", [f8([4]), f8([DBL_MIN])], 2835.13085, 1e-9),
    "kl_div cancels": ("kl_div", [f8([0.3]), f8([0.300000001])], 1.66666675e-18, 1e-8),
    "complex near zero": ("xlog1py", [f8([1]), np.array([1e-18 + 1e-18j])], 1e-18 + 1e-18j, 1e-15),
}


@pytest.mark.parametrize("case", EXACT)
@each_mode
def test_exact(case, run, path):
    name, operands, expected = EXACT[case]
    assert_identical(run(getattr(pn, name), list(map(np.asarray, operands))), expected)


@pytest.mark.parametrize("case", CLOSE)
@each_mode
def test_close(case, run, path):
    name, operands, expected, tolerance = CLOSE[case]
    np.testing.assert_allclose(run(getattr(pn, name), operands), [expected], tolerance)


@each_mode
def test_the_gradient_is_masked_no_wider_than_it_must_be(run, path):
    _, dx, dy = run(pn.xlogy, [f4([0, 0]), f4([0.5, 0])], f4([1, 1]))
    np.testing.assert_allclose([dx, dy], [[-0.693147, 0], [0, 0]], 1e-6)


@each_mode
def test_the_gradient_of_p_log_p_at_zero(run, path):
    def function(p):
        return pn.xlogy(p, p)

    np.testing.assert_array_equal(run(function, [f4([0, 1])], f4([1, 1]))[1], [0, 1])


@each_mode
def test_a_number_keeps_its_digits_in_a_graph(run, path):
    def function(t):
        return pn.xlogy(t, 0.1)

    assert_identical(run(function, [f8([1])]), f8([-2.3025850929940455]))


def test_masked_probabilities(path):
    p = tensor([0.5, 0.5, 0], "float32", grad=True)
    entropy = pn.entr(p).sum()
    assert entropy.item() == pytest.approx(0.693147, 1e-6)
    np.testing.assert_allclose(paddle.grad(entropy, p)[0].numpy(), [-0.306853, -0.306853, 0], 1e-5)
