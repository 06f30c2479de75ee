"""Writes a repository in which each mutant of one family is an op, all in one source."""

import os
import re
import shutil
import threading
from pathlib import Path

from benchmarks.mutation.families import CPU, PROJECT, Family
from benchmarks.mutation.mutator import Mutant, mutated
from opparity.system.prerequisites import find_compiler, find_nvcc
from opparity.system.processes import run_program


def lay_out(root: Path, family: Family, mutants: list[Mutant]) -> set[str]:
    """Writes the repository. Returns the mutants that it leaves out, since they do not compile."""
    shutil.copytree(PROJECT, root, ignore=shutil.ignore_patterns("__*"))
    compiling, target = _write_source(root, family, mutants), family.target
    lines = ["[build]", f'sources = ["{target.folder}/wrappers.cc", "*{target.suffix}"]']
    lines += ['cxx_flags = ["-fopenmp"]', 'link_flags = ["-fopenmp"]'] if target is CPU else []
    for op in (family.original, *compiling):
        lines += ["", f"[ops.{op}]", f'reference = "refs:{family.name}"', *family.keys]
    (root / "opparity.toml").write_text("\n".join([*lines, ""]), encoding="utf-8")
    return {mutant.name for mutant in mutants} - set(compiling)


def _write_source(root: Path, family: Family, mutants: list[Mutant]) -> list[str]:
    """Leaves out the mutants that the compiler's errors name, until it accepts the source."""
    (root / "mutants").mkdir()
    for mutant in mutants:
        text = mutated(family.source, mutant)
        (root / "mutants" / f"{mutant.name}.h").write_text(text, encoding="utf-8")
    names, source = [mutant.name for mutant in mutants], f"{family.name}{family.target.suffix}"
    while True:
        (root / source).write_text(_translation_unit(family, names), encoding="utf-8")
        command = [*_syntax_check(family), source]
        checked = run_program(command, cwd=root, stop=threading.Event(), seconds=600)
        if checked.returncode == 0:
            return names
        errors = checked.stderr
        if not (blamed := re.findall(r"mutants/(\w+)\.h[\d:() ]+error", errors)):
            raise RuntimeError(f"{source} does not compile, and no mutant is to blame:\n{errors}")
        names = [name for name in names if name not in blamed]


def _syntax_check(family: Family) -> list[str]:
    if family.target is CPU:
        return [find_compiler(), "-std=c++17", "-w", "-fopenmp", "-fsyntax-only"]
    return [find_nvcc(), "-std=c++17", "-w", "-ptx", "-fdevice-syntax-only", "-o", os.devnull]


def _translation_unit(family: Family, mutants: list[str]) -> str:
    def register(name: str) -> str:
        return f"REGISTER({family.name}_family, {name})"

    lines = ['#include "variant.h"', f"extern const Family {family.name}_family;"]
    lines += [f"namespace {family.name} {{", f'#include "{family.target.folder}/{family.name}.h"']
    lines += [register(family.original)]
    for name in mutants:
        lines += [f"namespace {name} {{", f'#include "mutants/{name}.h"', register(name), "}"]
    return "\n".join([*lines, "}", ""])
