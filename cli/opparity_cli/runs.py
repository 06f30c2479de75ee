"""`opparity runs`: the commands on this machine's records, and those that take one elsewhere."""

from typing import Annotated

import typer

from opparity.errors import SetupError
from opparity.records import layout
from opparity.records.reader import FolderFiles, Record
from opparity.report.models import Verdict
from opparity.system.home import make_private_folder, private_home
from opparity.system.locks import is_locked, locked
from opparity.text import counted
from opparity_cli.client.display import one_line, tell
from opparity_cli.client.mlflow import export_run
from opparity_cli.client.server import connected
from opparity_cli.client.uploads import Uploader, in_upload_order, run_route
from opparity_cli.local.runs import RunArgument, compare, find_run, list_runs, show

app = typer.Typer(
    name="runs", help="Show, compare, upload and export recorded runs.", no_args_is_help=True
)
app.command("list")(list_runs)
app.command()(show)
app.command()(compare)

Project = Annotated[str, typer.Argument(help="The project on the server.")]
RunName = Annotated[str, typer.Argument(help="The run's name.")]


@app.command()
def upload(
    run: RunArgument,
    project: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="By default, the one that it was recorded for."),
    ] = None,
) -> None:
    """Send a record to the server. Only what the server lacks is sent, so it is safe to repeat."""
    folder = find_run(run)
    # A copy of the folder may have any name.
    if (launched := Record(FolderFiles(folder)).launched) is None:
        raise SetupError(f"The record in {folder} is empty: no launch has written to it.")
    with connected(repeatable=True) as server:
        uploader = Uploader(server, folder, project or launched.project, launched.run)
        try:
            sent = uploader.send()
        except OSError as error:
            raise SetupError(f"Cannot read {error.filename}: {error.strerror}.") from None
        found = server.call("GET", uploader.route)
    tell(f"Sent {counted(sent, 'byte')}. The run is {found['state']}: {found['summary']}")
    typer.echo(uploader.page)
    for path, what in uploader.damage.items():
        tell(f"error: {path} is damaged. {what}")
    raise typer.Exit(Verdict.ERROR.exit_code if uploader.damage else 0)


@app.command()
def download(project: Project, run: RunName) -> None:
    """Fetch a run from the server, with all its nodes, for `show`, `compare` and `export`."""
    folder, route = layout.run_folder(private_home(), project, run), run_route(project, run)
    with connected(repeatable=True) as server:
        sizes = server.call("GET", f"{route}/files").get("sizes")
        if not (isinstance(sizes, dict) and all(map(layout.RECORD_FILE.fullmatch, sizes))):
            raise server.misunderstood()
        try:
            make_private_folder(folder)
            with locked(folder):
                here = FolderFiles(folder).sizes()
                for path in in_upload_order(sizes):
                    if (start := here.get(path, 0)) < sizes[path]:
                        make_private_folder((folder / path).parent)
                        with (folder / path).open("ab") as file:
                            server.download(f"{route}/files/{path}?start={start}", file)
        except OSError as error:
            raise SetupError(f"Cannot write {folder}: {error.strerror}.") from None
    tell(f"Saved the run in {folder}. `opparity runs show {project}/{run}` shows it.")


@app.command()
def delete(project: Project, run: RunName) -> None:
    """Delete a run from the server. The records on the machines that ran it stay."""
    with connected() as server:
        server.call("DELETE", run_route(project, run))
    tell(f"The run {run} is deleted from the server.")


@app.command()
def export(
    run: RunArgument,
    mlflow: Annotated[
        str,
        typer.Option(metavar="URL", envvar="MLFLOW_TRACKING_URI", help="MLflow's tracking server."),
    ],
    experiment: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default, the run's project.")
    ] = None,
    rank: Annotated[
        list[int] | None, typer.Option(help="Export only this rank. It may be repeated.")
    ] = None,
) -> None:
    """Export a run to MLflow. A second export adds only the steps that are new."""
    record = Record(FolderFiles(folder := find_run(run)))
    ranks = record.all_ranks
    if absent := [each for each in rank or () if each not in ranks]:
        raise SetupError(f"The record has no rank {absent[0]}. `opparity runs show` describes it.")
    is_live = any(is_locked(folder / launch.name) for launch in record.launches)
    page, new = export_run(record, mlflow, experiment, sorted(set(rank or ranks)), is_live)
    tell(f"Exported {counted(new, 'new value')}.")
    typer.echo(one_line(page))
