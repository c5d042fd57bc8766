"""Raises an ImportError that says what to install, unless a recent enough Paddle is there."""

import re

_CURE = (
    'Install it with `pip install "paddlepaddle>=3.2"`, '
    "or for CUDA install paddlepaddle-gpu 3.2 or later."
)

try:
    import paddle
except ModuleNotFoundError as error:
    if error.name != "paddle":
        raise
    raise ImportError(f"paddle-numerics needs PaddlePaddle. {_CURE}") from error

_version = getattr(paddle, "__version__", "an unknown version")
_release = [int(number) for number in re.findall(r"\d+", _version)[:2]]
# A build of Paddle's develop branch calls itself 0.0.0.
if _release < [3, 2] and _release != [0, 0]:
    raise ImportError(f"paddle-numerics needs PaddlePaddle 3.2 or later, not {_version}. {_CURE}")
