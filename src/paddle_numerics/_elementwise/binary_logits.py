"""The elementwise functions of binary logits."""

from paddle import Tensor

from .._core.entry import entry_point
from .._core.operands import Operand
from .operator import Operator
from .portable import binary_logits

_SOFTPLUS = Operator("softplus", binary_logits.Softplus.apply)
_LOG_SIGMOID = Operator("log_sigmoid", binary_logits.LogSigmoid.apply)
_LOG1MEXP = Operator("log1mexp", binary_logits.Log1mexp.apply)
_CROSS_ENTROPY = Operator(
    "binary_cross_entropy_from_logits", binary_logits.BinaryCrossEntropy.apply
)


@entry_point(input="x")
def softplus(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """`log(1 + exp(x))`, with no threshold. The gradient is `sigmoid(x)`.

    >>> f"{pn.softplus(paddle.to_tensor(-17.0)).item():.4e}"
    '4.1399e-08'
    """
    return _SOFTPLUS(x, out=out)


@entry_point(input="x")
def log_sigmoid(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """`-softplus(-x)`: the log-probability that a binary logit gives to 1.

    >>> pn.log_sigmoid(paddle.to_tensor([-200.0, float("inf")])).tolist()
    [-200.0, -0.0]
    """
    return _LOG_SIGMOID(x, out=out)


@entry_point(input="x")
def log1mexp(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """`log(1 - exp(x))`: from a log-probability, that of its complement. NaN above 0.

    >>> [f"{each:.4g}" for each in pn.log1mexp(paddle.to_tensor([-1e-20, -50.0])).tolist()]
    ['-46.05', '-1.929e-22']
    """
    return _LOG1MEXP(x, out=out)


@entry_point(input="x")
def binary_cross_entropy_from_logits(
    x: Operand, target: Operand, name: str | None = None, *, out: Tensor | None = None
) -> Tensor:
    """`target * softplus(-x) + (1 - target) * softplus(x)` for each element. It takes no mean.

    A weight of 0 on an infinite term adds 0. The gradients are `sigmoid(x) - target` and `-x`.

    Args:
        x: The logits. Alias: `input`.
        target: Bools, integers or probabilities. One outside [0, 1] gives NaN.
        name: Unused; taken as Paddle's functions take it.
        out: A tensor to receive the result.

    >>> x = paddle.zeros([2]); x.stop_gradient = False
    >>> loss = pn.binary_cross_entropy_from_logits(x, paddle.to_tensor([True, False]))
    >>> paddle.grad(loss, x)[0].tolist()
    [-0.5, 0.5]
    """
    return _CROSS_ENTROPY(x, target, out=out)
