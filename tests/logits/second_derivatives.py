"""Second derivatives of the functions of logits, by differences of their definitions in mpmath."""

import mpmath
import numpy as np

from paddle_numerics._declarations import RELATIVE_BOUNDS

from ..support.arrays import array, finfo


def second_order_rows(op, dtype):
    """Operands, what arrives at their gradients, and the incoming gradient."""
    lowest = float(finfo(dtype).min)
    p, q = zip(
        ([18, 0, -1], [18, 0, -1]),
        ([40, 0, -1], [39, 1, -2]),
        ([40, 0, -1], [1, 0, -1]),
        ([0, 45, 1], [40, 0, -1]),
        ([1, 0, -1], [40, 0, -1]),
        ([0.5, 0, -1], [0, 1, 0.25]),
        # Rows that hardly overlap, and rows with masks that are finite.
        ([0, 1, -20], [-20, -21, 0]),
        ([0, 1, -58], [-58, -59, 0]),
        ([0, 1, -1e9], [-1e9, -1e9, 0]),
        ([0, -3, 1], [0, lowest, 2]),
        strict=True,
    )
    weights = [[[1, 0.5, 0.25]] * len(p), [[-0.5, 2, 1]] * len(p)]
    operands = [array(x, dtype) for x in (p, q)][: op.arity]
    return operands, [array(x, dtype) for x in weights][: op.arity], op.incoming(operands)


def _definition(name, rows, g):
    """The value times g."""
    logs = [row - mpmath.log(sum(map(mpmath.exp, row))) for row in rows]

    def kl(a, b):
        return sum(mpmath.exp(x) * (x - y) for x, y in zip(a, b, strict=True))

    if name == "logsumexp":
        return g[0] * (rows[0][0] - logs[0][0])
    if name == "log_softmax":
        return sum(g * logs[0])
    if name == "js_from_logits":
        mean = [mpmath.log((mpmath.exp(x) + mpmath.exp(y)) / 2) for x, y in zip(*logs, strict=True)]
        return g[0] * (kl(logs[0], mean) + kl(logs[1], mean)) / 2
    return g[0] * (kl(*logs) if name == "kl_from_logits" else -kl(logs[0], 0 * logs[0]))


def _truth(name, rows, weights, g, temperature):
    step = mpmath.mpf(2) ** -150
    numbers = [np.array([mpmath.mpf(x) for x in each.tolist()]) for each in (*rows, g)]

    def along_weights(*numbers):
        def at(shift):
            moved = [x + w.astype(object) * shift for x, w in zip(numbers, weights, strict=False)]
            return _definition(name, [x / temperature for x in moved], numbers[-1])

        return (at(step) - at(-step)) / (2 * step)

    def toward(k, i):
        def at(shift):
            moved = [x.copy() for x in numbers]
            moved[k][i] += shift
            return along_weights(*moved)

        return float((at(step) - at(-step)) / (2 * step))

    return [np.array([toward(k, i) for i in range(len(x))]) for k, x in enumerate(numbers)]


def check_second_order(op, results, operands, weights, g, path, temperature):
    """To the gradients' bounds."""
    bound = 10 * RELATIVE_BOUNDS[path, operands[0].dtype.name]
    for row in range(len(g)):
        with mpmath.workprec(1600):
            truths = _truth(
                op.name, [x[row] for x in operands], [w[row] for w in weights], g[row], temperature
            )
        largest = [abs(x).max() for x in truths]
        if "js" in op.name:
            largest[:2] = [max(largest[:2])] * 2
        for k, (result, truth, size) in enumerate(zip(results, truths, largest, strict=True)):
            assert abs(result[row] - truth).max() <= bound * size + 1e-80, (
                row,
                k,
                result[row],
                truth,
            )
