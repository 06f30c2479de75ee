"""The keys that choose an op's cases are refused where they cannot apply."""

import pytest

from opparity.errors import SetupError
from opparity.manifest.loader import load_manifest

OP = '[ops.f]\ncall = "m:f"\nreference = "m:g"\n'
INPUTS = 'inputs = { x = ["n", "d"] }\n'


@pytest.mark.parametrize(
    ("rest", "words"),
    [
        (f'{INPUTS}huge = ["int8"]', "int8 is not among `dtypes`"),
        ('cases = "m:cases"\nhuge = ["float32"]', "give the op `inputs`"),
        (f'{INPUTS}dynamic_sizes = ["batch"]', "no input has the size batch"),
        (
            f'{INPUTS}dtypes = ["complex64"]\n[compare.c]\nop = "f"\ncandidate.dtype = "float64"',
            "which no side can convert",
        ),
    ],
)
def test_a_key_that_cannot_apply_is_refused(tmp_path, rest, words):
    (tmp_path / "opparity.toml").write_text(OP + rest)
    with pytest.raises(SetupError, match=words):
        load_manifest(tmp_path)
