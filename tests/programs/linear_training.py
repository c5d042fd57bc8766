"""LinearLogits in the ways that training code uses autograd. It checks itself against NumPy."""

import concurrent.futures
import signal

import numpy as np
import paddle
import pytest
from paddle.distributed.fleet.utils import recompute

import paddle_numerics as pn

from ..linear_logits.problems import (
    CLASSES,
    CROSS_ENTROPY,
    FEATURES,
    KL,
    ROWS,
    TEMPERATURE,
    WITH_ENTROPY,
    Head,
    assert_close,
    heads_for,
    labels_for,
    small_tiles,
)
from ..support.arrays import numpy, tensor
from ..support.peak_memory import held_bytes

LABELS = labels_for()


def loss_of(logits):
    return CROSS_ENTROPY.call(logits, tensor(LABELS), temperature=TEMPERATURE)[0].sum()


def slope_of(head, g=1):
    return CROSS_ENTROPY.truth([head.logits()], LABELS, g)[1][0]


def backward_twice_and_over_steps():
    head = Head.exact()
    logits = head.linear()
    loss = loss_of(logits)
    loss.backward(retain_graph=True)
    (2 * loss).backward()
    loss_of(logits).backward()
    head.check_gradients(slope_of(head, 4))
    result = pn.entropy_from_logits(logits)
    result.backward(paddle.zeros([ROWS]))
    for each in loss, result:
        with pytest.raises((OSError, SystemError), match="retain_graph"):
            each.backward()
    head.check_gradients(slope_of(head, 4))


def grad_of_some():
    head = Head.exact()
    loss = loss_of(head.linear())
    found = [paddle.grad(loss, x, retain_graph=True)[0] for x in head.tensors]
    assert all(x.grad is None for x in head.tensors)
    head.check_gradients(slope_of(head), found)


def one_of_two_results():
    head = Head.exact()
    picked, entropy = WITH_ENTROPY.call(head.linear(), tensor(LABELS), temperature=TEMPERATURE)
    picked.sum().backward(retain_graph=True)
    entropy.sum().backward()
    head.check_gradients(WITH_ENTROPY.truth([head.logits()], LABELS, np.ones((ROWS, 4)))[1][0])


def no_second_derivatives():
    for dtype in "float32", "bfloat16":
        head = Head.exact(dtype)
        for x, incoming in zip(
            head.linear().head.tensors, [None, paddle.ones([ROWS])], strict=False
        ):
            result = pn.entropy_from_logits(pn.LinearLogits(*head.tensors), dtype="float32")
            with pytest.raises(OSError, match=r"first gradients only.*\.dense\(\)"):
                paddle.grad(result, x, incoming, create_graph=True)


def tied_weights():
    head, tokens = Head.exact(bias=False, transpose_y=True), np.arange(ROWS) * 2 % 5
    head.hidden = head.weight.T[tokens]
    embedding = paddle.nn.Embedding(CLASSES, FEATURES)
    embedding.weight.set_value(head.weight.T.copy())
    (of_hidden, _), (truth, _), _ = head.gradients(slope_of(head))
    np.add.at(truth, tokens, of_hidden)
    for weight, transpose_y in (embedding.weight, True), (embedding.weight.T, False):
        embedding.clear_gradients()
        loss_of(pn.LinearLogits(embedding(tensor(tokens)), weight, None, transpose_y)).backward()
        assert_close(embedding.weight.grad, truth)


def one_head_as_teacher_and_student():
    teacher, student = heads_for(KL)
    teacher.weight, teacher.bias = student.weight, student.bias
    logits = student.linear()
    other = pn.LinearLogits(tensor(teacher.hidden), *student.tensors[1:])
    pn.kl_from_logits(other, logits, temperature=TEMPERATURE).sum().backward()
    slopes = KL.truth([teacher.logits(), student.logits()], None, 1)[1]
    assert_close(
        student.tensors[1].grad,
        teacher.gradients(slopes[0])[1][0] + student.gradients(slopes[1])[1][0],
    )


def with_recompute():
    def loss_through(head):
        return lambda x: loss_of(pn.LinearLogits(x * 1, *head.tensors[1:]))

    for is_reentrant in True, False:
        head = Head.exact()
        head.linear()
        loss = recompute(loss_through(head), head.tensors[0], use_reentrant=is_reentrant)
        loss.backward()
        head.check_gradients(slope_of(head))

    # A result that the recomputed function takes, and that gets no gradient from it.
    head = Head.exact("bfloat16")
    unused, x = pn.entropy_from_logits(head.linear()), tensor([1.0], grad=True)
    recompute(
        lambda x, y: x * 2 * (y.astype(x.dtype).sum() > -99).astype(x.dtype), x, unused
    ).backward()
    assert x.grad.item() == 2


def main_grad_hooks():
    """As Fleet's mixed precision keeps gradients: in float32, by a hook that empties its own."""
    from paddle.distributed.fleet.utils.mix_precision_utils import MixPrecisionLayer

    head, layer = Head.exact("bfloat16"), paddle.nn.Linear(FEATURES, CLASSES)
    layer.weight.set_value(head.weight.astype("f4")), layer.bias.set_value(head.bias.astype("f4"))
    layer.to(dtype="bfloat16")
    MixPrecisionLayer(layer, "bfloat16")
    for _ in range(3):
        loss_of(pn.LinearLogits(tensor(head.hidden), layer.weight, layer.bias)).backward()
    for x, (truth, size) in zip(
        layer.parameters(), head.gradients(slope_of(head, 3))[1:], strict=True
    ):
        assert x.main_grad.dtype == paddle.float32
        assert_close(x.main_grad, truth, size, ["bfloat16"])


def grad_scaler():
    """A scale that overflows float16 skips the step, and a smaller one takes it."""
    if paddle.get_device() == "cpu":  # where Paddle has no GradScaler
        return
    head, layer = Head.exact(bias=False), paddle.nn.Linear(FEATURES, CLASSES, bias_attr=False)
    layer.weight.set_value(head.weight)
    optimizer = paddle.optimizer.SGD(1.0, parameters=layer.parameters())
    for scale, is_taken in (2.0**40, False), (2.0**8, True):
        scaler = paddle.amp.GradScaler(init_loss_scaling=scale)
        with paddle.amp.auto_cast(dtype="float16"):
            loss = loss_of(pn.LinearLogits(tensor(head.hidden), layer.weight))
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        optimizer.clear_grad()
        truth, size = head.gradients(slope_of(head))[1]
        change = tensor(head.weight - numpy(layer.weight))
        if is_taken:
            assert_close(change, truth, size + 0.01, ["float16"])
        else:
            assert not change.numpy().any()
        layer.weight.set_value(head.weight)


def changes_before_backward():
    def by_an_optimizer(x):
        x.grad = paddle.ones_like(x)
        paddle.optimizer.SGD(0.5, parameters=[x]).step()

    def by_an_element(x):
        with paddle.no_grad():
            x[(-1,) * x.ndim] = 9.0

    for change in by_an_optimizer, by_an_element, lambda x: x.set_value(x.numpy() + 1):
        for index in range(3):
            tensors = [paddle.nn.parameter.Parameter(tensor(x)) for x in Head.exact().arrays()]
            loss = pn.entropy_from_logits(pn.LinearLogits(*tensors)).sum()
            change(tensors[index])
            tensors[index].clear_gradient(False)
            with pytest.raises((OSError, RuntimeError), match="LinearLogits has changed"):
                loss.backward()

    head, labels = Head.exact(), tensor(LABELS[:, 0].clip(0))
    loss = pn.cross_entropy_from_logits(
        head.linear(), labels, label_smoothing=0.125, z_loss=2**-7, temperature=TEMPERATURE
    )
    labels.zero_()
    loss.sum().backward()
    head.check_gradients(CROSS_ENTROPY.truth([head.logits()], LABELS.clip(0), 1)[1][0])


def two_threads():
    def train(seed):
        for _ in range(5):
            CROSS_ENTROPY.check([Head.exact(seed=seed)])

    with concurrent.futures.ThreadPoolExecutor(2) as threads:
        list(threads.map(train, range(2)))


def ctrl_c_in_the_backward_pass():
    # A shell's background job starts with this signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    head, matmul = Head.exact(), paddle.matmul
    loss = loss_of(head.linear())

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        return matmul(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(paddle, "matmul", interrupted)
        with pytest.raises(KeyboardInterrupt):
            loss.backward(), [None for _ in range(10_000)]
    head.check_gradients(slope_of(head))


def no_leak():
    head, log = Head.exact(classes=5000), []
    logits = head.linear()

    def step():
        with small_tiles(8, 2048):
            hidden = head.tensors[0] * 1
            loss = pn.entropy_from_logits(pn.LinearLogits(hidden, head.tensors[1])).sum()
            loss.backward()
            pn.entropy_from_logits(logits)  # which is never differentiated
        return loss

    step()
    before = held_bytes()
    for _ in range(10):
        step()
    assert held_bytes() == before
    # A loss that is kept for a log holds a few numbers, and no tile or gradient.
    log += [step() for _ in range(10)]
    assert held_bytes() - before < 10 * 5000 * FEATURES * 4


with small_tiles():
    for each in [
        backward_twice_and_over_steps,
        grad_of_some,
        one_of_two_results,
        no_second_derivatives,
        tied_weights,
        one_head_as_teacher_and_student,
        with_recompute,
        main_grad_hooks,
        grad_scaler,
        changes_before_backward,
        two_threads,
        ctrl_c_in_the_backward_pass,
        no_leak,
    ]:
        print(each.__name__, flush=True)
        each()
