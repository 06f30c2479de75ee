"""A container's health check: `python -m opparity_worker.alive` exits 0 if a worker here lives."""

import socket
import sys
from contextlib import closing

from sqlalchemy.orm import Session

from opparity.errors import SetupError
from opparity_db.database import unopened_database
from opparity_db.queue import workers
from opparity_db.schema import connection_to
from opparity_db.settings import load_settings


def require_live_worker() -> None:
    host = socket.gethostname()
    with closing(unopened_database(load_settings())) as database, connection_to(database) as link:
        names = [worker.name for worker in workers.live(Session(link))]
    if not any(name.rsplit("-", 2)[0] == host for name in names):
        raise SetupError(f"No worker on {host} has shown a sign of life. Look at its log.")


if __name__ == "__main__":
    try:
        require_live_worker()
    except SetupError as error:
        sys.exit(str(error))
