"""Paddle 3.2 wraps these functions to warn that they differ from PyTorch's."""

import inspect

import paddle

split, lowest, highest = map(inspect.unwrap, (paddle.split, paddle.min, paddle.max))
