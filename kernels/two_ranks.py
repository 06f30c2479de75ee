"""The script that the demo records: two ranks train a classifier of digits on the CPU.

Its argument is a folder that holds relu_ops.so. It starts the ranks itself, which is quicker than
Paddle's launcher.
"""

import os
import subprocess
import sys

import opparity
from opparity.runner.ports import free_ports

RANKS, STEPS, BATCH_SIZE = 2, 60, 20


def start_ranks() -> int:
    endpoints = [f"127.0.0.1:{port}" for port in free_ports(RANKS)]
    shared = os.environ | {
        "PADDLE_TRAINERS_NUM": str(RANKS),
        "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints),
        "PADDLE_DISTRI_BACKEND": "gloo",
        "GLOO_SOCKET_IFNAME": "lo",
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
    }
    ranks = [
        subprocess.Popen(
            [sys.executable, *sys.argv],
            env=shared | {"PADDLE_TRAINER_ID": str(rank), "PADDLE_CURRENT_ENDPOINT": endpoint},
        )
        for rank, endpoint in enumerate(endpoints)
    ]
    return max(abs(rank.wait()) for rank in ranks)


def train(rank: int, build: str) -> None:
    import numpy as np
    import paddle
    from paddle.utils.cpp_extension import extension_utils

    from blocks import dense_layers
    from opparity.runner.backend.loopback import listen_on_loopback_only
    from samples import handwritten_digits

    ops = extension_utils._import_module_from_library("relu_ops", build)
    listen_on_loopback_only()
    paddle.distributed.init_parallel_env()
    paddle.seed(0)
    hidden = dense_layers([64, 64, 32], ops.custom_relu)
    model = paddle.DataParallel(paddle.nn.Sequential(*hidden, paddle.nn.Linear(32, 10)))
    optimizer = paddle.optimizer.Adam(5e-3, parameters=model.parameters())
    images, labels = map(np.stack, zip(*handwritten_digits(), strict=True))
    starts = range(0, len(images), BATCH_SIZE)[rank::RANKS]
    for step in range(STEPS):
        start = starts[step % len(starts)]
        batch = slice(start, start + BATCH_SIZE)
        scores = model(paddle.to_tensor(images[batch]))
        paddle.nn.functional.cross_entropy(scores, paddle.to_tensor(labels[batch])).backward()
        optimizer.step()
        optimizer.clear_grad()
        opparity.log("accuracy", np.mean(scores.numpy().argmax(1) == labels[batch, 0]))
    paddle.distributed.barrier()


if __name__ == "__main__":
    if "PADDLE_TRAINER_ID" not in os.environ:
        sys.exit(start_ranks())
    train(int(os.environ["PADDLE_TRAINER_ID"]), sys.argv[1])
