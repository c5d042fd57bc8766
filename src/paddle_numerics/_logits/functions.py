"""The functions of logits. A logit of -inf is a class of probability 0, and nothing is clipped."""

from typing import Any, Literal, overload

from paddle import Tensor
from paddle.distributed.communication.group import Group

from .._core.entry import entry_point
from .operator import RowOperator
from .portable import labels, one_operand, two_operands

_LOG_SOFTMAX = RowOperator("log_softmax", one_operand.LogSoftmax.results)
_LOG_PROB = RowOperator("log_prob_from_logits", labels.results)
_ENTROPY = RowOperator("entropy_from_logits", one_operand.Entropy.results)
_KL = RowOperator("kl_from_logits", two_operands.Kl.results)
_JS = RowOperator("js_from_logits", two_operands.Js.results)


@entry_point(input="x", dim="axis")
def log_softmax(
    x: Tensor,
    axis: int = -1,
    dtype: Any = None,
    name: str | None = None,
    *,
    temperature: float = 1.0,
    group: Group | None = None,
) -> Tensor:
    """`x - logsumexp(x)` along `axis`. Unlike Paddle's, it clips nothing and takes linear time.

    A row that holds NaN or +inf, or only -inf, gives NaN.

    Args:
        x: The logits. Alias: `input`.
        axis: The axis of the classes. Alias: `dim`.
        dtype: Of the result: that of `x`, or a wider one.
        name: Unused; taken as Paddle's functions take it.
        temperature: A positive number. The result is that for `x / temperature`, unrounded.
        group: The ranks that each hold a slice of the classes, in their order. Each gets its slice.

    >>> pn.log_softmax(paddle.to_tensor([0.0, -200.0, float("-inf")]))[1:].tolist()
    [-200.0, -inf]
    """
    return _LOG_SOFTMAX(x, axis=axis, temperature=temperature, dtype=dtype, group=group)[0]


@overload
def log_prob_from_logits(
    x: Tensor,
    label: Tensor,
    axis: int = ...,
    name: str | None = ...,
    *,
    return_entropy: Literal[False] = ...,
    ignore_index: int = ...,
    temperature: float = ...,
    dtype: Any = ...,
    group: Group | None = ...,
) -> Tensor: ...
@overload
def log_prob_from_logits(
    x: Tensor,
    label: Tensor,
    axis: int = ...,
    name: str | None = ...,
    *,
    return_entropy: Literal[True],
    ignore_index: int = ...,
    temperature: float = ...,
    dtype: Any = ...,
    group: Group | None = ...,
) -> tuple[Tensor, Tensor]: ...
@overload
def log_prob_from_logits(
    x: Tensor,
    label: Tensor,
    axis: int = ...,
    name: str | None = ...,
    *,
    return_entropy: bool,
    ignore_index: int = ...,
    temperature: float = ...,
    dtype: Any = ...,
    group: Group | None = ...,
) -> Tensor | tuple[Tensor, Tensor]: ...
@entry_point(input="x", dim="axis")
def log_prob_from_logits(
    x: Tensor,
    label: Tensor,
    axis: int = -1,
    name: str | None = None,
    *,
    ignore_index: int = -100,
    return_entropy: bool = False,
    temperature: float = 1.0,
    dtype: Any = None,
    group: Group | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """`log_softmax(x)` at `label`, without making `log_softmax(x)`.

    Args:
        x: The logits. Alias: `input`.
        label: int32 or int64, of `x`'s shape without the class axis, or with any extent in that
            axis's place. The result has this shape.
        axis: The axis of the classes. Alias: `dim`.
        name: Unused; taken as Paddle's functions take it.
        ignore_index: A label that gives 0 and no gradient, whatever its row holds.
        return_entropy: Also return each row's entropy, from the same pass.
        temperature: A positive number. The result is that for `x / temperature`, unrounded.
        dtype: Of the results: that of `x`, or a wider one. Half types give float32 by default.
        group: The ranks that each hold a slice of the classes, in their order. Labels count
            over all classes, and are the same on every rank.

    Raises:
        ValueError: For any other label that is no class. On a GPU and in a graph, it gives NaN.

    >>> x = paddle.to_tensor([[0.0, -200.0], [0.0, -200.0]])
    >>> pn.log_prob_from_logits(x, paddle.to_tensor([1, -100]), temperature=2).tolist()
    [-100.0, 0.0]
    """
    first, *entropy = _LOG_PROB(
        x,
        label,
        ignore_index=ignore_index,
        return_entropy=return_entropy,
        axis=axis,
        temperature=temperature,
        dtype=dtype,
        group=group,
    )
    return (first, entropy[0]) if entropy else first


@entry_point(input="x", dim="axis")
def entropy_from_logits(
    x: Tensor,
    axis: int = -1,
    keepdim: bool = False,
    name: str | None = None,
    *,
    temperature: float = 1.0,
    dtype: Any = None,
    group: Group | None = None,
) -> Tensor:
    """The entropy of `softmax(x / temperature)` along `axis`, in nats.

    The other arguments are as for `kl_from_logits`.

    >>> round(pn.entropy_from_logits(paddle.to_tensor([0.0, 0.0, float("-inf")])).item(), 6)
    0.693147
    """
    return _ENTROPY(
        x, axis=axis, keepdim=keepdim, temperature=temperature, dtype=dtype, group=group
    )[0]


@entry_point(dim="axis")
def kl_from_logits(
    p: Tensor,
    q: Tensor,
    axis: int = -1,
    keepdim: bool = False,
    name: str | None = None,
    *,
    temperature: float = 1.0,
    dtype: Any = None,
    group: Group | None = None,
) -> Tensor:
    """KL(softmax(p) || softmax(q)) along `axis`, in nats; accurate also where the two nearly agree.

    It is +inf where `q` masks a class that `p` does not, and that row's gradients are then 0.

    Args:
        p: The logits of the distribution that weighs the terms, such as a teacher's.
        q: Logits with as many classes. The two broadcast on their other axes.
        axis: The axis of the classes. Alias: `dim`.
        keepdim: Keep that axis, with an extent of 1.
        name: Unused; taken as Paddle's functions take it.
        temperature: A positive number that divides both, unrounded. The result is not multiplied
            by its square.
        dtype: Of the result: that of the operands, or a wider one.
        group: The ranks that each hold a slice of the classes, in their order.

    >>> round(pn.kl_from_logits(paddle.zeros([2]), paddle.to_tensor([0.0, -120.0])).item(), 4)
    59.3069
    """
    return _KL(p, q, axis=axis, keepdim=keepdim, temperature=temperature, dtype=dtype, group=group)[
        0
    ]


@entry_point(dim="axis")
def js_from_logits(
    p: Tensor,
    q: Tensor,
    axis: int = -1,
    keepdim: bool = False,
    name: str | None = None,
    *,
    weight: float = 0.5,
    temperature: float = 1.0,
    dtype: Any = None,
    group: Group | None = None,
) -> Tensor:
    """The Jensen-Shannon divergence of `softmax(p)` and `softmax(q)` along `axis`, in nats.

    With `M = weight * P + (1 - weight) * Q`, it is
    `weight * KL(P || M) + (1 - weight) * KL(Q || M)`, which is always finite.
    `weight` is a number strictly between 0 and 1. The rest is as for `kl_from_logits`.

    >>> p = paddle.to_tensor([0.0, float("-inf")])
    >>> round(pn.js_from_logits(p, p.flip(0)).item(), 6)
    0.693147
    """
    return _JS(
        p,
        q,
        axis=axis,
        keepdim=keepdim,
        weight=weight,
        temperature=temperature,
        dtype=dtype,
        group=group,
    )[0]
