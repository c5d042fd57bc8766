import itertools

import mpmath
import numpy as np
import paddle
import pytest
import scipy.special

import paddle_numerics as pn

from ..support.arrays import assert_identical, numpy, tensor
from ..support.modes import dynamic, dynamic_and_static, each_mode

each_function = pytest.mark.parametrize("name", ["xlogy", "xlog1py"])
each_complex = pytest.mark.parametrize("dtype", ["complex64", "complex128"])


def random(rng, shape, dtype, octaves=2):
    size = np.exp2(rng.uniform(-octaves, octaves, shape))
    return (size * np.exp(1j * rng.uniform(-np.pi, np.pi, shape))).astype(dtype)


@each_function
@each_complex
@each_mode
def test_values(name, dtype, run, path):
    rng = np.random.default_rng(0)
    x, y = (
        random(rng, (2, 1), dtype),
        np.append(random(rng, 200, dtype, 80), random(rng, 200, dtype)),
    )
    log = mpmath.log if name == "xlogy" else mpmath.log1p
    with mpmath.workprec(300):
        expected = x * np.array([complex(log(complex(z))) for z in y])
    result = run(getattr(pn, name), [x, y])
    assert result.dtype == dtype
    np.testing.assert_allclose(result, expected, rtol=3 * np.finfo(dtype).eps)


@each_function
@each_complex
@dynamic_and_static
def test_a_zero_x_gives_zero_unless_y_is_nan(name, dtype, run, path):
    parts = [0.0, -0.0, 0.5, -1.0, -3.0, np.inf, -np.inf, np.nan]
    y = np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    x = np.array([[0j], [complex(-0.0, -0.0)]], dtype)
    result = run(getattr(pn, name), [x, y])
    expected = getattr(scipy.special, name)(x, y).astype(dtype)
    np.testing.assert_array_equal(np.isnan(result), np.isnan(expected))
    assert_identical(result[~np.isnan(result)], expected[~np.isnan(expected)])


@each_function
def test_each_side_of_the_cut(name, path):
    y = np.array([complex(-3, 0.0), complex(-3, -0.0)])
    np.testing.assert_allclose(numpy(getattr(pn, name)(1, tensor(y))).imag, [np.pi, -np.pi])


@each_function
@dynamic_and_static
def test_gradients_against_finite_differences(name, run, path):
    rng = np.random.default_rng(1)
    x, y, g = (random(rng, shape, "complex128") for shape in [(3, 1), (4,), (3, 4)])
    x[0] = 0
    _, *gradients = run(getattr(pn, name), [x, y], g)

    def loss(x, y):
        return (getattr(scipy.special, name)(x, y) * g.conj()).real

    for direction in (1e-6, 1e-6j):
        along_x = (loss(x + direction, y) - loss(x - direction, y)).sum(1, keepdims=True)
        along_y = (loss(x, y + direction) - loss(x, y - direction)).sum(0)
        for gradient, change in zip(gradients, [along_x, along_y], strict=True):
            np.testing.assert_allclose(
                (gradient * np.conj(direction)).real * 2, change, 1e-6, 1e-14
            )


@each_function
@each_complex
def test_gradients_are_zero_where_the_value_is_zero_by_convention(name, dtype, path):
    y = np.array([0 if name == "xlogy" else -1, np.inf], dtype)
    for gradient in dynamic(getattr(pn, name), [np.zeros(2, dtype), y], np.ones(2, dtype))[1:]:
        np.testing.assert_array_equal(gradient, [0, 0])


@each_function
@dynamic_and_static
def test_an_incoming_zero_gives_zero_at_a_pole_and_at_infinity(name, run, path):
    pole = 0 if name == "xlogy" else -1
    x, y = np.array([[2, 2j, np.inf, np.inf], [pole, np.inf, 3, pole]], complex)
    for gradient in run(getattr(pn, name), [x, y], np.zeros(4, complex))[1:]:
        np.testing.assert_array_equal(gradient, np.zeros(4))
    assert not np.isfinite(run(getattr(pn, name), [x, y], np.ones(4, complex))[2]).any()


@pytest.mark.parametrize(
    ("x", "y", "dtype"),
    [
        (np.ones(2, "f2"), np.full(2, 1j, "c8"), "c8"),
        (np.ones(2, "f8"), np.full(2, 1j, "c8"), "c16"),
        (np.ones(2, "i8"), np.full(2, 1j, "c8"), "c8"),
        (np.ones(2, "f4"), np.array(1j, "c16"), "c8"),
        (np.array(1, "f8"), np.full(2, 1j, "c8"), "c8"),
        (np.ones(2, "f8"), 1j, "c16"),
        (np.ones(2, "i4"), np.complex128(1j), "c8"),
    ],
)
def test_promotion(x, y, dtype):
    result = numpy(pn.xlogy(tensor(x), tensor(y) if isinstance(y, np.ndarray) else y))
    assert_identical(result, np.full(2, 0.5j * np.pi, dtype))


def test_a_real_operand_gets_a_real_gradient():
    x = tensor([2.0], grad=True)
    paddle.imag(pn.xlogy(x, 1j)).backward()
    assert_identical(x.grad, np.array([np.pi / 2]))
