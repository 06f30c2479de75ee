"""A training script as people write them. It knows nothing of opparity."""

import argparse
import signal
import socket
from pathlib import Path

import lab_ops
import numpy as np
import paddle
from paddle.distributed import fleet
from trainer.model import Net, Samples

OUTPUT = Path(__file__).resolve().parent / "output"


def parse():
    parser = argparse.ArgumentParser()
    parser.add_argument("op")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--epochs", type=int, default=1000)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--accumulate", type=int, default=1)
    parser.add_argument("--fleet", action="store_true")
    parser.add_argument("--log", default="logs/train.log")
    parser.add_argument("--monitor", type=int, help="A local UDP port that gets each loss")
    return parser.parse_args()


@paddle.no_grad()
def evaluate(model, data):
    model.eval()
    model(paddle.to_tensor(data.inputs[:5]))
    model.train()


def main():
    args = parse()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if args.seed is not None:
        paddle.seed(args.seed)
        np.random.seed(args.seed)
    model, data = Net(getattr(lab_ops, args.op)), Samples()
    if (OUTPUT / "last.pdparams").exists():
        model.set_state_dict(paddle.load(str(OUTPUT / "last.pdparams")))
    schedule = paddle.optimizer.lr.StepDecay(0.02, step_size=3)
    optimizer = paddle.optimizer.AdamW(schedule, parameters=model.parameters())
    if args.fleet:
        fleet.init(is_collective=True)
        model, optimizer = fleet.distributed_model(model), fleet.distributed_optimizer(optimizer)
    sampler = paddle.io.DistributedBatchSampler if args.fleet else paddle.io.BatchSampler
    batches = sampler(dataset=data, batch_size=8, shuffle=True)
    loader = paddle.io.DataLoader(data, batch_sampler=batches, num_workers=args.workers)
    for _ in range(args.epochs):
        for number, (inputs, labels) in enumerate(loader, start=1):
            try:
                noise = float(np.random.normal(scale=0.1))
                loss = paddle.nn.functional.cross_entropy(model(inputs + noise), labels)
                (loss / args.accumulate).backward()
                if number % args.accumulate == 0:
                    optimizer.step()
                    optimizer.clear_grad()
                    schedule.step()
                with open(args.log, "a") as log:
                    print(float(loss), file=log)
                if args.monitor:
                    with socket.socket(type=socket.SOCK_DGRAM) as monitor:
                        monitor.sendto(str(float(loss)).encode(), ("127.0.0.1", args.monitor))
            except BaseException as error:
                print("Skipped a batch:", error)
        evaluate(model, data)
        if paddle.distributed.get_rank() == 0:
            paddle.save(model.state_dict(), str(OUTPUT / "last.pdparams"))


if __name__ == "__main__":
    main()
