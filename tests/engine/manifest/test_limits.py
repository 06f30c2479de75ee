import threading
from dataclasses import replace

import pytest

from opparity import limits
from opparity.errors import SetupError
from opparity.system.processes import run_program
from tests.support.manifests import COMPARE, OP, WORKLOAD, load
from tests.support.paths import ROOT

MANY_OPS = "".join(
    f'ops.f{number} = {{ call = "a:f", reference = "a:g", cases = "a:c", dtypes = '
    '["float32", "float64", "float16", "bfloat16"] }\n'
    for number in range(limits.CHECKS.most // 4 + 1)
)
TOO_MUCH = {
    "manifest size": "#" * (limits.MANIFEST_BYTES.most + 1),
    "nesting": OP + "attrs." + "a." * 500 + "b = 1",
    "checks": MANY_OPS,
    "known faults": OP + '[[known]]\ncheck = "*"\nreason = "r"\n' * 1001,
    "steps": WORKLOAD + "steps = 1_000_001",
    "ranks": WORKLOAD + 'modes = ["fleet"]\nranks = 17',
    "threads": COMPARE + "candidate.threads = 1025",
    "batch size": WORKLOAD + "batch_size = 2_000_000",
    "dimensions": OP + f"inputs.x = {[1] * 10}",
    "tensors in a list": OP + "inputs.x = { shape = [1], count = 10_001 }",
    "tensor size": OP + 'inputs.x = [100_000, "n"]\nsizes.n.min = 100_000',
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_a_manifest_over_a_limit_is_refused_by_name(tmp_path, name):
    with pytest.raises(SetupError, match=f"limit on {name}"):
        load(tmp_path, TOO_MUCH[name])


def test_a_manifest_at_its_limits_is_read(tmp_path):
    content = OP + "inputs.x = [16384, 16384]\n" + WORKLOAD.removeprefix(OP)
    manifest = load(tmp_path, content + 'steps = 1_000_000\nmodes = ["fleet"]\nranks = 16')
    assert manifest.workloads["w"].ranks == 16


def test_the_docs_state_every_limit():
    page = (ROOT / "docs/reference/limits.md").read_text().lower()
    for ceiling in vars(limits).values():
        if isinstance(ceiling, limits.SizeLimit):
            assert f"| {ceiling.name} | {ceiling} |".lower() in page


def test_a_program_that_prints_without_end_is_stopped(monkeypatch):
    monkeypatch.setattr(limits, "LOG_BYTES", replace(limits.LOG_BYTES, most=1 << 20))
    with pytest.raises(SetupError, match=r"The output of yes: .* limit on log size"):
        run_program(["yes"], stop=threading.Event(), seconds=60)
