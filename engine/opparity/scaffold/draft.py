"""Drafts the text of a repository's manifest."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from opparity.devices.registry import DEVICES
from opparity.errors import SetupError
from opparity.manifest.loader import MANIFEST_NAME, load_build
from opparity.scaffold import text
from opparity.scaffold.candidates import BuildCandidates, find_candidates
from opparity.scaffold.trial_builds import TrialBuild, TrialBuilder
from opparity.text import counted

_MOST_LEFT_OUT = 10


@dataclass(frozen=True)
class Draft:
    """A manifest's text, and the ops in it. `notes` say what was left out, as its comments do."""

    text: str
    ops: list[str]
    notes: list[str]


def draft_manifest(builder: TrialBuilder) -> Draft:
    """Drafts a whole manifest. Raises SetupError if there are no ops, or nothing builds."""
    candidates = find_candidates(builder.root)
    if not candidates.by_script and not candidates.by_sources:
        if candidates.manifests:
            raise SetupError(
                f"Found no ops but beside {candidates.manifests[0]}, which exists already. Name "
                "that folder, as in `opparity check PATH`."
            )
        if not candidates.has_python:
            raise SetupError(
                f"Found no ops in {builder.root}: no source with PD_BUILD_OP, no setup script and "
                "no Python. Name the folder that holds them, as in `opparity init PATH`."
            )
        note = "Found no source with PD_BUILD_OP and no setup script, so there is no [build] table."
        return Draft(
            "\n".join([text.head(builder.root), text.comment(note), text.PYTHON_OP, text.TAIL]),
            [],
            [note],
        )

    trial = builder.best(candidates)
    if trial.fault:
        raise SetupError(
            "\n".join([trial.fault, *builder.notes])
            + "\n\nNothing was written. Fix that and run this again. If the build needs other "
            f"files or flags, save the table below as {MANIFEST_NAME}, change it, and add the ops "
            f"with `opparity init --print >> {MANIFEST_NAME}`.\n\n{text.build_tables(trial.build)}"
        )
    tables = _op_tables(trial, candidates, builder.device)
    notes = [*builder.notes, *_left_out(trial, candidates, tables)]
    parts = [
        text.head(builder.root),
        "".join(map(text.comment, notes)) + text.build_tables(trial.build),
    ]
    parts += [*(tables.values() or [text.PYTHON_OP]), text.TAIL]
    return Draft("\n".join(parts), list(tables), notes)


def draft_missing_ops(builder: TrialBuilder) -> Draft:
    """Drafts the tables of the ops that an existing manifest builds and does not name."""
    build, named = load_build(builder.root)
    if build is None:
        raise SetupError(f"{MANIFEST_NAME} has no [build] table, so there is no library to read.")
    if (trial := builder.attempt(build)).fault:
        raise SetupError(trial.fault)
    missing = {name: op for name, op in trial.signatures.items() if name not in named}
    tables = "".join(f"\n{text.op_table(name, op)}" for name, op in missing.items())
    return Draft(tables, list(missing), [])


def _op_tables(trial: TrialBuild, candidates: BuildCandidates, device: str) -> dict[str, str]:
    tables = {name: text.op_table(name, op) for name, op in trial.signatures.items()}
    for name, (path, op) in candidates.declared.items():
        if name in tables and op.has_grad:
            # Even if only a build for another device registers it, it must not go unchecked.
            tables[name] = text.op_table(name, replace(trial.signatures[name], has_grad=True))
        elif name not in tables and path.suffix == ".cu" and not DEVICES[device].runs_cuda:
            tables[name] = text.op_table(name, op, gpu_only=True)
    return dict(sorted(tables.items()))


def _left_out(trial: TrialBuild, candidates: BuildCandidates, ops: Collection[str]) -> list[str]:
    is_by_sources = any(part.sources for part in trial.build.parts().values())
    notes = [
        f"Left out: {name}, which {path} names and the build does not register."
        for name, (path, _) in candidates.declared.items()
        if name not in ops
    ]
    notes += [
        f"Left out: {path.parent}, which has its own manifest." for path in candidates.manifests
    ]
    if is_by_sources:
        notes += [f"Left out: {path}, because {why}." for path, why in candidates.left_out.items()]
    if (more := len(notes) - _MOST_LEFT_OUT) > 0:
        notes[_MOST_LEFT_OUT:] = [f"Left out: {counted(more, 'other')}."]
    return notes
