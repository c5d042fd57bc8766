"""Plays a second stream and a CUDA graph for `check`, each rightly or with a fault."""

import contextlib

import paddle

from paddle_numerics._check import streams

real_results, real_overwrite, real_ones = streams._results, streams._overwrite, paddle.ones


def install(fault):
    """`fault()` says which fault there is."""
    state = {"on second stream": False, "graph": None, "ones": []}

    @contextlib.contextmanager
    def stream_guard(_):
        state["on second stream"] = True
        yield
        state["on second stream"] = False

    def overwrite(targets, sources):
        if not (state["on second stream"] and fault() == "other stream"):
            real_overwrite(targets, sources)

    def results(*inputs):
        found = real_results(*inputs)
        if state["graph"] and fault() != "not captured":
            state["graph"].calls.append((inputs, found))
        return found

    def ones(shape, dtype=None):
        state["ones"] = [real_ones([min(extent, 64) for extent in shape], dtype)]
        return state["ones"][0]

    class Graph:
        def capture_begin(self):
            state["graph"], self.calls = self, []

        def capture_end(self):
            state["graph"] = None

        def replay(self):
            for inputs, found in self.calls:
                real_overwrite([each.detach() for each in found], real_results(*inputs))
            if fault() == "ordinary pool":
                state["ones"][0][-1] = 7

        def reset(self):
            pass

    paddle.device.Stream = paddle.device.synchronize = lambda: None
    paddle.device.stream_guard, paddle.ones = stream_guard, ones
    streams._results, streams._overwrite, streams.CUDAGraph = results, overwrite, Graph
