"""How the failure of a build's program is read."""

import sys
import threading

import pytest

from opparity.build.tools import CompileError, run_tool
from opparity.errors import SetupError


@pytest.mark.parametrize(
    ("message", "kind"),
    [("a.cu(3): error: a typo", CompileError), ("as: No space left on device", SetupError)],
)
def test_a_message_is_found_after_a_line_that_quotes_a_huge_macro(tmp_path, message, kind):
    fail = f"raise SystemExit('[&] {{}} ' * 50_000 + '\\n' + {message!r})"
    with pytest.raises(kind) as raised:
        run_tool([sys.executable, "-c", fail], tmp_path, threading.Event())
    assert str(raised.value).endswith(message)
