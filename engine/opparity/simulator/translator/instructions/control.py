"""Branches, calls and the end of a thread."""

from opparity.simulator.ptx.syntax import Group, Label, Name, Operand, Unsupported, Variable
from opparity.simulator.translator.context import function_identifier
from opparity.simulator.translator.operation import Handler, Operation, items


def _goto(op: Operation, target: Operand) -> str:
    if not isinstance(target, Label):
        op.refuse()
    return f"goto label{target.number};"


def _branch(op: Operation) -> str:
    op.take("uni")
    return _goto(op, op.operands(1)[0])


def _indexed_branch(op: Operation) -> str:
    op.need("idx")
    op.take("uni")
    index, targets = op.operands(2)
    cases = "".join(f"case {i}: {_goto(op, target)}" for i, target in enumerate(items(targets)))
    return f"switch ({op.read(index, 'u32')}) {{ {cases} }}" + _stop(op, "A branch has no target.")


def _return(op: Operation) -> str:
    op.take("uni")
    return "return;"


def _exit(op: Operation) -> str:
    op.kernel.traits.add("WAITS")  # Leaving from inside a call takes a stack to abandon.
    return "services.exit(thread);"


def _stop(op: Operation, why: str = "The kernel ran a trap instruction.") -> str:
    return f'services.fault(thread, "trap", "{why}", {op.site});'


def _call(op: Operation) -> str:
    op.take("uni")
    operands = op.operands(1, 2, 3)
    callee = next((operand for operand in operands if not isinstance(operand, Group)), None)
    if not isinstance(callee, Name):
        raise Unsupported("calls through function pointers")
    arrays = []
    for operand in operands:
        for passed in operand.items if isinstance(operand, Group) else ():
            if not isinstance(passed, Variable) or passed.space != "param":
                raise Unsupported("a call with registers as its arguments")
            arrays.append(op.function.storage_of(passed))
    if callee.text == "__assertfail":
        return f"services.assertion_failed(thread, *(u64*){arrays[0]}, {op.site});"
    if callee.text == "vprintf":
        result, pattern, arguments = arrays
        call = f"services.print(thread, *(u64*){pattern}, *(u64*){arguments}, {op.site})"
        return f"*(u32*){result} = {call};"
    op.function.callees.append(callee.text)
    return f"{function_identifier(callee.text)}({', '.join(['thread', *arrays])});"


def _sleep(op: Operation) -> str:
    op.need("u32")
    op.kernel.traits.add("WAITS")
    return f"services.pause(thread, {op.site});"


def _grid_dependency(op: Operation) -> str:
    """Launches never overlap here, so there is none to wait for or to let start."""
    op.need("wait", "launch_dependents")
    return ""


HANDLERS: dict[str, Handler] = {
    "bra": _branch,
    "brx": _indexed_branch,
    "ret": _return,
    "exit": _exit,
    "trap": _stop,
    "brkpt": _stop,
    "call": _call,
    "nanosleep": _sleep,
    "griddepcontrol": _grid_dependency,
}
