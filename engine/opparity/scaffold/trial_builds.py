"""Tries the candidate builds, and keeps the one that registers the most ops."""

import dataclasses
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from opparity.checks.resources import RunResources
from opparity.devices.lock import holding_device
from opparity.devices.registry import DEVICES
from opparity.errors import SetupError
from opparity.options import RunOptions
from opparity.protocol.results import Signature
from opparity.protocol.tasks import TaskContext
from opparity.scaffold.candidates import BuildCandidates
from opparity.spec.manifest import BuildSpec, LibrarySpec, Manifest

# Each costs a whole build.
_MOST_SCRIPTS = 8
_LOG_LINES = 12


@dataclass(frozen=True)
class TrialBuild:
    """A build that was tried, with the ops that it registers or the `fault` that stopped it."""

    build: BuildSpec
    signatures: dict[str, Signature] = field(default_factory=dict)
    fault: str | None = None


@dataclass
class TrialBuilder:
    """This class builds and loads candidates. `notes` tell the user of those that it gave up."""

    root: Path
    device: str
    options: RunOptions
    announce: Callable[[str], None]
    notes: list[str] = field(default_factory=list)

    def attempt(self, build: BuildSpec) -> TrialBuild:
        self.announce(f"Building {_describe(build)}")
        context = TaskContext(self.root.resolve(), Manifest(build=build), 0, self.device)
        try:
            with (
                holding_device(self.device, self.options.stop, self.announce, alone=False),
                RunResources.open(context, self.options) as resources,
            ):
                library = resources.own_library()
        except SetupError as error:
            return TrialBuild(build, fault=str(error))
        if library.context is not None:
            return TrialBuild(build, library.context.signatures)
        check = library.checks[-1]
        cause = [f"Likely cause: {check.likely_cause}"] if check.likely_cause else []
        log = [f"  | {line[:200]}" for line in (check.log or "").splitlines()[:_LOG_LINES]]
        return TrialBuild(build, fault="\n".join([check.summary, *check.evidence, *cause, *log]))

    def best(self, candidates: BuildCandidates) -> TrialBuild:
        """Chooses a build. A script knows its flags, so it wins unless sources give more ops."""
        by_script = self._by_scripts(candidates.by_script) if candidates.by_script else None
        expected = {
            name
            for name, (path, _) in candidates.declared.items()
            if path.suffix != ".cu" or DEVICES[self.device].runs_cuda
        }
        is_whole = by_script and not by_script.fault and expected <= by_script.signatures.keys()
        if by_script and (is_whole or not candidates.by_sources):
            return by_script
        by_sources = self.attempt(_together(candidates.by_sources))
        if by_script is None:
            return by_sources
        if by_sources.fault:
            return by_script
        if by_script.fault or len(by_sources.signatures) > len(by_script.signatures):
            self._give_up(by_script, "it builds only some of the ops")
            return by_sources
        return by_script

    def _by_scripts(self, scripts: list[LibrarySpec]) -> TrialBuild:
        """Combines the scripts that build, except those that repeat an earlier op or name."""
        trials = [self.attempt(_together([script])) for script in scripts[:_MOST_SCRIPTS]]
        self.notes += [f"Not tried: {script.setup}." for script in scripts[_MOST_SCRIPTS:]]
        if all(trial.fault for trial in trials):
            for trial in trials[1:]:
                self._give_up(trial)
            return trials[0]
        kept: list[LibrarySpec] = []
        signatures: dict[str, Signature] = {}
        for script, trial in zip(scripts, trials, strict=False):
            is_repeat = trial.signatures.keys() & signatures.keys() or any(
                _name(other) == _name(script) for other in kept
            )
            if trial.fault or is_repeat:
                self._give_up(trial, "another script builds its ops, or has its name")
            else:
                kept.append(script)
                signatures |= trial.signatures
        return TrialBuild(_together(kept), signatures)

    def _give_up(self, trial: TrialBuild, otherwise: str = "") -> None:
        reason = (trial.fault or otherwise).partition("\n")[0].rstrip(".")
        self.notes.append(f"Not used: {_describe(trial.build)}: {reason}.")


def _together(libraries: list[LibrarySpec]) -> BuildSpec:
    if len(libraries) == 1:
        return BuildSpec(**vars(libraries[0]))
    named = {_name(each): dataclasses.replace(each, module=None) for each in libraries}
    return BuildSpec(libraries=named)


def _name(library: LibrarySpec) -> str:
    script = PurePosixPath(library.setup or "")
    return library.module or re.sub(r"\W|^(?=\d)", "_", str(script.with_suffix("")))


def _describe(build: BuildSpec) -> str:
    parts = build.parts().values()
    return ", ".join(
        name for part in parts for name in ([part.setup] if part.setup else part.sources)
    )
