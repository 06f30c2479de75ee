"""`opparity.assert_parity`. Its tests are a user's own, in a process that has imported Paddle."""

import shutil
import subprocess
import sys

import pytest

from tests.support.paths import SAMPLE_PROJECTS

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "cases", ["parity_cases.py", pytest.param("compiled_cases.py", marks=pytest.mark.long)]
)
def test_a_users_tests_pass(tmp_path, cases):
    shutil.copytree(SAMPLE_PROJECTS / "assertion_lab", tmp_path, dirs_exist_ok=True)
    options = ["--disable-plugin-autoload", "-Werror", "-Wignore:No ccache", "--tb=short"]
    ended = subprocess.run(
        [sys.executable, "-m", "pytest", *options, cases], cwd=tmp_path, capture_output=True
    )
    assert ended.returncode == 0, ended.stdout.decode()
