"""The usual ways to test a custom op, run on the binary that opparity judges."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.catalogue import ZOO, Kernel
from benchmarks.scores import Answer, Trial
from opparity.build.compiler import Compiler
from opparity.build.sources import find_sources
from opparity.manifest.loader import load_manifest


def run_baselines(
    kernels: Sequence[Kernel], seeds: Sequence[int], cache_dir: Path, root: Path = ZOO
) -> dict[str, list[Trial]]:
    """Each method's trials, under the method's title."""
    build = load_manifest(root).build
    assert build is not None
    compiler = Compiler(root, build, cache_dir, threading.Event(), sanitize=False)
    jobs = [(kernel.name, seed) for seed in seeds for kernel in kernels]
    workers = min(len(os.sched_getaffinity(0)), 4, len(jobs))
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(workers) as pool:
        library = compiler.build_library(find_sources(root, build).cxx, Path(folder))
        shares = [jobs[index::workers] for index in range(workers)]
        rows = [row for part in pool.map(lambda s: _work(library, s), shares) for row in part]

    named = {kernel.name: kernel for kernel in kernels}
    methods: dict[str, list[Trial]] = {}
    for name, seed, method, answer in sorted(rows):
        methods.setdefault(method, []).append(Trial(named[name], seed, Answer(answer)))
    return methods


def _work(library: Path, jobs: list[tuple[str, int]]) -> list[tuple[str, int, str, str]]:
    # One thread, because the worker forks and because the thread count changes a matmul's bits.
    threads = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "MKL", "OPENBLAS")}
    path = os.pathsep.join([str(ZOO.parents[1]), str(ZOO), *sys.path])
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.json")
        worker = subprocess.run(
            [sys.executable, "-m", "benchmarks.baselines.worker", library, results],
            input=json.dumps(jobs),
            env=os.environ | threads | {"PYTHONPATH": path},
            cwd=folder,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if worker.returncode:
            raise RuntimeError(f"The baselines' worker failed:\n{worker.stderr[-2000:]}")
        return [tuple(row) for row in json.loads(results.read_text(encoding="utf-8"))]
