"""Kills one part of the service after another, and brings each back."""

import random
import threading
import time
from collections import Counter

from tests.support.cluster import Cluster, kill

# Every round kills each of these once, in an order of its own.
TARGETS = ("worker", "worker", "api", "redis", "postgres")
MACHINES = ("first", "second")


class Killer:
    """Starts two workers, then kills and restarts a part about every `pause` seconds."""

    def __init__(self, cluster: Cluster, seed: int, pause: float) -> None:
        self.kills: Counter[str] = Counter()
        self.down: str | None = None
        self._cluster, self._pause = cluster, pause
        self._random = random.Random(seed)
        self._workers = {machine: cluster.start_worker(machine) for machine in MACHINES}

    def run(self, stop: threading.Event) -> None:
        while True:
            for target in self._random.sample(TARGETS, len(TARGETS)):
                if stop.wait(self._random.uniform(0.5, 1.5) * self._pause):
                    return
                self._kill_and_restart(target, self._random.uniform(0, 5))

    def _kill_and_restart(self, target: str, seconds: float) -> None:
        cluster, machine = self._cluster, self._random.choice(MACHINES)

        def replace_worker() -> None:
            self._workers[machine] = cluster.start_worker(machine)

        end, restart = {
            "worker": (lambda: kill(self._workers[machine]), replace_worker),
            "api": (lambda: kill(cluster.server), cluster.start_server),
            "redis": (cluster.redis.stop, cluster.redis.start),
            "postgres": (cluster.postgres.kill, cluster.postgres.start),
        }[target]
        # Once, for longer than a lease lasts.
        if target == "postgres" and not self.kills[target]:
            seconds += 30
        print(f"  kill -9 {target}, for {seconds:.0f} s", flush=True)
        self.kills[target] += 1
        self.down = target
        end()
        time.sleep(seconds)
        restart()
        self.down = None
