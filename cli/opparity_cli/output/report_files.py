"""Prints a command's report, writes it to the files that were asked for, and sets the exit code."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from rich.console import Console

from opparity.errors import SetupError
from opparity.report.models import Report, Verdict
from opparity_cli.output.junit import as_junit, is_junit_report
from opparity_cli.output.markdown import as_markdown, is_markdown_report
from opparity_cli.output.output_file import OutputFile
from opparity_cli.output.terminal import print_report

JsonOption = Annotated[
    Path | None, typer.Option("--json", metavar="FILE", help="Also write the report here.")
]
JunitOption = Annotated[
    Path | None, typer.Option("--junit", metavar="FILE", help="Also write it as JUnit XML.")
]
MarkdownOption = Annotated[
    Path | None, typer.Option("--markdown", metavar="FILE", help="Also write it as Markdown.")
]


def _as_json(report: Report) -> str:
    return json.dumps(report.to_json(), indent=2, allow_nan=False) + "\n"


_FORMATS: dict[str, Callable[[Report], str]] = {
    "json": _as_json,
    "junit": as_junit,
    "markdown": as_markdown,
}


@dataclass(frozen=True)
class ReportOutputs:
    """The places where a report goes: the terminal, and a file for each format that is set."""

    json: Path | None = None
    junit: Path | None = None
    markdown: Path | None = None

    def begin(self) -> None:
        """Writes "did not finish" to each file before the run, or exits if it cannot.

        So a bad path costs no run, and a killed run leaves no old verdict.
        """
        # A stream cannot be written again from its start.
        files = {name: file for name, file in self._asked.items() if not file.is_stream}
        is_written = _write(files, Report.of_error("The run did not finish."))
        if len({os.path.realpath(file.path) for file in files.values()}) < len(files):
            options = " and ".join(f"--{name}" for name in files)
            typer.echo(f"{options}: give each a file of its own.", err=True)
            is_written = False
        if not is_written:
            raise typer.Exit(Verdict.ERROR.exit_code)

    def publish(self, report: Report) -> int:
        """Prints the report and writes its files. Returns the exit code."""
        print_report(Console(), report)
        return (report.verdict if _write(self._asked, report) else Verdict.ERROR).exit_code

    def finish(self, report: Report) -> NoReturn:
        """Publishes the report, and exits with its code."""
        raise typer.Exit(self.publish(report))

    @cached_property
    def _asked(self) -> dict[str, OutputFile]:
        paths = {name: getattr(self, name) for name in _FORMATS}
        return {name: OutputFile(path, _is_report) for name, path in paths.items() if path}


def _is_report(path: Path) -> bool:
    """Whether the file is a whole report in one of the formats, with nothing added."""
    with path.open(encoding="utf-8") as file:
        try:
            # A checkpoint or a data set is not read to its end.
            if not (text := file.read(1024)).startswith(("{", "<?xml", "## opparity")):
                return False
            text += file.read()
            if text.startswith("{"):
                return bool(Report.model_validate_json(text))
        except ValueError:
            return False
    return is_junit_report(text) or is_markdown_report(text)


def _write(files: dict[str, OutputFile], report: Report) -> bool:
    """Writes every file that it can, and says whether that was all of them."""
    is_written = True
    for name, file in files.items():
        content = _FORMATS[name](report).encode()
        try:
            with file.open() as opened:
                opened.write(content)
        except SetupError as error:
            typer.echo(f"--{name}: {error}", err=True)
            is_written = False
        except OSError as error:
            typer.echo(f"--{name}: {file.path} cannot be written: {error.strerror}.", err=True)
            is_written = False
    return is_written
