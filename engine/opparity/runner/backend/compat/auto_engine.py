"""The private names that `auto.Engine` needs. Only the mode `engine` imports this."""

import os
from typing import Any

from paddle.distributed.auto_parallel import interface
from paddle.distributed.auto_parallel.static.cluster import Cluster
from paddle.distributed.fleet import auto


def keep_errors_as_raised() -> None:
    """Stops `to_static` from replacing errors, which would lose the call that raised."""
    os.environ["TRANSLATOR_DISABLE_NEW_ERROR"] = "1"


def one_device_cluster() -> Any:
    """Describes one device, so that the Engine does not look for GPUs and fail to find any."""
    cluster = Cluster()
    cluster.gen_default_config_cluster(node_count=1, device_count=1)
    return cluster


def fetch_only(names: list[str]) -> None:
    """Sets what is fetched. `auto.fetch` alone adds to one list that all Engines share."""
    interface.get_collection(interface.CollectionNames.FETCHES).clear()
    for name in names:
        auto.fetch(name)


def has_values(parameter: Any) -> bool:
    """Whether a parameter has values. One made under LazyGuard has none until it is given some."""
    return bool(parameter._is_initialized())


def load(engine: Any, path: str) -> None:
    """Loads weights into a prepared Engine, for which `Engine.load` only reads the files."""
    state, attributes = engine.load(path)
    engine._set_state_dict("train", True, state, attributes)
