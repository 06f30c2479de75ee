"""A pull request's one comment, in Markdown.

All that a commit or its author can word stands in a code span, inside a line that starts with our
own text. There it is no markup, link or mention, and no command to GitLab or to a bot.
"""

from collections.abc import Iterator, Sequence

from sqlalchemy.orm import Session

from opparity.devices.registry import device_label
from opparity.report.models import Check, Verdict
from opparity_api.common.redaction import redactor_for
from opparity_api.statuses.wording import describe, link_to, one_line
from opparity_db.history.deciding_jobs import status_state
from opparity_db.models import Job
from opparity_db.queue import approvals

# With four jobs, these keep it under GitHub's 65,536 characters.
_MOST_ITEMS = 15
_LONGEST_SPAN = 300
_OUTCOMES = {
    "failure": "Failed",
    "error": "Could not tell",
    "cancelled": "Cancelled",
    "pending": "Waiting",
    "running": "Running",
    "success": "Passed",
}


def comment_on(session: Session, jobs: Sequence[Job], public_url: str | None) -> str:
    """`jobs` speak for the pull request's head."""
    parts = [f"### opparity: {_code(jobs[0].project.name)} at {jobs[0].sha}"]
    parts.append("\n".join(_job_line(session, job, public_url) for job in jobs))
    if any(job.held and job.finished_at is None for job in jobs):
        parts.append(
            "This commit is from outside the project, so it runs once a maintainer has approved "
            "it on the job's page. Each new commit needs its own approval."
        )
    for job in jobs:
        parts += _section(f"What did not pass in {_title(job)}", list(_faults(job)))
    reviews = [approvals.review_of(job) for job in jobs]
    redacted = redactor_for(jobs[0]).text
    loosened = [_code(redacted(each)) for review in reviews for each in review.loosened]
    parts += _section(f"It loosens the checks{_approval(session, jobs)}", loosened)
    notes = [_code(redacted(each)) for review in reviews for each in review.notes]
    parts += _section("It also changes what the ops are judged by", notes)
    return "\n\n".join(parts)


def _job_line(session: Session, job: Job, public_url: str | None) -> str:
    link = link_to(job, public_url)
    title = f"[{_title(job)}](<{link}>)" if link else f"{_title(job)} (job {job.id})"
    details = f": {_code(describe(session, job))}" if job.verdict else ""
    return f"- **{_OUTCOMES[status_state(session, job)]}**, {title}{details}"


def _title(job: Job) -> str:
    return f"{job.kind} on the {device_label(job.device)}"


def _faults(job: Job) -> Iterator[str]:
    for row in sorted(job.checks, key=lambda row: Verdict(row.effective_verdict).rank):
        if not (Verdict(row.verdict).passed or row.verdict == Verdict.SKIPPED):
            check = Check.model_validate(redactor_for(job).json(row.fields))
            cause = f" Likely cause: {_code(check.likely_cause)}" if check.likely_cause else ""
            title = f"**{check.effective_verdict}** {_code(check.id, 150)}"
            yield f"{title}: {_code(check.summary)}{cause}"


def _approval(session: Session, jobs: Sequence[Job]) -> str:
    if any(job.passed and approvals.awaited(session, job) for job in jobs):
        return ", so it waits for a maintainer's approval on the job's page"
    names = sorted({name for job in jobs for name in approvals.approvers(session, job)})
    if names and jobs[0].project.public:
        return ", as approved by a maintainer"
    return f", as approved by {_code(', '.join(names))}" if names else ""


def _section(title: str, items: Sequence[str]) -> list[str]:
    lines = [f"- {item}" for item in dict.fromkeys(items)]
    if len(lines) > _MOST_ITEMS:
        lines[_MOST_ITEMS:] = [f"- {len(lines) - _MOST_ITEMS:,} more are on the job's page."]
    return [f"#### {title}", "\n".join(lines)] if lines else []


def _code(text: str, most: int = _LONGEST_SPAN) -> str:
    """Without backticks, since the forges do not agree on where a longer fence ends."""
    line = one_line(text).replace("`", "'") or "?"
    return f"`{line if len(line) <= most else line[: most - 3] + '...'}`"
