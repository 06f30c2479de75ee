"""Counts the jobs that are lost, doubled or stalled under random kills, at default settings."""

import argparse
import random
import re
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from benchmarks.chaos.killer import TARGETS, Killer
from benchmarks.chaos.monitor import JobMonitor
from tests.support.cluster import Cluster, commit_op, running_cluster

LONGEST_STALL = 60
VERDICTS = {2: "identical", 3: "diverged"}


def submit_all(
    cluster: Cluster, commits: list[str], accepted: dict[int, str], ended: threading.Event
) -> None:
    """As a CI system would: it repeats a request that got no answer, under the same key."""
    for number, sha in enumerate(commits):
        while not ended.wait(0.5):
            try:
                reply = cluster.api.post(
                    "/projects/ops/jobs",
                    json={"kind": "equivalence", "ref": sha},
                    headers={"Idempotency-Key": f"chaos-{number}"},
                )
            except httpx.TransportError:
                continue
            if reply.status_code != 503:
                accepted[reply.raise_for_status().json()["id"]] = sha
                break


def run(cluster: Cluster, count: int, seed: int, pause: float) -> bool:
    draw = random.Random(seed)
    factors = draw.choices([*VERDICTS], [9, 1], k=count)
    expected = {
        commit_op(cluster.repository, factor, f"Change {number}"): VERDICTS[factor]
        for number, factor in enumerate(factors)
    }
    killer, monitor = Killer(cluster, seed, pause), JobMonitor(cluster.settings["database_url"])
    accepted: dict[int, str] = {}
    began, ended = time.monotonic(), threading.Event()
    with ThreadPoolExecutor(2) as pool:
        submitting = pool.submit(submit_all, cluster, [*expected], accepted, ended)
        killing = pool.submit(killer.run, ended)
        try:
            while not killing.done() and monitor.current_stall < 2 * LONGEST_STALL:
                is_submitted = submitting.done()
                time.sleep(0.5)
                monitor.poll(is_down=killer.down in ("postgres", "redis"))
                # A job that has no row will never end, and is counted as lost.
                if is_submitted and not killer.down and len(monitor.rows) == len(monitor.results):
                    break
        finally:
            ended.set()
        submitting.result()
        killing.result()
    seconds = time.monotonic() - began

    logs = "".join(command.output for command in cluster.commands)
    stored = Counter(map(int, re.findall(r"Job (\d+): (?:identical|diverged|error)\n", logs)))
    results = {job_id: monitor.results.get(job_id, set()) for job_id in accepted}
    faults = {
        "lost": [job_id for job_id, found in results.items() if not found],
        "doubled": [
            job_id
            for job_id in monitor.rows
            if job_id not in accepted
            or stored[job_id] > 1
            or len(results[job_id]) > 1
            or any(checks > 1 for _, _, checks in results[job_id])
        ],
        "wrong verdict": [
            job_id
            for job_id, found in results.items()
            if any(verdict != expected[accepted[job_id]] for _, verdict, _ in found)
        ],
    }
    kills = ", ".join(f"{target} {killer.kills[target]}" for target in dict.fromkeys(TARGETS))
    print(f"jobs accepted: {len(accepted)} of {count}, in {seconds:.0f} s, with seed {seed}")
    print(f"kills: {kills}")
    print(f"run again: {sum(attempts > 1 for *_, attempts, _ in monitor.rows.values())}")
    for name, job_ids in faults.items():
        print(f"{name}: {len(job_ids)}", *([job_ids] if job_ids else []))
    print(f"longest stall: {monitor.longest_stall:.0f} s ({LONGEST_STALL} allowed)")
    if spared := set(TARGETS) - {*killer.kills}:
        print(f"Never killed: {', '.join(sorted(spared))}. Give more --jobs, or less --pause.")
    is_whole = len(accepted) == count and not any(faults.values())
    return is_whole and not spared and monitor.longest_stall <= LONGEST_STALL


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pause", type=float, default=8, help="mean seconds between kills")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the logs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="opparity-chaos-") as temporary:
        folder = (options.keep or Path(temporary)).absolute()
        folder.mkdir(parents=True, exist_ok=options.keep is None)
        with running_cluster(folder) as cluster:
            return 0 if run(cluster, options.jobs, options.seed, options.pause) else 1


if __name__ == "__main__":
    sys.exit(main())
