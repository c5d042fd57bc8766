"""Saved models, served in another process."""

import inspect
import itertools
import re
import shutil

import numpy as np
import paddle
import pytest
from packaging.version import Version
from paddle.static import InputSpec

import paddle_numerics as pn
from paddle_numerics._logits.options import RowOptions

from ..distribution.test_training import check_everything, inputs_of_everything, save_everything
from ..elementwise.table import ROWS, TABLE, each_differentiable
from ..linear_logits.problems import CROSS_ENTROPY, FEATURES, TEMPERATURE, Head, labels_for
from ..logits.label_oracle import LOG_SOFTMAX, check_log_probs, incoming_for, some_labels
from ..logits.losses import (
    all_losses,
    check_one_of_all_losses,
    each_of_logits_and_losses,
    inputs_of_all_losses,
)
from ..logits.table import LOGIT_TABLE, hard_pairs
from ..programs.serve import predict
from ..support.arrays import assert_close, assert_identical, finfo, special_grid, tensor, wide
from ..support.processes import ROOT, run

PORTABLE = [row for row in TABLE if row.portable_in_graphs]


class Model(paddle.nn.Layer):
    """Each operator, then numbers that a saved graph has trouble with."""

    def __init__(self, table, dtype):
        super().__init__()
        self.calls = [(getattr(pn, op.name), op.arity) for op in table]
        one = paddle.nn.initializer.Constant(1)
        self.weight = self.create_parameter([1], dtype=dtype, default_initializer=one)

    def forward(self, x, y):
        results = [function(*[x, y][:arity]) for function, arity in self.calls]
        steps = [pn.nextafter(y, -np.inf), pn.nextafter(x, 0.0), pn.nextafter(x, -0.0)]
        return [*results, *steps, pn.xlogy(self.weight, 0.1)]


def check(results, table, operands, path):
    x, y = operands
    for op, result in zip(table, results, strict=False):
        op.check(result, operands[: op.arity], path)
    steps = zip([y, x, x], [-np.inf, 0.0, -0.0], results[len(table) : -1], strict=True)
    for start, target, result in steps:
        with np.errstate(all="ignore"):
            assert_identical(result, np.nextafter(start, x.dtype.type(target)), [start])
    TABLE[0].check(results[-1], [np.ones(1, x.dtype), np.array(0.1, x.dtype)], path)


def specs(dtype):
    return [InputSpec([None], dtype, "x"), InputSpec([None], dtype, "y")]


def save_fresh(model, prefix, dtype):
    paddle.jit.save(model, prefix, specs(dtype))


def save_after(full_graph, *, input_spec):
    def save(model, prefix, dtype):
        model.eval()
        options = {"input_spec": specs(dtype)} if input_spec else {}
        model = paddle.jit.to_static(model, full_graph=full_graph, backend=None, **options)
        model(*map(tensor, special_grid(dtype, 2)))
        paddle.jit.save(model, prefix, output_spec=None)

    return save


def save_program(_, prefix, dtype):
    paddle.enable_static()
    try:
        with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
            inputs = [paddle.static.data(name, [None], dtype) for name in "xy"]
            outputs = Model(PORTABLE, dtype)(*inputs)
            executor = paddle.static.Executor()
            executor.run(paddle.static.default_startup_program())
            paddle.static.save_inference_model(prefix, inputs, outputs, executor)
    finally:
        paddle.disable_static()


WAYS = {
    "jit.save": (save_fresh, "float32"),
    "jit.save in float64": (save_fresh, "float64"),
    "after AST": (save_after(True, input_spec=True), "float32"),
    "after AST, without a spec": (save_after(True, input_spec=False), "float32"),
    "after SOT": (save_after(False, input_spec=True), "float32"),
    "save_inference_model": (save_program, "float64"),
}


def read(folder, name):
    return list(np.load(folder / f"{name}.npz").values())


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folders = {way: tmp_path_factory.mktemp("model") for way in WAYS}
    for way, (save, dtype) in WAYS.items():
        save(Model(PORTABLE, dtype), str(folders[way] / "model"), dtype)
        np.savez(folders[way] / "inputs.npz", *special_grid(dtype, 2))
    run(ROOT / "tests/programs/serve.py", "stock", *folders.values())
    return folders


@pytest.mark.slow
@pytest.mark.xdist_group("saving")
class TestStockPaddleServes:
    @pytest.mark.parametrize("way", WAYS)
    def test_through_jit_load(self, way, folders):
        assert ".pn_" not in (folders[way] / "model.json").read_text()
        check(read(folders[way], "loaded"), PORTABLE, read(folders[way], "inputs"), "portable")

    @pytest.mark.parametrize("way", WAYS)
    def test_through_the_predictor_where_nothing_is_subnormal(self, way, folders):
        x, y = read(folders[way], "inputs")
        *results, last = read(folders[way], "predicted")
        info = finfo(x.dtype.name)
        with np.errstate(all="ignore"):
            sizes = np.abs([x, y])
            normal = ~((sizes > 0) & (sizes < info.smallest_normal / info.eps)).any(0)
        check([*(r[normal] for r in results), last], PORTABLE, [x[normal], y[normal]], "portable")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_exact_functions_keep_subnormals_in_the_predictor(dtype, tmp_path):
    def model(x, y):
        steps = [pn.nextafter(x, y, straight_through=True), pn.nextafter(x, 0.5)]
        return [pn.nextafter(x, y), *steps, pn.spacing(x), pn.signbit(x), x * 2]

    inputs = [InputSpec([None, None], dtype, name, stop_gradient=False) for name in "xy"]
    paddle.jit.save(paddle.jit.to_static(model, full_graph=True), str(tmp_path / "model"), inputs)
    info = finfo(dtype)
    powers = np.ldexp(info.smallest_subnormal, np.arange(2 * info.nmant + 3))
    sizes = np.concatenate([powers, np.nextafter(powers, 0), np.array([1, np.inf], dtype)])
    x, y = np.concatenate([sizes, -sizes])[:, None], np.array([[0.5, -3, 0, -0.0]], dtype)
    *results, doubled = predict(tmp_path / "model", [x, y])
    assert doubled[0] == 0  # so the predictor does flush
    stepped = np.nextafter(x, y)
    expected = [stepped, stepped, stepped[:, :1], ROWS["spacing"].oracle(x), np.signbit(x)]
    for result, each in zip(results, expected, strict=True):
        assert_identical(result, each, [x])

    tiny = info.smallest_subnormal
    x, y = np.array([[0, -0.0, 9, -9, 1], [7, 7, -7, 7, -1]], dtype)[:, None] * tiny
    assert_identical(predict(tmp_path / "model", [x, y])[0], np.nextafter(x, y), [x, y])


def test_a_native_model_is_exact_on_subnormals_in_the_predictor(tmp_path):
    kernels = [op for op in TABLE if op.has_kernel]
    model, operands = Model(kernels, "float32"), special_grid("float32", 2)
    with pn.backend("native"):
        save_fresh(model, str(tmp_path / "model"), "float32")
    # And the same model as each release saved it, which every later release must serve.
    tables = {tmp_path: kernels}
    for release in (ROOT / "tests/saved").iterdir():
        copy = shutil.copytree(release, tmp_path / release.name)
        tables[copy] = [op for op in kernels if Version(op.since) <= Version(release.name)]
    for folder, table in tables.items():
        np.savez(folder / "inputs.npz", *operands)
        text = (folder / "model.json").read_text()
        assert all(re.search(f'(pn_|"){op.name}"', text) for op in table)
    run(ROOT / "tests/programs/serve.py", "native", *tables)
    for folder, table in tables.items():
        for name in ("loaded", "predicted"):
            check(read(folder, name), table, operands, "native")


@pytest.mark.parametrize(
    "spec",
    [[], [2, 3], *(pytest.param(x, marks=pytest.mark.exhaustive) for x in ([6], [None, 3]))],
    ids=str,
)
def test_the_predictor_overwrites_nothing_that_is_still_needed(spec, path, tmp_path):
    table = PORTABLE if path == "portable" else TABLE
    calls = [(getattr(pn, op.name), op.arity) for op in table]

    def model(x, y):
        # oneDNN computes these, and they are used again after our operators.
        x, y = x + x, y + y
        results = [function(*[x, y][:arity]) for function, arity in calls]
        return [*results, pn.nextafter(x, y, straight_through=True), x * y]

    prefix = tmp_path / "model"
    paddle.jit.save(
        paddle.jit.to_static(model, full_graph=True),
        str(prefix),
        [InputSpec(list(spec), name=name) for name in "xy"],
    )
    x, y = TABLE[0].ordinary("float32", [extent or 2 for extent in spec])
    *results, stepped, product = predict(prefix, [np.asarray(x / 2), np.asarray(y / 2)])
    for op, result in zip(table, results, strict=True):
        op.check(result, [x, y][: op.arity], path)
    assert_identical(stepped, np.nextafter(x, y))
    assert_identical(product, x * y)


class OfLogits(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.bias = self.create_parameter([1], is_bias=True)

    def forward(self, x, y):
        x, keep = x + self.bias, {"keepdim": True}
        return [
            pn.log_softmax(x),
            pn.entropy_from_logits(x, **keep),
            pn.kl_from_logits(x, y, **keep),
            pn.js_from_logits(x, y, **keep, weight=0.1),
        ]


def test_the_predictor_overwrites_no_logit_that_is_still_needed(path, tmp_path):
    def model(x, y):
        x = x + x
        head = pn.LinearLogits(x, x.T[:, :3] * 0.5, softcap=3.0)
        return [
            pn.logsumexp(x, -1, exclude=y[:, :1]),
            pn.logsumexp(x, -1, exclude=y[:, 1:2]),
            *pn.topk_from_logits(x, 2),
            pn.logsumexp(head, -1, row_mask=y[:, 0] > 0),
            x * x,
        ]

    inputs = inputs_of_everything()
    specs = [InputSpec([5, 3], "float32", "x"), InputSpec([5, 3], "int64", "y")]
    paddle.jit.save(paddle.jit.to_static(model, full_graph=True), str(tmp_path / "model"), specs)
    expected = model(*map(tensor, inputs))
    for found, each in zip(predict(tmp_path / "model", inputs), expected, strict=True):
        np.testing.assert_allclose(found, each.numpy(), 1e-5, 1e-6)


def test_the_predictor_divides_the_right_way_round(tmp_path):
    @paddle.jit.to_static(full_graph=True)
    def model(x):
        return [pn.log_softmax(x), pn.entropy_from_logits(x, keepdim=True)]

    paddle.jit.save(model, str(tmp_path / "model"), [InputSpec([None, None], name="x")])
    operands = [np.stack([hard_pairs("float32", 10)["unrelated"][0]] * 2)]
    for op, result in zip(LOGIT_TABLE, predict(tmp_path / "model", operands), strict=False):
        op.check([result], operands, op.incoming(operands), "portable")


@pytest.mark.parametrize("extents", [[None, None], [6, 10]], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@each_of_logits_and_losses
def test_the_predictor_overwrites_no_number_of_a_row(op, dtype, extents, tmp_path):
    @paddle.jit.to_static(full_graph=True)
    def model(x, y):
        return op(*[x, y][: op.arity], temperature=0.7), x + y

    operands = op.ordinary(dtype, (6, 10))
    paddle.jit.save(
        model, str(tmp_path / "model"), [InputSpec(list(extents), dtype, name) for name in "xy"]
    )
    result, _ = predict(tmp_path / "model", [operands[0], operands[-1]])
    op.check([result], operands, op.incoming(operands), "portable", temperature=0.7)


def save_of_logits(folder):
    paddle.jit.save(
        OfLogits(), str(folder / "model"), [InputSpec([None, None], name=n) for n in "xy"]
    )


def saved_now_and_by_releases(save, name, path, tmp_path):
    """Folders with the same model. Those of the releases are native."""
    save(now := tmp_path / "now")
    assert (".pn_" in (now / "model.json").read_text()) == (path == "native")
    released = sorted(ROOT.glob(f"tests/saved/*/{name}"))
    assert released
    copies = [shutil.copytree(each, tmp_path / each.parent.name) for each in released]
    return [now, *copies] if path == "native" else [now]


@pytest.mark.slow
def test_models_of_logits_are_served_and_trained(path, tmp_path):
    folders = saved_now_and_by_releases(save_of_logits, "logits", path, tmp_path)
    pairs = hard_pairs("float32", 10)
    # Without those whose results are subnormal, which the predictor flushes on the portable path.
    names = ["unrelated", "nearer", "large offsets", "p masked", "q masked", "both masked"]
    operands = [np.stack(rows) for rows in zip(*map(pairs.get, names), strict=True)]
    for folder in folders:
        np.savez(folder / "inputs.npz", *operands)
    run(ROOT / "tests/programs/serve.py", "native" if path == "native" else "stock", *folders)

    for folder in folders:
        loaded = paddle.jit.load(str(folder / "model"))
        loaded.train()
        for i, op in enumerate(LOGIT_TABLE):
            own, options = operands[: op.arity], {"weight": 0.1} if "js" in op.name else {}
            g, tensors = op.incoming(own), [tensor(x, grad=True) for x in operands]
            loaded(*tensors)[i].backward(tensor(g))
            for name in ("loaded", "predicted"):
                op.check(
                    [read(folder, name)[i], *(x.grad for x in tensors)], own, g, path, **options
                )


class OfLabels(OfLogits):
    def forward(self, x, y):
        picked, entropy = pn.log_prob_from_logits(
            x + self.bias, y, return_entropy=True, temperature=0.7
        )
        return [paddle.concat([picked, entropy.unsqueeze(-1)], -1), entropy]


def save_of_labels(folder):
    inputs = [InputSpec([None, None], "float32", "x"), InputSpec([None, None], "int64", "y")]
    paddle.jit.save(OfLabels(), str(folder / "model"), inputs)


@pytest.mark.slow
def test_a_model_with_labels_and_a_temperature_is_served_and_trained(path, tmp_path):
    folders = saved_now_and_by_releases(save_of_labels, "labels", path, tmp_path)
    (x,) = LOG_SOFTMAX.ordinary("float32", (6, 600))
    labels = some_labels(x, 3)
    g = incoming_for(x, labels, True)
    for folder in folders:
        np.savez(folder / "inputs.npz", x, labels)
    run(ROOT / "tests/programs/serve.py", "native" if path == "native" else "stock", *folders)

    for folder in folders:
        loaded, leaf = paddle.jit.load(str(folder / "model")), tensor(x, grad=True)
        loaded.train()
        loaded(leaf, paddle.to_tensor(labels))[0].backward(tensor(g))
        for name in ("loaded", "predicted"):
            check_log_probs([read(folder, name)[0], leaf.grad.numpy()], x, labels, g, path, 0.7)


class OfLosses(OfLogits):
    def forward(self, x, y):
        return all_losses(x + self.bias, y)


def save_of_losses(folder):
    inputs = [InputSpec([None, None], name=name) for name in "xy"]
    paddle.jit.save(OfLosses(), str(folder / "model"), inputs)


@pytest.mark.slow
def test_a_model_of_losses_with_a_row_mask_is_served_and_trained(path, tmp_path):
    folders = saved_now_and_by_releases(save_of_losses, "losses", path, tmp_path)
    x, y = inputs_of_all_losses()
    for folder in folders:
        np.savez(folder / "inputs.npz", x, y)
    run(ROOT / "tests/programs/serve.py", "native" if path == "native" else "stock", *folders)

    for folder, i in itertools.product(folders, range(3)):
        loaded, leaf = paddle.jit.load(str(folder / "model")), tensor(x, grad=True)
        loaded.train()
        loaded(leaf, tensor(y))[i].sum().backward()
        for name in ("loaded", "predicted"):
            check_one_of_all_losses(i, [read(folder, name)[i], leaf.grad.numpy()], path)


class OfHiddenStates(paddle.nn.Layer):
    HEAD = Head.exact(softcap=2.5, num_classes=19)

    def __init__(self):
        super().__init__()
        self.head = paddle.nn.Linear(*self.HEAD.weight.shape)
        self.head.weight.set_value(self.HEAD.weight), self.head.bias.set_value(self.HEAD.bias)

    def forward(self, x, y):
        logits = pn.LinearLogits(x, self.head.weight, self.head.bias, softcap=2.5, num_classes=19)
        loss = CROSS_ENTROPY.call(logits, y, temperature=TEMPERATURE)[0]
        return [loss, pn.entropy_from_logits(logits)]


def save_of_hidden_states(folder):
    inputs = [InputSpec([None, FEATURES], "float32", "x"), InputSpec([None, 3], "int64", "y")]
    paddle.jit.save(OfHiddenStates(), str(folder / "model"), inputs)


@pytest.mark.slow
def test_a_model_with_linear_logits_is_served_and_trained(path, tmp_path):
    folders = saved_now_and_by_releases(save_of_hidden_states, "hidden_states", path, tmp_path)
    head, labels = OfHiddenStates.HEAD, labels_for(classes=19)
    for folder in folders:
        np.savez(folder / "inputs.npz", head.hidden, labels)
    run(ROOT / "tests/programs/serve.py", "native" if path == "native" else "stock", *folders)

    truth, (slope,) = CROSS_ENTROPY.truth([head.logits()], labels, 1)
    for folder in folders:
        loaded, leaf = paddle.jit.load(str(folder / "model")), tensor(head.hidden, grad=True)
        loaded.train()
        loaded(leaf, tensor(labels))[0].sum().backward()
        head.tensors = [leaf, *sorted(loaded.parameters(), key=lambda x: -x.ndim)]
        head.check_gradients(slope)
        for name in ("loaded", "predicted"):
            np.testing.assert_allclose(read(folder, name)[0], truth[:, 0], 1e-5)


class OfChosenClasses(OfLogits):
    def forward(self, x, y):
        return [*pn.topk_from_logits(x + self.bias, 2), pn.logsumexp(x, -1, exclude=y[:, :1])]


def save_of_chosen_classes(folder):
    inputs = [InputSpec([None, None], "float32", "x"), InputSpec([None, None], "int64", "y")]
    paddle.jit.save(OfChosenClasses(), str(folder / "model"), inputs)


def check_chosen_classes(results):
    x, y = inputs_of_everything()
    weights, highest = np.exp(x.astype("f8")), np.argsort(-x)[:, :2]
    shares = np.take_along_axis(weights, highest, 1) / weights.sum(1, keepdims=True)
    np.put_along_axis(weights, y[:, :1], 0, 1)
    expected = [np.log(shares), highest, np.log(weights.sum(1))]
    for found, each in zip(results, expected, strict=True):
        np.testing.assert_allclose(found, each, 1e-5, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "save", "check_results", "backend"),
    [
        ("chosen_classes", save_of_chosen_classes, check_chosen_classes, "native"),
        ("chosen_classes", save_of_chosen_classes, check_chosen_classes, "portable"),
        ("distributions", save_everything, check_everything, "native"),
    ],
)
def test_a_model_is_served(name, save, check_results, backend, tmp_path):
    with pn.backend(backend):
        folders = saved_now_and_by_releases(save, name, backend, tmp_path)
    for folder in folders:
        np.savez(folder / "inputs.npz", *inputs_of_everything())
    run(ROOT / "tests/programs/serve.py", "native" if backend == "native" else "stock", *folders)
    for folder, way in itertools.product(folders, ("loaded", "predicted")):
        check_results(read(folder, way))


@pytest.mark.parametrize("op", [ROWS["xlogy"], ROWS["softplus"]], ids=str)
def test_a_static_program_keeps_its_tensors_sharded(op, native):
    mesh, placements = paddle.distributed.ProcessMesh([0, 1]), [paddle.distributed.Shard(0)]
    paddle.enable_static()
    try:
        with paddle.static.program_guard(paddle.static.Program()):
            x = paddle.distributed.shard_tensor(paddle.static.data("x", [4, 6]), mesh, placements)
            assert op(*[x] * op.arity).dist_attr().dims_mapping == [0, -1]
    finally:
        paddle.disable_static()


def test_a_list_of_options_from_an_earlier_or_a_later_release(native, tmp_path, monkeypatch):
    def served(words):
        monkeypatch.setattr(RowOptions, "words", words)

        @paddle.jit.to_static(full_graph=True)
        def model(x):
            return pn.js_from_logits(x, -x)

        paddle.jit.save(model, str(tmp_path / "model"), [InputSpec([2])])
        return paddle.jit.load(str(tmp_path / "model"))(tensor(x[0])).numpy().reshape(1, 1)

    x = np.float32([[1, 0]])
    LOGIT_TABLE[3].check([served(lambda _: ())], [x, -x], np.ones((1, 1)), "native")
    with pytest.raises(Exception, match="saved by a later release"):
        served(lambda _: (0,) * (len(RowOptions()) + 1))


def test_a_native_save_after_a_portable_one(tmp_path):
    model = paddle.jit.to_static(Model([], "float32"), specs("float32"), full_graph=True)
    for backend in ("auto", "native", "auto"):
        with pn.backend(backend):
            paddle.jit.save(model, str(tmp_path / "model"))
        assert ("pn_xlogy" in (tmp_path / "model.json").read_text()) == (backend == "native")


def test_a_function_that_has_run_is_saved_portable(tmp_path):
    @paddle.jit.to_static(full_graph=True)
    def function(x):
        return pn.entr(x)

    function(paddle.ones([2]))
    paddle.jit.save(function, str(tmp_path / "model"))
    assert "pn_entr" not in (tmp_path / "model.json").read_text()


def test_a_data_parallel_model_that_has_run_is_saved_portable(tmp_path):
    # Without a spec, Paddle saves the graph that ran last.
    model = paddle.jit.to_static(Model([], "float32"), full_graph=True, backend=None)
    model.eval()
    model(paddle.ones([2]), paddle.ones([2]))
    # As DataParallel holds it; its constructor needs several ranks.
    parallel = paddle.DataParallel.__new__(paddle.DataParallel)
    paddle.nn.Layer.__init__(parallel)
    parallel._layers = model
    paddle.jit.save(parallel, str(tmp_path / "model"))
    assert ".pn_" not in (tmp_path / "model.json").read_text()


@pytest.mark.parametrize("renamed", ["function", "module", "both"])
def test_a_save_is_portable_if_paddle_renames_things(renamed, tmp_path, monkeypatch):
    save = inspect.unwrap(paddle.jit.save)
    if renamed != "module":
        monkeypatch.setattr(save, "__code__", save.__code__.replace(co_name="store"))
    if renamed != "function":
        monkeypatch.setitem(save.__globals__, "__name__", "paddle.jit.storing")
    save_fresh(Model([], "float32"), str(tmp_path / "model"), "float32")
    assert ".pn_" not in (tmp_path / "model.json").read_text()


def test_a_second_derivative_of_a_loaded_program_raises(path, tmp_path):
    def model(v):
        return pn.xlogy(v, v)

    prefix = str(tmp_path / "model")
    paddle.jit.save(paddle.jit.to_static(model, full_graph=True), prefix, specs("float32")[:1])
    paddle.enable_static()
    try:
        program, _, (out,) = paddle.static.load_inference_model(prefix, paddle.static.Executor())
        with paddle.static.program_guard(program):
            for op in program.global_block().ops:
                for value in op.results():
                    value.stop_gradient = (
                        not value.is_dense_tensor_type() or value.dtype != out.dtype
                    )
            (v,) = (op.result(0) for op in program.global_block().ops if op.name() == "pd_op.data")
            first = paddle.static.gradients(out * v, v)
            with pytest.raises(ValueError, match="has no grad op"):
                paddle.static.gradients(first, v)
    finally:
        paddle.disable_static()


@each_differentiable
def test_a_loaded_model_can_be_trained(op, path, tmp_path):
    paddle.jit.save(Model([op], "float64"), str(tmp_path / "model"), specs("float64"))
    loaded = paddle.jit.load(str(tmp_path / "model"))
    loaded.train()
    operands = [np.array([0, 0, 0.5, 0.31, 7]), np.array([0, 0.5, 2, 0.3, 1])]
    tensors = [tensor(x, grad=True) for x in operands]
    results = loaded(*tensors)
    (results[0].sum() + results[-1].sum()).backward()
    for x, slope in zip(
        tensors[: op.arity], op.derivatives(*map(wide, operands[: op.arity])), strict=False
    ):
        assert_close(x.grad, slope, 8)
    assert_close(loaded.parameters()[0].grad, np.log(wide([0.1])), 2)
