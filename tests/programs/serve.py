"""Runs saved models through jit.load and the predictor: serve.py stock|native FOLDER..."""

import sys
from pathlib import Path

import numpy as np
import paddle
import paddle.inference


def predict(prefix, inputs):
    config = paddle.inference.Config(f"{prefix}.json", f"{prefix}.pdiparams")
    config.disable_gpu()
    config.disable_glog_info()
    predictor = paddle.inference.create_predictor(config)
    return [x.numpy() for x in predictor.run([paddle.to_tensor(x, place="cpu") for x in inputs])]


def serve(folder):
    inputs = list(np.load(folder / "inputs.npz").values())
    loaded = paddle.jit.load(str(folder / "model"))
    np.savez(folder / "loaded.npz", *(x.numpy() for x in loaded(*map(paddle.to_tensor, inputs))))
    np.savez(folder / "predicted.npz", *predict(folder / "model", inputs))


if __name__ == "__main__":
    paddle.set_device("cpu")
    if sys.argv[1] == "native":
        import paddle_numerics as pn

        with pn.backend("native"):
            pass
    else:
        sys.modules["paddle_numerics"] = None  # importing it would now fail
    for name in sys.argv[2:]:
        serve(Path(name))
