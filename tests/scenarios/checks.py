"""Names the scenarios' checks, and asserts on their results."""

import shutil

import pytest

from opparity.report.models import Verdict
from tests.scenarios.copies import (
    FASHION_MNIST,
)

HAS_IMAGES = FASHION_MNIST.is_dir() or shutil.which("apt-get") is not None
needs_images = pytest.mark.skipif(not HAS_IMAGES, reason="No package here has Fashion-MNIST.")


def training(workload, mode):
    return f"training/{workload}/{mode}/cpu/float32"


def op(name, dtype="float32"):
    return f"op/{name}/cpu/{dtype}"


def expect(check, verdict, words=""):
    assert check.verdict == verdict, (check.summary, check.evidence, check.log)
    assert words in " ".join([check.summary, *check.evidence])
    return check


def blame(check):
    found = expect(check, Verdict.DIVERGED).first_divergence
    return found.op, found.phase, found.step
