"""`opparity.check`. test_init.py takes it to a pass."""

import subprocess
import sys

import opparity
from opparity.report.models import Report


def test_importing_the_package_needs_only_the_standard_library():
    program = (
        "import sys; before = set(sys.modules); import opparity; "
        "print({n.split('.')[0] for n in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", program]) == b"{'opparity'}\n"


def test_a_report_that_has_not_passed_is_false_and_says_why(tmp_path, capsys):
    report = opparity.check(tmp_path)
    assert isinstance(report, Report)
    assert (bool(report), report.passed, report.verdict) == (False, False, "error")
    assert "There is no opparity.toml" in repr(report)
    assert "There is no opparity.toml" in capsys.readouterr().out


def test_a_command_that_ends_without_a_verdict_is_an_error(tmp_path):
    report = opparity.check(tmp_path, seed=-1)
    assert not report
    assert "ended with code 2 and no verdict" in report.summary
