"""The functions of logits. A logit of -inf is a class of probability 0, and nothing is clipped."""

import numbers

from paddle import Tensor

from ._dispatch.entry import entry_point
from ._dispatch.operands import describe_type
from ._dispatch.rows import RowOperator
from ._portable.logits import one_operand, two_operands

_LOG_SOFTMAX = RowOperator("log_softmax", ("x",), one_operand.LogSoftmax.apply)
_ENTROPY = RowOperator("entropy_from_logits", ("x",), one_operand.Entropy.apply)
_KL = RowOperator("kl_from_logits", ("p", "q"), two_operands.Kl.apply)
_JS = RowOperator("js_from_logits", ("p", "q"), two_operands.Js.apply)


@entry_point(input="x")
def log_softmax(x: Tensor, axis: int = -1, name: str | None = None) -> Tensor:
    """`x - logsumexp(x)` along `axis`. Unlike Paddle's, it clips nothing and takes linear time.

    A row that holds NaN or +inf, or only -inf, gives NaN.

    Args:
        x: The logits. Alias: `input`.
        axis: The axis of the classes.
        name: Unused; taken as Paddle's functions take it.

    >>> pn.log_softmax(paddle.to_tensor([0.0, -200.0, float("-inf")])).tolist()
    [0.0, -200.0, -inf]
    """
    return _LOG_SOFTMAX((x,), axis, keepdim=True)


@entry_point(input="x")
def entropy_from_logits(
    x: Tensor, axis: int = -1, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """The entropy of `softmax(x)` along `axis`, in nats.

    >>> round(pn.entropy_from_logits(paddle.to_tensor([0.0, 0.0, float("-inf")])).item(), 6)
    0.693147
    """
    return _ENTROPY((x,), axis, keepdim=keepdim)


@entry_point()
def kl_from_logits(
    p: Tensor, q: Tensor, axis: int = -1, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """KL(softmax(p) || softmax(q)) along `axis`, in nats; accurate also where the two nearly agree.

    It is +inf where `q` masks a class that `p` does not, and that row's gradients are then 0.

    Args:
        p: The logits of the distribution that weighs the terms, such as a teacher's.
        q: Logits with as many classes. The two broadcast on their other axes.
        axis: The axis of the classes.
        keepdim: Keep that axis, with an extent of 1.
        name: Unused; taken as Paddle's functions take it.

    >>> round(pn.kl_from_logits(paddle.zeros([2]), paddle.to_tensor([0.0, -120.0])).item(), 4)
    59.3069
    """
    return _KL((p, q), axis, keepdim=keepdim)


@entry_point()
def js_from_logits(
    p: Tensor,
    q: Tensor,
    axis: int = -1,
    keepdim: bool = False,
    name: str | None = None,
    *,
    weight: float = 0.5,
) -> Tensor:
    """The Jensen-Shannon divergence of `softmax(p)` and `softmax(q)` along `axis`, in nats.

    With `M = weight * P + (1 - weight) * Q`, it is
    `weight * KL(P || M) + (1 - weight) * KL(Q || M)`, which is always finite.
    `weight` is a number strictly between 0 and 1.

    >>> p = paddle.to_tensor([0.0, float("-inf")])
    >>> round(pn.js_from_logits(p, p.flip(0)).item(), 6)
    0.693147
    """
    if not isinstance(weight, numbers.Real):
        raise TypeError(f"js_from_logits(): 'weight' must be a number, not {describe_type(weight)}")
    if not 0 < float(weight) < 1:
        raise ValueError(f"js_from_logits(): 'weight' must be between 0 and 1, not {weight}")
    return _JS((p, q), axis, float(weight), keepdim=keepdim)
