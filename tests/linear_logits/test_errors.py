"""Bad arguments are named when the object is made, and nothing is changed."""

import numpy as np
import paddle
import pytest

import paddle_numerics as pn

from .problems import CLASSES, ROWS, Head


def zeros(*shape):
    return paddle.zeros(list(shape))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"hidden": np.zeros((2, 3))}, TypeError, "'hidden' must be a Tensor, not numpy.ndarray"),
        ({"weight": None}, TypeError, "'weight' must be a Tensor, not NoneType"),
        ({"bias": True}, TypeError, "'bias' must be a Tensor, not bool"),
        ({"weight": zeros(3, 5).astype("int8")}, TypeError, "'weight' has dtype int8"),
        ({"hidden": zeros(2, 3).to_sparse_coo(2)}, TypeError, "'hidden' must be a dense tensor"),
        ({"hidden": zeros()}, ValueError, r"'hidden' must have the shape \[\.\.\., features\]"),
        ({"weight": zeros(3)}, ValueError, r"'weight' has shape \[3\].* \[3, classes\]$"),
        ({"weight": zeros(4, 5)}, ValueError, r"'weight' has shape \[4, 5\].* \[3, classes\]$"),
        ({"weight": zeros(5, 3)}, ValueError, "It would fit with transpose_y=True"),
        ({"transpose_y": True}, ValueError, r"\[classes, 3\]. It would fit with transpose_y=False"),
        ({"transpose_y": "yes"}, TypeError, "'transpose_y' must be a bool"),
        ({"bias": zeros(4)}, ValueError, r"'bias' has shape \[4\], and must be \[5\]"),
        ({"bias": zeros(1, 5)}, ValueError, r"'bias' has shape \[1, 5\]"),
        *(
            ({"softcap": each}, ValueError, "'softcap' must be positive and finite")
            for each in (0, -1.0, np.inf, np.nan)
        ),
        ({"softcap": zeros(1)}, TypeError, "'softcap' must be a number"),
        ({"num_classes": 0}, ValueError, "'num_classes' must be from 1 to the weight's 5 classes"),
        ({"num_classes": 6}, ValueError, "'num_classes' must be from 1 to .*, not 6"),
        ({"num_classes": 2.0}, TypeError, "'num_classes' must be an integer"),
    ],
)
def test_when_it_is_made(changes, error, message):
    with pytest.raises(error, match=r"LinearLogits\(\): .*" + message):
        pn.LinearLogits(**{"hidden": zeros(2, 3), "weight": zeros(3, 5)} | changes)


def test_what_needs_whole_logits_names_dense():
    logits = Head.exact().linear()
    with pytest.raises(TypeError, match=r"log_softmax.*\.dense\(\)"):
        pn.log_softmax(logits)
    for axis in 0, -2:
        with pytest.raises(ValueError, match=rf"'axis' is {axis}.*\.dense\(\)"):
            pn.entropy_from_logits(logits, axis)
    assert pn.entropy_from_logits(logits, 1, keepdim=True).shape == [ROWS, 1]


def test_the_errors_of_tensors_hold():
    logits, labels = Head.exact(num_classes=5).linear(), paddle.full([ROWS], 5, "int64")
    with pytest.raises(ValueError, match="the label 5 is neither one of the 5 classes"):
        pn.cross_entropy_from_logits(logits, labels)
    with pytest.raises(ValueError, match=r"'label' has shape \[2\]. For 'x' of shape \[7, 5\]"):
        pn.log_prob_from_logits(logits, labels[:2])
    with pytest.raises(ValueError, match=f"'p' has {CLASSES} classes, but 'q' has 5"):
        pn.kl_from_logits(zeros(ROWS, CLASSES), logits)
    with pytest.raises(ValueError, match="do not broadcast"):
        pn.js_from_logits(logits, zeros(2, 5))
    with pytest.raises(TypeError, match="'q' must be a Tensor, not list"):
        pn.kl_from_logits(logits, [0.0] * 5)
    with pytest.raises(TypeError, match=r"'target' must be a Tensor, not .*LinearLogits"):
        pn.cross_entropy_from_logits(logits, logits)
    with pytest.raises(TypeError, match="'dtype' is bfloat16"):
        pn.logsumexp(logits, -1, dtype="bfloat16")
