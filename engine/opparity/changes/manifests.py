"""Finds how one manifest is easier to pass than another, without running anything."""

import dataclasses
from collections.abc import Iterator
from contextlib import suppress

from opparity.changes.loosening import TermChanges, term_changes
from opparity.devices.registry import DEVICES, device_label
from opparity.errors import SetupError
from opparity.manifest.benchmark_plan import plan_benchmarks
from opparity.manifest.plan import PlannedCheck, plan_checks
from opparity.manifest.terms import with_terms
from opparity.report.models import Check, Verdict
from opparity.spec.manifest import CompareSpec, KnownSpec, Manifest
from opparity.spec.sides import training_sides


def manifest_changes(base: Manifest, head: Manifest, of_speed: bool) -> TermChanges:
    """Compares two manifests' benchmarks, or else their other checks, on every device."""
    before, after = asked_for(base, of_speed), asked_for(head, of_speed)
    loosened, other = list(_new_excuses(base, head)), []
    ops = sorted(base.ops.keys() & head.ops.keys())
    for key, planned in before.items():
        counts_as = DEVICES[planned.device].counts_as
        if counts_as and (dataclasses.replace(planned, device=counts_as).id, counts_as) in before:
            # It would only repeat what is said of that device.
            continue
        if key not in after:
            loosened.append(dropped(planned.id, planned.device))
            continue
        if planned.name and _sides(base.comparisons[planned.name]) != _sides(
            head.comparisons[planned.name]
        ):
            loosened.append(f"{planned.id} compares something other than before.")
        changes = term_changes(_check(planned, base, ops), _check(after[key], head, ops))
        loosened += [about(planned.id, sentence) for sentence in changes.loosened]
        other += changes.other
    if not of_speed:
        # Such an op has no check of its own to be missed.
        gone = (name for name in base.ops if name not in ops and not base.ops[name].has_op_checks)
        loosened += [f"ops.{name} is no longer checked in training." for name in gone]
    return TermChanges(list(dict.fromkeys(loosened)), list(dict.fromkeys(other)))


def asked_for(manifest: Manifest, of_speed: bool) -> dict[tuple[str, str], PlannedCheck]:
    """Returns the checks that the manifest itself does not skip, by id and device."""
    found: list[PlannedCheck] = []
    comparisons = manifest.comparisons
    for name, device in DEVICES.items():
        with suppress(SetupError):  # It asks for none.
            if of_speed:
                timed = plan_benchmarks(manifest, name, ())
                found += [each for each in timed if each.why_not(manifest) is None]
            else:
                found += [
                    each
                    for each in plan_checks(manifest, name, ())
                    if device.is_among(each.spec(manifest).devices)
                    and (each.name is None or device.is_among(comparisons[each.name].devices))
                ]
    return {(each.id, each.device): each for each in found}


def dropped(check_id: str, device: str | None) -> str:
    where = f" on the {device_label(device)}" if device and check_id.startswith("compare/") else ""
    return f"{check_id} is no longer checked{where}."


def about(check_id: str, sentence: str) -> str:
    """Puts the check's id before a sentence, unless the sentence starts with a manifest's key.

    Such a sentence is the same for every check that the key affects, and is shown once.
    """
    return sentence if "." in sentence.partition(" ")[0] else f"{check_id}: {sentence}"


def _new_excuses(base: Manifest, head: Manifest) -> Iterator[str]:
    """Reports each new or wider [[known]] entry. Even an unused one would hide the next fault."""
    for entry in head.known:
        if not any(_covers(old, entry) for old in base.known):
            yield f"A new or wider [[known]] entry excuses {entry.check}: {entry.reason}"


def _covers(old: KnownSpec, new: KnownSpec) -> bool:
    same_fault = (old.check, old.verdict) == (new.check, new.verdict)
    if old.match is None:
        # It excuses no divergence, and with a `match` it would.
        return same_fault and new.match is None
    return same_fault and old.match in (new.match or "")


def _sides(compare: CompareSpec) -> CompareSpec:
    """Returns the comparison without the keys that loosening.py has rules for."""
    return dataclasses.replace(
        compare, steps=None, devices=[], exact=False, metric=None, limit=None, better=None
    )


def _check(planned: PlannedCheck, manifest: Manifest, ops: list[str]) -> Check:
    """Makes the check that a report would have, had it passed and called each of `ops`."""
    steps = ranks = None
    if planned.kind == "training":
        workload = manifest.workloads[planned.subject]
        sides = training_sides(workload, planned.mode or "", planned.device, planned.dtype or "")
        steps, ranks = workload.steps, sides["candidate"].ranks
    elif planned.name and not planned.is_of_an_op:
        own = manifest.comparisons[planned.name].steps
        steps = manifest.workloads[planned.subject].steps if own is None else own
    terms = {} if planned.is_of_an_op else {"calls": ops}
    check = planned.conclude(Verdict.IDENTICAL, "", terms=terms)
    check = check.model_copy(update={"steps": steps, "ranks": ranks})
    if planned.kind == "benchmark" and planned.is_of_an_op:
        check = check.model_copy(update={"kind": "op"})
    return with_terms(check, manifest, ops)
