"""The compiler and its cache, on real sources."""

import ctypes
import os
import shutil
import threading

import pytest

from opparity.build.compiler import Compiler
from opparity.build.library import Builder
from opparity.build.sources import find_sources
from opparity.build.tools import CompileError
from opparity.errors import SetupError
from opparity.spec.manifest import BuildSpec
from opparity.system.installation import own_installation
from tests.support.repositories import layers_for

PLAIN = '#include "value.h"\nextern "C" int answer() { return VALUE; }\n'


@pytest.fixture
def root(tmp_path):
    folder = tmp_path / "tree"
    (folder / "include").mkdir(parents=True)
    (folder / "a.cc").write_text(PLAIN)
    (folder / "include/value.h").write_text('#include "inner.h"\n')
    (folder / "include/inner.h").write_text("#ifndef VALUE\n#define VALUE 1\n#endif\n")
    return folder


@pytest.fixture
def objects(tmp_path, root):
    """Builds, and returns the cache's objects that hold what was linked."""

    def build(tree=root, **keys):
        before = set(tmp_path.glob("cache/*/object.o"))
        spec = BuildSpec(sources=["a.cc"], include_dirs=["include"], **keys)
        paddle, cache, stop = own_installation(), tmp_path / "cache", threading.Event()
        Builder(
            tree, spec, paddle, cache, stop, layers_for(tree), toolchain=None, sanitize=False
        ).build(tmp_path)
        return set(tmp_path.glob("cache/*/object.o")) - before

    return build


def answer(compiled, tmp_path):
    """Links the object without Paddle, so that this process can load it."""
    (path,) = compiled
    library = tmp_path / f"{path.parent.name}.so"
    assert os.spawnlp(os.P_WAIT, "g++", "g++", "-shared", path, "-o", library) == 0
    return ctypes.CDLL(str(library)).answer()


@pytest.mark.slow
def test_the_same_content_in_another_folder_is_not_compiled_again(objects, root, tmp_path):
    assert len(objects()) == 1
    assert objects(shutil.copytree(root, tmp_path / "elsewhere")) == set()


@pytest.mark.slow
def test_an_edited_header_is_noticed_even_with_its_old_size_and_time(objects, root, tmp_path):
    assert answer(objects(), tmp_path) == 1
    header = root / "include/inner.h"
    before = header.stat()
    header.write_text(header.read_text().replace("1", "2"))
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert answer(objects(), tmp_path) == 2


@pytest.mark.slow
def test_a_new_header_that_shadows_the_old_one_is_noticed(objects, root, tmp_path):
    objects()
    (root / "value.h").write_text("#define VALUE 3\n")
    assert answer(objects(), tmp_path) == 3


@pytest.mark.slow
def test_flags_are_part_of_the_key_also_from_a_response_file(objects, root, tmp_path):
    objects()
    assert answer(objects(cxx_flags=["-DVALUE=4"]), tmp_path) == 4
    for flag in ("-ffp-contract=off", "-ffp-contract=fast"):
        (root / "flags.txt").write_text(flag)
        assert len(objects(cxx_flags=["@flags.txt"])) == 1


@pytest.mark.slow
def test_abs_of_a_float_truncates_where_it_does_in_paddles_own_build(objects, root, tmp_path):
    source = (
        '#include <cmath>\n#include <cstdlib>\nextern "C" int answer() { return 2 * abs(-1.5f); }'
    )
    (root / "a.cc").write_text(source)
    assert answer(objects(), tmp_path) == 2


@pytest.mark.slow
def test_it_does_so_only_ahead_of_paddles_header(objects, root):
    gives = "static_assert(std::is_same_v<decltype(abs(-1.5f)), {}>);\n".format
    (root / "a.cc").write_text(
        f"#include <cmath>\n#include <cstdlib>\n{gives('int')}"
        f'#include "paddle/extension.h"\n{gives("float")}'
    )
    assert objects()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "condition"),
    [
        ("", "#ifdef HAVE_LOG1P"),
        ("int code;", "#define HAS PY_MAJOR_VERSION\n#if 0 || \\\n HAS"),
        pytest.param("", "#ifndef PADDLE_NO_PYTHON", marks=pytest.mark.long),
        pytest.param("", "#ifdef REGISTER_IR_PASS", marks=pytest.mark.long),
    ],
)
def test_a_source_sees_the_macros_of_paddles_own_build(root, cache_dir, before, condition):
    (root / "a.cc").write_text(f'{before}\n#include "paddle/extension.h"\n#include "value.h"\n')
    (root / "include/inner.h").write_text(f"{condition}\n#error seen\n#endif\n")
    spec = BuildSpec(sources=["a.cc"], include_dirs=["include"])
    with pytest.raises(CompileError, match="#error seen"):
        Compiler(root, spec, cache_dir, threading.Event(), sanitize=False).compile("a.cc")


@pytest.mark.slow
def test_unrelated_code_leaves_a_kernel_where_it_was_in_its_cache_line(objects, root, tmp_path):
    kernel = 'extern "C" [[gnu::noipa]] int answer() { return (long)&answer % 64; }\n'
    places = []
    for before in ("", 'asm(".text; .skip 16");\n'):
        (root / "a.cc").write_text(before + kernel)
        places.append(answer(objects(), tmp_path))
    assert places[0] == places[1]


@pytest.mark.slow
def test_an_edit_above_a_loop_leaves_it_where_it_was_in_its_cache_line(objects, root, tmp_path):
    kernel = """
    extern "C" int answer() {
      asm volatile(".skip %d, 0x90");
      long place;
      #pragma GCC unroll 1
      for (int i = 0; i < 1000; ++i) asm volatile("lea 0(%%%%rip), %%0" : "=r"(place));
      return place %% 64;
    }"""
    places = []
    for padding in (1, 17):
        (root / "a.cc").write_text(kernel % padding)
        places.append(answer(objects(), tmp_path))
    assert places[0] == places[1]


@pytest.mark.slow
def test_a_compile_error_is_the_compilers_first_message_and_is_not_cached(objects, root, tmp_path):
    (root / "a.cc").write_text("int f() {\n  return first_typo + second_typo;\n}\n")
    with pytest.raises(CompileError, match=r"^a\.cc:2:10: error: .first_typo. was not declared"):
        objects()
    assert [*tmp_path.glob("cache/*/*.o"), *tmp_path.glob("cache/*.draft")] == []


def test_sources_are_sorted_by_language(root):
    for name in ("b.cu", "c.cpp", "d.h"):
        (root / name).touch()
    sources = find_sources(root, BuildSpec(sources=["*", "./a.cc", "none/*.cu"]))
    assert (sources.cxx, sources.cuda) == (["a.cc", "c.cpp"], ["b.cu"])


@pytest.mark.parametrize(
    ("patterns", "message"),
    [(["a.cc", "b.cc"], '"b.cc" does not exist'), (["ops/*.cc"], "matches no .cc, .cpp or .cu")],
)
def test_missing_sources_are_named(root, patterns, message):
    with pytest.raises(SetupError, match=message):
        find_sources(root, BuildSpec(sources=patterns))
