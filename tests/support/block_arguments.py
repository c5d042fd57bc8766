"""Mends a C++ binding of Paddle's, which now and then ends a process that traces many graphs.

`Block.kwargs` returns references into the block. `to_static` keeps them in a reference cycle, and
frees the block's entries. Until the cycle is collected, pybind11 returns such a dead reference for
any new value that gets its address. Stock operators crash in this way too.
"""

import paddle


def return_copies():
    references = paddle.pir.Block.kwargs

    def kwargs(block):
        return {name: paddle.pir.Value(value) for name, value in references(block).items()}

    paddle.pir.Block.kwargs = kwargs
