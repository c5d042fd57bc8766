"""The differentiable elementwise functions: products with logarithms, entropies, and expm1mx."""

from paddle import Tensor

from .._core.entry import entry_point
from .._core.operands import Operand
from .operator import Operator
from .portable import entropies, exponential, times_log

_XLOGY = Operator("xlogy", times_log.xlogy)
_XLOG1PY = Operator("xlog1py", times_log.xlog1py)
_ENTR = Operator("entr", entropies.Entr.apply)
_REL_ENTR = Operator("rel_entr", entropies.RelEntr.apply)
_KL_DIV = Operator("kl_div", entropies.KlDiv.apply)
_EXPM1MX = Operator("expm1mx", exponential.Expm1mx.apply)


@entry_point(input="x", y="other")
def xlogy(
    x: Operand, other: Operand, name: str | None = None, *, out: Tensor | None = None
) -> Tensor:
    """`x * log(other)`, but +0 where `x` is zero and `other` is not NaN.

    The gradients are `log(other)` and `x / other`. Both are 0 where `x` is zero and `other` is
    zero, negative or +inf.

    Args:
        x: A tensor or a number. Alias: `input`.
        other: A tensor or a number that broadcasts with `x`. Alias: `y`.
        name: Unused; taken as Paddle's functions take it.
        out: A tensor to receive the result.

    >>> pn.xlogy(paddle.to_tensor([0.0, 0.0, 2.0]), paddle.to_tensor([0.0, -1.0, 1.0])).tolist()
    [0.0, 0.0, 0.0]
    >>> pn.xlogy(2, paddle.to_tensor(0.5, "float64")).item()
    -1.3862943611198906
    """
    return _XLOGY(x, other, out=out)


@entry_point(in_place=True, input="x", y="other")
def xlogy_(x: Tensor, other: Operand, name: str | None = None) -> Tensor:
    """`xlogy`, written into `x`, which keeps its shape and dtype. For dynamic mode.

    >>> x = paddle.to_tensor([0.0, 1.0])
    >>> pn.xlogy_(x, 0.0).tolist(), x.tolist()
    ([0.0, -inf], [0.0, -inf])
    """
    return _XLOGY.in_place(x, other)


@entry_point(input="x", y="other")
def xlog1py(
    x: Operand, other: Operand, name: str | None = None, *, out: Tensor | None = None
) -> Tensor:
    """`x * log1p(other)`, but +0 where `x` is zero and `other` is not NaN.

    The gradients are `log1p(other)` and `x / (1 + other)`. Both are 0 where `x` is zero and
    `other` is at most -1, or +inf. The arguments are those of `xlogy`.

    >>> pn.xlog1py(paddle.to_tensor([0.0, 2.0], "float64"), 1e-300).tolist()
    [0.0, 2e-300]
    """
    return _XLOG1PY(x, other, out=out)


@entry_point(input="x")
def entr(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """A term of an entropy: `-x * log(x)`; 0 at 0; -inf below 0.

    The gradient is `-1 - log(x)` for a positive finite `x`, and 0 for any other number.

    >>> round(pn.entr(paddle.to_tensor([0.5, 0.5, 0.0])).sum().item(), 6)
    0.693147
    """
    return _ENTR(x, out=out)


@entry_point(input="x", other="y")
def rel_entr(
    x: Operand, y: Operand, name: str | None = None, *, out: Tensor | None = None
) -> Tensor:
    """A term of a KL divergence: `x * log(x / y)` for x, y > 0; 0 for x = 0, y >= 0; else +inf.

    The gradients are `1 + log(x / y)` and `-x / y` where both operands are positive and finite,
    and 0 for any other numbers.

    >>> pn.rel_entr(paddle.to_tensor([0.0, 0.5, 0.5]), paddle.to_tensor([0.0, 0.5, 0.0])).tolist()
    [0.0, 0.0, inf]
    """
    return _REL_ENTR(x, y, out=out)


@entry_point(input="x", other="y")
def kl_div(x: Operand, y: Operand, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """`x * log(x / y) - x + y` for x, y > 0; `y` for x = 0, y >= 0; else +inf.

    This is SciPy's function, not the loss `paddle.nn.functional.kl_div`. The gradients are
    `log(x / y)` and `1 - x / y` where both operands are positive and finite; 0 and 1 for x = 0,
    y >= 0; and 0 for any other numbers.

    >>> f"{pn.kl_div(paddle.to_tensor(0.3, 'float64'), 0.300000001).item():.6e}"
    '1.666667e-18'
    """
    return _KL_DIV(x, y, out=out)


@entry_point(input="x")
def expm1mx(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """`exp(x) - 1 - x`, which is accurate near 0 and never negative. The gradient is `expm1(x)`.

    `expm1mx(log_q - log_p)` is the estimate of KL from one sample that is known as k3.

    >>> f"{pn.expm1mx(paddle.to_tensor(1e-6)).item():.5e}"
    '5.00000e-13'
    """
    return _EXPM1MX(x, out=out)
