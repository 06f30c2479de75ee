"""A passed op check, some of whose code never ran."""

from opparity.report.coverage import Coverage, SourceRange
from opparity.report.models import Check

NEVER_RAN = [
    SourceRange(file="ops/a.cc", first=9, last=11, source_text=["if (a<b>c) {", "  ```[/b]"]),
    SourceRange(file="ops/a.cc", first=20, last=20, partly=True, source_text=["u = d ? 8 : 4;"]),
]
SOME = Coverage(lines=30, lines_run=27, steered_cases=2, never_ran=NEVER_RAN, ranges_left_out=1)


def op_check(dtype="float32", coverage=SOME, op="norm"):
    return Check(
        id=f"op/{op}/cpu/{dtype}",
        kind="op",
        subject=op,
        verdict="identical",
        summary="It is identical.",
        device="cpu",
        dtype=dtype,
        coverage=coverage,
    )
