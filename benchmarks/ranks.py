"""Starts the ranks of a program on this machine's CPU, and lets them talk over loopback."""

import contextlib
import socket


def environments(count: int) -> list[dict[str, str]]:
    """For each rank. Not by paddle.distributed.launch, whose port probe binds every interface."""
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count + 1)
        ]
        master, *endpoints = (f"127.0.0.1:{each.getsockname()[1]}" for each in sockets)
    return [
        {
            "PADDLE_DISTRI_BACKEND": "gloo",
            "GLOO_SOCKET_IFNAME": "lo",
            "PADDLE_MASTER": master,
            "PADDLE_TRAINER_ID": str(rank),
            "PADDLE_TRAINERS_NUM": str(count),
            "PADDLE_CURRENT_ENDPOINT": endpoint,
            "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints),
        }
        for rank, endpoint in enumerate(endpoints)
    ]
