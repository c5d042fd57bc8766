"""Exports one ONNX model per operator, and writes down the errors. Its argument is a folder."""

import contextlib
import sys
from pathlib import Path

import paddle
import paddle2onnx
from paddle.static import InputSpec

import paddle_numerics as pn
from tests.elementwise.table import TABLE
from tests.logits.losses import all_losses
from tests.logits.table import LOGIT_TABLE

folder = Path(sys.argv[1])
UNARY = {op.name for op in (*TABLE, *LOGIT_TABLE) if op.arity == 1} | {"number", "outer"}


class Unary(paddle.nn.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Binary(Unary):
    def forward(self, x, y):
        return self.function(x, y)


def with_a_number(x):
    return pn.xlogy(x, 0.1)


def outer(x):
    return pn.xlogy(x.unsqueeze(1), x)


def model_and_specs(name, dtype):
    function = {"number": with_a_number, "outer": outer}.get(name) or getattr(pn, name)
    model, inputs = (Unary, "x") if name in UNARY else (Binary, "xy")
    return model(function), [InputSpec([None], dtype, each) for each in inputs]


def export(file, name, dtype="float32"):
    model, specs = model_and_specs(name, dtype)
    paddle.onnx.export(model, str(folder / file), specs, opset_version=13)


def save_and_convert(file, name, dtype):
    model, specs = model_and_specs(name, dtype)
    paddle.jit.save(model, str(folder / file), specs)
    paddle2onnx.export(f"{folder / file}.json", "", f"{folder / file}.onnx", opset_version=13)


for dtype in ("float32", "float64"):
    for name in (op.name for op in TABLE if op.derivatives):
        save_and_convert(f"saved-{name}-{dtype}", name, dtype)
    for name in (*(op.name for op in TABLE if op.exports_to_onnx), "number", "outer"):
        export(f"direct-{name}-{dtype}", name, dtype)

for op in LOGIT_TABLE:
    save_and_convert(f"saved-{op}-float32", op.name, "float32")
    for dtype in ("float32", "float64"):
        export(f"direct-{op}-{dtype}", op.name, dtype)


def with_options(x, y):
    picked, entropy = pn.log_prob_from_logits(x, y, return_entropy=True, temperature=0.7)
    return paddle.concat([picked, entropy.unsqueeze(-1)], -1)


specs = [InputSpec([None, None], "float32", "x"), InputSpec([None, None], "int64", "y")]
paddle.onnx.export(Binary(with_options), str(folder / "direct-labels"), specs, opset_version=13)
paddle.jit.save(Binary(with_options), str(folder / "labels"), specs)
paddle2onnx.export(f"{folder}/labels.json", "", f"{folder}/saved-labels.onnx", opset_version=13)

losses = Binary(lambda x, y: paddle.concat(all_losses(x, y), -1))
specs = [InputSpec([None, None], "float32", name) for name in "xy"]
paddle.onnx.export(losses, str(folder / "direct-losses"), specs, opset_version=13)
paddle.jit.save(losses, str(folder / "losses"), specs)
paddle2onnx.export(f"{folder}/losses.json", "", f"{folder}/saved-losses.onnx", opset_version=13)

# paddle.onnx.export prints any error and then raises SystemExit.
for name in (*(op.name for op in TABLE if not op.exports_to_onnx), "native"):
    with (
        open(folder / f"{name}.error", "w") as log,
        contextlib.redirect_stdout(log),
        contextlib.suppress(SystemExit),
        pn.backend("native" if name == "native" else "auto"),
    ):
        export(name, "xlogy" if name == "native" else name)
