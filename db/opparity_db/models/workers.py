"""The processes that take jobs."""

from datetime import datetime

from sqlalchemy.orm import Mapped, mapped_column

from opparity_db.columns import AnyJson
from opparity_db.models.base import Base, utc_now


class Worker(Base):
    """A worker process. It counts as alive until `expires_at`, which its heartbeat moves on."""

    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(unique=True)
    devices: Mapped[list[str]] = mapped_column(AnyJson())
    isolation: Mapped[str]
    version: Mapped[str]
    draining: Mapped[bool] = mapped_column(default=False)
    # Why it cannot take jobs for now.
    problem: Mapped[str | None]
    started_at: Mapped[datetime] = mapped_column(default=utc_now)
    expires_at: Mapped[datetime]
