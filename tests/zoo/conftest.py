import re
import shutil

import pytest

from benchmarks.catalogue import ZOO, kernels


@pytest.fixture(scope="session")
def small_zoo(tmp_path_factory):
    """Makes a copy of the zoo that registers only some kernels, and so compiles sooner."""

    def make(names):
        root = tmp_path_factory.mktemp("zoo")
        shutil.copytree(ZOO, root, dirs_exist_ok=True)
        for source in root.glob("ops/*.cc"):
            kept = [k.name for k in kernels() if k.family == source.stem and k.name in names]
            if kept:
                calls = "\n".join(rf"\1({name}, , )" for name in kept)
                source.write_text(re.sub(r"(?m)^KERNELS\((\w+)\)$", calls, source.read_text()))
            else:
                source.unlink()
        manifest = root / "opparity.toml"
        tables = manifest.read_text().split("\n\n")
        named = [(table, re.match(r"\[\w+\.(\w+?)(__\w+)?\]", table)) for table in tables]
        manifest.write_text("\n\n".join(t for t, name in named if not name or name[1] in names))
        return root

    return make
