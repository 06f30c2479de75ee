"""Uploading and downloading the files of a run's record."""

import binascii
from base64 import b64decode
from collections.abc import Iterable, Iterator
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import AfterValidator, BaseModel, Field
from sqlalchemy import select

from opparity.records import layout
from opparity_api.common.access import needs, needs_membership
from opparity_api.common.lookups import NamedProject, TheService
from opparity_api.common.runs import RunName, no_run
from opparity_api.rest.shapes import RequestBody
from opparity_db.models import LARGEST_INTEGER, RunFile
from opparity_db.runs import chunks, uploads

router = APIRouter(prefix="/projects/{name}/runs/{run}/files", tags=["runs"])
_MOST_PIECES = 1000
_BYTES_AT_ONCE = 2**22


def _record_file(path: str) -> str:
    if not layout.RECORD_FILE.fullmatch(path):
        raise ValueError("This is not the path of a file in a run's record, from the run's folder")
    return path


class PieceBody(RequestBody):
    path: Annotated[str, AfterValidator(_record_file)]
    offset: Annotated[int, Field(ge=0, le=LARGEST_INTEGER)]
    base64: str


class Upload(RequestBody):
    pieces: list[PieceBody] = Field(default_factory=list, max_length=_MOST_PIECES)
    running: bool = False


class StoredFiles(BaseModel):
    sizes: dict[str, int]
    damage: dict[str, str]


def _view(files: Iterable[RunFile]) -> StoredFiles:
    files = list(files)
    damage = {file.path: file.damage for file in files if file.damage}
    return StoredFiles(sizes={file.path: file.size for file in files}, damage=damage)


def _decoded(index: int, piece: PieceBody) -> uploads.Piece:
    try:
        return uploads.Piece(piece.path, piece.offset, b64decode(piece.base64, validate=True))
    except (binascii.Error, ValueError):
        raise HTTPException(422, f"pieces.{index}.base64: This is not padded base64.") from None


@router.post("", dependencies=[needs("submit")])
def upload_pieces(
    project: NamedProject, run: RunName, body: Upload, service: TheService
) -> StoredFiles:
    """Adds `pieces` to the run's files, all or none, and gives each file's size.

    The first piece makes the run. Sending a piece again changes nothing.
    """
    pieces = [_decoded(index, piece) for index, piece in enumerate(body.pieces)]
    most = service.settings.max_run_mb
    with service.database.write(within=service.settings.lease_seconds) as session:
        return _view(uploads.add_pieces(session, project, run, pieces, body.running, most))


@router.get("", dependencies=[needs_membership()])
def list_files(project: NamedProject, run: str, service: TheService) -> StoredFiles:
    """Gives the size of each of the run's files. It needs a token, even in a public project."""
    with service.database.read() as session:
        if (row := uploads.find_run(session, project, run)) is None:
            raise no_run(project, run)
        return _view(uploads.files_of(session, row).values())


@router.get("/{path:path}", dependencies=[needs_membership()], response_class=Response)
def download_file(
    project: NamedProject,
    run: str,
    path: str,
    service: TheService,
    start: Annotated[int, Query(ge=0, le=LARGEST_INTEGER)] = 0,
) -> Response:
    """Streams a file from the byte `start` on, such as the case that a check's `replay` names.

    It needs a token, even in a public project. It is 410 once expired.
    """
    with service.database.read() as session:
        if (row := uploads.find_run(session, project, run)) is None:
            raise no_run(project, run)
        uploads.require_whole(row)
        file = session.scalar(select(RunFile).filter_by(run_id=row.id, path=path))
    if file is None:
        raise HTTPException(404, f"The run '{run}' has no file '{path}'. Its /files lists them.")

    def content() -> Iterator[bytes]:
        # In short sessions, so that a slow download holds no connection.
        for at in range(start, file.size, _BYTES_AT_ONCE):
            with service.database.read() as session:
                part = chunks.read(session, file.id, at, min(at + _BYTES_AT_ONCE, file.size))
            yield part

    headers = {
        "Content-Disposition": f'attachment; filename="{row.name}-{path.rpartition("/")[2]}"',
        "Content-Length": str(max(file.size - start, 0)),
    }
    return StreamingResponse(content(), 200, headers, "application/octet-stream")
