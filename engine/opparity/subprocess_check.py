"""Runs `opparity check` in a process of its own, and reads its report.

So a test gets the command's verdict, whatever its own process has imported or set.
"""

import os
import subprocess
import sys
from collections.abc import Sequence

from opparity.report.models import Report
from opparity.system.cleanup.guard import temporary_folder

_SECONDS_TO_STOP = 10


class CommandReport(Report):
    """A report that `opparity.check` returns."""

    def __bool__(self) -> bool:
        """Otherwise `assert opparity.check(path)` could never fail."""
        return self.passed

    def __repr__(self) -> str:
        return f"<{self.verdict}: {self.summary}>"

    __str__ = __repr__


def run_check(path: str | os.PathLike[str], options: Sequence[str]) -> CommandReport:
    with temporary_folder() as folder:
        file = folder / "report.json"
        code, printed, errors = _run([*options, f"--json={file}", "--", os.fspath(path)])
        print(printed, end="")
        if file.exists():
            report = CommandReport.model_validate_json(file.read_bytes())
            if printed and code == report.verdict.exit_code:
                return report
    cause = f"`opparity check` ended with code {code} and no verdict: {errors[-2000:].strip()}"
    print(cause)
    return CommandReport(**dict(Report.of_error(cause)))


def _run(arguments: Sequence[str]) -> tuple[int, str, str]:
    with subprocess.Popen(
        [sys.executable, "-m", "opparity_cli", "check", *arguments],
        # The caller's folder must not shadow the command's modules.
        env=os.environ | {"PYTHONSAFEPATH": "1", "PYTHONIOENCODING": "utf-8"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    ) as process:
        try:
            printed, errors = process.communicate()
        except BaseException:
            # An interrupt or a test's timeout. Asked to stop, the command ends all that it began.
            process.terminate()
            try:
                process.wait(_SECONDS_TO_STOP)
            finally:
                process.kill()
            raise
    return process.returncode, printed, errors
