"""Serves `/readyz` and `/metrics`."""

from fastapi import FastAPI, HTTPException, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from opparity_api.common.access import needs
from opparity_api.monitoring.requests import MeasureRequests, RequestMetrics
from opparity_api.monitoring.state import StateMetrics
from opparity_db.schema import latest_revision, revision_of
from opparity_db.service import Service


def install(app: FastAPI, service: Service) -> None:
    """Adds both routes. Call it after the other middleware, so that their refusals are counted."""
    registry = CollectorRegistry()
    registry.register(StateMetrics(service.database))
    app.add_middleware(MeasureRequests, metrics=RequestMetrics(registry))

    @app.get("/readyz", include_in_schema=False)
    def readiness() -> dict[str, str]:
        """The broker is not asked, because jobs are accepted and kept without it."""
        with service.database.read() as session:
            revision = revision_of(session.connection())
        if revision != latest_revision():
            raise HTTPException(
                503,
                "The database's tables are not those of this version. Restart this server, with "
                "the version that last migrated them.",
            )
        return {"status": "ready"}

    @app.get("/metrics", include_in_schema=False, dependencies=[needs("read")])
    def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)
