"""`opparity worker`: checks this machine, and then takes jobs from the broker."""

from opparity.errors import SetupError
from opparity.system.prerequisites import require_prerequisites
from opparity_db.service import open_service
from opparity_db.settings import load_settings
from opparity_worker.celery_app import work
from opparity_worker.logs import start_logging
from opparity_worker.machine.capabilities import require_device, require_isolation, require_runtimes
from opparity_worker.machine.tempdir import own_temporary_folder
from opparity_worker.maintenance.schedule import background_maintenance


def run_worker(device: str) -> int:
    settings = load_settings()
    if settings.broker_url is None:
        raise SetupError(
            "A worker needs a broker. Set OPPARITY_BROKER_URL, such as redis://localhost:6379/0, "
            "and OPPARITY_DATABASE_URL as for the server. Without a broker, `opparity serve` "
            "runs the jobs itself."
        )
    require_prerequisites()
    require_device(device)
    require_runtimes(settings.named_runtimes)
    require_isolation(settings)
    start_logging(settings=settings)
    with (
        own_temporary_folder(settings.lease_seconds),
        open_service(settings) as service,
        background_maintenance(service),
    ):
        assert service.broker is not None
        return work(service, service.broker, device)
