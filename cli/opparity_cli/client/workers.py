"""`opparity workers`: lists a server's workers."""

import typer

from opparity_cli.client.display import AsJson, print_table
from opparity_cli.client.server import connected

app = typer.Typer(name="workers", help="List a server's workers.", no_args_is_help=True)
_COLUMNS = ("name", "devices", "isolation", "version", "busy", "job", "draining", "problem")


@app.command("list")
def list_workers(as_json: AsJson = False) -> None:
    """List the workers that are alive."""
    with connected() as server:
        workers = list(server.items("/workers"))
    print_table(workers, _COLUMNS, as_json, "No worker is alive. `opparity worker` starts one.")
