"""Everything that one process of the service holds open."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from sqlalchemy import select

from opparity_db.artifacts import ArtifactStore
from opparity_db.auth.encryption import Vault, WrongKey
from opparity_db.broker import Broker
from opparity_db.database import Database, open_database
from opparity_db.models import Project
from opparity_db.settings import Settings

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Service:
    """The settings, the database, the artifact store and the broker, if there is one."""

    settings: Settings
    database: Database
    artifacts: ArtifactStore
    broker: Broker | None

    @property
    def vault(self) -> Vault:
        return Vault(self.settings)


@contextmanager
def open_service(settings: Settings) -> Iterator[Service]:
    """Opens them all, and migrates the database."""
    with ExitStack() as stack:
        database = stack.enter_context(closing(open_database(settings)))
        url = settings.broker_url
        broker = stack.enter_context(closing(Broker(url))) if url else None
        store = ArtifactStore(settings)
        with database.read() as session:
            for folder in session.scalars(select(Project.folder)):
                store.protect(folder)
        yield Service(settings, database, store, broker)


def warn_of_wrong_key(service: Service) -> None:
    """Warns if the stored secrets cannot be decrypted.

    It is no error, since the server is needed to replace the secrets of a lost key.
    """
    with service.database.read() as session:
        try:
            for secret in session.scalars(select(Project.webhook_secret)):
                service.vault.decrypt(secret)
        except WrongKey as error:
            logger.warning("%s", error)
