"""The manifest that an admin stores with a project, for the commits that have none."""

from fastapi import APIRouter, HTTPException
from pydantic import Field

from opparity.errors import SetupError
from opparity.git.stored_files import check_stored_files
from opparity.manifest.loader import MANIFEST_NAME
from opparity_api.common.access import needs
from opparity_api.common.lookups import NamedProject, Reader, TheService
from opparity_api.rest.shapes import RequestBody
from opparity_db import stored_manifest

router = APIRouter(
    prefix="/projects/{name}/manifest", tags=["projects"], dependencies=[needs("admin")]
)


class StoredManifest(RequestBody):
    manifest: str
    files: dict[str, str] = Field(default_factory=dict)


@router.put("")
def store_manifest(
    project: NamedProject, body: StoredManifest, service: TheService
) -> StoredManifest:
    """Stores `manifest` and `files` for commits that have no manifest of their own."""
    if MANIFEST_NAME in body.files:
        raise HTTPException(422, f"files: {MANIFEST_NAME} goes in `manifest`.")
    files = body.files | {MANIFEST_NAME: body.manifest}
    try:
        check_stored_files(files)
    except SetupError as error:
        raise HTTPException(422, str(error)) from None
    with service.database.write() as session:
        stored_manifest.replace_stored_files(session, project, files)
    return body


@router.get("")
def get_manifest(project: NamedProject, session: Reader) -> StoredManifest:
    """Gives the stored manifest and its files."""
    if not (files := stored_manifest.stored_files(session, project)):
        raise HTTPException(404, f"'{project.name}' has no stored manifest. PUT one here.")
    return StoredManifest(manifest=files.pop(MANIFEST_NAME), files=files)


@router.delete("", status_code=204)
def remove_manifest(project: NamedProject, service: TheService) -> None:
    """Removes the stored manifest and its files."""
    with service.database.write() as session:
        stored_manifest.replace_stored_files(session, project, {})
