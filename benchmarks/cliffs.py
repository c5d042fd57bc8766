"""Where a function of logits could be much slower than on a vocabulary of plain rows."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import paddle
import paddle.inference
import torch
from paddle.nn import functional
from paddle.static import InputSpec

import paddle_numerics as pn
from tests.support.arrays import array, tensor

from .elementwise import Race
from .libraries import JAX, OURS, STOCK, TORCH
from .logit_formulas import WITH_LABEL
from .rows import HARD, PEAKED, PLAIN, VOCABULARY, Kind, pair_of
from .steps import CROSS_ENTROPY, DTYPES, FUNCTIONS, LABEL, both_ways, step
from .timing import Ratio, inputs, measure


def hard_rows() -> Iterator[Ratio]:
    """For each function and dtype, the kind of row that takes longest."""
    kinds: dict[str, Kind] = {"plain": PLAIN, **HARD}
    pairs = {title: pair_of(kind, (64, VOCABULARY[1])) for title, kind in kinds.items()}
    for name in FUNCTIONS:
        for dtype in DTYPES:
            calls = {
                title: step(name, pairs[title], dtype, temperature=kind.temperature)
                for title, kind in kinds.items()
            }
            seconds = measure(calls, rounds=5)
            plain, worst = seconds.pop("plain"), max(seconds, key=seconds.__getitem__)
            yield Ratio(f"{name} {dtype}: {worst}", seconds[worst] / plain, at_most=1.5)


def many_labels() -> Iterator[Ratio]:
    """Those of a teacher's top k, which are all different."""
    pair = pair_of(PEAKED, VOCABULARY)
    order = np.argsort(-pair[0], -1)
    for dtype in DTYPES:
        calls = {str(k): step(LABEL, pair, dtype, order[:, :k]) for k in (1, 1024, 4096)}
        seconds = measure(calls, rounds=7)
        for count, aim in (1024, 2), (4096, 5):
            yield Ratio(f"{count:,} labels, {dtype}", seconds[str(count)] / seconds["1"], None, aim)


def _with_labels(m: Any, log_softmax: Callable[..., Any], at: Callable[..., Any]) -> dict[str, Any]:
    def with_entropy(x: Any) -> Any:
        logs = log_softmax(x, -1)
        return at(logs) - (m.exp(logs) * logs).sum(-1)

    return {
        LABEL: lambda x: at(log_softmax(x, -1)),
        WITH_LABEL: with_entropy,
        CROSS_ENTROPY: lambda x: -at(log_softmax(x, -1)),
    }


def _race_on_short_rows(name: str, pair: list[np.ndarray], dtype: str) -> dict[str, float]:
    """Where a peer has a fused cross entropy, it uses that for a label."""
    x, labels = array(pair[1], dtype), pair[0].argmax(-1)
    calls = {OURS.name: step(name, pair, dtype)}

    leaf, given = TORCH.from_numpy(x).requires_grad_(), torch.from_numpy(labels)
    in_torch = _with_labels(
        torch, torch.log_softmax, lambda logs: logs.gather(-1, given[:, None])[:, 0]
    )[name]
    if name != WITH_LABEL:
        in_torch = functools.partial(
            torch.nn.functional.cross_entropy, target=given, reduction="none"
        )
    g = torch.ones_like(in_torch(leaf))
    calls[TORCH.name] = lambda: torch.autograd.grad(in_torch(leaf), leaf, g)

    @jax.jit
    def in_jax(x: Any, labels: Any, g: Any) -> Any:
        functions = _with_labels(
            jnp, jax.nn.log_softmax, lambda z: jnp.take_along_axis(z, labels[:, None], -1)[:, 0]
        )
        value, backward = jax.vjp(functions[name], x)
        return value, backward(g)

    arrays = [jnp.asarray(each) for each in (x, labels, np.ones(len(x), x.dtype))]
    calls[JAX.name] = lambda: jax.block_until_ready(in_jax(*arrays))

    own, places = tensor(x, grad=True), tensor(labels)
    in_paddle = _with_labels(
        paddle, functional.log_softmax, lambda z: z.take_along_axis(places[:, None], -1)[:, 0]
    )[name]
    if name != WITH_LABEL:
        in_paddle = functools.partial(functional.cross_entropy, label=places, reduction="none")
    with contextlib.suppress(RuntimeError):  # Its CPU kernels lack bfloat16.
        calls[STOCK.name] = both_ways(lambda: in_paddle(own), own)
    return measure(calls, rounds=5)


def short_rows() -> Iterator[Race]:
    for classes in 2, 10, 100, 1000:
        pair = pair_of(PEAKED, (1_000_000 // classes, classes))
        for dtype in DTYPES:
            for name in LABEL, WITH_LABEL, CROSS_ENTROPY:
                title = f"{name} {dtype}, {len(pair[0]):,} x {classes:,}"
                yield title, _race_on_short_rows(name, pair, dtype), 1


def small_batch() -> Iterator[Ratio]:
    pair = pair_of(PEAKED, (64, 10))
    x, labels = tensor(pair[1], grad=True), tensor(pair[0].argmax(-1))
    functions = {
        LABEL: pn.log_prob_from_logits,
        CROSS_ENTROPY: pn.cross_entropy_from_logits,
        STOCK.name: functools.partial(functional.cross_entropy, reduction="none"),
    }
    seconds = measure(
        {name: lambda f=f: f(x, labels).sum().backward() for name, f in functions.items()}
    )
    for name in LABEL, CROSS_ENTROPY:
        ratio = seconds[name] / seconds[STOCK.name]
        yield Ratio(
            f"{name} of 64 x 10, forward and backward, beside cross_entropy", ratio, None, 2
        )


def _served(function: Callable[..., Any], operands: list[np.ndarray]) -> Callable[[], Any]:
    """Saved with the defaults, and run by the predictor with its own."""
    specs = [InputSpec([None, *x.shape[1:]], "float32") for x in operands]

    @paddle.jit.marker.unified
    def traced(*tensors: paddle.Tensor) -> paddle.Tensor:
        return function(*tensors)

    def of_one(x: paddle.Tensor) -> paddle.Tensor:
        return traced(x)

    def of_two(x: paddle.Tensor, y: paddle.Tensor) -> paddle.Tensor:
        return traced(x, y)

    with tempfile.TemporaryDirectory() as folder, pn.backend("auto"):
        model = paddle.jit.to_static([of_one, of_two][len(specs) - 1], specs, full_graph=True)
        paddle.jit.save(model, f"{folder}/model")
        config = paddle.inference.Config(f"{folder}/model.json", f"{folder}/model.pdiparams")
        config.disable_glog_info()
        predictor = paddle.inference.create_predictor(config)
    for name, x in zip(predictor.get_input_names(), operands, strict=True):
        predictor.get_input_handle(name).copy_from_cpu(x)
    return predictor.run


def _logs(x: paddle.Tensor) -> paddle.Tensor:
    return x - paddle.logsumexp(x, -1, keepdim=True)


def _kl(p: paddle.Tensor, q: paddle.Tensor) -> paddle.Tensor:
    logs = _logs(p)
    return (logs.exp() * (logs - _logs(q))).sum(-1)


def saved_models() -> Iterator[Ratio]:
    pair, numbers = pair_of(PEAKED, (32, VOCABULARY[1])), inputs(2**20)
    for title, ours, by_hand, operands, aim in [
        ("`xlogy`, beside x * log(y)", pn.xlogy, lambda x, y: x * y.log(), numbers, 5),
        ("`log_softmax`, beside x - logsumexp(x)", pn.log_softmax, _logs, pair[:1], 4),
        ("KL, beside its formula with logsumexp", pn.kl_from_logits, _kl, pair, 4),
    ]:
        seconds = measure({"ours": _served(ours, operands), "hand": _served(by_hand, operands)}, 5)
        yield Ratio(title, seconds["ours"] / seconds["hand"], at_most=aim)
