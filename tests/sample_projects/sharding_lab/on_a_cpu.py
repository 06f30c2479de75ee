"""Supplies what Paddle lacks on a CPU to train a model that is split among ranks."""

import base64
import collections
import socket
from unittest import mock

import numpy as np
import paddle
import paddle.distributed as dist
from paddle.base import core
from paddle.distributed import collective
from paddle.distributed.fleet.meta_parallel import tensor_parallel
from paddle.distributed.fleet.meta_parallel.pp_utils import p2p_communication


def supply_tensor_parallel():
    def broadcast_input_data(hcg, *inputs, **named):
        for tensor in (*inputs, *named.values()):
            source = hcg.get_model_parallel_group_src_rank()
            dist.broadcast(tensor, source, hcg.get_model_parallel_group())

    def all_reduce(group, tensor, op):
        group.all_reduce(tensor, op, True)

    paddle._C_ops.c_identity = lambda tensor, *_: tensor.clone()
    tensor_parallel.broadcast_input_data = broadcast_input_data
    core.ProcessGroupGloo.all_reduce_on_calc_stream = all_reduce


def supply_pipeline():
    """Passes tensors between stages through the store, since gloo's `send` waits for its peer."""
    counts = collections.Counter()

    def key(sender, receiver):
        counts[sender, receiver] += 1
        return f"from {sender} to {receiver}: {counts[sender, receiver]}"

    def send(tensor, dst, group):
        text = base64.b64encode(tensor.numpy().tobytes()).decode()
        collective._default_store.set(key(dist.get_rank(), dst), text)

    def recv(tensor, src, group):
        data = base64.b64decode(collective._default_store.get(key(src, dist.get_rank())))
        values = np.frombuffer(data, str(tensor.dtype).removeprefix("paddle."))
        tensor.get_tensor().set(values.reshape(tensor.shape), paddle.CPUPlace())

    def exchange(transfers):
        sends = [each for each in transfers if each.op is p2p_communication._send_on_calc_stream]
        for each in sends + [each for each in transfers if each not in sends]:
            (send if each in sends else recv)(each.tensor, each.peer, each.group)

    dist.send, dist.recv, dist.ParallelEnv.device_id = send, recv, 0
    p2p_communication.batch_send_recv_on_calc_stream = exchange


def supply_subgroups():
    """Gives each group a store, since all gloo groups publish their addresses under one key."""
    create, stores = collective._new_process_group_impl, []

    def with_a_store(backend, store, rank, size, name, *args, **kwargs):
        if rank == 0:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                port = probe.getsockname()[1]
            stores.append(core.TCPStore("127.0.0.1", port, True, 0))
            store.set(name, str(port))
        else:
            stores.append(core.TCPStore("127.0.0.1", int(store.get(name)), False, 0))
        return create(backend, stores[-1], rank, size, name, *args, **kwargs)

    collective._new_process_group_impl = with_a_store


def group_sharded_parallel(*args, **kwargs):
    """Paddle's own, which takes the CPU for a custom device while it wraps the model."""
    with (
        mock.patch.multiple(
            paddle,
            get_device=lambda: "cpu:0",
            set_device=lambda _: None,
            CustomPlace=lambda *_: paddle.CPUPlace(),
        ),
        mock.patch.object(paddle.Tensor, "cpu", lambda tensor: tensor.detach().clone()),
        mock.patch.object(core, "get_all_custom_device_type", return_value=["cpu"]),
        mock.patch.object(
            core.libpaddle, "_get_device_min_chunk_size", return_value=256, create=True
        ),
        mock.patch.object(paddle.device, "get_all_custom_device_type", return_value=["cpu"]),
    ):
        return dist.sharding.group_sharded_parallel(*args, **kwargs)
