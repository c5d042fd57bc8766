"""What all our distributions share. A subclass adds its formulas, which see float64 tensors."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

import paddle
from paddle import Tensor

from .._compat.autocast import without_autocast
from .._compat.devices import read
from .._compat.dtypes import FLOATS, HALVES, dtype_of, promote
from .._compat.missing_gradient import with_zeros_if_none_arrives
from .._compat.mode import DYNAMIC, current_mode
from .._core.entry import untraced
from .._core.operands import check_same_device, is_tensor
from .._core.primitives import broadcast, each_class
from ._masks import filled_where, impossible_where
from ._parameters import (
    COUNT,
    Given,
    Range,
    accepted,
    as_float,
    broadcast_shape,
    may_be_served,
    shape_of,
)

Self = TypeVar("Self", bound="Distribution")


class Point(dict[str, Tensor]):
    """The parameters by their names, in one shape and with NaN where they are out of range."""

    # Whether the result is float64 too. For float32, the roundings on the way do not count.
    is_precise = False

    def __getattr__(self, name: str) -> Tensor:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def attribute(formula: Callable[[Self, Point], Tensor]) -> Any:
    """Makes a property of a formula. It is computed each time, from the parameters as they are."""

    @functools.wraps(formula)
    def get(self: Self) -> Tensor:
        with without_autocast():
            given = self._given.get(formula.__name__)
            has_own_dtype = is_tensor(given) and dtype_of(given) == self._dtype()
            if has_own_dtype and self._is_as_given(formula.__name__):
                return given
            return rounded(formula(self, self._point(self._dtype())), self._dtype())

    return property(untraced(get))


def rounded(x: Tensor, dtype: str) -> Tensor:
    if dtype_of(x) not in FLOATS or dtype_of(x) == dtype:
        return x
    return with_zeros_if_none_arrives(x.astype(dtype))


class Distribution(paddle.distribution.Distribution):  # type: ignore[misc]
    """It calls none of Paddle's helpers, since the backward pass of their broadcast crashes."""

    _SUPPORT: ClassVar[Range] = COUNT  # of each number of a value
    _INSIDE: ClassVar[float] = 0.0  # It stands in for a value outside the support.

    def __init__(self, given: dict[str, tuple[Any, Range]], *, has_classes: bool = False) -> None:
        """With `has_classes`, the last axis of the parameters is no part of the batch."""
        name = type(self).__name__
        self._ranges = {key: limits for key, (_, limits) in given.items()}
        self._given = {key: accepted(name, key, x) for key, (x, _) in given.items()}
        for key, x in self._given.items():
            if isinstance(x, float) and not self._ranges[key].holds(x):
                raise ValueError(f"{name}(): '{key}' must be {self._ranges[key].text}, not {x}")
            if has_classes and shape_of(x)[-1:] in ((), (0,)):
                raise ValueError(
                    f"{name}(): '{key}' must have one or more classes on its last axis, "
                    f"and has the shape {list(shape_of(x))}"
                )
        if paddle.in_dynamic_mode():
            check_same_device(name, self._tensors())
        self._shape = broadcast_shape(name, {key: shape_of(x) for key, x in self._given.items()})
        rank = len(self._shape) - has_classes
        super().__init__(self._shape[:rank], self._shape[rank:])

    def __repr__(self) -> str:
        shown = (
            f"{key}: {x if isinstance(x, float) else x.shape}" for key, x in self._given.items()
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    def _tensors(self) -> dict[str, Tensor]:
        return {key: x for key, x in self._given.items() if not isinstance(x, float)}

    def _is_as_given(self, name: str) -> bool:
        """Tells whether the attribute of this name is the very tensor that was given."""
        return shape_of(self._given[name]) == self._shape

    def _dtype(self, *others: Tensor | float) -> str:
        """A tensor of rank 0 defers to one of higher rank, as in Paddle's arithmetic."""
        floats = [
            x for x in (*self._given.values(), *others) if is_tensor(x) and dtype_of(x) in FLOATS
        ]
        leading = [x for x in floats if shape_of(x)] or floats
        dtypes = map(dtype_of, leading) if leading else [paddle.get_default_dtype()]
        return functools.reduce(promote, dtypes, "float32")

    def _suits_float32(self) -> bool:
        """Tells whether `_log_prob` meets its bounds in float32."""
        return False

    def _floats(self, dtype: str, beside: Tensor | float = 0.0) -> dict[str, Tensor]:
        on = next((x for x in (*self._given.values(), beside) if is_tensor(x)), None)
        return {key: as_float(x, dtype, on, self._ranges[key]) for key, x in self._given.items()}

    def _point(self, dtype: str) -> Point:
        floats = self._floats("float64")
        return _point_of(floats, broadcast(*floats.values()), dtype)

    # What a subclass gives.

    def _is_outside(self, at: Point, value: Tensor, given_dtype: str) -> Tensor | None:
        """Tells where a value is outside the support, if anywhere. An event keeps its axis."""
        return self._SUPPORT.excludes(value)

    def _log_prob(self, at: Point, value: Tensor) -> Tensor:
        raise NotImplementedError

    def _entropy(self, at: Point) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no entropy in closed form")

    def _kl(self: Self, at: Point, other: Self, of_other: Point) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no KL divergence in closed form")

    def _draw(self, at: Point) -> Tensor:
        """The parameters have the shape of all the draws."""
        raise NotImplementedError

    # What users call.

    def _value(self, value: Given) -> Tensor | float:
        function = f"{type(self).__name__}.log_prob"
        x = accepted(function, "value", value)
        shape, event = shape_of(x), self.event_shape
        if event and (not shape or (shape[-1] != event[0] and -1 not in (shape[-1], event[0]))):
            raise ValueError(
                f"{function}(): 'value' has shape {list(shape)}, and must end in {event[0]} classes"
            )
        broadcast_shape(function, {"value": shape, "the distribution": (*self.batch_shape, *event)})
        if paddle.in_dynamic_mode() and not isinstance(x, float):
            check_same_device(function, self._tensors() | {"value": x})
        return x

    @untraced
    def log_prob(self, value: Given) -> Tensor:
        """Outside the support it is -inf, and has a gradient of 0."""
        given = self._value(value)
        dtype = self._dtype(given)
        with without_autocast():
            # Python numbers and integers must not be rounded.
            operands = (*self._given.values(), given)
            fits = all(
                is_tensor(x) and dtype_of(x) in (*HALVES, "float32", "bool") for x in operands
            )
            fits = fits and self._suits_float32() and not may_be_served()
            working = "float32" if fits else "float64"
            floats = self._floats(working, given)
            x = as_float(given, working, next(iter(floats.values())))
            *parameters, x = broadcast(*floats.values(), x)
            at = _point_of(floats, parameters, dtype)
            is_outside = self._is_outside(
                at, x, "float64" if isinstance(given, float) else dtype_of(given)
            )
            if is_outside is not None:
                of_each = each_class(is_outside, x) if self.event_shape else is_outside
                x = filled_where(of_each, self._INSIDE, x)
            result = rounded(self._log_prob(at, x), dtype)
            result = impossible_where(is_outside, result, is_density=self.has_rsample)
            return result.squeeze(-1) if self.event_shape else result

    @untraced
    def prob(self, value: Given) -> Tensor:
        log_prob = self.log_prob(value)
        with without_autocast():
            # Paddle's exp(-inf) is not 0.
            return filled_where(
                log_prob < -745.2, 0.0, paddle.exp(log_prob.astype("float64"))
            ).astype(log_prob.dtype)

    @untraced
    def entropy(self) -> Tensor:
        with without_autocast():
            return rounded(self._entropy(self._point(self._dtype())), self._dtype())

    def _check_other(self, other: Any) -> None:
        function = f"{type(self).__name__}.kl_divergence"
        family = next(each for each in type(self).__mro__ if Distribution in each.__bases__)
        if not isinstance(other, Distribution) or not issubclass(type(other), family):
            raise NotImplementedError(
                f"{function}(): 'other' must be a {family.__name__} of ours too"
            )
        own, theirs = (each._shape[len(each.batch_shape) :] for each in (self, other))
        if own != theirs and -1 not in (*own, *theirs):
            raise ValueError(f"{function}(): 'other' has {theirs[0]} classes, not {own[0]}")
        broadcast_shape(function, {"self": self._shape, "other": other._shape})
        if paddle.in_dynamic_mode():
            check_same_device(
                function, self._tensors() | {f"other.{k}": x for k, x in other._tensors().items()}
            )

    @untraced
    def kl_divergence(self: Self, other: Self) -> Tensor:
        """KL(self || other), for another distribution of this class."""
        self._check_other(other)
        dtype = self._dtype(*other._given.values())
        with without_autocast():
            own = self._floats("float64", next(iter(other._tensors().values()), 0.0))
            theirs = other._floats("float64", next(iter(own.values())))
            both = broadcast(*own.values(), *theirs.values())
            points = _point_of(own, both, dtype), _point_of(theirs, both[len(own) :], dtype)
            return rounded(self._kl(points[0], other, points[1]), dtype)

    def _point_to_draw_from(self, shape: Sequence[int]) -> Point:
        function = f"{type(self).__name__}.sample"
        if current_mode() is not DYNAMIC:
            raise NotImplementedError(f"{function}() needs dynamic mode, or the default to_static")
        at = self._point(self._dtype())
        for key, x in at.items():
            if read(paddle.isnan(x).any()):
                raise ValueError(
                    f"{function}(): '{key}' must be {self._ranges[key].text} everywhere"
                )
        ones = paddle.ones(
            [*sample_shape(function, shape), *self._shape], "float64", device=x.place
        )
        return _point_of(at, [x * ones for x in at.values()], self._dtype())

    @untraced
    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        """Returns draws of the shape `shape + batch_shape + event_shape`, with no gradient."""
        with without_autocast(), paddle.no_grad():
            return self._draw(self._point_to_draw_from(shape))

    has_rsample = False

    @untraced
    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        """Does what `sample` does, with a gradient for every parameter."""
        if not self.has_rsample:
            raise NotImplementedError(f"{type(self).__name__} is discrete, and so has no rsample")
        with without_autocast():
            return self._draw(self._point_to_draw_from(shape))


def sample_shape(function: str, shape: Any) -> list[int]:
    try:
        extents = [operator.index(each) for each in shape]
    except TypeError:
        raise TypeError(
            f"{function}(): 'shape' must be a list of integers, not {shape!r}"
        ) from None
    if min(extents, default=0) < 0:
        raise ValueError(f"{function}(): 'shape' has a negative extent: {extents}")
    return extents


def _point_of(names: dict[str, Tensor], tensors: Sequence[Tensor], dtype: str) -> Point:
    point = Point(zip(names, tensors, strict=False))
    point.is_precise = dtype == "float64"
    return point


@paddle.distribution.register_kl(Distribution, Distribution)  # type: ignore[untyped-decorator]
@untraced
def _kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    return p.kl_divergence(q)
