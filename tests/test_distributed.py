import contextlib
import socket

import pytest

from .processes import ROOT, finish, start


def free_loopback_endpoints(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]


@pytest.mark.slow
def test_data_parallel_and_sharded_tensors_on_two_ranks():
    # Not paddle.distributed.launch, whose port probe binds every interface.
    master, *endpoints = free_loopback_endpoints(3)
    ranks = [
        start(
            ROOT / "tests/programs/rank.py",
            PADDLE_DISTRI_BACKEND="gloo",
            GLOO_SOCKET_IFNAME="lo",
            PADDLE_MASTER=master,
            PADDLE_TRAINER_ID=rank,
            PADDLE_TRAINERS_NUM=2,
            PADDLE_CURRENT_ENDPOINT=endpoint,
            PADDLE_TRAINER_ENDPOINTS=",".join(endpoints),
        )
        for rank, endpoint in enumerate(endpoints)
    ]
    try:
        assert all("finished" in finish(rank).stdout for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
