"""Takes derivatives, and measures their errors, for the tests and for `make accuracy`."""

import numpy as np
import paddle

from .arrays import finfo, numpy, tensor, times_two_to, wide


def sum_to(shape, terms):
    # Quadruple precision sums over one axis at a time, and has no zero of its own to start from.
    extra = terms.ndim - len(shape)
    for axis, extent in enumerate([1] * extra + list(shape)):
        if extent == 1:
            terms = terms.sum(axis, keepdims=True, initial=0)
    return terms.reshape(shape)


def second_order(op, operands, g, weights):
    """The gradients of sum(weights * first gradients), toward the operands and toward g."""
    tensors = [tensor(x, grad=True) for x in [*operands, g]]
    first = paddle.grad(op(*tensors[:-1]), tensors[:-1], tensors[-1], create_graph=True)
    return [numpy(d) for d in paddle.grad(first, tensors, [tensor(w) for w in weights])]


def _errors(actual, truth, larger_term):
    """In ULP of the result, or of its larger term; 0 where the result is no normal number."""
    info = finfo(actual.dtype.name)
    with np.errstate(all="ignore"):
        size = np.maximum(abs(truth), larger_term)
        normal = (abs(truth) >= float(info.smallest_normal)) & (size < float(info.max) / 1.001)
        errors = times_two_to(abs(wide(actual) - truth), info.nmant + 1 - np.frexp(size)[1])
    return np.where(normal, np.nan_to_num(errors, nan=np.inf, posinf=np.inf), 0).astype("f8")


def _slopes(op, operands):
    """The derivatives, and for each first one the size of any terms that cancel in it."""
    derivatives = op.derivatives(*map(wide, operands))
    return derivatives, [op.cancelling_slope(*map(wide, operands)), 0]


def gradient_errors(op, operands, g, gradients):
    slopes, terms = _slopes(op, operands)
    with np.errstate(all="ignore"):
        return [
            _errors(gradient, wide(g) * slope, abs(wide(g)) * term)
            for gradient, slope, term in zip(gradients, slopes, terms, strict=False)
        ]


def second_order_errors(op, operands, g, weight):
    """Of each second derivative alone, where `weight` arrives at the first ones in turn."""
    (fx, fy, fxx, fxy, fyy), terms = _slopes(op, operands)
    smooth = np.isfinite(fx) & np.isfinite(fy)
    errors = []
    for i, (slope, *curvatures) in enumerate([(fx, fxx, fxy), (fy, fxy, fyy)][: op.arity]):
        weights = [weight if j == i else np.zeros_like(weight) for j in range(op.arity)]
        *results, toward_g = second_order(op, operands, g, weights)
        with np.errstate(all="ignore"):
            errors.append(_errors(toward_g, wide(weight) * slope, abs(wide(weight)) * terms[i]))
            for result, curvature in zip(results, curvatures, strict=False):
                errors.append(_errors(result, wide(g) * wide(weight) * curvature, 0))
    return [np.where(smooth, each, 0) for each in errors]
