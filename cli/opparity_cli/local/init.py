"""`opparity init` drafts a first manifest, and `opparity schema` prints its JSON Schema."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from opparity.devices.registry import DEFAULT_DEVICE
from opparity.errors import SetupError
from opparity.executor.pool import RUNNERS
from opparity.manifest.loader import MANIFEST_NAME, UNFILLED
from opparity.manifest.schema import SCHEMA_NAME, schema_text
from opparity.options import RunOptions
from opparity.report.models import Verdict
from opparity.run import describe_error, require_device
from opparity.scaffold.draft import Draft, draft_manifest, draft_missing_ops
from opparity.scaffold.trial_builds import TrialBuilder
from opparity.text import counted, plain
from opparity_cli.local.settings import local_cache, manifest_folder
from opparity_cli.local.signals import stopping_on_signals
from opparity_cli.options import DeviceOption


def init(
    path: Annotated[Path, typer.Argument(help="The folder to hold opparity.toml.")] = Path("."),
    device: DeviceOption = DEFAULT_DEVICE,
    print_only: Annotated[
        bool,
        typer.Option(
            "--print",
            help="Write nothing, and print the manifest. If there is one, print the tables of "
            "the ops that it lacks.",
        ),
    ] = False,
) -> None:
    """Find the ops, build them, and write a manifest that marks what is left to fill in."""
    root = manifest_folder(path)
    try:
        draft = _draft(root, device, print_only)
        if not print_only:
            _write(root, draft)
    except (SetupError, OSError) as error:
        _print_note(f"error: {describe_error(error)}")
        raise typer.Exit(Verdict.ERROR.exit_code) from None
    for note in draft.notes:
        _print_note(note)
    if print_only:
        typer.echo(draft.text, nl=False)
        if not draft.text:
            _print_note(f"{MANIFEST_NAME} names every op that its build registers.")
        return
    ops = f", with {counted(len(draft.ops), 'op')}: {', '.join(draft.ops)}" if draft.ops else ""
    folder = os.path.relpath(root)
    command = shlex.join(["opparity", "check", *([] if folder == "." else [folder])])
    typer.echo(plain(f"Wrote {os.path.relpath(root / MANIFEST_NAME)}{ops}."))
    typer.echo(plain(f'Replace each "{UNFILLED}" in it, and then run: {command}'))


def schema() -> None:
    """Print the manifest's JSON Schema, which gives editors completion."""
    typer.echo(schema_text(), nl=False)


def _draft(root: Path, device: str, print_only: bool) -> Draft:
    manifest = root / MANIFEST_NAME
    if not root.is_dir():
        raise SetupError(f"{root} is not a folder. Name the one that holds the ops.")
    if os.path.lexists(manifest) and not print_only:
        raise SetupError(
            f"{manifest} exists already, and is never overwritten. `opparity init --print` shows "
            "the tables of the ops that it lacks."
        )
    require_device(device)
    with stopping_on_signals() as stop, RUNNERS.held():
        builder = TrialBuilder(
            root, device, RunOptions(cache_dir=local_cache(), stop=stop), _print_note
        )
        # `--print > opparity.toml` leaves an empty one.
        is_begun = manifest.exists() and manifest.stat().st_size > 0
        return draft_missing_ops(builder) if is_begun else draft_manifest(builder)


def _write(root: Path, draft: Draft) -> None:
    try:
        with (root / MANIFEST_NAME).open("x", encoding="utf-8") as file:
            file.write(draft.text)
        if not os.path.lexists(root / SCHEMA_NAME):
            (root / SCHEMA_NAME).write_text(schema_text(), encoding="utf-8")
    except OSError as error:
        raise SetupError(
            f"{error.filename or root} cannot be written: {error.strerror}. "
            "`opparity init --print` shows the manifest."
        ) from None


def _print_note(message: str) -> None:
    typer.echo(plain(message), err=True)
