"""The manifest and the Python files that an admin has stored with a project."""

from collections.abc import Mapping

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from opparity_db.models import Project, StoredFile
from opparity_db.project_lock import lock_project


def stored_files(session: Session, project: Project) -> dict[str, str]:
    rows = session.scalars(select(StoredFile).filter_by(project_id=project.id))
    return {row.path: row.text for row in rows}


def replace_stored_files(session: Session, project: Project, files: Mapping[str, str]) -> None:
    # Without the lock, two at once could leave a mixture of their files.
    lock_project(session, project.id)
    session.execute(delete(StoredFile).filter_by(project_id=project.id))
    session.add_all(
        StoredFile(project_id=project.id, path=path, text=text) for path, text in files.items()
    )
