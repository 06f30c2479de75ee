"""Branches and timings to go with `store_result`'s numbered commits."""

from opparity.report.models import Check
from opparity.report.speed import Estimate, Speed, Timing
from opparity_db.history import branches
from opparity_db.history.commit_graph import Graph
from tests.support.service import sha_of


def set_branches(service, project, tips, parents=None):
    """Stores the branches, the default one first. By default, commits follow their numbers."""
    numbers = range(1, max(tips.values()) + 1)
    parents = {number: [number - 1] if number > 1 else [] for number in numbers} | (parents or {})
    graph = Graph(
        {sha_of(number): [*map(sha_of, each)] for number, each in parents.items()},
        {name: sha_of(number) for name, number in tips.items()},
        next(iter(tips)),
    )
    branches.store(service.database, project.id, graph)


def of_op(name, verdict, **fields):
    fields = {"dtype": "float32", "summary": f"It is {verdict}."} | fields
    check_id = f"op/{name}/cpu/{fields['dtype']}"
    return Check(id=check_id, kind="op", subject=name, verdict=verdict, **fields)


def timed(name, verdict, to_reference, to_base=1.0):
    def about(value):
        return Estimate(value=value, low=value * 0.875, high=value * 1.25)

    figures = {"seconds": 1e-3, "to_reference": to_reference, "to_base": to_base}
    timing = Timing(phase="forward", **{key: about(value) for key, value in figures.items()})
    return Check(
        id=f"benchmark/{name}/cpu/float32/8x8",
        kind="benchmark",
        subject=name,
        dtype="float32",
        verdict=verdict,
        summary=f"It is {verdict}.",
        speed=Speed(timings=[timing], confidence=0.95, least_effect=0.05),
    )
