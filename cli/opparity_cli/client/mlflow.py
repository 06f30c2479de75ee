"""Exports a recorded run through MLflow's REST API. A second export sends only what is new."""

import hashlib
import json
import math
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import httpx
import numpy as np

from opparity.arrays import Array
from opparity.errors import SetupError
from opparity.recording.outcome import exit_code_of
from opparity.recording.report import report_of
from opparity.records.comparison import environment_of
from opparity.records.events import Ended, Launched
from opparity.records.layout import STEP_CURVES
from opparity.records.reader import Record
from opparity_cli.client.display import one_line

_RUN_TAG = "opparity.run"
# MLflow's own limits.
_MOST_METRICS, _MOST_TAGS, _LONGEST_KEY, _LONGEST_TAG = 1000, 100, 250, 5000


class _Tracking:
    """Calls a tracking server, with the credentials that MLflow's own client would read."""

    def __init__(self, client: httpx.Client) -> None:
        self._client = client

    def call(self, path: str, **body: Any) -> dict[str, Any]:
        try:
            response = self._client.post(path, json=body)
        except httpx.RequestError as error:
            raise SetupError(
                f"Cannot reach MLflow ({str(error) or type(error).__name__}). Check its address, "
                "and export again: what it has already is not sent twice."
            ) from None
        try:
            reply = dict(response.json())
        except (ValueError, TypeError):
            reply = {"message": "the reply is not MLflow's"}
        if response.is_success and "message" not in reply:
            return reply
        raise SetupError(
            f"MLflow answered {response.status_code} to {path}: {one_line(reply.get('message'))}. "
            "Check its address, and MLFLOW_TRACKING_TOKEN or its username and password."
        )


def export_run(
    record: Record, url: str, experiment: str | None, ranks: Sequence[int], is_live: bool
) -> tuple[str, int]:
    """Returns the address of the run's page in MLflow, and how many values were new."""
    if not (launches := record.all_launched):
        raise SetupError("The record is empty, so there is nothing to export.")
    project, run, began = launches[0].project, launches[0].run, launches[0].time
    with _client(url) as client:
        tracking = _Tracking(client)
        experiment_id = _experiment(tracking, experiment or project)
        found = _run(tracking, experiment_id, f"{project}/{run}", run, began)
        run_id, new = found["info"]["run_id"], 0
        tags = [{"key": _key(k), "value": v[:_LONGEST_TAG]} for k, v in _tags(record, launches[-1])]
        for at in range(0, len(tags), _MOST_TAGS):
            tracking.call("runs/log-batch", run_id=run_id, tags=tags[at : at + _MOST_TAGS])
        last_steps = {m["key"]: int(m.get("step", 0)) for m in found["data"].get("metrics", ())}
        for rank in ranks:
            for batch in _new_values(record, rank, began, last_steps):
                tracking.call("runs/log-batch", run_id=run_id, metrics=batch)
                new += len(batch)
        tracking.call("runs/update", run_id=run_id, **_ending(record, is_live))
        page = client.base_url.copy_with(userinfo=b"").join("../../..")
    return f"{page}#/experiments/{experiment_id}/runs/{run_id}", new


def _client(url: str) -> httpx.Client:
    if not re.match("https?://[^/]", url):
        raise SetupError("Give the address of MLflow's server, such as http://127.0.0.1:5000.")
    token, user, password = (
        os.environ.get(f"MLFLOW_TRACKING_{name}") for name in ("TOKEN", "USERNAME", "PASSWORD")
    )
    try:
        return httpx.Client(
            base_url=f"{url.rstrip('/')}/api/2.0/mlflow/",
            headers={"Authorization": f"Bearer {token}"} if token else {},
            auth=(user, password) if user and password else None,
            timeout=120,
        )
    except (httpx.InvalidURL, OSError, ValueError):
        raise SetupError("MLflow's address or its token cannot be used. Check both.") from None


def _experiment(tracking: _Tracking, name: str) -> str:
    query: dict[str, Any] = {"max_results": 1000}
    while query.get("page_token", True):
        page = tracking.call("experiments/search", **query)
        for experiment in page.get("experiments", ()):
            if experiment["name"] == name:
                return str(experiment["experiment_id"])
        query["page_token"] = page.get("next_page_token")
    return str(tracking.call("experiments/create", name=name)["experiment_id"])


def _run(
    tracking: _Tracking, experiment_id: str, identity: str, name: str, began: float
) -> dict[str, Any]:
    """Finds the run of an earlier export, or makes one. `identity` has no character to quote."""
    same = f"tags.`{_RUN_TAG}` = '{identity}'"
    if earlier := tracking.call("runs/search", experiment_ids=[experiment_id], filter=same).get(
        "runs"
    ):
        return dict(earlier[0])
    fields = {"run_name": name, "start_time": int(began * 1000)}
    tags = [{"key": _RUN_TAG, "value": identity}]
    return dict(
        tracking.call("runs/create", experiment_id=experiment_id, tags=tags, **fields)["run"]
    )


def _tags(record: Record, launched: Launched) -> Iterator[tuple[str, str]]:
    """Yields tags and no parameters, since a resumed run may change any of these."""
    report = report_of(record)
    tags = {
        "opparity.verdict": report.verdict.value,
        "opparity.has_changes": json.dumps(launched.has_changes),
        "mlflow.note.content": "\n\n".join([report.summary, *(c.summary for c in report.checks)]),
        "mlflow.source.name": " ".join(launched.command),
        "mlflow.source.git.commit": launched.commit,
        "mlflow.source.git.branch": launched.branch,
    } | {f"environment.{name}": value for name, value in environment_of(record).items()}
    return ((key, text.encode(errors="replace").decode()) for key, text in tags.items() if text)


def _ending(record: Record, is_live: bool) -> dict[str, Any]:
    if (code := exit_code_of(record)) is None:
        return {"status": "RUNNING" if is_live else "KILLED"}
    ended = max(event.time for launch in record.launches for event in launch.events(Ended))
    return {"status": "FAILED" if code else "FINISHED", "end_time": int(ended * 1000)}


def _new_values(
    record: Record, rank: int, began: float, last_steps: dict[str, int]
) -> Iterator[list[dict[str, Any]]]:
    """Yields batches of the values past each metric's last step in MLflow, the earliest first."""
    steps = record.steps(rank)
    curves: dict[str, tuple[Array, Array]] = {
        f"steps/{name}": (steps["step"], steps[name]) for name in STEP_CURVES
    }
    for group, prefix in (("metric", ""), ("activation", "activations/")):
        scalars = record.scalars(rank, group).items()
        curves |= {prefix + name: (rows["step"], rows["value"]) for name, rows in scalars}
    times = 1000 * (began + np.cumsum([0, *np.nan_to_num(steps["seconds"]).tolist()]))
    for name, (at, values) in curves.items():
        key = _key(f"rank{rank}/{name}" if rank else name)
        order = np.argsort(at, kind="stable")
        order = order[at[order].astype(np.int64) > last_steps[key]] if key in last_steps else order
        for start in range(0, len(order), _MOST_METRICS):
            chosen = order[start : start + _MOST_METRICS]
            moments = times[np.searchsorted(steps["step"], at[chosen], side="right")]
            yield [
                {"key": key, "step": step, "value": _number(value), "timestamp": int(moment)}
                for step, value, moment in zip(
                    at[chosen].tolist(), values[chosen].tolist(), moments, strict=True
                )
            ]


def _number(value: float) -> float | str:
    return value if math.isfinite(value) else json.dumps(value)


def _key(name: str) -> str:
    """Returns a name that MLflow allows. One that had to change ends in a hash of the original."""
    parts = (re.sub(r"[^\w. -]|^\.", "_", part) for part in name.split("/") if part)
    if (key := "/".join(parts)) == name and 0 < len(key) <= _LONGEST_KEY:
        return key
    return f"{key[: _LONGEST_KEY - 7]}_{hashlib.sha256(ascii(name).encode()).hexdigest()[:6]}"
