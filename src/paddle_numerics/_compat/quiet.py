"""Paddle 3.2 wraps these functions to warn that they differ from PyTorch's."""

import inspect

import paddle

split, highest = inspect.unwrap(paddle.split), inspect.unwrap(paddle.max)
