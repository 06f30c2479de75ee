"""Writes a report as JUnit XML, with one test case for each check."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from opparity.report.models import Check, Report, Verdict
from opparity.report.tables import describe_known
from opparity.text import plain
from opparity_cli.output.terminal import explanation

_BY_EXIT_CODE = {1: "failure", 2: "error"}
_TOTALS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def as_junit(report: Report) -> str:
    cases = [_case(check) for check in report.checks]
    if not report.passed and {_result(c.effective_verdict) for c in report.checks} <= {
        None,
        "skipped",
    }:
        # A CI system takes a file in which no case failed for a pass.
        whole = Check(
            id="report", kind="run", subject="all", verdict=report.verdict, summary=report.summary
        )
        cases.append(_case(whole))

    totals = {"name": "opparity", "tests": str(len(cases))}
    for total, tag in _TOTALS.items():
        totals[total] = str(sum(case.find(tag) is not None for case in cases))
    totals["time"] = _seconds(sum(check.seconds or 0 for check in report.checks))
    suites = Element("testsuites", totals)
    suite = SubElement(suites, "testsuite", totals)
    properties = SubElement(suite, "properties")
    for name, value in ({"verdict": report.verdict} | report.environment).items():
        SubElement(properties, "property", name=plain(name), value=plain(str(value)))
    suite.extend(cases)
    SubElement(suite, "system-out").text = plain(report.summary)
    ElementTree.indent(suites)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(suites, "unicode")}\n'


def is_junit_report(text: str) -> bool:
    """Whether `as_junit` wrote it, and no other tool's suites were merged in."""
    try:
        suites = ElementTree.fromstring(text.encode())
    except ElementTree.ParseError:
        return False
    names = [each.get("name") for each in (suites, *suites)]
    return suites.tag == "testsuites" and names == ["opparity", "opparity"]


def _case(check: Check) -> Element:
    case = Element(
        "testcase",
        classname=plain(f"{check.kind}.{check.subject}"),
        name=plain(check.id),
        time=_seconds(check.seconds or 0),
    )
    text = plain("\n".join(explanation(check)))
    if tag := _result(check.effective_verdict):
        message = plain(describe_known(check) or check.summary)
        SubElement(case, tag, type=check.effective_verdict.value, message=message).text = text
    else:
        SubElement(case, "system-out").text = f"{check.verdict}: {text}"
    if check.log:
        SubElement(case, "system-err").text = plain(check.log)
    return case


def _result(verdict: Verdict) -> str | None:
    """JUnit's tag for a verdict. A known fault is skipped, as pytest's expected failures are."""
    if verdict in (Verdict.SKIPPED, Verdict.KNOWN):
        return "skipped"
    return _BY_EXIT_CODE.get(verdict.exit_code)


def _seconds(seconds: float) -> str:
    return f"{seconds:.3f}"
