"""`auto.Engine`, which only the mode `engine` imports."""

import os
from typing import Any

from paddle.distributed.auto_parallel import interface
from paddle.distributed.auto_parallel.static.cluster import Cluster
from paddle.distributed.fleet import auto


def keep_errors_as_raised() -> None:
    """Otherwise `to_static` replaces them, and loses the call that raised."""
    os.environ["TRANSLATOR_DISABLE_NEW_ERROR"] = "1"


def one_device_cluster() -> Any:
    """Without it, the Engine asks the machine for its GPUs, and raises where there are none."""
    cluster = Cluster()
    cluster.gen_default_config_cluster(node_count=1, device_count=1)
    return cluster


def fetch_only(names: list[str]) -> None:
    """`auto.fetch` adds to one list for all the Engines of a process and all their programs."""
    interface.get_collection(interface.CollectionNames.FETCHES).clear()
    for name in names:
        auto.fetch(name)


def has_values(parameter: Any) -> bool:
    """A parameter made under LazyGuard has none, unless it was given some."""
    return bool(parameter._is_initialized())


def load(engine: Any, path: str) -> None:
    """`Engine.load` only reads the files, unless it is called before any program is prepared."""
    state, attributes = engine.load(path)
    engine._set_state_dict("train", True, state, attributes)
