"""Results and gradients, over several blocks of rows and tiles of classes."""

import numpy as np
import paddle
import pytest

import paddle_numerics as pn
from paddle_numerics._logits import native as native_path

from ..logits.losses import FEW_LOSSES
from ..logits.table import LOGIT_TABLE, stacked
from ..support.arrays import FLOATS, array, assert_identical, numpy, tensor
from ..support.gpu_habits import autocast
from .problems import (
    CLASSES,
    CROSS_ENTROPY,
    ENTROPY,
    FEATURES,
    JS,
    KL,
    LABELS,
    ROWS,
    SOFT,
    TILE,
    WITH_ENTROPY,
    Head,
    assert_close,
    each_function,
    each_of_few,
    heads_for,
    labels_for,
    small_tiles,
)

each_dtype = pytest.mark.parametrize("dtype", FLOATS)


def products_rows(products):
    """The numbers of rows in the products toward `hidden`, which have a column for each feature."""
    return {rows for rows, columns in products if columns == FEATURES}


@each_function
@each_dtype
def test_every_function_and_dtype(path, function, dtype):
    function.check(heads_for(function, dtype, transpose_y=dtype in ("bfloat16", "float64")))


@each_of_few
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_a_softcap_keeps_whole_tiles_masked_and_the_padding_out(path, function, dtype):
    heads = heads_for(function, dtype, classes=CLASSES + 6, softcap=2.5, num_classes=CLASSES)
    for head in heads:
        head.bias[TILE : 2 * TILE], head.weight[:, CLASSES:] = -np.inf, np.nan
    labels = labels_for()
    labels[labels // TILE == 1] = 2
    function.check(heads, labels)
    assert not numpy(heads[0].tensors[1].grad)[:, CLASSES:].any()


@pytest.mark.parametrize("op", [*LOGIT_TABLE[1:], *FEW_LOSSES], ids=str)
@each_dtype
def test_hard_rows_keep_the_bounds_of_tensors(path, op, dtype):
    """An identity selects the rows of a weight. Rows with -inf, which it cannot, are biases."""
    operands = stacked(op, dtype, 21)
    count = 2 if op in LOGIT_TABLE[2:] else 1
    is_finite = np.isfinite(np.hstack(operands).astype("f8")).all(-1)
    for chosen in [np.flatnonzero(is_finite), *np.flatnonzero(~is_finite)[:, None]]:
        arrays, is_bias = [x[chosen] for x in operands], len(chosen) == 1
        leaves = [
            tensor(x[0] if is_bias and i < count else x, grad=True) for i, x in enumerate(arrays)
        ]
        hidden, zeros = tensor(np.eye(len(chosen)), dtype), tensor(np.zeros((1, 21)), dtype)
        logits = [pn.LinearLogits(hidden, *[zeros] * is_bias, x) for x in leaves[:count]]
        g = op.incoming(arrays)
        with small_tiles(32, 8):
            value = op(*logits, *leaves[count:], temperature=0.3)
            value.backward(tensor(g))
        gradients = [numpy(x.grad).reshape(arrays[0].shape) for x in leaves]
        op.check([value, *gradients], arrays, g, path, temperature=0.3)


@each_of_few
def test_more_tiles_than_are_joined_at_once(native, function):
    classes = TILE * (2 * native_path._MOST_PARTS + 3) + 1
    function.check(heads_for(function, classes=classes))


@each_of_few
@pytest.mark.parametrize("rows", [(), (1,), (2, 3), (0,), (2, 0)], ids=str)
def test_any_shape_of_rows(path, function, rows):
    function.check(heads_for(function, rows=rows))


@pytest.mark.parametrize("classes", [1, 2, TILE, TILE + 1])
def test_few_classes(path, classes):
    WITH_ENTROPY.check([Head.exact(classes=classes, bias=False)])


def test_no_features_no_classes_and_no_labels(path):
    head = Head(np.zeros((ROWS, 0), "f4"), np.zeros((0, CLASSES), "f4"), Head.exact().bias)
    WITH_ENTROPY.check([head])

    head = Head.exact(classes=0)
    total = pn.logsumexp(head.linear(), -1)
    total.sum().backward()
    assert_identical(total, np.full(ROWS, -np.inf, "f4"))
    assert not head.tensors[0].grad.numpy().any()
    with pytest.raises(ValueError, match="the class axis is empty"):
        pn.entropy_from_logits(head.linear())

    head, none = Head.exact(), paddle.zeros([ROWS, 0], "int64")
    picked, entropy = pn.log_prob_from_logits(
        head.linear(), none, return_entropy=True, temperature=0.7
    )
    assert picked.shape == [ROWS, 0]
    entropy.sum().backward()
    truth, (slope,) = ENTROPY.truth([head.logits()], None, 1)
    assert_close(entropy, truth[:, 0])
    head.check_gradients(slope)


@each_function
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("real", [[0, 2, 6], []], ids=["some", "none"])
def test_dropped_rows_are_not_multiplied(path, products, function, dtype, real):
    heads, is_real = heads_for(function, dtype), np.isin(np.arange(ROWS), real)
    labels = np.where(is_real[:, None], labels_for(), 10**6)
    for head in heads:
        head.hidden[~is_real] = np.nan
    function.check(heads, labels, is_real)
    assert products_rows(products) == {len(real)} - {0}


@pytest.mark.parametrize("function", [LABELS, CROSS_ENTROPY], ids=str)
@pytest.mark.parametrize("ignored", [[1, 3, 4, 5], range(ROWS)], ids=["some", "all"])
def test_nor_are_rows_whose_labels_are_all_ignored(path, products, function, ignored):
    head, labels = Head.exact(), labels_for()
    head.hidden[ignored], labels[ignored] = np.nan, -100
    g = function.incoming([ROWS])
    value = function.run([head.linear()], labels, g)
    truth, (slope,) = function.truth([np.nan_to_num(head.logits())], labels, g)
    assert_close(value, truth)
    head.check_gradients(slope)
    assert products_rows(products) == {ROWS - len(ignored)} - {0}


def test_a_class_as_the_ignore_index(path):
    head, labels = Head.exact(), labels_for()
    labels[labels == 0] = 1
    value = LABELS.run(
        [head.linear()],
        np.maximum(labels, 0).astype("i2"),
        g := LABELS.incoming([ROWS]),
        ignore_index=0,
    )
    truth, (slope,) = LABELS.truth([head.logits()], labels, g)
    assert_close(value, truth)
    head.check_gradients(slope)


@pytest.mark.parametrize("softcap", [None, 30.0])
@pytest.mark.parametrize("function", [WITH_ENTROPY, KL], ids=str)
def test_nan_in_a_real_row_shows(path, function, softcap):
    heads = heads_for(function, softcap=softcap)
    heads[-1].hidden[4, 1] = np.nan
    value = function.run([each.linear() for each in heads], labels_for(), function.incoming([ROWS]))
    assert np.isnan(value.numpy()).any(-1).tolist() == [i == 4 for i in range(ROWS)]
    assert np.isnan(heads[-1].tensors[1].grad.numpy()).all()


@pytest.mark.parametrize("function", [KL, JS], ids=str)
@pytest.mark.parametrize("shapes", [[(3,), (2, 3)], [(2, 1), (1, 3)]], ids=str)
def test_rows_broadcast(path, function, shapes):
    heads = [Head.exact(rows=each, seed=seed) for seed, each in enumerate(shapes)]
    function.check(heads)
    function.check(heads, is_real=np.array([True, False, True]) & np.ones((2, 1), bool))


@pytest.mark.parametrize(
    ("function", "place", "rows"),
    [(KL, 0, ()), (KL, 1, (ROWS,)), (JS, 0, (1,)), (SOFT, 1, (ROWS,))],
    ids=str,
)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_beside_a_tensor(path, function, place, rows, dtype):
    head, is_real = Head.exact(dtype), np.arange(ROWS) != 2
    other = np.random.default_rng(3).integers(0, 9, (*rows, CLASSES)) / 32
    operands, xs = [head.linear()] * 2, [head.logits()] * 2
    operands[place], xs[place] = tensor(other, dtype, grad=True), other
    g = function.incoming([ROWS])
    value = function.run(operands, labels_for(), g, row_mask=tensor(is_real), dtype="float32")
    truth, slopes = function.truth(np.broadcast_arrays(*xs), None, g * is_real[:, None])
    assert_close(value, truth * is_real[:, None])
    head.check_gradients(slopes[1 - place])
    of_other = slopes[place] if rows == (ROWS,) else slopes[place].sum(0).reshape(other.shape)
    assert_close(operands[place].grad, of_other)


def test_a_teacher_with_other_features_and_another_dtype(path):
    teacher, student = Head.exact("bfloat16", seed=5), Head.exact("float64")
    teacher.hidden, teacher.weight = teacher.hidden[:, :2], teacher.weight[:2]
    KL.check([teacher, student])


@pytest.mark.parametrize(
    ("dtypes", "softcap", "expected"),
    [
        (("float32", "bfloat16"), None, "float32"),
        (("bfloat16", "float32"), None, "float32"),
        (("float16", "bfloat16"), None, "float32"),
        (("bfloat16", "bfloat16", "float32"), None, "float32"),
        (("float32", "float32", "float16"), None, "float32"),
        (("float16", "float16", "float16"), None, "float16"),
        (("float16", "float16"), 4.0, "float32"),
        (("float32", "float32"), 1e50, "float32"),
    ],
    ids=str,
)
def test_mixed_dtypes(path, dtypes, softcap, expected):
    arrays = map(array, Head.exact().arrays(), dtypes)
    head = Head(*arrays, softcap=softcap)
    logits = head.linear()
    assert (logits.dtype, logits.shape) == (getattr(paddle, expected), [ROWS, CLASSES])
    assert logits.dense().dtype == pn.entropy_from_logits(logits).dtype == logits.dtype
    CROSS_ENTROPY.check([head])


@each_dtype
@pytest.mark.parametrize("transpose_y", [False, True])
def test_dense_with_its_gradients(dtype, transpose_y):
    head = Head.exact(dtype, (2, 3), transpose_y=transpose_y, softcap=2.5, num_classes=TILE + 1)
    head.bias[3], head.weight[:, -1] = -np.inf, np.nan
    logits = head.linear().dense()
    assert_close(logits, head.logits())
    g = np.random.default_rng(0).integers(1, 5, logits.shape) / 4
    logits.backward(tensor(g, numpy(logits).dtype.name))
    head.check_gradients(g)


@pytest.mark.parametrize("level", ["O1", "O2", "OD"])
def test_the_product_has_the_dtype_of_auto_cast_where_it_is_made(path, level):
    head = Head.exact(bias=False)
    exact = Head(head.hidden, head.weight.copy())
    head.weight *= 1 + 2**-12  # which bfloat16 rounds away
    with autocast(level):
        logits = head.linear()
        assert Head.exact("float64").linear().dtype == paddle.float64
    assert logits.dtype == logits.dense().dtype == paddle.bfloat16
    g = CROSS_ENTROPY.incoming([ROWS])
    truth, (slope,) = CROSS_ENTROPY.truth([exact.logits()], labels_for(), g)
    assert_close(CROSS_ENTROPY.run([logits], labels_for(), g), truth)
    for x, (gradient, size) in zip(head.tensors, exact.gradients(slope), strict=False):
        assert x.grad.dtype == paddle.float32
        assert_close(x.grad, gradient, size, ["bfloat16"])

    logits = exact.linear()
    with autocast(level):
        assert_close(CROSS_ENTROPY.run([logits], labels_for(), g), truth)
    exact.check_gradients(slope)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_sums_over_tiles_are_not_kept_in_a_half_type(native, dtype):
    """Each of 300 blocks, or tiles, adds the same small share."""
    ones = np.ones((1, 1))
    with small_tiles(1, 1):
        many_rows = Head(
            array(np.ones((300, 1)), dtype), array([[0, 0]], dtype), array([0, 0], dtype)
        )
        pn.logsumexp(many_rows.linear(), -1, dtype="float32").backward(paddle.ones([300]))
        many_classes = Head(array(0 * ones, dtype), array(np.full((1, 256), 1.25), dtype))
        pn.logsumexp(many_classes.linear(), -1).backward()
    assert_identical(many_rows.tensors[1].grad, array([[150] * 2], dtype))
    assert_identical(many_rows.tensors[2].grad, array([150] * 2, dtype))
    assert_identical(many_classes.tensors[0].grad, array(1.25 * ones, dtype))


@each_of_few
@pytest.mark.parametrize("noise", [1, 1e-3])
def test_tiles_of_their_real_size_on_confident_rows(path, function, noise):
    """A student close to its teacher, both sure of a class. The logits are exact in float32."""
    rng, classes, rows = np.random.default_rng(0), 5003, 24
    weight = rng.integers(-64, 65, (FEATURES + rows, classes)) / 32
    weight[FEATURES:] = 16.0 * (rng.integers(classes, size=(rows, 1)) == np.arange(classes))
    hidden = np.hstack(
        [rng.integers(-8, 9, (rows, FEATURES)) / 8, np.diag(np.arange(rows) % 3 / 2)]
    )
    bias = np.round(rng.normal(0, noise, classes) * 2**14) / 2**14
    heads = [
        Head(*(x.astype("f4") for x in (hidden, weight, bias * i))) for i in range(function.heads)
    ]
    with small_tiles(rows, 1024):
        function.check(heads, ulps=80 if path == "native" else 800)
        if function is KL:
            value = pn.kl_from_logits(*(each.linear() for each in heads), temperature=0.7).numpy()
            wide = [tensor(each.logits()) for each in heads]
            np.testing.assert_allclose(
                value,
                pn.kl_from_logits(*wide, temperature=0.7),
                1e-4 if path == "portable" else 1e-5,
            )
