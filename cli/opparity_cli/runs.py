"""`opparity runs` gathers the commands on recorded runs."""

import typer

from opparity_cli.local import runs

app = typer.Typer(name="runs", help="List, show and compare recorded runs.", no_args_is_help=True)
app.command("list")(runs.list_runs)
app.command()(runs.show)
app.command()(runs.compare)
