"""The functions of logits. A logit of -inf is a class of probability 0, and nothing is clipped."""

from typing import Any, Literal, overload

from paddle import Tensor
from paddle.distributed.communication.group import Group

from .._core.entry import entry_point
from .linear_logits import LinearLogits
from .operator import RowOperator
from .portable import cross_entropy, labels, one_operand, two_operands
from .portable.logsumexp import LogSumExp

_LOG_SOFTMAX = RowOperator("log_softmax", one_operand.LogSoftmax)
_LOG_PROB = RowOperator("log_prob_from_logits", labels.AtLabels, labels.results)
_TOP_K = RowOperator("topk_from_logits", labels.AtLabels, labels.results)
_LOGSUMEXP = RowOperator("logsumexp", LogSumExp)
_CROSS_ENTROPY = RowOperator(
    "cross_entropy_from_logits", cross_entropy.CrossEntropy, cross_entropy.results
)
_ENTROPY = RowOperator("entropy_from_logits", one_operand.Entropy)
_KL = RowOperator("kl_from_logits", two_operands.Kl)
_JS = RowOperator("js_from_logits", two_operands.Js)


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
    x: Tensor | LinearLogits,
    label: Tensor,
    axis: int = ...,
    name: str | None = ...,
    *,
    return_entropy: Literal[False] = ...,
    ignore_index: int = ...,
    temperature: float = ...,
    dtype: Any = ...,
    group: Group | None = ...,
    row_mask: Tensor | None = ...,
) -> Tensor: ...
@overload
def log_prob_from_logits(
    x: Tensor | LinearLogits,
    label: Tensor,
    axis: int = ...,
    name: str | None = ...,
    *,
    return_entropy: Literal[True],
    ignore_index: int = ...,
    temperature: float = ...,
    dtype: Any = ...,
    group: Group | None = ...,
    row_mask: Tensor | None = ...,
) -> tuple[Tensor, Tensor]: ...
@overload
def log_prob_from_logits(
    x: Tensor | LinearLogits,
    label: Tensor,
    axis: int = ...,
    name: str | None = ...,
    *,
    return_entropy: bool,
    ignore_index: int = ...,
    temperature: float = ...,
    dtype: Any = ...,
    group: Group | None = ...,
    row_mask: Tensor | None = ...,
) -> Tensor | tuple[Tensor, Tensor]: ...
@entry_point(input="x", dim="axis")
def log_prob_from_logits(
    x: Tensor | LinearLogits,
    label: Tensor,
    axis: int = -1,
    name: str | None = None,
    *,
    ignore_index: int = -100,
    return_entropy: bool = False,
    temperature: float = 1.0,
    dtype: Any = None,
    group: Group | None = None,
    row_mask: Tensor | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """`log_softmax(x)` at `label`, without making `log_softmax(x)`.

    Args:
        x: The logits. Alias: `input`.
        label: Integers, of `x`'s shape without the class axis, or with any extent in that
            axis's place. The result has this shape.
        axis: The axis of the classes. Alias: `dim`.
        name: Unused; taken as Paddle's functions take it.
        ignore_index: A label that gives 0 and no gradient, whatever its row holds.
        return_entropy: Also return each row's entropy, from the same pass.
        temperature: A positive number. The result is that for `x / temperature`, unrounded.
        dtype: Of the results: that of `x`, or a wider one. Half types give float32 by default.
        group: The ranks that each hold a slice of the classes, in their order. Labels count
            over all classes, and are the same on every rank.
        row_mask: As for `kl_from_logits`. The labels of a row that is not real are not checked.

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
        row_mask=row_mask,
    )
    return (first, entropy[0]) if entropy else first


@entry_point(input="x", dim="axis")
def topk_from_logits(
    x: Tensor | LinearLogits,
    k: int,
    axis: int = -1,
    name: str | None = None,
    *,
    temperature: float = 1.0,
    dtype: Any = None,
    group: Group | None = None,
    row_mask: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The `k` most probable classes of each row, as `(log_prob, indices)`.

    The highest logit comes first, and of equal ones the lower index. `log_prob` is
    `log_prob_from_logits(x, indices)`, and the other arguments are as there. A row that `row_mask`
    drops has the indices -100.

    >>> log_prob, indices = pn.topk_from_logits(paddle.to_tensor([-200.0, 0.0, -200.0]), 2)
    >>> log_prob[1].item(), indices.tolist()
    (-200.0, [1, 0])
    """
    log_prob, indices = _TOP_K(
        x, k=k, axis=axis, temperature=temperature, dtype=dtype, group=group, row_mask=row_mask
    )
    return log_prob, indices


@entry_point(input="x", dim="axis")
def cross_entropy_from_logits(
    x: Tensor | LinearLogits,
    target: Tensor,
    axis: int = -1,
    name: str | None = None,
    *,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    temperature: float = 1.0,
    dtype: Any = None,
    group: Group | None = None,
    row_mask: Tensor | None = None,
) -> Tensor:
    """The cross entropy of `softmax(x / temperature)` against `target`, for each row, in nats.

    Args:
        x: The logits. Alias: `input`.
        target: Integer classes, in the shape of `x` without the class axis or with 1 in its place;
            the result has the same shape. Or float weights in the shape of `x`, which need not add
            up to 1 and may get a gradient.
        axis: The axis of the classes. Alias: `dim`.
        name: Unused; taken as Paddle's functions take it.
        ignore_index: A class that gives 0 and no gradient, whatever its row holds.
        label_smoothing: From 0 to 1: the share of the target that is spread evenly over the
            classes that are not -inf.
        z_loss: Adds this times `logsumexp(x / temperature) ** 2`.

    The other arguments, and the errors, are as for `log_prob_from_logits`.

    >>> x = paddle.to_tensor([[0.0, -200.0, float("-inf")]])
    >>> pn.cross_entropy_from_logits(x, paddle.to_tensor([0]), label_smoothing=0.25).tolist()
    [25.0]
    >>> pn.cross_entropy_from_logits(x, paddle.to_tensor([[0.5, 0.5, 0.0]])).tolist()
    [100.0]
    """
    return _CROSS_ENTROPY(
        x,
        target,
        axis=axis,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
        z_loss=z_loss,
        temperature=temperature,
        dtype=dtype,
        group=group,
        row_mask=row_mask,
    )[0]


@entry_point(input="x", dim="axis")
def logsumexp(
    x: Tensor | LinearLogits,
    axis: int,
    keepdim: bool = False,
    name: str | None = None,
    *,
    temperature: float = 1.0,
    dtype: Any = None,
    group: Group | None = None,
    row_mask: Tensor | None = None,
    exclude: Tensor | None = None,
) -> Tensor:
    """`log(sum(exp(x / temperature)))` along one `axis`, which must be given.

    A row of only -inf, or an empty one, gives -inf and a gradient of 0. `exclude` has integers,
    shaped as the labels of `log_prob_from_logits` are. Those classes count as -inf, and a negative
    one excludes nothing. The other arguments are as for `kl_from_logits`.

    >>> f"{pn.logsumexp(paddle.to_tensor([0.0, -40.0]), -1).item():.3e}"
    '4.248e-18'
    >>> x = paddle.to_tensor([40.0, 1.0, 1.0])
    >>> round(pn.logsumexp(x, -1, exclude=paddle.to_tensor(0)).item(), 3)
    1.693
    """
    return _LOGSUMEXP(
        x,
        exclude=exclude,
        axis=axis,
        keepdim=keepdim,
        temperature=temperature,
        dtype=dtype,
        group=group,
        row_mask=row_mask,
    )[0]


@entry_point(input="x", dim="axis")
def entropy_from_logits(
    x: Tensor | LinearLogits,
    axis: int = -1,
    keepdim: bool = False,
    name: str | None = None,
    *,
    temperature: float = 1.0,
    dtype: Any = None,
    group: Group | None = None,
    row_mask: Tensor | None = None,
) -> Tensor:
    """The entropy of `softmax(x / temperature)` along `axis`, in nats.

    The other arguments are as for `kl_from_logits`.

    >>> round(pn.entropy_from_logits(paddle.to_tensor([0.0, 0.0, float("-inf")])).item(), 6)
    0.693147
    """
    return _ENTROPY(
        x,
        axis=axis,
        keepdim=keepdim,
        temperature=temperature,
        dtype=dtype,
        group=group,
        row_mask=row_mask,
    )[0]


@entry_point(dim="axis")
def kl_from_logits(
    p: Tensor | LinearLogits,
    q: Tensor | LinearLogits,
    axis: int = -1,
    keepdim: bool = False,
    name: str | None = None,
    *,
    temperature: float = 1.0,
    dtype: Any = None,
    group: Group | None = None,
    row_mask: Tensor | None = None,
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
        row_mask: Bools or integers that broadcast to the shape without the class axis. A row with
            0 there is not real: it gives 0 and gets a gradient of 0, whatever it holds.

    >>> round(pn.kl_from_logits(paddle.zeros([2]), paddle.to_tensor([0.0, -120.0])).item(), 4)
    59.3069
    """
    return _KL(
        p,
        q,
        axis=axis,
        keepdim=keepdim,
        temperature=temperature,
        dtype=dtype,
        group=group,
        row_mask=row_mask,
    )[0]


@entry_point(dim="axis")
def js_from_logits(
    p: Tensor | LinearLogits,
    q: Tensor | LinearLogits,
    axis: int = -1,
    keepdim: bool = False,
    name: str | None = None,
    *,
    weight: float = 0.5,
    temperature: float = 1.0,
    dtype: Any = None,
    group: Group | None = None,
    row_mask: Tensor | None = None,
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
        row_mask=row_mask,
    )[0]
