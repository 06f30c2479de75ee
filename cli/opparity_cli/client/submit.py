"""`opparity submit`: a job on the server, and with --wait its verdict as the exit code."""

import re
import subprocess
import uuid
from typing import Annotated, Any

import typer

from opparity.devices.registry import DEFAULT_DEVICE
from opparity.errors import SetupError
from opparity_cli.client.display import tell
from opparity_cli.client.server import Server, connected, segment
from opparity_cli.client.waiting import RETRY_SECONDS, RetryFor, Timeout, gate
from opparity_cli.options import DeviceOption
from opparity_cli.output.report_files import JsonOption, JunitOption, MarkdownOption, ReportOutputs


def submit(
    project: Annotated[str, typer.Argument(help="The project's name on the server.")],
    ref: Annotated[
        str,
        typer.Argument(help="A pushed commit, branch or tag. HEAD is what is checked out here."),
    ] = "HEAD",
    kind: Annotated[str, typer.Option(help="equivalence, benchmark or bisect.")] = "equivalence",
    device: DeviceOption = DEFAULT_DEVICE,
    base: Annotated[
        str | None,
        typer.Option(metavar="REF", help="The commit to compare with, or a bisection's good one."),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(metavar="BRANCH", help="For a pull request: the branch that it is to join."),
    ] = None,
    check: Annotated[str | None, typer.Option(metavar="ID", help="The check to bisect.")] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Bisect with no stored result.")] = False,
    wait: Annotated[
        bool, typer.Option("--wait", help="Print the report, and exit as `opparity check` does.")
    ] = False,
    timeout: Timeout = None,
    retry_for: RetryFor = RETRY_SECONDS,
    json_file: JsonOption = None,
    junit: JunitOption = None,
    markdown: MarkdownOption = None,
) -> None:
    """Have the server at OPPARITY_URL check a commit. Prints the job's id, or waits for it."""

    def send(server: Server) -> int:
        # An empty option is a CI variable that this kind of pipeline does not set.
        named = {
            "base": base and _resolve_head(base),
            "target": target,
            "check": check,
            "fresh": fresh,
        }
        body = {"kind": kind, "ref": _resolve_head(ref), "device": device}
        return _send(server, project, body | {key: value for key, value in named.items() if value})

    outputs = ReportOutputs(json_file, junit, markdown)
    if wait:
        gate(send, outputs, timeout, retry_for)
    if outputs != ReportOutputs() or timeout is not None:
        raise SetupError("--timeout, --json, --junit and --markdown need --wait. Add it.")
    with connected(retry_for, repeatable=True) as server:
        typer.echo(send(server))


def _send(server: Server, project: str, body: dict[str, Any]) -> int:
    # One key for all the tries: if a reply is lost, the next one names the same job.
    headers = {"Idempotency-Key": str(uuid.uuid4())}
    job = server.call("POST", f"/projects/{segment(project)}/jobs", json=body, headers=headers)
    if not isinstance(job_id := job.get("id"), int):
        raise server.misunderstood()
    tell(f"Submitted job {job_id}: {server.url}/jobs/{job_id}")
    return job_id


def _resolve_head(ref: str) -> str:
    """Resolves HEAD in the local clone. To the server it would mean the default branch."""
    if not re.fullmatch(r"(@|(FETCH_|ORIG_)?HEAD)([~^].*)?", ref):
        return ref
    try:
        command = ["git", "rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        raise SetupError(
            f"git finds no commit {ref} in this folder. Name a commit, a branch or a tag."
        ) from None
