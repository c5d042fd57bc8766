"""Holds LinearLogits to its bound on memory, with tiles of their real size and few features."""

import paddle

import paddle_numerics as pn

from ..support.peak_memory import peak_of

BOUND = 128 << 20


def check(rows, features, classes, dtype):
    def head(is_frozen):
        tensors = [
            paddle.full(shape, 0.125, dtype) for shape in ([rows, features], [features, classes])
        ]
        for x in tensors:
            x.stop_gradient = is_frozen
        return pn.LinearLogits(*tensors)

    teacher, student = head(True), head(False)
    peak = peak_of(lambda: pn.kl_from_logits(teacher, student).sum().backward())
    gradients = sum(x.grad.size * x.grad.element_size() for x in student.head.tensors)
    print(rows, features, classes, (peak - gradients) >> 20, "MiB")
    assert peak - gradients < BOUND


def check_beside_a_slice_with_a_mask():
    """A copy of the teacher's real rows would take 275 MiB."""
    teacher = paddle.zeros([4, 257, 75_000])[:, :-1]
    hidden, weight = paddle.ones([4, 256, 8]), paddle.ones([8, 75_000])
    hidden.stop_gradient = weight.stop_gradient = False
    student, is_real = pn.LinearLogits(hidden, weight), paddle.arange(256) >= 16
    peak = peak_of(lambda: pn.kl_from_logits(teacher, student, row_mask=is_real).sum().backward())
    assert peak < BOUND, peak >> 20


paddle.set_device("cpu")
check(2, 2, 2, "float32")
check(1024, 8, 150_000, "float32")  # The logits would take 586 MiB,
check(10_240, 8, 15_000, "bfloat16")
check(2, 512, 300_000, "bfloat16")  # and here a copy of the weight would take 293.
check_beside_a_slice_with_a_mask()
