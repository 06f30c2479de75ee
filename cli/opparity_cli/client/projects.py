"""`opparity projects`: adds, lists and changes a server's projects."""

import re
from typing import Annotated, Any

import typer

from opparity.errors import SetupError
from opparity_cli.client.assignments import read_assignments
from opparity_cli.client.display import AsJson, print_record, print_table, tell
from opparity_cli.client.server import Server, connected, segment

app = typer.Typer(
    name="projects", help="Add, list and change a server's projects.", no_args_is_help=True
)
_SETTINGS = typer.Argument(
    metavar="KEY=VALUE...",
    help="public, branches, kinds, devices, subfolder, python, data or data.NAME, "
    "submodule_sources, forge, forge_url, forge_repository, forge_token, and credentials.username, "
    ".password, .ssh_key and .host_key. Part a list by commas. KEY= clears one. KEY=@FILE reads "
    "the value from a file and KEY=@- from standard input, as a secret must be.",
)


@app.command()
def add(
    name: str,
    repo_url: Annotated[str, typer.Argument(help="Where the workers fetch it from.")],
    settings: Annotated[list[str] | None, _SETTINGS] = None,
    as_json: AsJson = False,
) -> None:
    """Register a repository, and show its webhook's secret this once."""
    if re.match(r"https?://[^/]*@", repo_url):
        raise SetupError(
            "The URL holds credentials, which an argument would show to others. Leave them out, "
            "and add credentials.password=@FILE."
        )
    body = read_assignments(settings or []) | {"name": name, "repo_url": repo_url}
    with connected() as server:
        _print_with_secret(server, server.call("POST", "/projects", json=body), as_json)


@app.command("list")
def list_projects(as_json: AsJson = False) -> None:
    """List the projects that your token may read."""
    with connected() as server:
        projects = list(server.items("/projects"))
    if_empty = "There are no projects. `opparity projects add` makes one."
    print_table(projects, ("name", "public", "forge", "repo_url"), as_json, if_empty)


@app.command()
def show(name: str, as_json: AsJson = False) -> None:
    """Show a project's settings."""
    with connected() as server:
        print_record(server.call("GET", f"/projects/{segment(name)}"), as_json)


@app.command("set")
def change(name: str, settings: Annotated[list[str], _SETTINGS], as_json: AsJson = False) -> None:
    """Change the settings that you name, and leave the others."""
    body = read_assignments(settings)
    with connected() as server:
        print_record(server.call("PATCH", f"/projects/{segment(name)}", json=body), as_json)


@app.command()
def rotate_secret(name: str, as_json: AsJson = False) -> None:
    """Replace the webhook's secret. The old one stops working at once."""
    with connected() as server:
        project = server.call("POST", f"/projects/{segment(name)}/webhook-secret")
        _print_with_secret(server, project, as_json)


def _print_with_secret(server: Server, project: dict[str, Any], as_json: bool) -> None:
    print_record(project, as_json)
    hook = f"{server.url}/api/v1/projects/{project['name']}/hooks/{project['forge'] or 'FORGE'}"
    tell(f"Point the webhook at {hook}. Its secret is not shown again.")
