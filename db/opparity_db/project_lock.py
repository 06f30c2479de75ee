"""The lock under which processes change one project's jobs, commits, approvals and posts."""

from sqlalchemy.orm import Session

from opparity_db.models import Project


def lock_project(session: Session, project_id: int) -> Project:
    """Locks the project's row until the transaction ends, and returns it.

    It blocks only those who ask for the same lock. On SQLite, every write is exclusive anyway.
    """
    return session.get_one(Project, project_id, with_for_update={"key_share": True})
