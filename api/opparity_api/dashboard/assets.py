"""Serves the dashboard's static files, and Plotly's script from its installed package."""

from importlib.metadata import distribution
from pathlib import Path

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles


def mount(app: FastAPI) -> None:
    plotly = distribution("plotly").locate_file("plotly/package_data")
    app.mount("/static/plotly", StaticFiles(directory=str(plotly)))
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
