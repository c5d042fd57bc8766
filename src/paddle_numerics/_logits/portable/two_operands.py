"""KL and JS. Intermediates are made again where they are needed, to keep the memory low."""

import functools
import math

import paddle
from paddle import Tensor

from ..._compat.dtypes import FORMATS, format_of
from ..._core import any_order
from ..._core.near_zero import expm1mx_series, log1p
from ..._core.own_gradient import with_value
from ..._core.primitives import (
    each_class,
    extended,
    infinities,
    is_nonzero,
    narrowed,
    negated,
    number,
    polynomial,
    reciprocal,
    unless,
    where,
)
from ..call import RowCall
from .one_operand import deviations_with_history, softmax_with_history
from .reductions import OverClasses, any_of, highest, total
from .row_form import RowForm, divided_if_small
from .softmax import HEADROOM, Softmax, once_in_a_graph


def _quarter_difference(q: Tensor, p: Tensor) -> tuple[Tensor, Tensor]:
    """(q - p) / 4 and what that has lost to rounding, by Knuth's two-sum; 0 beside an infinity."""
    masked = paddle.isinf(p) | paddle.isinf(q)
    a = where(masked, 0.0, q) * number(q, 0.25)
    b = where(masked, 0.0, p) * number(p, -0.25)
    rounded = a + b
    taken = rounded - a
    b = b - taken
    taken = rounded - taken
    a = a - taken
    del taken
    return rounded, a + b


class _Comparison(RowForm):
    """log Q - log P = u - c, where u is a class's difference of logits less the pivot's."""

    def __init__(self, call: RowCall, classes: OverClasses, p: Tensor, q: Tensor) -> None:
        super().__init__(call, classes)
        temperature = call.options.temperature
        self._p, self._q = Softmax.of_each(classes, temperature, p, q)
        self.undefined = self._p.undefined | self._q.undefined
        (self._q_at_highest,) = classes.reduce(
            "q where p is highest",
            highest(lambda: where(self._p.is_highest(), q, -format_of(q).max)),
        )
        half = number(q, 0.5)
        is_close = self._q.top * half - self._q_at_highest * half <= number(q, temperature / 2)
        self._pivot = where(is_close, self._q_at_highest, self._q.top)
        self._headroom = self._headroom_for("headroom", self._pivot)

        gap = self._divided(self._q.top - self._pivot)
        self._sum, sum_of_q, excess = classes.reduce(
            "sums",
            total(lambda: self._p.weights(self._headroom)),
            total(lambda: self._q.weights(self._headroom)),
            total(lambda: self._difference(paddle.zeros_like(gap), paddle.exp(gap))),
        )
        self._ratio, excess = self._sum / sum_of_q, excess / self._sum
        far = gap - self._log(self._ratio)
        is_small = far.abs() < number(q, 0.25)
        near = narrowed(log1p(extended(where(is_small, excess, 0.0))), q)
        self._c = where(is_small, near, far)

    @functools.cached_property
    def _is_negligible(self) -> Tensor:
        return self._p.is_negligible()

    def _headroom_for(self, stage: str, pivot: Tensor) -> Tensor:
        """HEADROOM; or 0 for a row in which a weight times u would then overflow."""
        (spread,) = self._classes.reduce(stage, highest(lambda: self._quarter_u(pivot).abs()))
        limit = number(spread, 1e18 * min(self._options.temperature, 1))
        return where(spread < limit, HEADROOM, paddle.zeros_like(spread))

    def _log(self, x: Tensor) -> Tensor:
        return narrowed(paddle.log(extended(x)), x)

    @once_in_a_graph
    def _quarter_u(self, pivot: Tensor) -> Tensor:
        """u / 4, not yet divided by the temperature. It is 0 where p's weight is negligible."""
        rounded, error = _quarter_difference(self._q.logits, self._p.logits)
        at_pivot, error_at_pivot = _quarter_difference(pivot, self._p.top)
        rounded = rounded - at_pivot
        error = error - error_at_pivot
        rounded = rounded + error
        del error
        return where(self._is_negligible, 0.0, rounded)

    @once_in_a_graph
    def _near(self, c: Tensor) -> tuple[Tensor, Tensor]:
        """Where |u - c| is at most 1; and there, u - c."""
        quarter = divided_if_small(self._quarter_u(self._pivot), self._options.temperature)
        quarter = quarter - c * number(c, 0.25)
        near = quarter.abs() <= number(c, 0.25)
        near = unless(near, self._is_negligible | paddle.isinf(self._q.logits))
        return near, where(near, quarter, 0.0) * number(c, 4.0)

    @once_in_a_graph
    def _difference(self, c: Tensor, ratio: Tensor) -> Tensor:
        """Q - P, before normalising. It is written with expm1, so that it does not cancel."""
        near, d = self._near(c)
        d = d + expm1mx_series(d, 1)
        weights = self._p.weights(self._headroom)
        d = d * weights
        far = self._q.weights(self._headroom) * ratio - weights
        del weights
        return where(near, d, far)


class Kl(_Comparison):
    def _terms(self, scale: Tensor) -> Tensor:
        """Near: P (e^D - 1 - D), with D = u - c. Far: Q - P - P D. Both are in quarters."""
        quarter, root = number(scale, 0.25) * scale, self._p.root(self._headroom)
        far = self._divided(self._quarter_u(self._pivot) * root * (root * scale))
        del root
        if self._options.temperature < 1:  # so that only the last product overflows
            far = paddle.maximum(far, number(far, -format_of(far).max / 2))
        weights = self._p.weights(self._headroom)
        far = far + weights * ((number(scale, 1.0) - self._c) * quarter)
        far = self._q.weights(self._headroom) * (self._ratio * quarter) - far
        near, d = self._near(self._c)
        d = expm1mx_series(d, 1) * quarter
        return where(near, d * weights, far)

    def _value(self) -> Tensor:
        # Each term is divided first only where the sum could overflow, as there is no headroom.
        scale = where(is_nonzero(self._headroom), 1.0, reciprocal(self._sum))
        terms, q_masks_more = self._classes.reduce(
            "value",
            total(lambda: self._terms(scale)),
            any_of(lambda: paddle.isinf(self._q.logits) & paddle.isfinite(self._p.logits)),
        )
        value = terms.abs() / (self._sum * scale) * number(scale, 4.0)
        self.infinite = q_masks_more | paddle.isinf(value)
        if (layout := FORMATS[self._call.dtype]) != format_of(value):
            # Half a step beyond the largest number.
            limit = layout.max + 2.0 ** (-layout.min_exponent - layout.fraction_bits)
            self.infinite = self.infinite | (value >= number(value, limit))
        return where(
            self.infinite, infinities(value, self.infinite, paddle.zeros_like(self.infinite)), value
        )

    def slope(self, index: int) -> Tensor:
        if index == 1:
            return self._difference(self._c, self._ratio) / self._sum
        # P (mean of u - u), with p's highest class as the pivot however far q's is from it.
        headroom = self._headroom_for("headroom of the slope", self._q_at_highest)
        root = self._p.root(headroom)
        # The weights have been summed with a headroom that may be another.
        share = paddle.exp(self._headroom - headroom) / self._sum
        quarter = self._quarter_u(self._q_at_highest) * root
        (mean,) = self._classes.reduce("mean of u", total(lambda: quarter * (root * share)))
        quarter = root * mean - quarter
        return self._divided(quarter * (root * (share * number(root, 4.0))))

    def _slope_with_history(self, index: int, *operands: Tensor) -> Tensor:
        p, q = operands
        probabilities = softmax_with_history(self._options, p)[0]
        if index == 1:
            return softmax_with_history(self._options, q)[0] - probabilities
        # log P - log Q differs from -u by a number of the row, and would round the logits. In
        # sixteenths, u and its deviations from the mean stay finite.
        counts = is_nonzero(probabilities.detach())
        u = (where(counts, q, 0.0) - where(counts, p, 0.0)) * number(p, 1 / 16)
        quarter = extended(self._quarter_u(self._q_at_highest))
        accurate = where(counts, quarter, 0.0) * number(p, 1 / 4)
        deviations = deviations_with_history(probabilities, with_value(u, accurate))
        return self._divided_with_history(deviations * number(p, -16.0))


class Js(_Comparison):
    def __init__(self, call: RowCall, classes: OverClasses, p: Tensor, q: Tensor) -> None:
        super().__init__(call, classes, p, q)
        self._shares = call.options.weight, 1 - call.options.weight

    def _weights_of(self, index: int) -> Tensor:
        """The weights of one operand, on the scale of those of p."""
        if index == 0:
            return self._p.weights(self._headroom)
        return self._q.weights(self._headroom) * self._ratio

    @once_in_a_graph
    def _sides(self) -> tuple[list[tuple[Tensor, Tensor, Tensor]], Tensor]:
        """Each operand's weights, the other's, and its excess over M, all over M; and M."""
        p, q = self._weights_of(0), self._weights_of(1)
        w, rest = (number(p, share) for share in self._shares)
        mean = w * p + rest * q
        is_empty = mean < number(p, 64 * format_of(p).min_normal)
        divisor = where(is_empty, 1.0, mean)
        p, q, difference = (
            p / divisor,
            q / divisor,
            self._difference(self._c, self._ratio) / divisor,
        )
        return [(p, q, negated(rest) * difference), (q, p, w * difference)], where(
            is_empty, 0.0, mean
        )

    def _log_of(self, ratio: Tensor, excess: Tensor) -> Tensor:
        """The logarithm of a ratio that is 1 + excess. It stays finite at 0."""
        near, least = excess.abs() < number(ratio, 0.25), format_of(ratio).min_normal
        small = narrowed(log1p(extended(where(near, excess, 0.0))), ratio)
        return where(near, small, self._log(where(ratio < number(ratio, least), least, ratio)))

    def _terms(self) -> Tensor:
        sides, mean = self._sides()
        terms = []
        for share, (own, _, excess) in zip(self._shares, sides, strict=True):
            # (1 + z) log1p(z) - z, for z = excess.
            near = excess.abs() < number(own, 0.25)
            z, count = where(near, excess, 0.0), format_of(own).fraction_bits // 2
            series = polynomial(z, [(-1) ** n / ((n + 1) * (n + 2)) for n in range(count)])
            far = (own * self._log_of(own, excess) - excess) * mean
            terms.append(where(near, series * z * (z * mean), far) * number(own, share))
        return terms[0] + terms[1]

    def _value(self) -> Tensor:
        return self._classes.reduce("value", total(self._terms))[0] / self._sum

    def slope(self, index: int) -> Tensor:
        sides, mean = self._sides()
        own, other, excess = sides[index]
        share, other_share = number(own, self._shares[index]), number(own, self._shares[1 - index])
        # log(P / M), or log(w P / M) if that is nearer 0 at the highest class; less that value.
        is_highest = (self._p, self._q)[index].is_highest()
        (at_highest,) = self._classes.reduce(
            f"ratio at the top of {index}", highest(lambda: where(is_highest, own, 0.0))
        )
        apart = each_class(share * at_highest * at_highest > number(own, 1.0), own)
        log = self._log_of(
            where(apart, share * own, own), where(apart, negated(other_share) * other, excess)
        )
        # A quotient that underflows has lost digits, which the weight itself still has.
        weights = self._weights_of(index)
        raised = where(is_nonzero(mean), weights, 0.0) * where(
            apart, share * paddle.ones_like(own), 1.0
        )
        is_tiny = (own < number(own, 2**24 * format_of(own).min_normal)) & is_nonzero(raised)
        of_tiny = self._log(where(is_tiny, raised, 1.0)) - self._log(where(is_tiny, mean, 1.0))
        log = where(is_tiny, of_tiny, log)
        (at_top,) = self._classes.reduce(
            f"logarithm at the top of {index}",
            highest(lambda: where(is_highest, log, -format_of(own).max)),
        )
        log, weights = log - at_top, where(is_tiny, weights, own * mean)
        (moment,) = self._classes.reduce(f"mean logarithm of {index}", total(lambda: weights * log))
        return weights * (log - moment / self._sum) * (share * reciprocal(self._sum))

    def _slope_with_history(self, index: int, *operands: Tensor) -> Tensor:
        own, log = softmax_with_history(self._options, operands[index])
        other, log_of_other = softmax_with_history(self._options, operands[1 - index])
        share, other_share = self._shares[index], self._shares[1 - index]
        # But for a constant, log(P / M) is -log(1 + e^d), where e^d is the other's part of M over
        # this one's. Unlike log P - log M, its derivatives do not cancel where P is most of M.
        d = log_of_other - log + number(own, math.log(other_share / share))
        is_most = d.detach() < number(own, 0.0)
        smaller = paddle.exp(where(is_most, d, negated(d)))
        softplus = any_order.log(smaller + number(own, 1.0))
        softplus = with_value(softplus, log1p(smaller.detach())) + where(is_most, 0.0, d)
        softplus = where(is_nonzero(other.detach()), softplus, 0.0)
        return deviations_with_history(own, softplus) * number(own, -share)
