"""The forms that add a project and change its settings."""

from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from opparity.devices.registry import DEFAULT_DEVICE
from opparity.git.credentials import is_http
from opparity.git.names import is_ssh, without_credentials
from opparity_api.common.access import TheCaller, needs, needs_form
from opparity_api.common.lookups import NamedProject, TheService
from opparity_api.dashboard.forms import WHOLE_FORM, Form, SentForm
from opparity_api.dashboard.render import render, site_url
from opparity_api.rest.credentials import CloneCredentials
from opparity_api.rest.project_settings import ProjectRequest, ProjectSettings
from opparity_api.rest.projects import (
    NewProject,
    change_project,
    create_project,
    rotate_webhook_secret,
    view_project,
)
from opparity_db.models import EQUIVALENCE, Project
from opparity_db.service import Service

router = APIRouter()
_CREDENTIALS = tuple(CloneCredentials.model_fields)
_FIELDS = (*ProjectRequest.model_fields, *_CREDENTIALS)
_FORGE = ("forge", "forge_url", "forge_repository")


@router.get("/new-project", dependencies=[needs("admin")])
def new_project_form(request: Request) -> Response:
    return render(request, "new_project.html", form=Form())


@router.post("/new-project", dependencies=[needs_form("admin")])
def add_project(request: Request, form: SentForm, service: TheService) -> Response:
    fields = form.filled("name", "repo_url", "subfolder") | {
        "public": bool(form.text("public")),
        "credentials": form.filled(*_CREDENTIALS) or None,
    }
    with form.noting_refusals(*_FIELDS):
        project = create_project(ProjectRequest.model_validate(fields), service)
        return _secret_page(request, service, project, is_new=True)
    if form.status == 409:
        lost = "If you have just added it, its settings can give you a new webhook secret."
        form.faults = {"name": f"{form.faults[WHOLE_FORM]} {lost}"}
    typed = form.text("repo_url")
    shown = without_credentials(typed, typed).replace("***@", "")
    form.values["repo_url"] = [shown]
    return render(request, "new_project.html", form.status, form=form, lost_login=shown != typed)


@router.get("/projects/{name}/settings", dependencies=[needs("admin")])
def settings_page(request: Request, project: NamedProject, service: TheService) -> Response:
    return _settings_page(request, service, project, Form())


@router.post("/projects/{name}/settings", dependencies=[needs_form("admin")])
def change_settings(
    request: Request, project: NamedProject, form: SentForm, service: TheService, caller: TheCaller
) -> Response:
    """Each section is a form of its own, and leaves the others' settings alone."""
    section = form.text("section")
    if section == "webhook":
        return _secret_page(request, service, rotate_webhook_secret(project, service), is_new=False)
    if section not in _SECTIONS:
        raise HTTPException(422, "This form is not one of the settings. Reload the page.")
    with form.noting_refusals(*_FIELDS):
        body = ProjectSettings.model_validate(_SECTIONS[section](form))
        change_project(project, body, service, caller)
        target = f"/projects/{project.name}/settings?saved={section}#{section}"
        return RedirectResponse(target, 303)
    return _settings_page(request, service, project, form)


def _general(form: Form) -> dict[str, Any]:
    return {"public": bool(form.text("public")), "subfolder": form.text("subfolder") or None}


def _triggers(form: Form) -> dict[str, Any]:
    chosen = {name: form.all(name) for name in ("kinds", "devices")}
    return chosen | {"branches": form.lines("branches") or None}


def _forge(form: Form) -> dict[str, Any]:
    """Reads the forge's section. An empty token keeps the stored one.

    A project's own admin is shown only the token's field.
    """
    if "forge" in form.values and not (form.text("forge") or form.text("forge_token")):
        return dict.fromkeys([*_FORGE, "forge_token"])
    address = {name: form.text(name) or None for name in _FORGE if name in form.values}
    token = {"forge_token": None} if form.text("remove") else form.filled("forge_token")
    return address | token


def _credentials(form: Form) -> dict[str, Any]:
    return {"credentials": None if form.text("remove") else form.filled(*_CREDENTIALS)}


_SECTIONS: dict[str, Callable[[Form], dict[str, Any]]] = {
    "general": _general,
    "triggers": _triggers,
    "statuses": _forge,
    "cloning": _credentials,
}


def _settings_page(request: Request, service: Service, project: Project, sent: Form) -> Response:
    view = view_project(project)
    defaults = {"kinds": view.kinds or [EQUIVALENCE], "devices": view.devices or [DEFAULT_DEVICE]}
    stored = Form.of(dict(view) | defaults)
    return render(
        request,
        "settings.html",
        sent.status,
        project=view,
        forms=dict.fromkeys(_SECTIONS, stored) | {sent.text("section"): sent},
        protocol="http" if is_http(project.repo_url) else is_ssh(project.repo_url) and "ssh",
        site=site_url(request, service),
    )


def _secret_page(
    request: Request, service: Service, project: NewProject, *, is_new: bool
) -> Response:
    site = site_url(request, service)
    return render(request, "webhook_secret.html", project=project, is_new=is_new, site=site)
