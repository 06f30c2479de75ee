"""Trains a model that is split among ranks: `shards.py OP --mp=2 --dp=2`."""

import argparse
import itertools

import numpy as np
import on_a_cpu
import paddle
import paddle.distributed as dist
import paddle.nn.functional as F
import sharded_ops
from paddle import nn
from paddle.distributed import fleet
from paddle.distributed.fleet import meta_parallel

WIDTH, BATCH, MICRO_BATCH = 16, 12, 2


class Block(nn.Layer):
    def __init__(self, activation):
        super().__init__()
        self.activation, self.gain = activation, self.create_parameter([WIDTH])
        if arguments.mp > 1:
            self.up = meta_parallel.ColumnParallelLinear(
                WIDTH, 2 * WIDTH, has_bias=True, gather_output=False
            )
            self.down = meta_parallel.RowParallelLinear(2 * WIDTH, WIDTH, input_is_parallel=True)
        else:
            self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        hidden = self.up(x)
        return x * (1 + self.gain) + self.down(self.activation(hidden) + hidden.sin())


def batches(part):
    rng = np.random.default_rng(part)
    while True:
        inputs = rng.standard_normal((BATCH, WIDTH), dtype="float32")
        yield paddle.to_tensor(inputs), paddle.to_tensor(inputs.argmax(axis=1, keepdims=True))


def start_fleet():
    strategy = fleet.DistributedStrategy()
    degrees = ("dp", "mp", "pp", "sharding")
    strategy.hybrid_configs = {f"{name}_degree": getattr(arguments, name) for name in degrees}
    strategy.pipeline_configs = {
        "micro_batch_size": MICRO_BATCH,
        "accumulate_steps": BATCH // MICRO_BATCH,
        "enable_partial_send_recv": False,
    }
    dist.init_parallel_env()
    on_a_cpu.supply_subgroups()
    on_a_cpu.supply_tensor_parallel()
    on_a_cpu.supply_pipeline()
    fleet.init(is_collective=True, strategy=strategy)
    return fleet.get_hybrid_communicate_group()


def make_model():
    op = getattr(sharded_ops, arguments.op)
    count = max(arguments.pp * arguments.chunks, 2)
    activations = [op if n in (arguments.blocks or range(count)) else F.silu for n in range(count)]
    if arguments.pp == 1:
        return nn.Sequential(*map(Block, activations))
    return meta_parallel.PipelineLayer(
        [meta_parallel.LayerDesc(Block, each) for each in activations],
        arguments.pp,
        seg_method="layer:Block",
        loss_fn=nn.CrossEntropyLoss(),
        num_virtual_pipeline_stages=arguments.chunks,
    )


def main():
    paddle.seed(dist.get_rank())
    if arguments.level:
        dist.init_parallel_env()
        model, part = make_model(), dist.get_rank()
        optimizer = paddle.optimizer.AdamW(0.01, parameters=model.parameters())
        model, optimizer, _ = on_a_cpu.group_sharded_parallel(
            model, optimizer, arguments.level, segment_size=100, group=dist.get_group()
        )
    else:
        groups = start_fleet()
        model = make_model()
        part = groups.get_data_parallel_rank() * arguments.sharding
        part += groups.get_sharding_parallel_rank()
        optimizer = paddle.optimizer.AdamW(0.01, parameters=model.parameters())
        if arguments.wrap != "nothing":
            model = fleet.distributed_model(model)
        if arguments.wrap == "both":
            optimizer = fleet.distributed_optimizer(optimizer)
    for inputs, labels in itertools.islice(batches(part), arguments.steps):
        if arguments.pp > 1:
            loss = model.train_batch([inputs, labels], optimizer)
        else:
            loss = F.cross_entropy(model(inputs), labels)
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
        print(dist.get_rank(), loss.item())
    dist.barrier()


parser = argparse.ArgumentParser()
parser.add_argument("op")
for name in ("dp", "mp", "pp", "sharding", "chunks"):
    parser.add_argument(f"--{name}", type=int, default=1)
parser.add_argument("--level", help="of group_sharded_parallel")
parser.add_argument("--blocks", type=int, nargs="*", help="that call the op; by default all")
parser.add_argument("--wrap", choices=["both", "model", "nothing"], default="both")
parser.add_argument("--steps", type=int, default=100)
arguments = parser.parse_args()
main()
