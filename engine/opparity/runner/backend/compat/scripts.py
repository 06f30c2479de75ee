"""The private names that are needed to watch a training script."""

import multiprocessing
import signal
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import paddle
from paddle.amp.grad_scaler import AmpScaler
from paddle.base import core, framework
from paddle.distributed.fleet.meta_optimizers.dygraph_optimizer import (
    dygraph_sharding_optimizer,
    hybrid_parallel_optimizer,
)
from paddle.io.dataloader import dataloader_iter

from opparity.runner.backend.compat.sharding import sliced_parameters
from opparity.runner.backend.patching import intercept

# Fleet's wrappers go on working after the optimizer inside them has stepped.
OPTIMIZERS = (
    paddle.optimizer.Optimizer,
    hybrid_parallel_optimizer.HybridParallelOptimizer,
    dygraph_sharding_optimizer.DygraphShardingOptimizer,
)
LOADER_ITERATORS = (
    dataloader_iter._DataLoaderIterSingleProcess,
    dataloader_iter._DataLoaderIterMultiProcess,
)
LOSS_SCALING = (AmpScaler, "scale")
RENDEZVOUS = (core, "create_or_get_global_tcp_store")
TO_STATIC_HOMES = (paddle.jit, paddle.jit.api)


def optimized(optimizer: Any) -> list[Any]:
    """Returns the parameters that the optimizer was given, whether in groups or not."""
    # Not by `getattr`, which fleet's wrappers pass on to the optimizer inside them.
    own = vars(optimizer)
    while "_parameter_list" not in own and "_inner_opt" in own:
        own = vars(own["_inner_opt"])
    whole = sliced_parameters(optimizer) or own.get("_origin_parameter_list")
    given = whole or [
        *(own.get("_parameter_list") or ()),
        *(own.get("_param_groups") or ()),
    ]
    groups = [each["params"] if isinstance(each, dict) else each for each in given]
    return list({id(each): each for each in paddle.utils.flatten(groups)}.values())


def is_parameter(tensor: Any) -> bool:
    return isinstance(tensor, framework.EagerParamBase)


def amp_dtype() -> str | None:
    """Returns the dtype of the `auto_cast` that is in force. On a CPU none ever is."""
    tracer = framework._dygraph_tracer()
    return None if tracer._amp_level == core.AmpLevel.O0 else str(tracer._amp_dtype)


def load_on_demand(fail: Callable[[BaseException], None]) -> None:
    """Makes a DataLoader without workers read each batch only while it is being waited for.

    Its thread would otherwise race the script for NumPy's random numbers. `fail` is told what the
    dataset raises, for which Paddle would wait for ever.
    """

    def demand(iterator: Any) -> threading.Semaphore:
        found: threading.Semaphore = vars(iterator).setdefault("_demand", threading.Semaphore(0))
        return found

    def gated(indices: Iterator[Any], wanted: threading.Semaphore) -> Iterator[Any]:
        wanted.acquire()
        for each in indices:
            yield each
            wanted.acquire()

    def read(inner: Callable[..., None], iterator: Any, *args: Any) -> None:
        iterator._sampler_iter = gated(iterator._sampler_iter, demand(iterator))
        try:
            inner(iterator, *args)
        except Exception as error:
            fail(error)

    def ask(inner: Callable[..., Any], iterator: Any) -> Any:
        demand(iterator).release()
        return inner(iterator)

    intercept(dataloader_iter._DataLoaderIterSingleProcess, "_thread_loop", read)
    intercept(dataloader_iter._DataLoaderIterSingleProcess, "__next__", ask)


def stop_loader_workers() -> None:
    """Kills DataLoader workers, and removes the batches that they left in shared memory."""
    if threading.current_thread() is threading.main_thread():
        # Paddle's handler raises when a worker dies.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for worker in multiprocessing.active_children():
        worker.kill()
        worker.join()
        for batch in Path("/dev/shm").glob(f"paddle_{worker.pid}_*"):
            batch.unlink(missing_ok=True)
