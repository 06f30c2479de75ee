"""Makes an op's benchmark case once, at the head, so that every side is timed on the same one."""

import dataclasses
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from opparity.cases.generate import make_inputs
from opparity.cases.timed import TimedCase, timed_cases
from opparity.errors import SetupError
from opparity.protocol.calls import Call
from opparity.protocol.results import Findings
from opparity.protocol.tasks import TimedCaseTask
from opparity.runner import heartbeat
from opparity.runner.loading.operators import Operator, load_operators
from opparity.runner.ops.arguments import as_call, supplied_cases, with_attributes
from opparity.runner.ops.check import OpCheck
from opparity.runner.rank_context import RankContext
from opparity.spec.sides import Side
from opparity.text import nearest


def run_timed_case(task: TimedCaseTask, rank_context: RankContext) -> Findings | None:
    """Performs a TimedCaseTask: saves the case, or without a file checks the op on it."""
    side: Side = "reference" if task.file else "candidate"
    operator = load_operators(task.context, side, rank_context.folder)[task.op]
    operator.require_registered()
    heartbeat.advance("cases", side="reference")
    case = next(each for each in timed_cases(operator.spec) if each.name == task.case)
    source = _drawn if case.supplied is None else _supplied
    arguments = source(operator, case, task.dtype, np.random.default_rng(task.context.seed))
    call = as_call(operator, f"the timed case {case.name}", arguments, task.dtype)
    if task.file is None:
        check = OpCheck(operator)
        check.run_alone(case.recipe, call)
        return check.findings if check.findings.mismatch else check.conclude()
    # By name, since the base's op may take them in another order.
    named = dict(zip(operator.positional_names, call.args, strict=False)) | call.kwargs
    with task.file.open("wb") as file:
        pickle.dump(dataclasses.replace(call, args=[], kwargs=named), file, protocol=5)
    return None


def load_timed_case(path: Path) -> Call:
    """Unpickles a case. Only a process that runs the repository's code anyway may call this."""
    with path.open("rb") as file:
        call: Call = pickle.load(file)
    return call


def _drawn(
    operator: Operator, case: TimedCase, dtype: str, rng: np.random.Generator
) -> dict[str, Any]:
    # So many values cannot all differ.
    spec = dataclasses.replace(operator.spec, inputs=case.inputs, ties=True)
    inputs = make_inputs(spec, case.recipe, sorted(case.inputs), dtype, rng)
    if inputs is None:
        raise SetupError(
            f"opparity.toml: ops.{operator.name}.inputs: no values in {dtype} fit `min` and `max`."
        )
    return inputs | case.attrs


def _supplied(
    operator: Operator, case: TimedCase, dtype: str, rng: np.random.Generator
) -> dict[str, Any]:
    names = []
    for name, arguments in supplied_cases(operator, dtype, rng):
        if name == case.supplied:
            return with_attributes(arguments, case.attrs)
        names.append(name)
    raise SetupError(
        f"opparity.toml: ops.{operator.name}.bench: {operator.spec.cases} yields no case named "
        f'"{case.supplied}". {nearest(case.supplied or "", names)}'
    )
