"""Makes the calls of an op check, from the manifest's `inputs` or the user's `cases` function."""

import dataclasses
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from opparity.cases.attributes import with_swept
from opparity.cases.fitting import SizeFitter
from opparity.cases.generate import (
    Case,
    axis_sizes,
    for_dtype,
    generated_cases,
    make_inputs,
)
from opparity.cases.ramp import ALL_AXES, Ramp
from opparity.cases.recipe import Axes, Recipe
from opparity.cases.supplied import supplied_as_cases
from opparity.cases.trial import Adapt, Arguments, Outputs, Trial
from opparity.protocol.calls import Call
from opparity.runner import heartbeat
from opparity.runner.backend import compat, device
from opparity.runner.loading.operators import Operator
from opparity.runner.ops.arguments import as_call, supplied_cases, with_attributes
from opparity.runner.ops.case_check import random_state
from opparity.runner.ops.domain import named_integers
from opparity.runner.ops.eager import CallResult
from opparity.runner.ops.isolation import isolated
from opparity.runner.ops.left_out import LeftOut
from opparity.runner.ops.reference import Reference, ReferenceRejected
from opparity.spec.manifest import OpSpec

_PASSED_ON = ("layout", "keep_ties", "static", "coarse", "ordinary")
NO_EMPTY_TENSORS = "Not run: empty tensors, which no custom op can return on Paddle 2."


class MadeCase(NamedTuple):
    """A case whose recipe has its final sizes, with its call and the reference's outputs."""

    case: Case
    call: Call
    forward: CallResult


class _TooSlow(Exception):
    """A case of a growing series would take too long."""


class CaseSource:
    """Lists an op's cases, and makes those that lie inside the reference's domain.

    A case depends only on its number and the seed, so a fresh process can make any one again.
    """

    def __init__(
        self, operator: Operator, reference: Reference, left_out: LeftOut, dtype: str, seed: int
    ) -> None:
        self._operator, self._reference, self._left_out = operator, reference, left_out
        self._dtype, self._seed = dtype, seed
        self.spec = for_dtype(_in_argument_order(operator), dtype)
        self._fitter = SizeFitter(Axes(self.spec), self._accepts)
        self._ramps: dict[str | None, Ramp] = defaultdict(Ramp)
        self._ramp = Ramp()
        self._made: set[str] = set()

    def cases(self) -> Iterator[Case]:
        if self.spec.inputs is None:
            rng = np.random.default_rng(self._seed)
            return supplied_as_cases(self.spec, supplied_cases(self._operator, self._dtype, rng))
        return generated_cases(self.spec, self._seed, device.current().runs_cuda)

    def calls(self, cases: Iterable[Case]) -> Iterator[MadeCase]:
        """Makes each case. The time until the next is asked for counts as the case's cost."""
        for case in cases:
            recipe, began = case.recipe, time.process_time()
            heartbeat.advance(
                "cases",
                side="reference",
                case=case.number,
                case_name=recipe.name,
                lenient=recipe.lenient,
                may_refuse=recipe.may_refuse,
                tentative=recipe.tentative,
                remedy=recipe.remedy,
            )
            device.tallest_grid()  # Forgets those of earlier cases.
            if (made := self._make(case)) is not None:
                yield made
                if recipe.ramp:
                    seconds, grid = time.process_time() - began, device.tallest_grid()
                    elements, variant = made.call.elements, repr(made.call.attributes)
                    self._ramps[recipe.ramp].record(elements, seconds, grid, variant)
            heartbeat.advance("cases", side="reference", lenient=False, tentative=False)

    def draw(self, case: Case) -> Call | None:
        """Makes a case's call without the reference. None if it does not fit the op or dtype."""
        if (arguments := self._arguments(case)) is None:
            return None
        recipe = case.recipe
        changed = [
            f"{k} = {v}" for k, v in case.changes.items() if k not in (self.spec.inputs or {})
        ]
        name = ", ".join([with_swept(recipe.name, case.attrs | arguments, self.spec), *changed])
        call = as_call(self._operator, name, arguments, self._dtype)
        options: dict[str, Any] = {key: getattr(recipe, key) for key in _PASSED_ON}
        if recipe.after:
            dtypes = call.dtypes.items()
            options["earlier"] = {k: recipe.after if v == self._dtype else v for k, v in dtypes}
        if recipe.unknown:
            options["unknown"] = _unknown_axes(self.spec, recipe, call)
        seed = (self._seed * 100_003 + case.number) % 2**32
        return dataclasses.replace(call, seed=seed, **options)

    def _arguments(self, case: Case) -> Arguments | None:
        if (inputs := case.supplied) is None:
            rng = np.random.default_rng([self._seed, case.number])
            order = list(self.spec.inputs or {})
            if (inputs := make_inputs(self.spec, case.recipe, order, self._dtype, rng)) is None:
                return None
        return with_attributes(inputs, case.attrs) | case.changes

    def _make(self, case: Case) -> MadeCase | None:
        if (call := self.draw(case)) is None or self._is_repeated(case, call):
            return None
        if is_unsupported(call):
            self._left_out.note(NO_EMPTY_TENSORS)
            return None
        self._ramp = self._ramps[case.recipe.ramp]
        if case.recipe.ramp and not self._ramp.has_begun:
            self._ramp = self._ramps[ALL_AXES]
        try:
            made, adapt = self._inside_the_domain(case, call), case.recipe.adapt
            return self._adapted(made, adapt) if made and adapt else made
        except _TooSlow:
            self._left_out.too_slow.append(with_shapes(call).name)
        except ReferenceRejected as rejection:
            # Such a case would only have been a question to the reference.
            if case.recipe.adapt is None:
                self._left_out.rejected(case, with_shapes(call).name, rejection)
        return None

    def _inside_the_domain(self, case: Case, call: Call) -> MadeCase | None:
        """Runs the reference on the call, or failing that on the nearest sizes that it takes."""
        try:
            forward = self._forward(call)
            # Only the cases that vary a size are meant to leave nothing to compare.
            if case.recipe.coarse or _gives_something(call, forward):
                return MadeCase(case, call, forward)
            if (fitted := self._fitted(case)) is None:
                return MadeCase(case, call, forward)
        except ReferenceRejected:
            if (fitted := self._fitted(case)) is None:
                raise
        if (again := self.draw(fitted)) is None or self._is_repeated(fitted, again):
            return None
        return MadeCase(fitted, again, self._forward(again))

    def _adapted(self, made: MadeCase, adapt: Adapt) -> MadeCase | None:
        """Lets the recipe try other arguments on the reference, and choose the case's own."""
        case, arguments = made.case, self._arguments(made.case) or {}

        def run(changes: Arguments, dtype: str | None = None) -> Outputs | None:
            dtypes = dict.fromkeys(changes, dtype) if dtype else None
            call = as_call(self._operator, made.call.name, arguments | changes, self._dtype, dtypes)
            try:
                return list(
                    self._reference.forward(call, random_state(made.call)).outputs().values()
                )
            except ReferenceRejected:
                return None

        trial = Trial(
            arguments,
            sizes=axis_sizes(Axes(self.spec), case.recipe),
            outputs=list(made.forward.outputs().values()),
            constants=named_integers(self._operator.reference),
            rng=np.random.default_rng([self._seed, case.number, 2]),
            run=run,
            isolated=isolated,
        )
        if (changes := adapt(trial)) is None:
            return None
        call = self.draw(case := dataclasses.replace(case, changes=changes))
        return None if call is None else MadeCase(case, call, self._forward(call))

    def _fitted(self, case: Case) -> Case | None:
        """Returns the case with other sizes, if its own are the reason for a refusal."""
        recipe = self._fitter.fitted(case.recipe, case.attrs) if case.supplied is None else None
        if recipe is None or recipe is case.recipe:
            return None
        return dataclasses.replace(case, recipe=recipe)

    def _accepts(self, recipe: Recipe, attrs: dict[str, Any]) -> bool:
        call = self.draw(Case(0, recipe, attrs))
        try:
            return call is not None and _gives_something(call, self._forward(call))
        except ReferenceRejected:
            return False

    def _forward(self, call: Call) -> CallResult:
        if self._ramp.is_too_slow(call.elements, repr(call.attributes)):
            raise _TooSlow
        heartbeat.advance("cases", case_name=with_shapes(call).name)
        return self._reference.forward(call, random_state(call))

    def _is_repeated(self, case: Case, call: Call) -> bool:
        """Whether an earlier case of its series had the same sizes, as bounds on them can cause."""
        recipe = case.recipe
        key = repr([recipe.ramp, recipe.coarse, call.attributes, _shapes(call)])
        is_repeated = recipe.ramp is not None and key in self._made
        self._made.add(key)
        return is_repeated


def is_unsupported(call: Call) -> bool:
    """Whether this version of Paddle cannot run the call."""
    return not compat.HAS_EMPTY_TENSORS and not all(array.size for array in call.inputs.values())


def with_shapes(call: Call) -> Call:
    """Appends the inputs' shapes to the call's name."""
    shapes = ", ".join(f"{name} {shape}" for name, shape in _shapes(call).items())
    return dataclasses.replace(call, name=f"{call.name} ({shapes})")


def _shapes(call: Call) -> dict[str, list[int]]:
    return {name: list(call.shape(name)) for name in call.inputs}


def _unknown_axes(spec: OpSpec, recipe: Recipe, call: Call) -> dict[str, list[int]]:
    """Returns the positions of each input's axes that a static program declares as -1."""
    if spec.inputs is None:
        firsts = {name: call.shape(name)[0] for name in call.inputs if call.shape(name)}
        return {name: [0] for name, size in firsts.items() if size == next(iter(firsts.values()))}
    axes = Axes(spec)
    shapes = {name: axes.of(axes.spec_of(name), recipe.leading) for name in call.inputs}
    return {k: [at for at, a in enumerate(v) if a in recipe.unknown] for k, v in shapes.items()}


def _gives_something(call: Call, forward: CallResult) -> bool:
    """False if inputs with elements give only empty outputs, as a filter that is too long may."""
    outputs = forward.outputs().values()
    is_empty = bool(outputs) and not any(array.size for array in outputs)
    return not is_empty or not all(array.size for array in call.inputs.values())


def _in_argument_order(operator: Operator) -> OpSpec:
    """Returns the op's table with its inputs in the op's order, so that key order never matters."""
    spec, known = operator.spec, [name.lower() for name in operator.positional_names]

    def place(name: str) -> tuple[int, str]:
        return (known.index(name.lower()) if name.lower() in known else len(known), name)

    inputs = spec.inputs and {name: spec.inputs[name] for name in sorted(spec.inputs, key=place)}
    return dataclasses.replace(spec, inputs=inputs)
