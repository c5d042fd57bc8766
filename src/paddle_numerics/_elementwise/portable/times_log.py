"""xlogy and xlog1py: `x * log(offset + y)`, with an offset of 0 or 1."""

import paddle
from paddle import Tensor

from ..._compat.dtypes import COMPLEXES, dtype_of
from ..._compat.mode import Mode
from ..._core.near_zero import log1p
from ..._core.primitives import (
    extended,
    is_false,
    is_outside,
    is_zero,
    narrowed,
    number,
    replaced,
    reusing,
    unless,
    where,
)
from .complex_times_log import complex_times_log
from .form import Slope, quotient
from .logarithm import SumOfLogs


class _Xlogy(SumOfLogs):
    SIGNS = {1: 1.0}  # noqa: RUF012  (a ClassVar of the base)

    def __init__(self, x: Tensor, y: Tensor) -> None:
        self._x, self._y = x, y
        self._singular = is_outside(y, 0.0 - self.OFFSET)
        self._x_is_zero = is_zero(x)
        harmless = extended(self._harmless_y())
        harmless = log1p(harmless) if self.OFFSET else reusing(harmless, "log")
        self._log = narrowed(harmless, x)

    def _harmless_y(self) -> Tensor:
        """Where the value is 0 only by convention, so is every derivative."""
        return where(self._x_is_zero & self._singular, 1.0 - self.OFFSET, self._y)

    def _is_edge(self) -> Tensor:
        return self._singular | is_false(paddle.isfinite(self._x))

    def value(self) -> Tensor:
        return replaced(self._x * self._log, unless(self._x_is_zero, paddle.isnan(self._y)), 0.0)

    def slope(self, index: int) -> Slope:
        if index == 0:
            return Slope(self._log, undefined=paddle.isnan(self._y))
        w = self._harmless_y() + number(self._y, 1.0) if self.OFFSET else self._harmless_y()
        return quotient(self._x, w, paddle.isnan(self._x) | paddle.isnan(self._y))


class _Xlog1py(_Xlogy):
    OFFSET = 1.0


def _apply(form: type[_Xlogy], mode: Mode, x: Tensor, y: Tensor) -> Tensor:
    if dtype_of(x) in COMPLEXES:
        return complex_times_log(mode, x, y, form.OFFSET)
    return form.apply(mode, x, y)


def xlogy(mode: Mode, x: Tensor, y: Tensor) -> Tensor:
    return _apply(_Xlogy, mode, x, y)


def xlog1py(mode: Mode, x: Tensor, y: Tensor) -> Tensor:
    return _apply(_Xlog1py, mode, x, y)
