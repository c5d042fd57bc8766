"""NumPy's side of the tests: dtypes, conversions, and comparisons that tell -0 from +0."""

import ml_dtypes
import numpy as np
import paddle

HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32", "float64")
FLOAT8S = ("float8_e4m3fn", "float8_e5m2")
INTEGERS = ("bool", "uint8", "int8", "int16", "int32", "int64")

# The oracles' dtype. On Windows and on Apple silicon, longdouble is only a double.
WIDE = np.dtype(np.longdouble)
if np.finfo(WIDE).nmant < 63:
    from numpy_quaddtype import QuadPrecDType

    WIDE = QuadPrecDType()


def np_dtype(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def finfo(name):
    return ml_dtypes.finfo(np_dtype(name))


def unsigned(name):
    return np.dtype(f"u{np_dtype(name).itemsize}")


def array(values, dtype):
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(np_dtype(dtype))


def wide(values):
    values = np.asarray(values)
    with np.errstate(invalid="ignore"):
        return values if values.dtype == WIDE else values.astype("f8").astype(WIDE)


def storage(values):
    """As Paddle takes it: bfloat16 as uint16."""
    return values.view(np.uint16) if values.dtype.name == "bfloat16" else values


def from_storage(values):
    return values.view(ml_dtypes.bfloat16) if values.dtype == np.uint16 else values


def _viewed(x, dtype):
    """Paddle has no `view` under FLAGS_use_stride_kernel=0, with which some runs start."""
    before = paddle.get_flags("FLAGS_use_stride_kernel")
    paddle.set_flags({"FLAGS_use_stride_kernel": True})
    try:
        return x.view(dtype)
    finally:
        paddle.set_flags(before)


def tensor(values, dtype=None, *, grad=False):
    values = np.array(values if dtype is None else array(values, dtype), order="C")
    if values.dtype.name in FLOAT8S:
        return _viewed(paddle.to_tensor(values.view(np.uint8)), values.dtype.name)
    return paddle.to_tensor(storage(values), stop_gradient=not grad)


def numpy(result):
    name = str(result.dtype).removeprefix("paddle.")
    if name in FLOAT8S:
        return _viewed(result, "uint8").numpy().view(np_dtype(name))
    return from_storage(result.numpy())


def every_value(dtype):
    return np.arange(256 ** np_dtype(dtype).itemsize, dtype=unsigned(dtype)).view(np_dtype(dtype))


def random_bits(rng, dtype, count):
    return np.frombuffer(rng.bytes(count * np_dtype(dtype).itemsize), np_dtype(dtype)).copy()


def special_values(dtype):
    info = finfo(dtype)
    tiny, normal, eps = map(float, (info.smallest_subnormal, info.smallest_normal, info.eps))
    sizes = [0, tiny, normal - tiny, normal, eps, 0.5, 1 - eps / 2, 1, 1 + eps, 2, 3]
    positive = array([*sizes, float(info.max), np.inf, np.nan], dtype)
    sign = unsigned(dtype).type(1 << (8 * positive.itemsize - 1))
    return np.concatenate([positive, (positive.view(unsigned(dtype)) ^ sign).view(positive.dtype)])


def special_grid(dtype, arity):
    return [axis.ravel() for axis in np.meshgrid(*[special_values(dtype)] * arity)]


def _fail_at(wrong, actual, expected, operands):
    if np.any(wrong):
        columns = np.broadcast_arrays(*operands, actual, expected)
        rows = [[column[wrong][i] for column in columns] for i in range(min(wrong.sum(), 8))]
        lines = [f"{[float(v) for v in row[:-2]]}: {row[-2]!s}, not {row[-1]!s}" for row in rows]
        raise AssertionError("\n".join([f"{wrong.sum()} of {wrong.size} are wrong:", *lines]))


def assert_identical(actual, expected, operands=()):
    """The same dtype, shape and bits, but for what kind of NaN."""
    actual = numpy(actual) if isinstance(actual, paddle.Tensor) else np.asarray(actual)
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.dtype.kind == "c":
        assert_identical(actual.real, expected.real)
        return assert_identical(actual.imag, expected.imag)
    bits = unsigned(actual.dtype.name)
    with np.errstate(invalid="ignore"):
        same = (actual.view(bits) == expected.view(bits)) | (np.isnan(actual) & np.isnan(expected))
    _fail_at(~same, actual, expected, operands)


def times_two_to(values, exponents):
    """np.ldexp, which quadruple precision lacks for an array of exponents."""
    exponents = np.clip(exponents, -2000, 2000)
    return values * np.ldexp(1.0, exponents // 2) * np.ldexp(1.0, exponents - exponents // 2)


def ulp_error(actual, truth, least=0):
    """How far `actual` is from a wider `truth`, in ULP. Infinite for a wrong NaN, inf or zero.

    The ULP is that of `least`, if that is larger.
    """
    info, got = finfo(actual.dtype.name), wide(actual).astype(truth.dtype)
    with np.errstate(all="ignore"):
        # An infinity stands for the next power of two, and for everything beyond.
        limit = np.ldexp(wide(1), info.maxexp).astype(truth.dtype)
        a, b = (np.minimum(np.maximum(x, -limit), limit) for x in (got, truth))
        exponent = np.clip(np.frexp(np.maximum(abs(b), least))[1] - 1, info.minexp, info.maxexp - 1)
        error = times_two_to(abs(a - b), info.nmant - exponent)
    exact = ((truth == 0) & (least == 0)) | np.isinf(truth)
    has_wrong_sign = (np.signbit(got) != np.signbit(truth)) & (least == 0)
    wrong = (exact & (got != truth)) | has_wrong_sign | np.isnan(got)
    error = np.where(wrong, np.inf, error)
    return np.where(np.isnan(truth), np.where(np.isnan(got), 0, np.inf), error).astype("f8")


def assert_within(actual, truth, bound, operands=(), least=0):
    actual = numpy(actual) if isinstance(actual, paddle.Tensor) else actual
    assert actual.shape == truth.shape
    _fail_at(ulp_error(actual, truth, least) > bound, actual, truth, operands)


def assert_close(actual, truth, ulps, operands=(), scale=None):
    """For gradients, whose zeros may have either sign. `scale` is the size of what was summed."""
    actual = numpy(actual) if isinstance(actual, paddle.Tensor) else actual
    assert actual.shape == truth.shape
    info, got = finfo(actual.dtype.name), wide(actual)
    with np.errstate(all="ignore"):
        size = abs(truth) if scale is None else scale
        tolerance = ulps * (size * float(info.eps) + float(info.smallest_subnormal))
        close = (abs(got - truth) <= tolerance) & np.isfinite(truth)
        overflows = np.isinf(got) & (
            np.sign(got) * truth * (1 + ulps * float(info.eps)) > float(info.max)
        )
    same = (got == truth) | (np.isnan(got) & np.isnan(truth))
    _fail_at(~(close | overflows | same), actual, truth, operands)
