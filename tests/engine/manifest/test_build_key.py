"""What the manifest may say of its libraries and of segments."""

import pytest

from opparity.errors import SetupError
from opparity.manifest.loader import load_manifest

OP = 'ops.f.reference = "refs:f"\n'
BUILD = 'build.sources = ["a.cc"]\n'
POINTER = BUILD + 'ops.f.inputs.p = { shape = ["m"], dtype = "int64", offsets = "n" }'


def load(root, text):
    (root / "opparity.toml").write_text(OP + text)
    return load_manifest(root)


def test_each_library_has_its_own_name_and_the_shared_flags(tmp_path):
    text = (
        'build.cxx_flags = ["-DALL"]\n[build.libraries."p.a"]\nsetup = "s.py"\ncxx_flags = ["-g"]'
    )
    (part,) = load(tmp_path, text).build.parts().values()
    assert (part.module, part.cxx_flags) == ("p.a", ["-DALL", "-g"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BUILD + 'build.module = "a..b"', 'build.module: expected a Python name, found "a..b"'),
        (BUILD + 'build.env.X = "1"', "build.env: only a `setup` script reads it"),
        (BUILD + 'build.cuda_macros = ["-DX"]', "build.cuda_macros: expected a name"),
        (BUILD + 'build.libraries.ops.sources = ["b.cc"]', 'two libraries are called "ops"'),
        ('build.libraries.a.source = ["a.cc"]', "libraries.a.source: unknown key. Did you mean"),
        ('build.libraries.a.module = "b"', "build.libraries.a.sources: expected at least one"),
        ('build = { module = "m", libraries.a.setup = "s.py" }', "build.module: this table builds"),
        (POINTER.replace("int64", "float32"), "p.dtype: `offsets` makes positions"),
        (POINTER.replace('"m"', '"n"'), "p.offsets: expected the name of the size"),
        (POINTER.replace('"m"', '"..."'), "p.shape: its last size is the number of segments"),
    ],
)
def test_a_broken_rule_names_its_key(tmp_path, text, message):
    with pytest.raises(SetupError, match=message):
        load(tmp_path, text)
