"""The filters that the history's routes, the project's page and the badge all take."""

from typing import Annotated, Any

from fastapi import Depends, HTTPException, Query
from pydantic import BeforeValidator, Field

from opparity.devices.registry import DeviceName
from opparity_api.common.lookups import NamedProject, Reader
from opparity_db.history.filters import EVERY_COMMIT, Scope, Selection, find_branch
from opparity_db.models import LARGEST_INTEGER


def _none_if_blank(value: Any) -> Any:
    """A form sends the filters that were left alone as empty strings."""
    return None if value == "" else value


_Number = Annotated[int, Field(ge=0, le=LARGEST_INTEGER)]
Text = Annotated[str | None, BeforeValidator(_none_if_blank), Query()]
Number = Annotated[_Number | None, BeforeValidator(_none_if_blank), Query()]
OnDevice = Annotated[DeviceName | None, BeforeValidator(_none_if_blank), Query()]


def _scope(
    project: NamedProject, session: Reader, branch: Text = None, pull_request: Number = None
) -> Scope:
    if pull_request is not None or branch in (None, EVERY_COMMIT):
        return Scope(project, pull_request=pull_request)
    if (found := find_branch(session, project, branch)) is None:
        raise HTTPException(
            404,
            f"No job has seen a branch '{branch}'. Check the spelling, or submit a job for it: "
            "each job records the repository's branches.",
        )
    return Scope(project, found)


def _selection(
    workload: Text = None,
    op: Text = None,
    mode: Text = None,
    device: OnDevice = None,
    check: Text = None,
) -> Selection:
    return Selection(workload, op, mode, device, check)


InScope = Annotated[Scope, Depends(_scope)]
Selected = Annotated[Selection, Depends(_selection)]
