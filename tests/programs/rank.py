"""One of two CPU ranks. It checks itself against NumPy, and exits with an error if it differs."""

import numpy as np
import paddle
import paddle.distributed as dist

import paddle_numerics as pn

paddle.set_device("cpu")
dist.init_parallel_env()
rank = dist.get_rank()
mesh = dist.ProcessMesh([0, 1], dim_names=["ranks"])
ROWS, WHOLE = [dist.Shard(0)], [dist.Replicate()]

rng = np.random.default_rng(0)
counts = rng.poisson(1, (4, 3)).astype("f4")
rates = rng.uniform(0.5, 2, (4, 3)).astype("f4")


class Poisson(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.rate = self.create_parameter(
            [3], default_initializer=paddle.nn.initializer.Assign(rates[0])
        )

    def forward(self, x):
        return pn.xlogy(x, self.rate).mean()


def data_parallel():
    model = Poisson()
    parallel = paddle.DataParallel(model)
    parallel(paddle.to_tensor(counts[2 * rank : 2 * rank + 2])).backward()
    alone = Poisson()
    alone(paddle.to_tensor(counts)).backward()
    np.testing.assert_allclose(model.rate.grad.numpy(), alone.rate.grad.numpy(), 1e-6)
    np.testing.assert_allclose(model.rate.grad.numpy(), counts.sum(0) / rates[0] / 12, 1e-6)


def distribute(values, placements, grad=True):
    return dist.shard_tensor(paddle.to_tensor(values, stop_gradient=not grad), mesh, placements)


def assert_sharded(result, expected):
    assert result.placements == ROWS, result.placements
    mine = expected[2 * rank : 2 * rank + 2]
    np.testing.assert_allclose(result._local_value().numpy(), mine, 1e-6, 1e-7)


def sharded():
    x, y = distribute(counts, ROWS), distribute(rates, ROWS)
    result = pn.xlogy(x, y)
    assert_sharded(result, counts * np.log(rates))
    result.backward(distribute(rates, ROWS, grad=False))
    assert_sharded(x.grad, rates * np.log(rates))
    assert_sharded(y.grad, counts)

    # A replicated operand gets the sum over both ranks.
    x, row = distribute(counts, ROWS, grad=False), distribute(rates[0], WHOLE)
    result = pn.xlogy(x, row)
    assert_sharded(result, counts * np.log(rates[0]))
    result.backward(distribute(np.ones_like(counts), ROWS, grad=False))
    total = dist.reshard(row.grad, mesh, WHOLE)._local_value().numpy()
    np.testing.assert_allclose(total, counts.sum(0) / rates[0], 1e-6)

    y = distribute(rates, ROWS)
    result = pn.entr(y)
    assert_sharded(result, -rates * np.log(rates))
    result.backward(distribute(np.ones_like(counts), ROWS, grad=False))
    assert_sharded(y.grad, -1 - np.log(rates))

    assert_sharded(pn.xlogy(x, 0.5), counts * np.log(0.5))
    assert_sharded(pn.xlogy(x, paddle.to_tensor(rates[0])), counts * np.log(rates[0]))
    assert_sharded(pn.signbit(x), np.signbit(counts))
    assert_sharded(pn.nextafter(x, y), np.nextafter(counts, rates))


def logits():
    p, q = (
        np.exp(counts) / np.exp(counts).sum(1, keepdims=True),
        rates / rates.sum(1, keepdims=True),
    )
    x, y = distribute(counts, ROWS), distribute(np.log(rates), ROWS)
    result = pn.kl_from_logits(x, y)
    assert_sharded(result, (p * np.log(p / q)).sum(1))
    result.backward(distribute(np.ones(4, "f4"), ROWS, grad=False))
    assert_sharded(y.grad, q - p)
    assert_sharded(pn.log_softmax(x), np.log(p))
    assert_sharded(pn.entropy_from_logits(x), -(p * np.log(p)).sum(1))
    mixture = (p + q) / 2
    assert_sharded(
        pn.js_from_logits(x, y), (p * np.log(p / mixture) + q * np.log(q / mixture)).sum(1) / 2
    )

    x.clear_gradient()
    label = np.arange(4) % p.shape[1]
    picked, entropy = pn.log_prob_from_logits(
        x, dist.shard_tensor(paddle.to_tensor(label), mesh, ROWS), return_entropy=True
    )
    assert_sharded(picked, np.log(p)[np.arange(4), label])
    assert_sharded(entropy, -(p * np.log(p)).sum(1))
    picked.backward(distribute(np.ones(4, "f4"), ROWS, grad=False))
    assert_sharded(x.grad, np.eye(p.shape[1])[label] - p)


def partial_sums_are_completed_first():
    columns, rows = (
        distribute(rates.T, [dist.Shard(1)], grad=False),
        distribute(rates, ROWS, grad=False),
    )
    product = rates.T @ rates
    for result, expected in [
        (pn.entr(columns @ rows), -product * np.log(product)),
        (pn.xlogy(2, columns @ rows), 2 * np.log(product)),
    ]:
        np.testing.assert_allclose(dist.reshard(result, mesh, WHOLE)._local_value(), expected, 1e-5)


for backend in ("native", "portable"):
    with pn.backend(backend):
        print(backend, flush=True)
        data_parallel()
        sharded()
        logits()
        partial_sums_are_completed_first()
dist.barrier()
print("finished")
